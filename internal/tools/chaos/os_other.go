//go:build !unix

package main

import "syscall"

// Sending these fails: the run needs a Unix.
const freezeSignal, thawSignal = syscall.Signal(-1), syscall.Signal(-1)

func ownGroup() *syscall.SysProcAttr { return nil }
