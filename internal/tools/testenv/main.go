package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

const module = "github.com/lateack/lateack"

var built = struct {
	sync.Mutex
	dir  string // set by Main
	once map[string]func() (string, error)
}{once: map[string]func() (string, error){}}

// Main runs a package's tests and exits. It fails them if a goroutine is left
// running, says what was skipped, and removes what [Build] built.
func Main(m *testing.M, leakOptions ...goleak.Option) {
	dir, err := os.MkdirTemp("", "lateack-build-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	built.dir = dir
	// The fuzzing engine leaves the signal goroutine behind.
	leakOptions = append(leakOptions, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"), goleak.Cleanup(func(code int) {
		reportSkips()
		_ = os.RemoveAll(dir) // a failure here is no fault of the tests
		os.Exit(code)
	}))
	goleak.VerifyTestMain(m, leakOptions...)
}

// Build compiles a main package, once for all the tests of this binary, and
// returns the program's path. The program has the race detector if the test
// does. pkg is an import path, or a path from the test's folder or the module's
// root, such as "./cmd/consumer".
func Build(t testing.TB, pkg string) string {
	t.Helper()
	if built.dir == "" {
		t.Fatal("testenv.Build needs func TestMain(m *testing.M) { testenv.Main(m) }")
	}
	if _, err := os.Stat(pkg); err != nil && !strings.HasPrefix(pkg, module) {
		pkg = path.Join(module, pkg)
	}
	built.Lock()
	build, ok := built.once[pkg]
	if !ok {
		build = sync.OnceValues(func() (string, error) { return compile(pkg) })
		built.once[pkg] = build
	}
	built.Unlock()
	program, err := build()
	must(t, err)
	return program
}

func compile(pkg string) (string, error) {
	dir, err := os.MkdirTemp(built.dir, "")
	if err != nil {
		return "", err
	}
	source, err := filepath.Abs(pkg) // so that "." has a name too
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, filepath.Base(source))
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", program}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, pkg)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return program, nil
}
