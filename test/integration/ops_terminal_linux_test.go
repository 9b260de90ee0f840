package integration_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// opsAsked starts a command on a terminal, and returns the keyboard once the question is showing.
func opsAsked(r *opsRig, p *testenv.Process, question string) io.Writer {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	r.must(err)
	r.t.Cleanup(func() { screen.Close() })
	r.must(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	r.must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	r.must(err)
	p.Cmd.Stdin, p.Cmd.Stderr = terminal, terminal
	p.Start()
	terminal.Close()
	defer time.AfterFunc(testenv.Timeout, func() { _ = p.Cmd.Process.Kill() }).Stop() // which ends the read
	for shown, buffer := "", make([]byte, 1024); !strings.Contains(shown, question); {
		n, err := screen.Read(buffer)
		if shown += string(buffer[:n]); err != nil {
			r.t.Fatalf("the terminal got %q, without %q", shown, question)
		}
	}
	return screen
}

func TestOpsBulkDiscardAsksFirst(t *testing.T) {
	r, _ := opsWithLetters(t, 3)
	for _, answer := range []string{"\n", "no\n", "\x04"} {
		discard := r.cli.command("consumer dead discard --all")
		fmt.Fprint(opsAsked(r, discard, "Discard 3 dead letters"), answer)
		equal(t, "exit status", discard.Wait(), 1)
	}

	discard := r.cli.command("consumer dead discard --all")
	keyboard := opsAsked(r, discard, "Discard 3 dead letters")
	r.breakAt(opsFaults{"charge": opsDown})
	r.cast(lateack.Message{ID: "late", Method: "order", Data: 0})
	r.await("late", ledger.Dead)
	fmt.Fprintln(keyboard, "y")
	equal(t, "exit status", discard.Wait(), 0)
	equal(t, "output", discard.Stdout(), "discarded 3 dead letters\n")
	equal(t, "the letter that was not asked about", r.cli.show("late").State, ledger.Dead)
}
