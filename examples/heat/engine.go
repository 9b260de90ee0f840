package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// An engine is one consumer, with the heat-engine that it starts.
type engine struct {
	name, logPath string
	env           []string
	consumer      *exec.Cmd
}

func (e *engine) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(e.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	consumer := exec.Command(self, "run", "--config", filepath.Join(folder, "lateack.yaml"))
	consumer.Env = e.env
	consumer.Stdout = log
	consumer.Stderr = log
	if err := consumer.Start(); err != nil {
		return err
	}
	e.consumer = consumer
	return nil
}

// stop is a graceful stop, as at a deploy.
func (e *engine) stop() error {
	if err := e.consumer.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return e.consumer.Wait()
}

func (e *engine) killConsumer() {
	_ = e.consumer.Process.Kill() // it may have ended
	_ = e.consumer.Wait()
}

// python finds the heat-engine among the consumer's children.
func (e *engine) python() (*os.Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	parent := fmt.Sprintf("\nPPid:\t%d\n", e.consumer.Process.Pid)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		status := statusOf(pid)
		if strings.Contains(status, parent) && strings.HasPrefix(status, "Name:\tpython") {
			return os.FindProcess(pid)
		}
	}
	return nil, errors.New(e.name + " has no Python process")
}

// statusOf returns what Linux says of a process, or "" if there is none.
func statusOf(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return string(status)
}

func isDead(p *os.Process) bool {
	status := statusOf(p.Pid)
	return status == "" || strings.Contains(status, "\nState:\tZ")
}
