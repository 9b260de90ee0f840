package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"
	"unicode/utf8"

	utf16 "golang.org/x/text/encoding/unicode"

	"github.com/lateack/lateack"
)

func readLines(r io.Reader) (got []string) {
	for l := range lines(r) {
		if l.err != nil {
			return append(got, fmt.Sprintf("%d! %v", l.number, l.err))
		}
		got = append(got, fmt.Sprintf("%d: %s", l.number, l.text))
	}
	return got
}

func toUTF16(order utf16.Endianness, bom utf16.BOMPolicy, text string) string {
	out, _ := utf16.UTF16(order, bom).NewEncoder().String(text)
	return out
}

func TestLinesReadFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "\"é😀\"\n\n2\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":        clean,
		"no last LF":   strings.TrimSuffix(clean, "\n"),
		"CRLF":         crlf,
		"CR":           strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":          "\ufeff" + crlf,
		"joined files": "\ufeff\"é😀\"\n \t\n\ufeff2\n\x1a",
		"PowerShell":   toUTF16(utf16.LittleEndian, utf16.UseBOM, crlf),
		"UTF-16BE":     toUTF16(utf16.BigEndian, utf16.UseBOM, clean),
	} {
		if got, want := readLines(strings.NewReader(text)), []string{`1: "é😀"`, "3: 2"}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestLinesNameWhatTheyCannotRead(t *testing.T) {
	for want, r := range map[string]io.Reader{
		"1! it is not UTF-8": strings.NewReader(toUTF16(utf16.LittleEndian, utf16.IgnoreBOM, "{}\n")),
		"2! it is not UTF-8": strings.NewReader("{}\n\"caf\xe9\"\n{}\n"),
		"3! it is over":      strings.NewReader("{}\n\n" + strings.Repeat("x", maxInputSize+1)),
		"2! unexpected EOF":  io.MultiReader(strings.NewReader("{}\n"), iotest.ErrReader(io.ErrUnexpectedEOF)),
	} {
		if got := readLines(r); len(got) == 0 || !strings.HasPrefix(got[len(got)-1], want) {
			t.Errorf("got %.200q, want it to end with %q", got, want)
		}
	}
}

func FuzzLines(f *testing.F) {
	for _, seed := range []string{"{}\r\n\r\n{\"id\":1}\r{\"data\":[1]}", "\xff\xfe{\x00}\x00\n\x00", "\ufeff\n\xff", `{"after":["a"],"delay":"1d"}`} {
		f.Add([]byte(seed))
	}
	lineEnd := regexp.MustCompile("\r\n|\r|\n")
	f.Fuzz(func(t *testing.T, data []byte) {
		got := readLines(bytes.NewReader(data))
		if slow := readLines(iotest.OneByteReader(bytes.NewReader(data))); !slices.Equal(got, slow) {
			t.Fatalf("read at once %q, but byte by byte %q", got, slow)
		}
		if utf8.Valid(data) && !bytes.Contains(data, []byte{0}) {
			var want []string
			for i, text := range lineEnd.Split(string(data), -1) {
				if text = strings.Trim(text, " \t\ufeff\x1a"); text != "" {
					want = append(want, fmt.Sprintf("%d: %s", i+1, text))
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
		b := batch{name: "b", defaults: lateack.Message{Queue: "q"}}
		for l := range lines(bytes.NewReader(data)) {
			if e := b.parse(l, 1); e.err == nil && (e.ID == "" || e.Queue == "" || !json.Valid(l.text)) {
				t.Fatalf("%q was taken as %+v", l.text, e.Message)
			}
		}
	})
}

func FuzzEscape(f *testing.F) {
	f.Add("a\x1b[2J\u009b\x9b\x7f\u202e\r\n\té😀\\")
	f.Fuzz(func(t *testing.T, text string) {
		got := escape(text, "")
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || strings.ContainsRune(got, '\u202e') {
			t.Fatalf("%q became %q", text, got)
		}
		encoded, _ := json.Marshal(text)
		var back string
		if err := json.Unmarshal([]byte(escape(string(encoded), "")), &back); err != nil || back != string([]rune(text)) {
			t.Fatalf("as JSON, %q became %q: %v", text, back, err)
		}
	})
}
