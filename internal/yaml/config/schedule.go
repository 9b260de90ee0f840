package config

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/timetable"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/internal/yaml/jq"
)

// schedule is read after the queues.
func schedule(n node, taken names) lateack.Schedule {
	m := n.mapping("name", "cron", "zone", "every", "queue", "method", "data", "overlap")
	s := lateack.Schedule{
		Name:    taken.add(m.need("name"), wire.MaxScheduleName),
		Queue:   m.need("queue").name(maxQueueName),
		Method:  m.need("method").name(lateack.MaxNameSize),
		Data:    m.get("data").constant(),
		Overlap: m.get("overlap").boolean(),
	}
	readTicks(m, &s)

	methods, isServed := n.file.methods[s.Queue]
	_, hasMethod := methods[s.Method]
	_, hasAny := methods[lateack.AnyMethod]
	switch {
	case s.Queue == "" || s.Method == "": // that has been reported
	case !isServed:
		m.get("queue").fail("there is no queue %q in this file; the queues are %q", s.Queue, slices.Sorted(maps.Keys(n.file.methods)))
	case !hasMethod && !hasAny:
		m.get("method").fail("the queue has no pipeline for %q; its methods are %q", s.Method, slices.Sorted(maps.Keys(methods)))
	}
	return s
}

func readTicks(m mapping, s *lateack.Schedule) {
	if len(m.present("cron", "every")) != 1 {
		m.fail("it needs one of cron and every")
		return
	}
	if every := m.get("every"); every.given() {
		m.get("zone").fail("it goes only with cron")
		s.Every = every.duration()
		if _, err := timetable.Every(s.Every); err != nil && s.Every > 0 {
			every.fail("%v", err)
		}
		return
	}
	s.Zone = m.get("zone").name(lateack.MaxNameSize)
	zone, err := timetable.Zone(s.Zone)
	if err != nil {
		m.get("zone").fail("%v", err)
		return
	}
	var ok bool
	s.Cron, ok = m.get("cron").str()
	if _, err := timetable.Cron(s.Cron, zone); ok && err != nil {
		m.get("cron").fail("%s", printable(err.Error()))
	}
}

// constant reads a jq expression that needs no document, and returns its value. The default is null.
func (n node) constant() json.RawMessage {
	e := n.expr(scope{})
	if e == nil {
		return json.RawMessage("null")
	}
	value, err := e.One(context.Background(), map[string]any{})
	if err != nil {
		n.fail("%s", printable(err.Error()))
	}
	return jq.Encode(value)
}
