package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func example(ctx context.Context, args []string) error {
	var names []string
	sources, _ := filepath.Glob("examples/*/*.go")
	for _, source := range sources {
		if !strings.HasSuffix(source, "_test.go") {
			names = append(names, filepath.Base(filepath.Dir(source)))
		}
	}
	if len(args) == 0 || !slices.Contains(names, args[0]) {
		return misuse("example needs one of these names: " + strings.Join(slices.Compact(names), ", "))
	}
	return runProgram(ctx, "./examples/"+args[0], args[1:])
}

var heat = requirement{name: "heat", check: pythonModule("heat.rpc, psycopg2"), apt: "python3-heat python3-psycopg2"}

// startsOwnServers lists the programs that cannot share servers, with what each needs installed.
var startsOwnServers = map[string][]requirement{
	"./internal/tools/chaos": {serverBinaries, pgBouncer}, // it kills them
	"./examples/heat":        {serverBinaries, heat},      // Heat's queues have fixed names
}

// runProgram runs a main package on a scratch database and passes on its status.
func runProgram(ctx context.Context, pkg string, args []string) error {
	dir, err := os.MkdirTemp("", "lateack-dev-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	bin := filepath.Join(dir, filepath.Base(pkg))
	say("building %s, which takes a minute or two the first time", pkg)
	if err := tool(ctx, "go", "build", "-buildvcs=false", "-o", bin, pkg).Run(); err != nil {
		return fmt.Errorf("build %s: %w", pkg, err)
	}
	var env []string
	if requirements, ok := startsOwnServers[pkg]; ok {
		for _, r := range requirements {
			if err := r.ensure(ctx); err != nil {
				return err
			}
		}
	} else {
		p, err := provide(ctx)
		if err != nil {
			return err
		}
		defer p.close()
		if env, err = p.scratchEnv(ctx); err != nil {
			return err
		}
	}
	cmd := exec.CommandContext(ctx, bin, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 40 * time.Second // longer than a consumer's drain
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		return exitStatus(exit.ExitCode())
	}
	return err
}
