package payload

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const city = `{"city": "Orléans"}`

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func compress[W io.WriteCloser](newWriter func(io.Writer) W, body string) string {
	var out bytes.Buffer
	w := newWriter(&out)
	orPanic(io.WriteString(w, body))
	orPanic(0, w.Close())
	return out.String()
}

func newZstd(w io.Writer) *zstd.Encoder {
	return orPanic(zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)))
}

func zipped(files ...string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for i, body := range files {
		orPanic(io.WriteString(orPanic(archive.Create(fmt.Sprint(i))), body))
	}
	orPanic(0, archive.Close())
	return out.String()
}

// fixture reads what another library wrote. zeros.br holds 256 MiB, and the other zeros one. window.xz has a dictionary of 128 MiB.
func fixture(name string) string { return string(orPanic(os.ReadFile("testdata/" + name))) }

func TestEachCompression(t *testing.T) {
	for labels, body := range map[Labels]string{
		{ContentEncoding: "gzip"}:    compress(gzip.NewWriter, city),
		{ContentEncoding: "GZIP"}:    compress(gzip.NewWriter, city),
		{ContentEncoding: "x-gzip"}:  compress(gzip.NewWriter, city),
		{ContentEncoding: "deflate"}: compress(zlib.NewWriter, city),
		{ContentEncoding: "zlib"}:    compress(zlib.NewWriter, city),
		{ContentEncoding: "zip"}:     zipped(city),
		{ContentEncoding: "br"}:      compress(brotli.NewWriter, city),
		{ContentEncoding: "zstd"}:    compress(newZstd, city),
		{ContentEncoding: "bzip2"}:   fixture("city.bz2"),
		{ContentEncoding: "xz"}:      fixture("city.xz"),

		{ContentEncoding: "gzip, UTF-8"}:     compress(gzip.NewWriter, city),
		{ContentEncoding: "gzip:ISO-8859-1"}: compress(gzip.NewWriter, "{\"city\": \"Orl\xe9ans\"}"),

		{ContentEncoding: "utf-8", KombuCompression: "application/x-gzip"}:   compress(zlib.NewWriter, city),
		{ContentEncoding: "utf-8", KombuCompression: "application/x-bz2"}:    fixture("city.bz2"),
		{ContentEncoding: "utf-8", KombuCompression: "application/x-lzma"}:   fixture("city.xz"),
		{ContentEncoding: "utf-8", KombuCompression: "application/x-brotli"}: compress(brotli.NewWriter, city),
		{ContentEncoding: "utf-8", KombuCompression: "application/zstd"}:     compress(newZstd, city),
	} {
		if got, err := labels.Decode([]byte(body), len(city)); string(got) != city || err != nil {
			t.Errorf("%+v: got %q, %v", labels, got, err)
		}
		for what, broken := range map[string]string{"half": body[:len(body)/2], "plain text": city, "nothing": ""} {
			if got, err := labels.Decode([]byte(broken), 1<<10); err == nil && len(got) > 0 {
				t.Errorf("%+v: %s gave %q", labels, what, got)
			}
		}
		if _, err := labels.Decode([]byte(body), len(city)-1); !strings.Contains(fmt.Sprint(err), "more than the limit") {
			t.Errorf("%+v: a byte over the limit gave %v", labels, err)
		}
	}
}

func TestEachCharset(t *testing.T) {
	for _, c := range []struct{ charset, body, want string }{
		{"UTF-8", "é", "é"},
		{"utf8", "é", "é"},
		{"us-ascii", "e", "e"},
		{"ISO-8859-1", "\xe9\x80", "é\u0080"},
		{"latin-1", "\xe9", "é"},
		{"ISO-8859-15", "\xa4", "€"},
		{"windows-1252", "\xe9\x80", "é€"},
		{"cp1251", "\xff", "я"},
		{"Shift_JIS", "\x92\x8d", "注"},
		{"GBK", "\xd7\xa2", "注"},
		{"UTF-16", "\xfe\xff\x00\xe9", "é"}, // Java
		{"utf-16", "\xff\xfe\xe9\x00", "é"}, // Python
		{"UTF-16LE", "\xe9\x00", "é"},
		{"utf-16-le", "\xe9\x00", "é"},
		{"UTF-16BE", "\x00\xe9", "é"},
		{"utf-32", "\xff\xfe\x00\x00\xe9\x00\x00\x00", "é"},
	} {
		for _, labels := range []Labels{
			{ContentType: "application/json; charset=" + c.charset},
			{ContentType: `application/json;CHARSET="` + c.charset + `";`},
			{ContentType: "application/json", ContentEncoding: c.charset},
		} {
			if got, err := labels.Decode([]byte(c.body), 100); string(got) != c.want || err != nil {
				t.Errorf("%+v: got %q, %v", labels, got, err)
			}
		}
	}
}

