//go:build unix

package child

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// guardScript reads the child's id, and then waits for the end of its input,
// which comes when this process dies, however it dies. It then kills the child,
// any group that the child has made, and its own group.
const guardScript = `trap '' HUP INT QUIT TERM; read -r child && { read -r _; kill -9 "-$child"; kill -9 "$child"; }; kill -9 0`

// A family is a process group, led by a shell that guards it.
type family struct {
	guard    *exec.Cmd // nil on a system with no shell
	lifeline io.Writer
	child    *os.Process
}

func newFamily(cmd *exec.Cmd) (*family, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)

	guard := exec.Command("/bin/sh", "-c", guardScript, "lateack-guard")
	guard.Env = []string{}
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := guard.Start(); errors.Is(err, fs.ErrNotExist) {
		return &family{lifeline: io.Discard}, nil
	} else if err != nil {
		return nil, err
	}
	cmd.SysProcAttr.Pgid = guard.Process.Pid
	return &family{guard: guard, lifeline: lifeline}, nil
}

func (f *family) adopt(child *os.Process) error {
	f.child = child
	fmt.Fprintln(f.lifeline, child.Pid) // fails only if the child has killed its own group
	return nil
}

// terminate sends SIGTERM, which the guard ignores.
func (f *family) terminate() {
	group := f.child.Pid // in case it has made a group of its own
	if pgid, err := syscall.Getpgid(f.child.Pid); err == nil && f.guard != nil && pgid == f.guard.Process.Pid {
		group = pgid
	}
	if syscall.Kill(-group, syscall.SIGTERM) != nil {
		_ = f.child.Signal(syscall.SIGTERM)
	}
}

// kill ignores its errors, which mean that a process has already gone.
func (f *family) kill() {
	if f.child != nil {
		_ = f.child.Kill()
		_ = syscall.Kill(-f.child.Pid, syscall.SIGKILL)
	}
	if f.guard != nil {
		_ = syscall.Kill(-f.guard.Process.Pid, syscall.SIGKILL)
		_ = f.guard.Wait()
	}
}
