package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lateack/lateack"
)

// maxInputSize bounds a line or a file of data. It leaves room for spaces and
// escapes around the largest body.
const maxInputSize = 4 * lateack.MaxDataSize

// decodeText drops a byte-order mark, and converts the UTF-16 that one announces.
func decodeText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// A line is one that is not blank, or the reason why reading stopped there.
type line struct {
	number int
	text   []byte // valid until the next line is read
	err    error
}

// lines yields each line as soon as its end has arrived. A line with an error is the last.
func lines(r io.Reader) iter.Seq[line] {
	return func(yield func(line) bool) {
		scanner := bufio.NewScanner(decodeText(r))
		scanner.Buffer(nil, maxInputSize)
		scanner.Split(splitLines())
		number := 1
		for ; scanner.Scan(); number++ {
			// Joining files leaves byte-order marks inside, and on Windows a Ctrl-Z at the end.
			l := line{number: number, text: bytes.Trim(scanner.Bytes(), " \t\ufeff\x1a")}
			if bytes.IndexByte(l.text, 0) >= 0 || !utf8.Valid(l.text) {
				l.err = errors.New("it is not UTF-8; save the file as UTF-8, or as UTF-16 with a byte-order mark")
			}
			if len(l.text) > 0 && (!yield(l) || l.err != nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(line{number: number, err: fmt.Errorf("it is over %d bytes; the limit on a body is %d", maxInputSize, lateack.MaxDataSize)})
		} else if err != nil {
			yield(line{number: number, err: err})
		}
	}
}

// splitLines ends a line at LF, CRLF or CR, and searches each byte once.
func splitLines() bufio.SplitFunc {
	searched, afterCR := 0, false
	return func(data []byte, atEOF bool) (int, []byte, error) {
		start := 0
		if afterCR && len(data) > 0 && data[0] == '\n' {
			start = 1
		}
		from := max(start, searched)
		if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
			end := from + i
			searched, afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		}
		if atEOF && len(data) > start {
			searched, afterCR = 0, false
			return len(data), data[start:], nil
		}
		searched = len(data)
		return 0, nil, nil
	}
}
