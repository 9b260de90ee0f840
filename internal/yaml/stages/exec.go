package stages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/host"
	"github.com/lateack/lateack/internal/yaml/child"
)

// Exec is an action that runs a program, with the document as its input.
type Exec struct {
	// Program and Dir are absolute paths.
	Program, Dir string
	Args         []Text
	// Env is added to the consumer's environment, as NAME=VALUE.
	Env []string
}

// ExecResponse lists the fields of an [Exec] action's response.
var ExecResponse = []string{"exit_code", "stdout", "stderr"}

const exitBadData = 65 // EX_DATAERR in sysexits.h

func (e *Exec) do(ctx context.Context, _ pgx.Tx, in *input) (answer, error) {
	doc := in.doc
	cmd := exec.Command(e.Program)
	cmd.Dir = e.Dir
	cmd.Env = append(cmd.Environ(), e.Env...)
	for i, t := range e.Args {
		what := fmt.Sprintf("argument %d", i+1)
		arg, ok, err := doc.text(ctx, what, t)
		if !ok || strings.ContainsRune(arg, 0) {
			return answer{}, cmp.Or(err, blame(ctx, what, errors.New("it is null or has a NUL character")))
		}
		cmd.Args = append(cmd.Args, arg)
	}

	name := filepath.Base(e.Program)
	document, err := in.encode()
	if err != nil {
		return answer{}, err
	}
	log := host.Logger(ctx).WithLazy(zap.String("queue", in.cast.Queue), zap.String("id", in.cast.ID), zap.String("stage", in.cast.Stage))
	var throttle child.Throttle
	ran, err := child.Run(ctx, cmd, append(document, '\n'), lateack.MaxDataSize, func(line string) {
		throttle.Log(log, "program output", in.cast.Redact(line))
	})
	throttle.Finish(log)
	stderr := strings.ToValidUTF8(strings.TrimSpace(string(ran.Stderr)), "\uFFFD")
	said := excerpt(string(ran.Stdout[:min(len(ran.Stdout), 1<<10)]))
	if stderr != "" {
		said = ": " + stderr
	}
	switch {
	case errors.Is(err, child.ErrTooMuch):
		return answer{}, tooLarge("the standard output of " + name)
	case errors.Is(err, syscall.E2BIG):
		return answer{}, blame(ctx, name, err)
	case err != nil:
		return answer{}, fmt.Errorf("%s: %w%s", name, err, said)
	case !ran.State.Exited():
		return answer{}, fmt.Errorf("%s: %v%s", name, ran.State, said)
	}

	got := answer{output: value(ran.Stdout), rawOutput: compactJSON(ran.Stdout), then: Retry, summary: fmt.Sprintf("%s: %v%s", name, ran.State, said)}
	got.response = map[string]any{"exit_code": ran.State.ExitCode(), "stdout": got.output, "stderr": stderr}
	switch ran.State.ExitCode() {
	case 0:
		got.then = Next
	case exitBadData:
		got.then = Dead
	}
	return got, nil
}
