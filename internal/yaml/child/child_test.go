//go:build unix

package child

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestRunKeepsAllOutputAndTheEndOfErrors(t *testing.T) {
	input := bytes.Repeat([]byte("0123456789"), 100_000)
	got, err := Run(t.Context(), exec.Command("sh", "-c", "cat; seq 5000 >&2; exit 3"), input, len(input), func(string) {})
	if err != nil || got.State.ExitCode() != 3 || !bytes.Equal(got.Stdout, input) {
		t.Fatalf("got %v, %v and %d bytes", got.State, err, len(got.Stdout))
	}
	if len(got.Stderr) != 2<<10 || !strings.HasSuffix(string(got.Stderr), "5000\n") {
		t.Errorf("standard error is %q", got.Stderr)
	}
}

func TestNothingOutlivesRun(t *testing.T) {
	for name, test := range map[string]struct {
		script string
		want   error
	}{
		"exit":     {"sleep 600 & echo >&3", nil},
		"cancel":   {"trap '' TERM; sleep 600 & echo >&3; wait", context.Canceled},
		"too much": {"sleep 600 & echo >&3; yes", ErrTooMuch},
	} {
		t.Run(name, func(t *testing.T) {
			// Every process of the family inherits the pipe, so it ends only when all are gone.
			alive, held, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer alive.Close()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if errors.Is(test.want, context.Canceled) {
				go func() { _, _ = alive.Read(make([]byte, 1)); cancel() }()
			}
			cmd := exec.Command("sh", "-c", test.script)
			cmd.ExtraFiles = []*os.File{held}
			if _, err := Run(ctx, cmd, make([]byte, 1<<20), 1000, func(string) {}); !errors.Is(err, test.want) {
				t.Errorf("got %v, want %v", err, test.want)
			}
			held.Close()
			_ = alive.SetReadDeadline(time.Now().Add(time.Minute))
			if _, err := io.ReadAll(alive); err != nil {
				t.Errorf("a process is left: %v", err)
			}
		})
	}
}

func TestMissingProgram(t *testing.T) {
	if _, err := Run(t.Context(), exec.Command("/no/such/program"), nil, 1, func(string) {}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