func TestNothingIsGuessed(t *testing.T) {
	gzipped := compress(gzip.NewWriter, city)
	for _, c := range []struct {
		labels          Labels
		body, complaint string
	}{
		{Labels{}, gzipped, ""},
		{Labels{}, "\xff\xfe{\x00}\x00", ""},
		{Labels{ContentEncoding: "binary"}, "\xe9", ""},
		{Labels{ContentEncoding: "json"}, city, ""},
		{Labels{KombuCompression: "lossy"}, city, ""},
		{Labels{ContentEncoding: "snappy"}, "\xff\x06", `labelled "snappy", which is not a compression or a charset`},
		{Labels{ContentEncoding: "gzip"}, city, "compressed with gzip: gzip: invalid header"},
		{Labels{ContentEncoding: "deflate"}, gzipped, "compressed with deflate"},
		{Labels{ContentEncoding: "gzip, br"}, gzipped, "two compressions"},
		{Labels{ContentEncoding: "zip"}, zipped(city, city), "it holds 2 files"},
		{Labels{ContentEncoding: "latin1"}, strings.Repeat("\xe9", 51), "more than the limit of 100 bytes"},
	} {
		got, err := c.labels.Decode([]byte(c.body), 100)
		if c.complaint == "" && (err != nil || string(got) != c.body) || !strings.Contains(fmt.Sprint(err), c.complaint) {
			t.Errorf("%+v: got %q, %v; want the complaint %q", c.labels, got, err, c.complaint)
		}
	}
}

// It counts the allocations of the whole process, so it is not parallel.
func TestABombIsRefusedInBoundedMemory(t *testing.T) {
	const mebibyte, mebibytes = 1 << 20, 256
	zeros := strings.Repeat("\x00", mebibyte)

	var block bytes.Buffer
	deflater := orPanic(flate.NewWriter(&block, flate.BestSpeed))
	orPanic(io.WriteString(deflater, zeros))
	orPanic(0, deflater.Flush())
	deflated := strings.Repeat(block.String(), mebibytes)

	var archived bytes.Buffer
	archive := zip.NewWriter(&archived)
	header := &zip.FileHeader{Name: "zeros", Method: zip.Deflate, CompressedSize64: uint64(len(deflated)), UncompressedSize64: mebibytes * mebibyte}
	orPanic(io.WriteString(orPanic(archive.CreateRaw(header)), deflated))
	orPanic(0, archive.Close())

	for encoding, bomb := range map[string]string{
		"gzip":    strings.Repeat(compress(gzip.NewWriter, zeros), mebibytes),
		"deflate": "\x78\x01" + deflated,
		"zip":     archived.String(),
		"br":      fixture("zeros.br"),
		"zstd":    strings.Repeat(compress(newZstd, zeros), mebibytes),
		"bzip2":   strings.Repeat(fixture("zeros.bz2"), mebibytes),
		"xz":      strings.Repeat(fixture("zeros.xz"), mebibytes),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Labels{ContentEncoding: encoding}.Decode([]byte(bomb), mebibyte)
		runtime.ReadMemStats(&after)
		if took := (after.TotalAlloc - before.TotalAlloc) / mebibyte; took > 32 || !strings.Contains(fmt.Sprint(err), "more than the limit") {
			t.Errorf("%s: it took %d MiB, and gave %v", encoding, took, err)
		}
	}
}

func TestAHeaderCannotAskForAHugeWindow(t *testing.T) {
	const emptyWithAGibibyteWindow = "\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00"
	for encoding, body := range map[string]string{"zstd": emptyWithAGibibyteWindow, "xz": fixture("window.xz")} {
		if _, err := (Labels{ContentEncoding: encoding}).Decode([]byte(body), 100); !strings.Contains(fmt.Sprint(err), "exceed") {
			t.Errorf("%s: got %v", encoding, err)
		}
	}
}
