package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// progress is a line on standard error that is rewritten in place, if that is a terminal.
type progress struct {
	on    bool
	file  *os.File
	size  int64 // 0 if it is unknown
	width int   // of what is showing
}

func newProgress(file *os.File) *progress {
	p := &progress{on: isTerminal(os.Stderr) && !isTerminal(file), file: file}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		p.size = info.Size()
	}
	return p
}

func (p *progress) show(confirmed int) {
	if !p.on {
		return
	}
	text := count(confirmed, "cast") + " confirmed"
	if p.size > 0 {
		if at, err := p.file.Seek(0, io.SeekCurrent); err == nil {
			text += fmt.Sprintf(", %d%% of the file read", min(100, 100*at/p.size))
		}
	}
	p.write(text)
}

func (p *progress) write(text string) {
	p.width, _ = fmt.Fprintf(os.Stderr, "%-*s\r", max(0, p.width-1), text)
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprint(os.Stderr, strings.Repeat(" ", p.width)+"\r")
		p.width = 0
	}
}
