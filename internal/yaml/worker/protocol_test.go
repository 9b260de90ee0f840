package worker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const goodHello = `{"type":"hello","protocol":1,"functions":["f"],"concurrency":2}` + "\n"

// readerCases has what a connection sends, and the error that reading it ends with.
var readerCases = map[string]string{
	"":                              "EOF",
	goodHello[:20]:                  "EOF",
	"hello\n":                       `a line that is not a JSON object: "hello"`,
	"[]\n":                          "a line that is not a JSON object",
	"\"\xff\"\n":                    "a line that is not UTF-8",
	"null\n":                        `a message of the type "", before its hello`,
	`{"type":"hello"}` + "\n":       "a hello for the protocol 0, where this consumer speaks 1",
	`{"functions":"f"}` + "\n":      `a string as its "functions"`,
	goodHello + goodHello:           `a message of the type "hello"`,
	goodHello + `{"try":""}` + "\n": `a string as its "try"`,

	`{"type":"hello","protocol":1}` + "\n":                                       "a concurrency of 0",
	goodHello + `{"type":"done","try":1,"then":"ok"}` + "\n":                     `the outcome "ok"`,
	goodHello + `{"type":"done","try":1,"then":"snooze","seconds":-1}` + "\n":    "a negative wait",
	goodHello + `{"type":"done","try":1,"then":"next","emit":[{}],"x":1}` + "\n": "EOF",
	goodHello + `{"type":"log","try":1,"text":"a"}` + "\r\n" + `{"type":"le`:     "EOF",
}

func readAll(input io.Reader) (messages []message, err error) {
	lines := newReader(input)
	_, err = lines.hello()
	for err == nil {
		var m message
		m, err = lines.message()
		if err == nil {
			messages = append(messages, m)
		}
	}
	return messages, err
}

func TestReaderSaysWhatIsNonsense(t *testing.T) {
	for input, want := range readerCases {
		if _, err := readAll(strings.NewReader(input)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", input, err, want)
		}
	}
	if _, err := readAll(bytes.NewReader(make([]byte, maxLineSize+1))); !strings.Contains(fmt.Sprint(err), "a line of over") {
		t.Errorf("an endless line gave %v", err)
	}
}

func FuzzReader(f *testing.F) {
	for input := range readerCases {
		f.Add([]byte(input))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		messages, err := readAll(bytes.NewReader(input))
		// The error goes into a cause, a log and /readyz.
		text := err.Error()
		isClear := strings.HasPrefix(text, "it broke the protocol") && utf8.ValidString(text) && !strings.ContainsAny(text, "\n\x00")
		if !errors.Is(err, io.EOF) && (!isClear || len(text) > 1000) {
			t.Errorf("the error is %q", text)
		}
		for _, m := range messages {
			isSound := slices.Contains(thens, m.Then) && m.Seconds >= 0 && json.Valid(m.Output) && utf8.Valid(m.Output)
			if m.Type != "log" && m.Type != "leave" && !isSound {
				t.Errorf("it let %+v through", m)
			}
		}
	})
}

func TestMostTellingLine(t *testing.T) {
	for printed, want := range map[string]string{
		"starting\nno such file": "no such file",
		"Traceback:\n  raise ValueError\nKeyError: 1\nDuring handling\nshop.ConfigError: no key": "shop.ConfigError: no key",
		"  throw err;\nError: Cannot find module 'x'\n    at load\n}\nNode.js v20.1.0":           "Error: Cannot find module 'x'",
	} {
		if got := mostTellingLine(printed); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
