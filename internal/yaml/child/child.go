// Package child runs a program so that neither it nor what it starts outlives
// the call or the calling process, and so that the terminal's signals miss it.
package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// Result is what a program left when it ended.
type Result struct {
	State  *os.ProcessState
	Stdout []byte
	// Stderr is the end of the standard error.
	Stderr []byte
}

// ErrTooMuch means that the program was killed for writing more than the limit.
var ErrTooMuch = errors.New("too much output")

const (
	// stopGrace is how long a program has to end after SIGTERM.
	stopGrace = 2 * time.Second
	// closeWait is how long the pipes may stay open once the family is killed.
	// Only a process that has left the family can hold them.
	closeWait = 5 * time.Second
)

// Run starts cmd with the given input and returns once it has ended, having killed whatever
// it left behind. It passes standard error to logLine as [Lines] does. When ctx ends, it stops
// them all and returns the cause. An exit status is not an error.
func Run(ctx context.Context, cmd *exec.Cmd, input []byte, maxStdout int, logLine func(line string)) (result Result, err error) {
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	// Start closes the pipes if it fails, which it does at once if cmd.Err is set.
	cmd.Err = errors.Join(cmd.Err, inErr, outErr, errErr)
	process, err := Start(cmd)
	if err != nil {
		return result, err
	}
	closePipes := func() {
		stdin.Close()
		stdout.Close()
		stderr.Close()
	}
	defer closePipes()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var pipes sync.WaitGroup
	var readErr error
	pipes.Go(func() {
		_, _ = stdin.Write(input) // a program need not read its input
		stdin.Close()
	})
	pipes.Go(func() {
		result.Stdout, readErr = io.ReadAll(io.LimitReader(stdout, int64(maxStdout)+1))
		if len(result.Stdout) > maxStdout {
			cancel(ErrTooMuch)
			process.Kill()
		}
	})
	pipes.Go(func() { Lines(io.TeeReader(stderr, (*Tail)(&result.Stderr)), logLine) })

	pipesWait := closeWait
	select {
	case <-process.Exited():
	case <-ctx.Done():
		process.Stop(stopGrace)
		pipesWait = 100 * time.Millisecond // enough to log what it wrote as it stopped
	}
	result.State, err = process.Wait()
	giveUp := time.AfterFunc(pipesWait, closePipes)
	defer giveUp.Stop()
	pipes.Wait()
	switch {
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	case readErr != nil:
		return result, fmt.Errorf("a process that it detached still holds its standard output: %w", readErr)
	}
	return result, err
}
