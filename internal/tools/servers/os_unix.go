//go:build unix

package servers

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// Detach makes cmd start in a session of its own, out of reach of the
// terminal's signals.
func Detach(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid = true
}

// killFamily kills p, its process group and its children. Postgres gives each
// child a group of its own, so p is frozen while they are listed.
func killFamily(p *os.Process) {
	if p.Signal(syscall.SIGSTOP) != nil {
		return
	}
	children, _ := exec.Command("pgrep", "-P", strconv.Itoa(p.Pid)).Output()
	for child := range strings.FieldsSeq(string(children)) {
		if pid, err := strconv.Atoi(child); err == nil {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	_ = syscall.Kill(-p.Pid, syscall.SIGKILL)
}

// unprivileged prepares for programs that refuse root. As root, it gives paths
// to an ordinary account and returns the attributes that run as that account.
func unprivileged(paths ...string) (*syscall.SysProcAttr, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		account, err = user.Lookup("nobody")
	}
	if err != nil {
		return nil, fmt.Errorf("as root, Postgres needs a postgres or nobody account to run under: %w", err)
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	for _, path := range paths {
		if err := os.Chown(path, uid, gid); err != nil {
			return nil, err
		}
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, nil
}
