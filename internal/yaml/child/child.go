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
	"runtime"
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
	stderrTail = 2 << 10
	// closeWait is how long the pipes may stay open once the family is killed.
	// Only a process that has left the family can hold them.
	closeWait = 5 * time.Second
)

// Run starts cmd with the given input and returns once it has ended, having
// killed whatever it left behind. When ctx ends it kills them all and returns the
// cause. An exit status is not an error.
func Run(ctx context.Context, cmd *exec.Cmd, input []byte, maxStdout int) (result Result, err error) {
	// Linux sends the parent-death signal when the thread that started a child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	family, err := newFamily(cmd)
	if err != nil {
		return result, err
	}
	kill := sync.OnceFunc(family.kill)
	defer kill()

	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	// Start closes the pipes if it fails, which it does at once if cmd.Err is set.
	cmd.Err = errors.Join(cmd.Err, inErr, outErr, errErr)
	if err := cmd.Start(); err != nil {
		return result, err
	}
	closePipes := func() { stdin.Close(); stdout.Close(); stderr.Close() }
	defer closePipes()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := family.adopt(cmd.Process); err != nil {
		cancel(err)
	}
	defer context.AfterFunc(ctx, func() { kill(); closePipes() })()

	var pipes sync.WaitGroup
	var readErr error
	pipes.Go(func() {
		_, _ = stdin.Write(input) // a program need not read its input
		stdin.Close()
	})
	pipes.Go(func() {
		if result.Stdout, readErr = io.ReadAll(io.LimitReader(stdout, int64(maxStdout)+1)); len(result.Stdout) > maxStdout {
			cancel(ErrTooMuch)
		}
	})
	pipes.Go(func() { _, _ = io.Copy((*tail)(&result.Stderr), stderr) })

	// Not cmd.Wait, which would close the pipes with output still in them.
	result.State, err = cmd.Process.Wait()
	kill()
	defer time.AfterFunc(closeWait, closePipes).Stop()
	pipes.Wait()
	switch {
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	case readErr != nil:
		return result, fmt.Errorf("a process that it detached still holds its standard output: %w", readErr)
	}
	return result, err
}

type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-stderrTail):]
	return len(p), nil
}
