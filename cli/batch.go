package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"syscall"

	"golang.org/x/sync/semaphore"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/castjson"
	"github.com/lateack/lateack/internal/wire"
)

// chunkSize bounds the casts whose confirms are awaited together.
const chunkSize = 1000

// A batch sends the lines of a file. One goroutine reads ahead, while another
// sends whatever has been read, so neither a slow input nor a confirm holds up the other.
//
// Nothing after a bad line is sent. So mending or deleting that line renumbers
// no cast that has gone, and a rerun gives each of those the id that it had.
type batch struct {
	name     string
	defaults lateack.Message
	source   string              // the file's name
	room     *semaphore.Weighted // bytes that may be read and not yet confirmed

	pub       *lateack.Publisher
	out       *printer
	progress  *progress
	announce  bool // the user has yet to learn the name
	named     bool // some cast got its id from the name
	confirmed int
	lastLine  int // of the casts that were sent
}

// An entry is one line's cast.
type entry struct {
	lateack.Message
	line, size int
	named      bool
	err        error
}

func castFile(ctx context.Context, pub *lateack.Publisher, out *printer, path, name string, defaults lateack.Message) error {
	b := &batch{
		name: cmp.Or(name, wire.NewID()), announce: name == "",
		defaults: defaults, source: path, pub: pub, out: out, room: semaphore.NewWeighted(maxInputSize),
	}
	if path == "-" {
		b.source = "standard input"
	}
	defaults.ID = b.name
	if err := defaults.Check(); err != nil {
		return usageError{err}
	}
	file, err := openInput(path)
	if err != nil {
		return err
	}
	defer file.Close()
	b.progress = newProgress(file)
	signal.Ignore(syscall.SIGPIPE) // a closed output must not end the batch without a word

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	entries := make(chan entry, chunkSize)
	go b.read(ctx, file, entries) // not awaited: a read of standard input cannot be interrupted
	err = b.send(ctx, entries)
	b.progress.clear()
	if err != nil {
		return fmt.Errorf("%w\n%s", err, b.account())
	}
	note("%s confirmed.", count(b.confirmed, "cast"))
	return nil
}

// read delivers entries up to the first that has an error.
func (b *batch) read(ctx context.Context, r io.Reader, entries chan<- entry) {
	defer close(entries)
	number := 0
	for l := range lines(r) {
		number++
		if b.room.Acquire(ctx, int64(len(l.text))) != nil {
			return
		}
		e := b.parse(l, number)
		select {
		case entries <- e:
		case <-ctx.Done():
			return
		}
		if e.err != nil {
			return
		}
	}
}

// parse makes the file's nth cast from its line.
func (b *batch) parse(l line, n int) entry {
	e := entry{line: l.number, size: len(l.text), err: l.err}
	if e.err == nil && (l.text[0] == '[' || string(l.text) == "{") {
		e.err = errors.New("each line must be one whole JSON object; jq -c '.[]' makes such lines of an array, and jq -c . of indented objects")
	} else if e.err == nil {
		e.Message, e.err = castjson.Decode(bytes.Clone(l.text))
	}
	if e.err != nil {
		return e
	}
	if e.named = e.ID == ""; e.named {
		e.ID = fmt.Sprintf("%s-%d", b.name, n)
	}
	d := b.defaults
	e.Queue, e.Method = cmp.Or(e.Queue, d.Queue), cmp.Or(e.Method, d.Method)
	e.Key, e.Group = cmp.Or(e.Key, d.Key), cmp.Or(e.Group, d.Group)
	e.Delay, e.Deadline = cmp.Or(e.Delay, d.Delay), cmp.Or(e.Deadline, d.Deadline)
	e.Priority = cmp.Or(e.Priority, d.Priority)
	if e.After == nil {
		e.After = d.After
	}
	e.err = e.Check()
	return e
}

func (b *batch) send(ctx context.Context, entries <-chan entry) error {
	for {
		var chunk []entry
		select {
		case <-ctx.Done():
		case e, ok := <-entries:
			if ok {
				chunk = append(chunk, e)
			}
		}
		if ctx.Err() != nil {
			return errInterrupted
		} else if chunk == nil {
			return nil
		}
		for len(entries) > 0 && len(chunk) < chunkSize {
			chunk = append(chunk, <-entries)
		}
		if last := chunk[len(chunk)-1]; last.err != nil {
			return errors.Join(b.cast(ctx, chunk[:len(chunk)-1]), fmt.Errorf("%s, line %d: %w", b.source, last.line, last.err))
		}
		if err := b.cast(ctx, chunk); err != nil {
			return err
		}
	}
}

// cast sends a chunk and prints the ids that were confirmed.
func (b *batch) cast(ctx context.Context, chunk []entry) error {
	messages := make([]lateack.Message, len(chunk))
	for i, e := range chunk {
		messages[i], b.lastLine, b.named = e.Message, e.line, b.named || e.named
	}
	if b.named && b.announce { // before any such cast goes, in case this process is killed
		b.announce = false
		b.progress.clear()
		note("Casts with no id get one from the name of this batch. To run the file again safely, add --batch %s", b.name)
	}
	errs := make([]error, len(chunk))
	// An interruption waits for these confirms, so that the account is exact.
	if err := b.pub.CastMany(context.WithoutCancel(ctx), messages); err != nil {
		partial, ok := errors.AsType[*lateack.BatchError](err)
		if !ok {
			return err
		}
		errs = partial.Errs
	}
	b.progress.clear()
	var failure error
	failed := 0
	for i, e := range chunk {
		b.room.Release(int64(e.size))
		if errs[i] == nil {
			b.confirmed++
			b.out.print(receipt{e.Queue, e.ID, e.line}, func() { b.out.row(e.ID) })
		} else if failed++; failed == 1 {
			failure = fmt.Errorf("%s, line %d: %w", b.source, e.line, errs[i])
		}
	}
	if failure != nil {
		failure = fmt.Errorf("the broker did not confirm %s, starting at %w", count(failed, "cast"), failure)
	}
	err := errors.Join(failure, b.out.flush())
	b.progress.show(b.confirmed)
	return err
}

// account tells the user of a batch that stopped early what went, and how to go on.
func (b *batch) account() string {
	if b.lastLine == 0 {
		return "Nothing was sent."
	}
	again := "It is safe to run the file again"
	if b.named {
		again += fmt.Sprintf(" with --batch %q, if the casts up to that line keep their places", b.name)
	}
	where := ", with the ids on standard output"
	if b.confirmed == 0 || b.out.flush() != nil {
		where = ""
	}
	return fmt.Sprintf("%s confirmed%s. Nothing after line %d was sent.\n%s.", count(b.confirmed, "cast"), where, b.lastLine, again)
}
