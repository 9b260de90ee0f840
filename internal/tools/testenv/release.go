package testenv

import (
	"archive/zip"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Release1 is the commit of the first release, for [BuildReleased].
const Release1 = "3dee9afa60d7957d2c7df431c4b8763caedb0465"

// BuildReleased is [Build] against the module as it was at a released commit.
// folder holds the main package, whose source is taken from the checkout, so it
// may import only what that release had.
//
// It skips the test if git or the commit is missing, as in a source archive or
// a shallow clone.
func BuildReleased(t testing.TB, commit, folder string) string {
	t.Helper()
	if built.dir == "" {
		t.Fatal("testenv.BuildReleased needs func TestMain(m *testing.M) { testenv.Main(m) }")
	}
	git := Need(t, "git")
	err := exec.Command(git, "cat-file", "-e", commit+"^{commit}").Run()
	if err != nil {
		skip(t, fmt.Sprintf("git cannot find the released commit %.7s, which a full clone has", commit))
	}

	name := folder + "@" + commit
	built.Lock()
	build, ok := built.once[name]
	if !ok {
		build = sync.OnceValues(func() (string, error) { return compileReleased(git, commit, folder) })
		built.once[name] = build
	}
	built.Unlock()
	program, err := build()
	must(t, err)
	return program
}

func compileReleased(git, commit, folder string) (string, error) {
	dir, err := os.MkdirTemp(built.dir, "")
	if err != nil {
		return "", err
	}
	tree := filepath.Join(dir, "tree")
	err = extractCommit(git, commit, tree)
	if err != nil {
		return "", err
	}
	// The program gets a new folder, since the release may have its own version of it.
	const mainFolder = "testenv-main"
	err = os.CopyFS(filepath.Join(tree, mainFolder), os.DirFS(folder))
	if err != nil {
		return "", err
	}

	program := filepath.Join(dir, fmt.Sprintf("%s-%.7s", filepath.Base(folder), commit))
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", program}
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	build := exec.Command("go", append(args, "./"+mainFolder)...)
	build.Dir = tree
	build.Env = append(os.Environ(), "GOWORK=off") // a workspace would bring the checkout back in
	out, err := build.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("go build %s at %.7s: %w\n%s", folder, commit, err, out)
	}
	return program, nil
}

// extractCommit writes all the files of a commit to a new folder.
func extractCommit(git, commit, folder string) error {
	root, err := exec.Command(git, "rev-parse", "--show-toplevel").Output()
	if err != nil {
		return fmt.Errorf("find the repository's root: %w", err)
	}
	archivePath := folder + ".zip"
	archive := exec.Command(git, "archive", "--format=zip", "-0", "--output", archivePath, commit)
	archive.Dir = strings.TrimSpace(string(root)) // from a subfolder, git archives only that
	out, err := archive.CombinedOutput()
	if err != nil {
		return fmt.Errorf("git archive %.7s: %w\n%s", commit, err, out)
	}
	files, err := zip.OpenReader(archivePath)
	if err != nil {
		return err
	}
	defer files.Close()
	return os.CopyFS(folder, files)
}
