package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/duration"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/oslo"
)

// messageFlags is what the command line says of a message.
type messageFlags struct {
	lateack.Message
	raw bool

	dialect, meta string
	oslo          oslo.Target
}

func newMessageFlags(c *cobra.Command) *messageFlags {
	m, flags := &messageFlags{}, c.Flags()
	queueFlag(c, &m.Queue)
	flags.StringVarP(&m.Method, "method", "m", "", "the `method` to run; a queue with one pipeline needs none")
	flags.StringVar(&m.ID, "id", "", "the cast's `id`: sending it again does not run it again (default random)")
	flags.StringVar(&m.Key, "key", "", "run one cast with this `key` at a time")
	flags.StringVar(&m.Group, "group", "", "a `group` to list and cancel the cast by")
	flags.StringArrayVar(&m.After, "after", nil, "start once the cast with this `id` is done; may be repeated")
	flags.Var(&durationValue{to: &m.Delay}, "delay", "start no sooner than this from now, such as 90s or 3d")
	flags.Var(deadlineValue{&m.Deadline}, "deadline", "fail if unfinished by then: a duration from now, or an RFC 3339 time")
	flags.IntVar(&m.Priority, "priority", 0, "from 0 to 9: a cast with a higher `number` goes first")
	flags.StringVar(&m.meta, "meta", "", "headers, or for oslo the request context, as a `JSON` object or @FILE")
	flags.BoolVar(&m.raw, "raw", false, "send the data as it is, even if it is not JSON")
	flags.StringVar(&m.dialect, "dialect", "", "send in the wire format of this RPC `library`: oslo, to which --queue is the topic")
	flags.StringVar(&m.oslo.Exchange, "control-exchange", "", "for oslo: the servers' `exchange` (default openstack)")
	flags.StringVar(&m.oslo.Server, "server", "", "for oslo: send to the server with this `name`")
	if c.Name() == "cast" {
		flags.BoolVar(&m.oslo.Fanout, "fanout", false, "for oslo: cast to every server")
	}
	return m
}

// forOslo reports whether any flag of that dialect was given.
func (f *messageFlags) forOslo() bool { return f.dialect != "" || f.oslo != oslo.Target{} }

// address gives m the target and the meta that the flags name.
func (f *messageFlags) address(ctx context.Context, m *lateack.Message) error {
	switch {
	case !f.forOslo():
	case f.dialect == "":
		return usagef("--control-exchange, --server and --fanout need --dialect oslo")
	case f.dialect != "oslo":
		return usagef("unknown dialect %q; the only one is oslo", f.dialect)
	case f.Group != "":
		return usagef("an oslo.messaging request cannot have a group")
	default:
		m.Target = f.oslo
	}
	text, err := readArgument(ctx, cmp.Or(f.meta, "{}"), false)
	if err != nil {
		return err
	} else if err := checkJSON(text); err != nil {
		return usagef("the meta is not JSON: %v", err)
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	if dec.UseNumber(); dec.Decode(&m.Meta) != nil {
		return usagef("the meta must be a JSON object")
	}
	return nil
}

// message returns the checked message, with an id, for the argument DATA or @FILE.
func (f *messageFlags) message(ctx context.Context, arg string) (m lateack.Message, err error) {
	m = f.Message
	if m.ID == "" {
		m.ID = wire.NewID()
	}
	if err := f.address(ctx, &m); err != nil {
		return m, err
	}
	data, err := readArgument(ctx, arg, f.raw)
	if err != nil {
		return m, err
	}
	if m.Data = data; !f.raw {
		if err := checkJSON(data); err != nil {
			return m, usagef("the data is not JSON: %v; to send it as it is, add --raw", err)
		}
		m.Data = json.RawMessage(data)
	}
	if err := m.Check(); err != nil {
		return m, usageError{err}
	}
	return m, nil
}

func checkJSON(data []byte) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("it is empty")
	} else if !utf8.Valid(data) {
		return errors.New("it is not UTF-8")
	}
	err := json.Unmarshal(data, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("%w, at byte %d", err, syntax.Offset)
	}
	return err
}

// openInput opens a file, or standard input for "-".
func openInput(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, usageError{err}
	}
	return f, nil
}

// readArgument returns an argument's text, or for @FILE the file's.
func readArgument(ctx context.Context, arg string, raw bool) ([]byte, error) {
	if path, ok := strings.CutPrefix(arg, "@"); ok {
		return readData(ctx, path, raw)
	}
	return []byte(arg), nil
}

func readData(ctx context.Context, path string, raw bool) ([]byte, error) {
	f, err := openInput(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var r io.Reader = f
	if !raw {
		r = decodeText(f)
	}
	var data []byte
	done := make(chan error, 1)
	go func() { // a read of standard input cannot be interrupted, only abandoned
		var err error
		data, err = io.ReadAll(io.LimitReader(r, maxInputSize+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, errInterrupted
	case err = <-done:
	}
	if len(data) > maxInputSize {
		return nil, usagef("%s is over %d bytes; the limit on a body is %d", f.Name(), maxInputSize, lateack.MaxDataSize)
	}
	return data, err
}

// A durationValue is a flag that takes days too.
type durationValue struct {
	to   *time.Duration
	text string
}

func (v *durationValue) Type() string   { return "duration" }
func (v *durationValue) String() string { return v.text }

func (v *durationValue) Set(text string) (err error) {
	v.text = text
	*v.to, err = duration.Parse(text)
	return err
}

type deadlineValue struct{ to *time.Time }

func (v deadlineValue) Type() string { return "time" }

func (v deadlineValue) String() string {
	if v.to == nil || v.to.IsZero() {
		return ""
	}
	return v.to.Format(time.RFC3339)
}

func (v deadlineValue) Set(text string) (err error) {
	if d, err := duration.Parse(text); err == nil && d > 0 {
		*v.to = time.Now().Add(d)
		return nil
	}
	if *v.to, err = time.Parse(time.RFC3339, text); err != nil {
		return errors.New("it must be a duration from now, such as 2h, or a time such as 2030-01-31T09:00:00Z")
	}
	return nil
}
