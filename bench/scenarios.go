package main

import (
	"context"
	"time"
)

// A scenario is one comparison. Its entrants take turns on the same servers.
type scenario struct {
	name, title string
	rounds      int // zero means the usual number
	entrants    []entrant
	targets     []target
}

// An entrant is a contender set up for a scenario. The slower ones get fewer
// jobs, so that turns last about equally long.
type entrant struct {
	contender, name string
	jobs            int
	load
	run func(context.Context, *turn) error
}

// A load is what a consumer is asked to do. Stages do nothing unless it says so.
type load struct {
	Stages, Slots int
	Body          int           // bytes; zero means 256
	Insert        bool          // the last stage inserts a row, in the transaction that finishes the job
	Change        bool          // each stage changes the data
	Sleep         time.Duration // in each stage
	FailOneIn     int           // tries
	Keys          int           // how many keys the casts share
	Chain         int           // casts in each line of follow-ups
	RandomIDs     bool          // in place of the default ids, which sort by age
	Retention     time.Duration
}

// A target bounds the median of one figure, or its ratio to that of another.
type target struct {
	of, to        string
	least, atMost float64
}

var (
	one    = load{Stages: 1, Slots: 256}
	three  = load{Stages: 3, Slots: 256}
	random = load{Stages: 3, Slots: 256, RandomIDs: true}
	wide   = load{Stages: 1, Slots: 2000}
	narrow = load{Stages: 3, Slots: 16}
	insert = load{Stages: 1, Slots: 256, Insert: true}
	large  = load{Stages: 3, Slots: 256, Body: 64 << 10}
	python = load{Stages: 1, Slots: 64}
	slow   = load{Stages: 3, Slots: 64, Sleep: 20 * time.Millisecond}
)

