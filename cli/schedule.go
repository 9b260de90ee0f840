package cli

import (
	"context"
	"time"

	"github.com/lateack/lateack/ledger"
)

func addSchedules(ctx context.Context, l *ledger.Ledger, queues []queueStatus) error {
	schedules, err := l.Schedules(ctx)
	for i := range queues {
		for _, schedule := range schedules {
			if schedule.Queue == queues[i].Queue {
				queues[i].Schedules = append(queues[i].Schedules, schedule)
			}
		}
	}
	return err
}

func printSchedules(p *printer, queues []queueStatus) {
	var schedules []ledger.ScheduleStatus
	for _, q := range queues {
		schedules = append(schedules, q.Schedules...)
	}
	if len(schedules) == 0 {
		return
	}
	p.row()
	p.row("QUEUE", "SCHEDULE", "WHEN", "LAST TICK", "NEXT TICK")
	for _, s := range schedules {
		last := tickTime(s.LastTick)
		if s.LastSkipped.After(s.LastTick) {
			last += " (unfinished, so " + tickTime(s.LastSkipped) + " was skipped)"
		}
		next := tickTime(s.NextTick)
		if !s.Active {
			next = "none: no consumer has this schedule"
		}
		p.row(s.Queue, s.Name, s.When, last, next)
	}
}

func tickTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format("2006-01-02 15:04:05 MST")
}
