package ledger

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// Minute counts the transitions that consumers made on a queue in one minute.
// It is for plots: a crash loses the last few seconds' counts.
type Minute struct {
	At        time.Time `json:"at"`
	Queue     string    `json:"queue"`
	Done      int       `json:"done"`
	Retrying  int       `json:"retrying"`
	Dead      int       `json:"dead"`
	Failed    int       `json:"failed"`
	Cancelled int       `json:"cancelled"`
}

// Activity returns the minutes since a time in which anything happened, oldest first. A day's worth is kept.
func (l *Ledger) Activity(ctx context.Context, since time.Time) ([]Minute, error) {
	sums := ""
	for _, state := range []State{Done, Retrying, Dead, Failed, Cancelled} {
		sums += ", coalesce(sum(casts) filter (where state = '" + string(state) + "'), 0)::bigint"
	}
	rows, _ := l.pool.Query(ctx, `select minute, queue`+sums+` from lateack.activity where minute >= $1 group by 1, 2 order by 1, 2`, since)
	minutes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Minute])
	return minutes, explain(err)
}

// A tally counts a session's transitions until they are saved.
type tally struct {
	mu     sync.Mutex
	counts map[[2]string]int64 // by queue and state
}

func (t *tally) add(queue string, state State) {
	if state == Running || state == Queued {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[[2]string]int64{}
	}
	t.counts[[2]string{queue, string(state)}]++
}

// saveActivity adds the session's latest counts to the current minute. If it fails, they are dropped.
func (s *Session) saveActivity(ctx context.Context) error {
	s.activity.mu.Lock()
	counts := s.activity.counts
	s.activity.counts = nil
	s.activity.mu.Unlock()
	if len(counts) == 0 {
		return nil
	}
	var queues, states []string
	var casts []int64
	for of, n := range counts {
		queues, states, casts = append(queues, of[0]), append(states, of[1]), append(casts, n)
	}
	return s.chore(ctx, func(b *pgx.Batch) {
		b.Queue(`insert into lateack.activity as a
			select date_trunc('minute', now()), * from unnest($1::text[], $2::text[], $3::bigint[]) order by 2, 3
			on conflict (minute, queue, state) do update set casts = a.casts + excluded.casts`, queues, states, casts)
	})
}
