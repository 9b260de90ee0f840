package broker

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
)

// RawHeaders is the header that holds the start of a table that could not be read, as it came.
const RawHeaders = "lateack-raw-headers"

// unreadableHeader comes with it, and says why.
const unreadableHeader = "lateack-unreadable"

// What the AMQP library can read.
const (
	maxDepth = 32
	maxItems = 8192
)

// A guard passes AMQP frames through, but swaps a header table that the library
// cannot read for a marker. The library would drop the connection on it, and the
// message would come straight back.
type guard struct {
	from    *bufio.Reader
	limit   atomic.Int64 // on a table's size
	through int          // bytes left of a frame that needs no look
	ready   []byte       // what is left of one that did
}

const (
	frameStart  = 7 // type, channel, size
	headerFrame = 2
)

func (g *guard) Read(p []byte) (n int, err error) {
	if g.through == 0 && len(g.ready) == 0 {
		if err := g.nextFrame(); err != nil {
			return 0, err
		}
	}
	if len(g.ready) > 0 {
		n = copy(p, g.ready)
		g.ready = g.ready[n:]
		return n, nil
	}
	n, err = g.from.Read(p[:min(len(p), g.through)])
	g.through -= n
	return n, err
}

func (g *guard) nextFrame() error {
	start, err := g.from.Peek(frameStart)
	if err != nil {
		return err
	}
	size := frameStart + int(binary.BigEndian.Uint32(start[3:])) + 1
	if start[0] != headerFrame || size > 256<<20 {
		g.through = size
		return nil
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(g.from, frame); err != nil {
		return err
	}
	g.ready = mend(frame, int(g.limit.Load()))
	return nil
}

// mend returns a content header frame whose table is readable.
func mend(frame []byte, limit int) []byte {
	at := frameStart + 12 // after class, weight and body size
	if len(frame) < at+2 {
		return frame
	}
	flags := binary.BigEndian.Uint16(frame[at:])
	at += 2
	for _, shortString := range []uint16{1 << 15, 1 << 14} { // content type and encoding
		if flags&shortString != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	if flags&(1<<13) == 0 || at > len(frame) {
		return frame
	}
	table, rest, ok := cutLong(frame[at:])
	if !ok || len(rest) == 0 {
		return frame
	}
	var err error
	if len(table) > limit {
		err = fmt.Errorf("they are %d bytes; the limit is %d", len(table), limit)
	} else if err = checkItems(table, true, 0); err == nil {
		return frame
	}
	marker := appendLong(append(append([]byte{byte(len(unreadableHeader))}, unreadableHeader...), 'S'), []byte(err.Error()))
	marker = appendLong(append(append(append(marker, byte(len(RawHeaders))), RawHeaders...), 'x'), table[:min(len(table), limit/3)])
	frame = append(appendLong(slices.Clone(frame[:at]), marker), rest...)
	binary.BigEndian.PutUint32(frame[3:], uint32(len(frame)-frameStart-1))
	return frame
}

var errTruncated = errors.New("a value is cut short")

var fixedSizes = map[byte]int{
	'V': 0, 't': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'd': 8, 'T': 8,
}

// checkItems checks the contents of a table (named) or an array.
func checkItems(b []byte, named bool, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("they are nested more than %d deep", maxDepth)
	}
	for items := 1; len(b) > 0; items++ {
		if items > maxItems {
			return fmt.Errorf("a table or array has more than %d items", maxItems)
		}
		if named {
			if len(b) < int(b[0])+2 {
				return errTruncated
			}
			b = b[1+int(b[0]):]
		}
		kind := b[0]
		b = b[1:]
		if size, fixed := fixedSizes[kind]; fixed {
			if len(b) < size {
				return errTruncated
			}
			b = b[size:]
			continue
		}
		nested := kind == 'F' || kind == 'A'
		if !nested && kind != 'S' && kind != 'x' {
			return fmt.Errorf("a value has the unknown type %q", kind)
		}
		value, rest, ok := cutLong(b)
		if !ok {
			return errTruncated
		}
		if b = rest; nested {
			if err := checkItems(value, kind == 'F', depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// cutLong cuts a value with a 32-bit length off b.
func cutLong(b []byte) (value, rest []byte, ok bool) {
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	return b[4:end], b[end:], true
}

func appendLong(b, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(value))), value...)
}
