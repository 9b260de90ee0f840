package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

var (
	platforms = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	commands  = []string{"consumer", "publisher"}
	// These keep their paths in an archive, so that the manual's commands work in either place.
	shipped = []string{
		"LICENSE", "README.md", "docs/*.*", "packaging/*.service", "packaging/*.yaml",
		"examples/hello/*.yaml", "examples/minimal/*.go", "examples/python/*.py", "examples/python/*.yaml", "examples/recipes/*.yaml",
		"workers/python/*.toml", "workers/python/lateack/*.*", "workers/python/lateack.dist-info/*",
		"workers/node/*.*", "workers/node/types/*",
	}
)

// pack writes an archive for each platform into dist. The same source, version
// and Go release give the same bytes.
func pack(ctx context.Context, args []string) error {
	flags := pflag.NewFlagSet("package", pflag.ContinueOnError)
	flags.Usage = func() {}
	chosen := flags.StringSlice("platform", platforms, "")
	if err := flags.Parse(args); err != nil {
		return misuse(err.Error())
	}
	if len(*chosen) == 0 || slices.ContainsFunc(*chosen, func(p string) bool { return !slices.Contains(platforms, p) }) {
		return misuse("--platform must be one of " + strings.Join(platforms, ", "))
	}
	version, err := versionFrom(ctx, flags.Args())
	if err != nil {
		return err
	}
	if err := os.MkdirAll("dist", 0o755); err != nil {
		return err
	}
	for _, platform := range *chosen {
		say("building %s for %s", version, platform)
		goos, goarch, _ := strings.Cut(platform, "/")
		files, err := contents(ctx, version, goos, goarch)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		if err := writeArchive(fmt.Sprintf("lateack_%s_%s_%s", version, goos, goarch), files); err != nil {
			return err
		}
	}
	return writeSums()
}

func versionFrom(ctx context.Context, args []string) (string, error) {
	if len(args) == 0 {
		described, err := output(tool(ctx, "git", "describe", "--tags", "--always", "--dirty"))
		if err != nil {
			return "", misuse("git cannot name this version; give one, such as v1.2.3")
		}
		args = []string{described}
	}
	if len(args) > 1 || !regexp.MustCompile(`^\w[\w.+-]*$`).MatchString(args[0]) {
		return "", misuse(fmt.Sprintf("%q is not a version such as v1.2.3: use letters, digits and . + - _", strings.Join(args, " ")))
	}
	return args[0], nil
}

// contents builds the commands, and returns all of an archive's files by name.
func contents(ctx context.Context, version, goos, goarch string) (map[string][]byte, error) {
	dir, err := os.MkdirTemp("", "lateack-dev-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	// The builder's own settings must not reach a release. An empty GOFLAGS would not override go env -w.
	env := append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0",
		"GOAMD64=v1", "GOARM64=v8.0", "GOWORK=off", "GOFLAGS=-trimpath -buildvcs=false")
	build := tool(ctx, "go", "build", "-ldflags=-s -w -X "+module+"/cli.release="+version, "-o", dir, "./cmd/...")
	build.Env = env
	if err := build.Run(); err != nil {
		return nil, fmt.Errorf("go build: %w", err)
	}

	files := map[string][]byte{}
	for _, name := range commands {
		if files[name], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	for _, pattern := range shipped {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			return nil, fmt.Errorf("no file matches %s", pattern)
		}
		for _, path := range paths {
			if strings.HasPrefix(filepath.Base(path), ".") { // an editor's or a file manager's
				continue
			}
			if files[path], err = os.ReadFile(path); err != nil {
				return nil, err
			}
		}
	}
	files["THIRD_PARTY_LICENSES"], err = licences(ctx, env)
	return files, err
}

// licences gathers the notices that the modules linked into the commands ask a binary to carry.
func licences(ctx context.Context, env []string) ([]byte, error) {
	list := tool(ctx, "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}", "./cmd/...")
	list.Env = env
	modules, err := output(list)
	if err != nil {
		return nil, err
	}
	var all []byte
	for _, line := range slices.Compact(slices.Sorted(strings.SplitSeq(modules, "\n"))) {
		name, dir, _ := strings.Cut(line, " ")
		paths, _ := filepath.Glob(filepath.Join(dir, "LICEN[CS]E*"))
		if len(paths) == 0 {
			return nil, fmt.Errorf("found no licence in the module %s", name)
		}
		notices, _ := filepath.Glob(filepath.Join(dir, "NOTICE*"))
		for _, path := range append(paths, notices...) {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			all = fmt.Appendf(all, "==== %s: %s\n\n%s\n", name, filepath.Base(path), text)
		}
	}
	return all, nil
}

// writeArchive records nothing of the machine: no owner, umask or time of its own.
func writeArchive(folder string, files map[string][]byte) error {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: folder + "/" + name, Size: int64(len(files[name])), Mode: 0o644, ModTime: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
		if slices.Contains(commands, name) {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return err
		}
	}
	if err := errors.Join(archive.Close(), zipper.Close()); err != nil {
		return err
	}
	return os.WriteFile("dist/"+folder+".tar.gz", packed.Bytes(), 0o644)
}

// writeSums covers every archive in dist, so that platforms can be built one at a time.
func writeSums() error {
	var sums []byte
	paths, _ := filepath.Glob("dist/*.tar.gz")
	for _, path := range paths {
		packed, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(packed), filepath.Base(path))
	}
	fmt.Printf("%s", sums)
	return os.WriteFile("dist/SHA256SUMS", sums, 0o644)
}
