package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// bench runs the benchmarks, which are a module of their own so that the peers
// are not dependencies of lateack.
func bench(ctx context.Context, args []string) error {
	dir, err := os.MkdirTemp("", "lateack-dev-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	bin := filepath.Join(dir, "bench")
	if err := tool(ctx, "go", "build", "-C", "bench", "-buildvcs=false", "-o", bin).Run(); err != nil {
		return fmt.Errorf("build ./bench: %w", err)
	}
	p, err := provide(ctx)
	if err != nil {
		return err
	}
	defer p.close()
	env, err := p.scratchEnv(ctx)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, bin, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = time.Minute // to delete its queue and database
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		return exitStatus(exit.ExitCode())
	}
	return err
}
