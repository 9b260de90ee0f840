package child

import (
	"bufio"
	"io"
	"strings"
	"time"

	"go.uber.org/zap"
)

// A program can write faster than any log can take, so what is passed on is bounded.
const (
	maxLineSize       = 4 << 10
	maxLinesPerSecond = 200
)

// Lines reads a program's output to its end, and calls use with each line that is not blank. A long line comes in pieces.
func Lines(output io.Reader, use func(line string)) {
	reader := bufio.NewReaderSize(output, maxLineSize)
	for {
		piece, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		if line := strings.TrimRight(string(piece), " \t\r"); line != "" {
			use(strings.ToValidUTF8(line, "\uFFFD"))
		}
	}
}

// A Throttle logs at most 200 lines a second, and says how many it has left out.
type Throttle struct {
	second          time.Time
	logged, leftOut int
}

// Log logs a line, unless there have been too many.
func (t *Throttle) Log(log *zap.Logger, message, line string, fields ...zap.Field) {
	if time.Since(t.second) >= time.Second {
		t.Finish(log)
		t.second = time.Now()
		t.logged = 0
	}
	if t.logged == maxLinesPerSecond {
		t.leftOut++
		return
	}
	t.logged++
	log.Info(message, append(fields, zap.String("line", line))...)
}

// Finish says how many lines have been left out, if any have.
func (t *Throttle) Finish(log *zap.Logger) {
	if t.leftOut > 0 {
		log.Warn("too much output; some was left out", zap.Int("lines", t.leftOut))
	}
	t.leftOut = 0
}

// Tail keeps the last 2 KiB that were written to it.
type Tail []byte

func (t *Tail) Write(p []byte) (int, error) {
	const kept = 2 << 10
	*t = append(*t, p[max(0, len(p)-kept):]...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(p), nil
}

// AddLine writes a line and its end.
func (t *Tail) AddLine(line string) {
	_, _ = t.Write([]byte(line + "\n")) // never fails
}
