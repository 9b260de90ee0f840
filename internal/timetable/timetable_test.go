package timetable

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func mustCron(t *testing.T, expression, zoneName string) *Timetable {
	t.Helper()
	zone, err := Zone(zoneName)
	if err != nil {
		t.Fatal(err)
	}
	table, err := Cron(expression, zone)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func at(t *testing.T, text string) time.Time {
	t.Helper()
	moment, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return moment
}

func TestTheNextTicks(t *testing.T) {
	for _, test := range []struct{ expression, zone, after, want string }{
		{"30 2 * * *", "Europe/Berlin", "2026-03-28T00:00:00Z", "03-28 02:30 +01, 03-29 03:00 +02, 03-30 02:30 +02"},
		{"30 2 * * *", "Europe/Berlin", "2026-10-24T00:00:00Z", "10-24 02:30 +02, 10-25 02:30 +02, 10-26 02:30 +01"},
		{"30 * * * *", "Europe/Berlin", "2026-03-29T00:00:00Z", "03-29 01:30 +01, 03-29 03:30 +02, 03-29 04:30 +02"},
		{"30 * * * *", "Europe/Berlin", "2026-10-25T00:00:00Z", "10-25 02:30 +02, 10-25 02:30 +01, 10-25 03:30 +01"},
		{"@daily", "", "2026-01-01T00:00:00Z", "01-02 00:00 +00, 01-03 00:00 +00, 01-04 00:00 +00"},
		{"0 0 13 * fri", "", "2026-01-01T00:00:00Z", "01-02 00:00 +00, 01-09 00:00 +00, 01-13 00:00 +00"},
		{"0 9 * * 7", "", "2026-01-01T00:00:00Z", "01-04 09:00 +00, 01-11 09:00 +00, 01-18 09:00 +00"},
		{" 0  9\t* JAN,mar Mon-Fri ", "", "2026-01-29T00:00:00Z", "01-29 09:00 +00, 01-30 09:00 +00, 03-02 09:00 +00"},
		{"0 0 31 * *", "", "2026-01-01T00:00:00Z", "01-31 00:00 +00, 03-31 00:00 +00, 05-31 00:00 +00"},
		{"0 0 29 2 *", "Europe/Berlin", "2036-01-01T00:00:00Z", "02-29 00:00 +01, 02-29 00:00 +01, 02-29 00:00 +01"},
	} {
		table := mustCron(t, test.expression, test.zone)
		var ticks []string
		for tick := at(t, test.after); len(ticks) < 3; {
			tick = table.Next(tick)
			ticks = append(ticks, tick.In(table.zone).Format("01-02 15:04 -07"))
		}
		if got := strings.Join(ticks, ", "); got != test.want {
			t.Errorf("%s after %s: got %s, want %s", table, test.after, got, test.want)
		}
	}
}

// A clockMinute is a moment, and what a zone's clock shows then, as if that were UTC.
type clockMinute struct{ moment, wall time.Time }

// minutesAroundChanges returns a few days, minute by minute, around each change of a zone's clocks in a year, and around its last day.
func minutesAroundChanges(zone *time.Location, year int) (spans [][]clockMinute) {
	const day = 24 * time.Hour
	offset := func(moment time.Time) time.Duration {
		_, seconds := moment.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	for date := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC); date.Year() == year; date = date.Add(day) {
		if offset(date) == offset(date.Add(day)) && date.Add(day).Year() == year {
			continue
		}
		var span []clockMinute
		for moment := date.Add(-day); moment.Before(date.Add(2 * day)); moment = moment.Add(time.Minute) {
			span = append(span, clockMinute{moment, moment.Add(offset(moment))})
		}
		spans = append(spans, span)
	}
	return spans
}

// A pattern is a cron expression, and the same as code.
type pattern struct {
	expression string
	everyHour  bool
	matches    func(wall time.Time) bool
}

// ticksIn watches the clock. A pattern for every hour ticks whenever the clock matches.
// Any other ticks when the clock first reaches or passes a match.
func (p pattern) ticksIn(span []clockMinute) (ticks []time.Time) {
	reached := span[0].wall
	for _, m := range span[1:] {
		passed := false
		for reached.Before(m.wall) {
			reached = reached.Add(time.Minute)
			passed = passed || p.matches(reached)
		}
		if p.everyHour && p.matches(m.wall) || !p.everyHour && passed {
			ticks = append(ticks, m.moment)
		}
	}
	return ticks
}

func TestTicksAgreeWithWatchingTheClock(t *testing.T) {
	t.Parallel()
	daily := func(hour, minute int) func(time.Time) bool {
		return func(w time.Time) bool { return w.Hour() == hour && w.Minute() == minute }
	}
	patterns := []pattern{
		{"0 0 * * *", false, daily(0, 0)},
		{"30 1 * * *", false, daily(1, 30)},
		{"0 2 * * *", false, daily(2, 0)},
		{"15 2 * * *", false, daily(2, 15)},
		{"0 3 * * *", false, daily(3, 0)},
		{"59 23 * * *", false, daily(23, 59)},
		{"*/20 0-3 * * *", false, func(w time.Time) bool { return w.Hour() <= 3 && w.Minute()%20 == 0 }},
		{"0 */2 * * *", false, func(w time.Time) bool { return w.Hour()%2 == 0 && w.Minute() == 0 }},
		{"45 * * * *", true, func(w time.Time) bool { return w.Minute() == 45 }},
		{"*/30 * * * 0", true, func(w time.Time) bool { return w.Minute()%30 == 0 && w.Weekday() == time.Sunday }},
	}
	for _, place := range []struct {
		zone          string
		year, changes int
	}{
		{"Europe/Berlin", 2026, 2},
		{"America/New_York", 2040, 2},    // a leap year that is beyond the zone's table
		{"Australia/Lord_Howe", 2026, 2}, // by half an hour
		{"Antarctica/Troll", 2024, 2},    // by two hours
		{"America/Sao_Paulo", 2018, 2},   // at midnight
		{"Pacific/Apia", 2011, 3},        // by a whole day
		{"Asia/Kathmandu", 2026, 0},
	} {
		zone, _ := Zone(place.zone)
		spans := minutesAroundChanges(zone, place.year)
		if len(spans) != place.changes+1 {
			t.Fatalf("%s has %d spans", place.zone, len(spans))
		}
		for _, p := range patterns {
			table := mustCron(t, p.expression, place.zone)
			for _, span := range spans {
				checkSpan(t, table, span, p.ticksIn(span))
			}
		}
	}
}

// checkSpan asks from each tick, from just before it, and from many moments in between.
func checkSpan(t *testing.T, table *Timetable, span []clockMinute, ticks []time.Time) {
	t.Helper()
	first, last := span[0].moment, span[len(span)-1].moment
	moments := slices.Clone(ticks)
	for _, tick := range ticks {
		moments = append(moments, tick.Add(-time.Millisecond))
	}
	for i := 0; i < len(span); i += 29 {
		moments = append(moments, span[i].moment)
	}
	for n, moment := range moments {
		passed, _ := slices.BinarySearchFunc(ticks, moment.Add(time.Nanosecond), time.Time.Compare)
		next := table.Next(moment)
		if passed < len(ticks) && !next.Equal(ticks[passed]) || passed == len(ticks) && !next.After(last) {
			t.Fatalf("%s: after %v comes %v, of %v", table, moment, next, ticks)
		}
		if n%5 != 0 { // it is the slower one
			continue
		}
		latest := table.Latest(first, moment)
		if passed > 0 && !latest.Equal(ticks[passed-1]) || passed == 0 && !latest.IsZero() {
			t.Fatalf("%s: the latest by %v is %v, of %v", table, moment, latest, ticks)
		}
	}
}

func TestIntervalsFallOnMultiples(t *testing.T) {
	table, err := Every(90 * time.Second)
	if err != nil {
		t.Fatal(err)
	}
	midnight := at(t, "2026-01-01T00:00:00Z")
	for name, test := range map[string]struct{ got, want time.Time }{
		"after a tick":           {table.Next(midnight), midnight.Add(90 * time.Second)},
		"just before one":        {table.Next(midnight.Add(-time.Millisecond)), midnight},
		"after ten years missed": {table.Latest(midnight.AddDate(-10, 0, 0), midnight.Add(time.Minute)), midnight},
		"with none missed":       {table.Latest(midnight, midnight.Add(time.Minute)), time.Time{}},
		"after a clock's step":   {table.Latest(midnight, midnight.Add(-time.Hour)), time.Time{}},
	} {
		if !test.got.Equal(test.want) {
			t.Errorf("%s: got %v, want %v", name, test.got, test.want)
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	for _, expression := range []string{
		"", "* * * *", "0 0 2 * * *", "60 * * * *", "*/0 * * * *", "0 0 30 2 *", "@every 5m", "@reboot", "@triggered", "TZ=UTC 0 2 * * *", "nightly",
	} {
		if _, err := Cron(expression, time.UTC); err == nil {
			t.Errorf("%q was taken", expression)
		}
	}
	for _, name := range []string{"Local", "Berlin", "+01:00"} {
		if _, err := Zone(name); err == nil {
			t.Errorf("the zone %q was taken", name)
		}
	}
	for _, interval := range []time.Duration{0, -time.Second, 1500 * time.Millisecond} {
		if _, err := Every(interval); err == nil {
			t.Errorf("the interval %v was taken", interval)
		}
	}
}
