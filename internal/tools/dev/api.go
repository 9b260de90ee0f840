package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const apidiffVersion = "v0.0.0-20261121134650-e1094eeca1b5"

// api compares the public surface with the baseline in the folder api, or rewrites that.
func api(ctx context.Context, args []string) error {
	update := slices.Equal(args, []string{"--update"})
	if len(args) > 0 && !update {
		return misuse("api takes only --update")
	}
	apidiff, err := installAPIDiff(ctx)
	if err != nil {
		return err
	}
	now, err := os.MkdirTemp("", "lateack-dev-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(now)
	if err := errors.Join(writeExports(ctx, apidiff, now, update), writeNames(ctx, now)); err != nil {
		return err
	}
	if update {
		if err := os.RemoveAll("api"); err != nil {
			return err
		}
		return os.CopyFS("api", os.DirFS(now))
	}

	var c changes
	if err := errors.Join(c.compareNames("api", now), c.compareExports(ctx, apidiff, "api", now)); err != nil {
		return err
	}
	for _, line := range c.added {
		fmt.Println("new:", line)
	}
	for _, line := range c.broken {
		fmt.Println("INCOMPATIBLE:", line)
	}
	switch {
	case len(c.broken) > 0:
		return errors.New("this breaks users of the last release; restore what is marked INCOMPATIBLE")
	case len(c.added) > 0:
		say("compatible; run ./dev api --update and commit api/, so that what is new is guarded too")
	default:
		say("the public surface matches api/")
	}
	return nil
}

// installAPIDiff builds apidiff once, apart from the module's own requirements.
func installAPIDiff(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	bin := filepath.Join(cache, "lateack", "apidiff-"+apidiffVersion, "apidiff")
	if _, err := os.Stat(bin); err == nil {
		return bin, nil
	}
	say("installing %s", bin)
	install := tool(ctx, "go", "install", "golang.org/x/exp/cmd/apidiff@"+apidiffVersion)
	install.Env = append(os.Environ(), "GOBIN="+filepath.Dir(bin))
	if err := install.Run(); err != nil {
		return "", fmt.Errorf("install apidiff: %w", err)
	}
	return bin, nil
}

// writeExports writes the export data of each package that another module can import.
func writeExports(ctx context.Context, apidiff, dir string, toKeep bool) error {
	packages, err := output(tool(ctx, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./..."))
	if err != nil {
		return err
	}
	for pkg := range strings.FieldsSeq(packages) {
		if strings.Contains(pkg+"/", "/internal/") {
			continue
		}
		name := "lateack" + strings.ReplaceAll(strings.TrimPrefix(pkg, module), "/", ".") + ".export"
		export := tool(ctx, apidiff, "-w", filepath.Join(dir, name), pkg)
		if toKeep { // export data names source files
			export.Env = append(os.Environ(), "GOFLAGS=-trimpath -buildvcs=false", "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
		}
		if err := export.Run(); err != nil {
			return fmt.Errorf("apidiff %s: %w", pkg, err)
		}
	}
	return nil
}

// changes holds a line for each difference from the baseline.
type changes struct{ broken, added []string }

func (c *changes) compareSets(old, now []string) {
	for _, name := range old {
		if !slices.Contains(now, name) {
			c.broken = append(c.broken, name+": removed")
		}
	}
	for _, name := range now {
		if !slices.Contains(old, name) {
			c.added = append(c.added, name)
		}
	}
}

func (c *changes) compareNames(oldDir, nowDir string) error {
	old, oldErr := os.ReadFile(filepath.Join(oldDir, namesFile))
	now, nowErr := os.ReadFile(filepath.Join(nowDir, namesFile))
	line := regexp.MustCompile(`[^\r\n]+`)
	c.compareSets(line.FindAllString(string(old), -1), line.FindAllString(string(now), -1))
	return errors.Join(oldErr, nowErr)
}

func (c *changes) compareExports(ctx context.Context, apidiff, oldDir, nowDir string) error {
	old, now := exportsIn(oldDir), exportsIn(nowDir)
	c.compareSets(old, now)
	for _, name := range old {
		if !slices.Contains(now, name) {
			continue
		}
		// apidiff exits with 0 whatever it finds.
		report, err := output(tool(ctx, apidiff, filepath.Join(oldDir, name), filepath.Join(nowDir, name)))
		if err != nil {
			return err
		}
		section := &c.broken
		for line := range strings.SplitSeq(report, "\n") {
			if change, ok := strings.CutPrefix(line, "- "); ok {
				*section = append(*section, strings.TrimSuffix(name, ".export")+": "+change)
			} else if line == "Compatible changes:" {
				section = &c.added
			}
		}
	}
	return nil
}

func exportsIn(dir string) []string {
	names, _ := filepath.Glob(filepath.Join(dir, "*.export"))
	for i := range names {
		names[i] = filepath.Base(names[i])
	}
	return names
}
