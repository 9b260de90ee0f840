package main

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

func killHost(ctx context.Context, r *run, s step) error {
	return r.strikeHost(ctx, s, "plain", func(pid int) error { return signalProcess(pid, syscall.SIGKILL) })
}

// hangHost has only to wait: the service keeps the try past its timeout, and the worker will not stop it.
func hangHost(ctx context.Context, r *run, s step) error {
	return r.strikeHost(ctx, s, "impatient", func(int) error { return nil })
}

// strikeHost stalls a cast in a worker's process, strikes that, and times how long the cast takes to be tried again.
func (r *run) strikeHost(ctx context.Context, s step, method string, strike func(pid int) error) error {
	name := fmt.Sprint(s.name, "-", s.number)
	st := r.service.stall(name)
	defer st.release()
	if err := r.send(ctx, lateack.Message{Queue: hostedQueue, ID: name, Method: method, Data: job{Name: name}}); err != nil {
		return err
	}
	if _, err := receive(ctx, patience, name+" to start", st.callers); err != nil {
		return err
	}
	began := time.Now()
	if err := strike(st.firstPID); err != nil {
		return err
	}
	if _, err := receive(ctx, patience, name+" to be tried again", st.callers); err != nil {
		return err
	}
	r.timed("next try after "+s.name, time.Since(began))
	return until(ctx, name+" to be done", func() (bool, error) {
		c, err := r.ledger.Get(ctx, hostedQueue, name)
		return c.State == ledger.Done, err
	})
}

func signalProcess(pid int, signal syscall.Signal) error {
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	return process.Signal(signal)
}
