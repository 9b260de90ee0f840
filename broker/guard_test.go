package broker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/iotest"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Before a connection is tuned, the library takes no frame over 4 KiB. That leaves
// the limit on items to the tests with a broker.
const testLimit = 3 << 10

func frame(kind byte, payload ...[]byte) []byte {
	return append(appendLong([]byte{kind, 0, 0}, slices.Concat(payload...)), 0xCE)
}

// The properties around the table: a content type before it, and a message id after it.
var (
	beforeTable = append(binary.BigEndian.AppendUint16([]byte{0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, 1<<15|1<<13|1<<7), "\x04text"...)
	afterTable  = []byte("\x02id")
)

func headerWith(table []byte) []byte {
	return frame(headerFrame, beforeTable, appendLong(nil, table), afterTable)
}

func guarded(t *testing.T, stream []byte) []byte {
	g := &guard{from: bufio.NewReader(iotest.HalfReader(bytes.NewReader(stream)))}
	g.limit.Store(testLimit)
	out, err := io.ReadAll(g)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// A greeting gives the AMQP library one frame to parse, and hangs up when it is answered.
type greeting struct {
	io.Reader
	hangUp func()
	writes int
}

func (g *greeting) Close() error { g.hangUp(); return nil }

func (g *greeting) Write(p []byte) (int, error) {
	if g.writes++; g.writes > 1 {
		g.hangUp()
	}
	return len(p), nil
}

// libraryReads reports whether the library can parse a table. It exports no
// parser, but reads one in connection.start and answers only if it could.
func libraryReads(table []byte) bool {
	start := frame(1, []byte{0, 10, 0, 10, 0, 9}, appendLong(nil, table), appendLong(nil, []byte("PLAIN")), appendLong(nil, nil))
	silence, end := io.Pipe()
	g := &greeting{Reader: io.MultiReader(bytes.NewReader(start), silence), hangUp: sync.OnceFunc(func() { _ = end.Close() })}
	defer g.hangUp()
	_, _ = amqp.Open(g, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}})
	return g.writes > 1
}

func nested(kind byte, depth int) (table []byte) {
	value := []byte{'V'}
	for range depth {
		if kind == 'F' {
			value = append([]byte{0}, value...)
		}
		value = appendLong([]byte{kind}, value)
	}
	return append([]byte{0}, value...)
}

func edgeTables() [][]byte {
	tables := [][]byte{
		nil, nested('F', maxDepth), nested('F', maxDepth+1), nested('A', maxDepth), nested('A', maxDepth+1),
		[]byte("\x01aS\x00\x00\x00\x09cut"), []byte("\x09cut"),
	}
	for kind := range byte(128) {
		size, fixed := fixedSizes[kind]
		if !fixed {
			size = 4
		}
		tables = append(tables, append([]byte{1, 'a', kind}, make([]byte, size)...))
	}
	return tables
}

// A new release of the library may move its limits.
func TestTheGuardAndTheLibraryAgree(t *testing.T) {
	for _, table := range edgeTables() {
		if passes, reads := bytes.Equal(guarded(t, headerWith(table)), headerWith(table)), libraryReads(table); passes != reads {
			t.Errorf("%.40q: the guard passes it: %v; the library reads it: %v", table, passes, reads)
		}
	}
}

// Whatever the table, the library can read what comes out, and nothing around it changes.
func FuzzGuard(f *testing.F) {
	for _, table := range append(edgeTables(), appendLong([]byte("\x00S"), make([]byte, testLimit))) {
		f.Add(table)
	}
	f.Fuzz(func(t *testing.T, table []byte) {
		body := frame(3, table)
		out := guarded(t, slices.Concat(body, headerWith(table), body))
		mended, _, ok := cutLong(out[len(body)+frameStart+len(beforeTable):])
		if !ok || !bytes.Equal(out, slices.Concat(body, headerWith(mended), body)) {
			t.Fatalf("more than the table changed: %.200q", out)
		}
		if len(mended) > testLimit || !libraryReads(mended) {
			t.Fatalf("the library cannot read %.200q", mended)
		}
		if !bytes.Equal(mended, table) && !bytes.Contains(mended, []byte(unreadableHeader)) {
			t.Fatalf("the table changed with no marker: %.200q", mended)
		}
		if junk := guarded(t, frame(headerFrame, table)); int(binary.BigEndian.Uint32(junk[3:])) != len(junk)-frameStart-1 {
			t.Fatalf("a frame of junk came out with the wrong size: %.200q", junk)
		}
	})
}
