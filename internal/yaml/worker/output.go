package worker

import (
	"io"
	"regexp"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/yaml/child"
)

// An output logs what one process prints, and keeps the end of that for when it crashes.
type output struct {
	log *zap.Logger

	mu       sync.Mutex
	untagged child.Tail // what no try is known to have printed
	throttle child.Throttle
}

// logStream logs the process's standard output and error until they end.
func (o *output) logStream(stream io.Reader) {
	child.Lines(stream, func(line string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.untagged.AddLine(line)
		o.throttle.Log(o.log, "worker output", line)
	})
}

// logText logs what a try has printed. t is nil if that try is over, as when it left a timer behind.
func (o *output) logText(text string, t *try) {
	child.Lines(strings.NewReader(text), func(line string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if t == nil {
			o.throttle.Log(o.log, "worker output", line)
			return
		}
		t.printed.AddLine(line)
		o.throttle.Log(o.log, "worker output", t.request.Redact(line),
			zap.String("queue", t.request.Queue), zap.String("id", t.request.ID), zap.String("stage", t.request.Stage))
	})
}

// finish says how many lines were left out of the log, if any were.
func (o *output) finish() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.throttle.Finish(o.log)
}

// last returns the end of what a try printed, and then that of the untagged output. The text
// goes into one cast's cause, so it has nothing that another try printed. t may be nil.
func (o *output) last(t *try) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := string(o.untagged)
	if t != nil {
		text = string(t.printed) + text
	}
	return strings.ToValidUTF8(strings.TrimSpace(text), "\uFFFD")
}

var errorLine = regexp.MustCompile(`(?m)^[\w.]*(Error|Exception)\b.*`)

// mostTellingLine returns the last line that names an exception, or else the last of all.
// Python ends a traceback with the exception, but Node ends one with its own version.
func mostTellingLine(text string) string {
	if lines := errorLine.FindAllString(text, -1); lines != nil {
		return lines[len(lines)-1]
	}
	return text[strings.LastIndexByte(text, '\n')+1:]
}
