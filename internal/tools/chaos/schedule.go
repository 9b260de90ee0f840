package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A fault breaks something, and mends it before it returns.
type fault struct {
	name   string
	weight int // quick faults come more often
	inject func(context.Context, *run, step) error
}

const (
	leaderKill = "leader-kill"
	diskFull   = "disk-full"
)

var faults = []fault{
	{"kill", 6, killConsumer},
	{"sigterm", 3, terminateConsumer},
	{"freeze", 2, freezeConsumer},
	{"partition", 1, partitionConsumer},
	{"deploy", 2, deploy},
	{"crash-loop", 1, crashLoop},
	{"poison", 1, sendPoison},
	{"worker-kill", 3, killHost},
	{"worker-hang", 2, hangHost},
	{"long-stage", 1, outlastConsumerTimeout},
	{"odd-messages", 1, sendOddMessages},
	{"broker-cut", 5, cut(brokerProxy)},
	{"broker-black-hole", 1, blackHole(brokerProxy)},
	{"broker-kill", 1, killBroker},
	{"broker-restart", 1, restartBroker},
	{leaderKill, 6, killLeader},
	{"memory-alarm", 1, alarm("set_vm_memory_high_watermark", "0.0001", "0.4")},
	{"disk-alarm", 1, alarm("set_disk_free_limit", "1000000GB", "50MB")},
	{"queue-purge", 3, purgeQueue},
	{"queue-delete", 3, deleteQueue},
	{"postgres-cut", 5, cut(databaseProxy)},
	{"postgres-black-hole", 1, blackHole(databaseProxy)},
	{"postgres-kill", 1, killPostgres},
	{"postgres-restart", 1, restartPostgres},
	{"postgres-read-only", 1, makeReadOnly},
	{"promote-synchronous", 1, promoteSynchronous},
	{"promote-lagging", 1, promoteLagging},
	{diskFull, 1, fillDisk},
	{"lost-commit-answer", 6, loseCommitAnswer},
	{"pgbouncer-kill", 1, killBouncer},
}

// A step is one fault with all its random choices made.
type step struct {
	fault
	number int
	// pause comes before the fault; length is how long it lasts if it is an outage.
	pause, length time.Duration
	worker        int
	// signal, unless 0, ends the worker's process in the middle of an outage.
	signal syscall.Signal
}

// random returns the source of any further choices that the step's fault makes.
func (s step) random(seed uint64) *rand.Rand {
	const streamsTaken = 2 // by the schedule and the workload
	return rand.New(rand.NewPCG(seed, streamsTaken+uint64(s.number)))
}

// schedule has every kind of fault once, and then draws them by weight.
func schedule(o options) ([]step, error) {
	kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name == leaderKill && !o.cluster })
	if o.only != "" {
		var names []string
		for _, f := range kinds {
			names = append(names, f.name)
		}
		all := kinds
		kinds = nil
		for name := range strings.SplitSeq(o.only, ",") {
			i := slices.Index(names, name)
			if i < 0 {
				return nil, fmt.Errorf("there is no fault %q; there are %s (%s needs -cluster)", name, strings.Join(names, ", "), leaderKill)
			}
			kinds = append(kinds, all[i])
		}
	}
	isDiskFull := func(f fault) bool { return f.name == diskFull }
	if slices.ContainsFunc(kinds, isDiskFull) {
		if err := canFillDisk(); err != nil && o.only != "" {
			return nil, fmt.Errorf("%s cannot run here: %w", diskFull, err)
		} else if err != nil {
			say("%s cannot run here, and is left out: %v", diskFull, err)
			kinds = slices.DeleteFunc(kinds, isDiskFull)
		}
	}
	random, deck := rand.New(rand.NewPCG(o.seed, 0)), slices.Clone(kinds)
	var steps []step
	for len(steps) < o.faults {
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, f := range deck {
			steps = append(steps, step{
				fault: f, number: len(steps) + 1, worker: random.IntN(workers),
				pause:  time.Duration(random.IntN(500)) * time.Millisecond,
				length: time.Duration(300+random.IntN(3500)) * time.Millisecond,
				signal: []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, 0, 0}[random.IntN(4)],
			})
		}
		deck = nil
		for _, f := range kinds {
			deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	return steps[:o.faults], nil
}
