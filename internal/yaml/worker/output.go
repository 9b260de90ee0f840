package worker

import (
	"io"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/yaml/child"
)

// An output logs what one process prints, and keeps the end of that for when it crashes.
type output struct {
	log *zap.Logger

	mu       sync.Mutex
	tail     child.Tail
	throttle child.Throttle
}

// logStream logs the process's standard output and error until they end.
func (o *output) logStream(stream io.Reader) {
	child.Lines(stream, func(line string) { o.logLine(line, nil) })
}

// logText logs what a try has printed. request is nil if the try is over.
func (o *output) logText(text string, request *Request) {
	child.Lines(strings.NewReader(text), func(line string) { o.logLine(line, request) })
}

func (o *output) logLine(line string, request *Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, _ = o.tail.Write([]byte(line + "\n")) // never fails
	if request == nil {
		o.throttle.Log(o.log, "worker output", line)
		return
	}
	o.throttle.Log(o.log, "worker output", request.Redact(line),
		zap.String("queue", request.Queue), zap.String("id", request.ID), zap.String("stage", request.Stage))
}

// finish returns the last that the process printed.
func (o *output) finish() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.throttle.Finish(o.log)
	return strings.ToValidUTF8(strings.TrimSpace(string(o.tail)), "\uFFFD")
}
