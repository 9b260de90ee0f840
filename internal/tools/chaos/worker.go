package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/lateack/lateack/internal/tools/faultproxy"
)

// A worker keeps one consumer process running, as a process supervisor would.
// It reaches each server through a proxy of its own.
type worker struct {
	broker, database *faultproxy.Proxy

	program string
	env     []string
	log     *os.File
	crashed func(string) // told of an exit that nothing called for

	mu      sync.Mutex
	release release // what the next process runs
	current *process
	retired bool
	reaping sync.WaitGroup
}

type process struct {
	*os.Process
	ready, exited chan struct{}
}

// start starts a process, and another whenever that ends. It needs w.mu held.
func (w *worker) start() error {
	cmd := exec.Command(w.program, consumeCommand)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), w.env...), w.log, ownGroup()
	release, _ := json.Marshal(w.release) // numbers and strings always encode
	cmd.Env = append(cmd.Env, "RELEASE="+string(release))
	_, inErr := cmd.StdinPipe() // closes if we die
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return fmt.Errorf("start a consumer: %w", err)
	}
	p := &process{Process: cmd.Process, ready: make(chan struct{}), exited: make(chan struct{})}
	w.current = p
	w.reaping.Go(func() {
		defer close(p.exited)
		if bufio.NewScanner(out).Scan() {
			close(p.ready)
		}
		_ = cmd.Wait() // the status is read from ProcessState
		if status := cmd.ProcessState.ExitCode(); status > 0 && status != poisonStatus {
			w.crashed(fmt.Sprintf("process %d ended with status %d; see %s", p.Pid, status, w.log.Name()))
			time.Sleep(time.Second) // it may well do so again
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.retired {
			if err := w.start(); err != nil {
				w.crashed(err.Error())
			}
		}
	})
	return nil
}

// install sets the release that the worker runs from its next start on.
func (w *worker) install(r release) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.release = r
}

func (w *worker) process() *process {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current
}

// retire makes the current process the last, and returns it.
func (w *worker) retire() *process {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retired = true
	return w.current
}

func (w *worker) close() {
	if p := w.retire(); p != nil {
		_ = p.Kill() // it may have ended
	}
	w.reaping.Wait()
	w.log.Close()
}

// exitLimit is the drain, the 4 s that a consumer may take after it, and room for a busy machine.
const exitLimit = drainTimeout + 10*time.Second

// end sends a signal and waits for the process to end.
func (p *process) end(ctx context.Context, signal syscall.Signal) error {
	_ = p.Signal(signal) // it may have ended
	_, err := receive(ctx, exitLimit, fmt.Sprintf("process %d to end on signal %d", p.Pid, signal), p.exited)
	return err
}
