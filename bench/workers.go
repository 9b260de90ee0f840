package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// workerVar makes this program a consumer process. It holds a consumer, as JSON.
const workerVar = "LATEACK_BENCH_WORKER"

// A status is what a consumer process prints, often, as a line of JSON.
type status struct {
	Progress progress
	Peak     float64 // resident bytes; only in the last line
}

func drainWorkers(count int) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		total, err := t.runWorkers(ctx, count)
		if err == nil {
			t.recordRate(total.Progress)
		}
		return err
	}
}

// peakMemory has one process drain so many times the turn's jobs.
func peakMemory(times int) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		t.jobs *= times
		total, err := t.runWorkers(ctx, 1)
		if err == nil {
			t.record("", total.Peak/1e6, "MB")
			t.record("rate", total.Progress.rate(), "jobs/s")
		}
		return err
	}
}

// runWorkers drains a backlog with consumer processes, and adds up what they report.
func (t *turn) runWorkers(ctx context.Context, count int) (status, error) {
	if err := t.preload(ctx); err != nil {
		return status{}, err
	}
	var mu sync.Mutex
	latest := make([]status, count)
	sum := func() (total status) {
		mu.Lock()
		defer mu.Unlock()
		for _, s := range latest {
			total = status{total.Progress.plus(s.Progress), max(total.Peak, s.Peak)}
		}
		return total
	}
	if err := t.while(ctx, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for i := range latest {
			group.Go(func() error {
				return t.consumer().spawn(ctx, func(s status) { mu.Lock(); latest[i] = s; mu.Unlock() })
			})
		}
		return group.Wait()
	}, func(ctx context.Context) error {
		return await(ctx, t.jobs, func() progress { return sum().Progress })
	}); err != nil {
		return status{}, err
	}
	return sum(), t.expectDone(ctx, t.jobs)
}

// spawn runs the consumer in a process of its own until ctx ends.
func (c consumer) spawn(ctx context.Context, heard func(status)) error {
	self, selfErr := os.Executable()
	spec, specErr := json.Marshal(c)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerVar+"="+string(spec)), os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(selfErr, specErr, inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { stdin.Close() })()
	var s status
	for lines := json.NewDecoder(stdout); lines.Decode(&s) == nil; {
		heard(s)
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("a consumer process: %w", err)
	}
	return nil
}

// workerMain consumes until its standard input closes, so it never outlives the benchmark.
func workerMain(ctx context.Context, spec string) error {
	var c consumer
	if err := json.Unmarshal([]byte(spec), &c); err != nil {
		return fmt.Errorf("%s: %w", workerVar, err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()

	var count tally
	ended := make(chan error)
	go func() { ended <- c.serving(c.Load.pipeline(0), &count)(ctx) }()
	out := json.NewEncoder(os.Stdout)
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-tick:
			if err := out.Encode(status{Progress: count.read()}); err != nil {
				return err
			}
		case err := <-ended:
			peak, peakErr := peakResident()
			return errors.Join(err, peakErr, out.Encode(status{count.read(), peak}))
		}
	}
}

// peakResident prefers /proc, because Linux's getrusage counts the memory of the parent before the exec.
func peakResident() (bytes float64, err error) {
	if peak := procBytes("self/status", "VmHWM"); peak > 0 {
		return peak, nil
	}
	var usage syscall.Rusage
	err = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Maxrss), err // macOS counts bytes
}