var scenarios = []scenario{{
	name: "three_stages", title: "3 stages, 256 slots",
	entrants: []entrant{
		{"lateack", "lateack", 50_000, three, drainLateack},
		{"river", "river", 6_000, three, drainRiver},
		{"dbos", "dbos", 2_000, three, drainDBOS},
		{"limit", "limit", 50_000, three, drainBare},
	},
	targets: []target{{of: "lateack", to: "river", least: 8}, {of: "lateack", to: "limit", least: 0.4}},
}, {
	name: "one_stage", title: "1 stage, 256 slots",
	entrants: []entrant{
		{"lateack", "lateack", 50_000, one, drainLateack},
		{"river", "river", 50_000, one, drainRiver},
		{"dbos", "dbos", 3_000, one, drainDBOS},
		{"limit", "limit", 50_000, one, drainBare},
	},
	targets: []target{{of: "lateack", to: "river", least: 1.25}},
}, {
	name: "sixteen_slots", title: "3 stages, 16 slots",
	entrants: []entrant{
		{"lateack", "lateack", 10_000, narrow, drainLateack},
		{"river", "river", 4_000, narrow, drainRiver},
		{"dbos", "dbos", 1_500, narrow, drainDBOS},
		{"limit", "limit", 25_000, narrow, drainBare},
	},
	targets: []target{{of: "lateack", to: "river", least: 2}},
}, {
	name: "transactional", title: "1 transactional stage with one insert, 256 slots",
	entrants: []entrant{
		{"lateack", "lateack", 8_000, insert, drainLateack},
		{"river", "river", 8_000, insert, drainRiver},
	},
	targets: []target{{of: "lateack", to: "river", least: 1}},
}, {
	name: "publish", title: "Confirmed publishing: CastMany and a bare pipelined publisher",
	entrants: []entrant{
		{"lateack", "lateack", 50_000, load{}, publishLateack},
		{"limit", "limit", 50_000, load{}, publishBare},
	},
	targets: []target{{of: "lateack", to: "limit", least: 0.9}},
}, {
	name: "latency", title: "Idle, publish to done, 3 stages",
	entrants: []entrant{
		{"lateack", "lateack", 300, three, latencyLateack},
		{"river", "river", 300, three, latencyRiver(false)},
		{"river", "river with JobCompleteTx", 300, three, latencyRiver(true)},
	},
	targets: []target{{of: "lateack p50", atMost: 5}, {of: "lateack p99", atMost: 20}},
}, {
	name: "full_ledger", title: "2 million ended casts in the ledger, random ids, 3 stages, 256 slots",
	entrants: []entrant{
		{"lateack", "full ledger", 50_000, random, drainFull(40)},
		{"lateack", "empty ledger", 50_000, random, drainLateack},
	},
	targets: []target{{of: "full ledger", to: "empty ledger", least: 0.8}},
}, {
	name: "memory", title: "A consumer's peak resident memory, 3 stages, 256 slots", rounds: 1,
	entrants: []entrant{
		{"lateack", "short backlog", 100_000, three, peakMemory(1)},
		{"lateack", "long backlog", 100_000, three, peakMemory(10)},
	},
	targets: []target{{of: "long backlog", atMost: 100}, {of: "long backlog", to: "short backlog", atMost: 1.1}},
}, {
	name: "changing", title: "Stages that change the data, 3 stages, 256 slots",
	entrants: []entrant{
		{"lateack", "changed", 25_000, load{Stages: 3, Slots: 256, Change: true}, drainLateack},
		{"lateack", "unchanged", 25_000, three, drainLateack},
	},
}, {
	name: "wide", title: "1 stage, 2,000 slots, as in River's own benchmark",
	entrants: []entrant{
		{"lateack", "lateack", 50_000, wide, drainLateack},
		{"river", "river", 50_000, wide, drainRiver},
	},
}, {
	name: "keyed", title: "Keyed casts, 3 stages, 256 slots",
	entrants: []entrant{
		{"lateack", "a key each", 10_000, load{Stages: 3, Slots: 256, Keys: 1 << 30}, drainLateack},
		{"lateack", "100 keys", 5_000, load{Stages: 3, Slots: 256, Keys: 100}, drainLateack},
	},
}, {
	name: "chains", title: "Chains of 10 follow-ups, 1 stage, 256 slots",
	entrants: []entrant{{"lateack", "lateack", 10_000, load{Stages: 1, Slots: 256, Chain: 10}, drainLateack}},
}, {
	name: "http", title: "3 http stages from YAML, 256 slots",
	entrants: []entrant{{"lateack", "lateack", 10_000, three, drainHTTP}},
}, {
	name: "python", title: "An empty Python stage and an empty Celery task, 2 processes, 64 slots",
	entrants: []entrant{
		{"lateack", "lateack", 20_000, python, drainPythonStage},
		{"celery", "celery", 10_000, python, drainCeleryWorker},
	},
	targets: []target{{of: "lateack", to: "celery", least: 2}},
}, {
	name: "celery", title: "The same empty Celery task, 2 processes, 64 slots",
	entrants: []entrant{
		{"lateack", "lateack", 10_000, python, drainCeleryTask},
		{"celery", "celery", 10_000, python, drainCeleryWorker},
	},
	targets: []target{{of: "lateack", to: "celery", least: 1}},
}, {
	name: "large_bodies", title: "64 KiB bodies, 3 stages, 256 slots",
	entrants: []entrant{
		{"lateack", "lateack", 2_000, large, drainLateack},
		{"river", "river", 600, large, drainRiver},
		{"limit", "limit", 2_000, large, drainBare},
	},
}, {
	name: "failing", title: "10% of tries failing, retried after the shortest delay of 125 ms, 3 stages, 256 slots",
	entrants: []entrant{{"lateack", "lateack", 15_000, load{Stages: 3, Slots: 256, FailOneIn: 10}, drainLateack}},
}, {
	name: "processes", title: "Consumer processes of 64 slots, 3 stages of 20 ms",
	entrants: []entrant{
		{"lateack", "1 process", 3_000, slow, drainWorkers(1)},
		{"lateack", "2 processes", 6_000, slow, drainWorkers(2)},
		{"lateack", "4 processes", 12_000, slow, drainWorkers(4)},
	},
}, {
	name: "soak", title: "Full rate with short retention, beside a publisher, 3 stages, 256 slots", rounds: 1,
	entrants: []entrant{{"lateack", "lateack", 30_000, three, soak}},
	targets: []target{
		{of: "lateack rate, last third", to: "lateack rate, middle third", least: 0.9},
		{of: "lateack size, last third", to: "lateack size, middle third", atMost: 1.1},
	},
}}
