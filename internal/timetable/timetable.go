// Package timetable says when a schedule's ticks are. It reads no clock.
package timetable

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // an image often has no zones of its own

	cron "github.com/netresearch/go-cron"
)

// Timetable is a series of ticks: those of a cron expression, or one at every interval.
type Timetable struct {
	every time.Duration

	spec *cron.SpecSchedule
	zone *time.Location
	text string
}

// Every returns the ticks at each multiple of an interval since 1970, so that all consumers agree on them.
func Every(interval time.Duration) (*Timetable, error) {
	if interval < time.Second || interval%time.Second != 0 {
		return nil, errors.New("the interval must be a whole number of seconds")
	}
	return &Timetable{every: interval, text: "every " + interval.String()}, nil
}

// Zone finds a time zone by its IANA name. The default is UTC.
func Zone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(cmp.Or(name, "UTC"))
	if err != nil || zone == time.Local { // consumers' local zones may differ
		return nil, fmt.Errorf("%q is not a time zone, such as Europe/Berlin or UTC", name)
	}
	return zone, nil
}

// Cron returns the ticks of a five-field cron expression, on the wall clock of a zone.
func Cron(expression string, zone *time.Location) (*Timetable, error) {
	expression = strings.Join(strings.Fields(expression), " ")
	if strings.Contains(expression, "TZ=") || strings.HasPrefix(expression, "@every") {
		return nil, errors.New("a zone or an interval is a setting of its own, and no part of the cron expression")
	}
	parser := cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom)
	parsed, err := parser.Parse(expression)
	spec, isSpec := parsed.(*cron.SpecSchedule)
	if err != nil || !isSpec {
		return nil, fmt.Errorf("%q is not a cron expression of minute, hour, day, month and weekday: %w", expression, cmp.Or(err, errors.ErrUnsupported))
	}
	spec.Location = time.UTC // see onWallClock
	t := &Timetable{spec: spec, zone: zone, text: expression + " in " + zone.String()}
	if t.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, fmt.Errorf("%q matches no date", expression)
	}
	return t, nil
}

// String describes the ticks. It changes whenever they do.
func (t *Timetable) String() string { return t.text }

// Next returns the first tick after a time, or zero if there is none.
//
// When clocks go forward, the ticks in the hour that is skipped make one tick at the moment of the change.
// When they go back, the hour that comes twice has its ticks the first time only. But an
// expression for every hour just goes on, since its ticks stand for a steady rhythm.
func (t *Timetable) Next(after time.Time) time.Time {
	if t.spec == nil {
		seconds := int64(t.every / time.Second)
		return time.Unix((after.Unix()/seconds+1)*seconds, 0).UTC()
	}
	const allHours = 1<<24 - 1
	followsWallClock := t.spec.Hour&allHours != allHours

	// Each round looks in one period of the zone, within which its offset is fixed.
	for within := after; ; {
		start, end := t.periodAt(within)
		offset := t.offsetAt(within)
		tick := t.onWallClock(after, offset)
		switch {
		case tick.IsZero():
			return tick
		case end.IsZero() || tick.Before(end):
			wentBack := t.offsetAt(start.Add(-time.Second)) - offset
			if !followsWallClock || start.IsZero() || !tick.Before(start.Add(wentBack)) {
				return tick
			}
			after = tick
		case followsWallClock && tick.Before(end.Add(t.offsetAt(end)-offset)):
			return end.UTC()
		default:
			within = end
			after = end.Add(-time.Second)
		}
	}
}

// periodAt returns the bounds of a span around a moment in which the zone's offset is fixed.
func (t *Timetable) periodAt(moment time.Time) (start, end time.Time) {
	start, end = moment.In(t.zone).ZoneBounds()
	// Beyond a zone's table Go ends each year after 365 days, so a leap year's last day is past its own end.
	if !end.IsZero() && !end.After(moment) {
		end = end.Add(24 * time.Hour)
	}
	return start, end
}

func (t *Timetable) offsetAt(moment time.Time) time.Duration {
	_, seconds := moment.In(t.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// onWallClock returns the first match after a time, on a clock that is always offset ahead of UTC.
func (t *Timetable) onWallClock(after time.Time, offset time.Duration) time.Time {
	wall := t.spec.Next(after.UTC().Add(offset))
	if wall.IsZero() {
		return wall
	}
	return wall.Add(-offset)
}

// Latest returns the last tick that is after one time and not after another, or zero if there is none.
func (t *Timetable) Latest(after, until time.Time) time.Time {
	// After a long outage, going through every missed tick would be slow. So it looks back ever further.
	for back := time.Second; ; back *= 2 {
		from := until.Add(-back)
		if from.Before(after) {
			from = after
		}
		var latest time.Time
		for tick := t.Next(from); !tick.IsZero() && !tick.After(until); tick = t.Next(tick) {
			latest = tick
		}
		if !latest.IsZero() || from.Equal(after) {
			return latest
		}
	}
}
