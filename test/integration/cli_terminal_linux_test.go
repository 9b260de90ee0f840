package integration_test

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lateack/lateack/internal/tools/testenv"
)

// cliOnTerminal starts a process with a terminal as its standard error. The
// function that it returns waits for the exit, and gives what the terminal got.
func cliOnTerminal(t *testing.T, p *testenv.Process) func() string {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	cliEqual(t, "error", err, nil)
	t.Cleanup(func() { screen.Close() })
	cliEqual(t, "error", unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0), nil)
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	cliEqual(t, "error", err, nil)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	cliEqual(t, "error", err, nil)
	defer terminal.Close()
	p.Cmd.Stderr = terminal
	p.Start()
	shown := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(screen) // ends with EIO once the process has gone
		shown <- string(text)
	}()
	return func() string {
		cliEqual(t, "exit status", p.Wait(), 0)
		return <-shown
	}
}

func TestCLIOnATerminal(t *testing.T) {
	r := cliNew(t)
	file := r.write("casts.jsonl", "{}\n{}\n")
	progress := cliOnTerminal(t, r.command("publisher cast --method echo --file", file))()
	cliWant(t, testenv.Result{Stderr: progress}, 0, "2 casts confirmed, 100% of the file read\r")

	consumer := r.consumer("run", "--config", r.config)
	log := cliOnTerminal(t, consumer)
	r.await(2, "done")
	consumer.Signal(os.Interrupt)
	if text := log(); !regexp.MustCompile(`(?m)^[\d:.]+  INFO  \w+`).MatchString(text) {
		t.Errorf("the log is not for people:\n%s", text)
	}
}
