//go:build !unix

package servers

import (
	"os"
	"os/exec"
	"syscall"
)

// Detach does nothing on this system.
func Detach(*exec.Cmd) {}

func killFamily(p *os.Process) { _ = p.Kill() }

func unprivileged(...string) (*syscall.SysProcAttr, error) { return nil, nil }
