//go:build unix

package main

import "syscall"

const freezeSignal, thawSignal = syscall.SIGSTOP, syscall.SIGCONT

// ownGroup keeps the terminal's signals from a consumer, and has the system end
// one that is frozen when the run dies.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
