package payload

import (
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"mime"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Labels is what a message says of its body.
type Labels struct {
	ContentType string
	// ContentEncoding lists compressions, oldest first. Spring and kombu also put the charset there.
	ContentEncoding string
	// KombuCompression is the header in which kombu names a compression.
	KombuCompression string
}

// IsJSON reports whether the content type is that of JSON.
func (l Labels) IsJSON() bool {
	kind, _, _ := strings.Cut(strings.ToLower(l.ContentType), ";")
	kind = strings.TrimSpace(kind)
	return strings.HasSuffix(kind, "/json") || strings.HasSuffix(kind, "+json")
}

// An inflater undoes one compression.
type inflater func(compressed []byte) (io.Reader, error)

// maxWindow bounds the memory that a compressed stream's header may ask for. It is what xz -9 needs.
const maxWindow = 64 << 20

var byContentEncoding = map[string]inflater{
	"gzip": fromGzip, "x-gzip": fromGzip, "deflate": fromZlib, "zlib": fromZlib, "zip": fromZip,
	"br": fromBrotli, "zstd": fromZstd, "bzip2": fromBzip2, "xz": fromXZ,
}

var byKombuHeader = map[string]inflater{
	"application/x-gzip":   fromZlib, // whatever its name says
	"application/x-bz2":    fromBzip2,
	"application/x-lzma":   fromXZ,
	"application/x-brotli": fromBrotli,
	"application/zstd":     fromZstd,
}

func fromGzip(b []byte) (io.Reader, error)   { return gzip.NewReader(bytes.NewReader(b)) }
func fromZlib(b []byte) (io.Reader, error)   { return zlib.NewReader(bytes.NewReader(b)) }
func fromBzip2(b []byte) (io.Reader, error)  { return bzip2.NewReader(bytes.NewReader(b)), nil }
func fromBrotli(b []byte) (io.Reader, error) { return brotli.NewReader(bytes.NewReader(b)), nil }
func fromXZ(b []byte) (io.Reader, error)     { return xz.NewReader(bytes.NewReader(b), maxWindow) }

func fromZstd(b []byte) (io.Reader, error) {
	// With a concurrency of one it starts no goroutine, and needs no closing.
	return zstd.NewReader(bytes.NewReader(b), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(true))
}

func fromZip(b []byte) (io.Reader, error) {
	archive, err := zip.NewReader(bytes.NewReader(b), int64(len(b)))
	if err != nil {
		return nil, err
	}
	if len(archive.File) != 1 {
		return nil, fmt.Errorf("it holds %d files, and not one", len(archive.File))
	}
	return archive.File[0].Open()
}

// Decode undoes the compressions that the labels declare, and turns a declared charset into UTF-8.
// It passes over a label that it does not know. The result is at most limit bytes, and may be body itself.
func (l Labels) Decode(body []byte, limit int) ([]byte, error) {
	body, err := l.Inflate(body, limit)
	if err != nil {
		return nil, err
	}
	name, charset := l.charset()
	if charset == nil {
		return body, nil
	}
	text, err := readAtMost(transform.NewReader(bytes.NewReader(body), unicode.BOMOverride(charset.NewDecoder())), limit)
	if err != nil {
		return nil, fmt.Errorf("the body, in the charset %s: %w", name, err)
	}
	return text, nil
}

// Inflate is [Labels.Decode] for a body that is not text.
func (l Labels) Inflate(body []byte, limit int) ([]byte, error) {
	const maxLayers = 3
	layers := 0
	for _, name := range slices.Backward(l.encodings()) {
		open := byContentEncoding[name]
		if name == l.KombuCompression {
			open = byKombuHeader[name]
		}
		if open == nil {
			continue
		}
		layers++
		if layers > maxLayers {
			return nil, fmt.Errorf("the body is compressed more than %d times over", maxLayers)
		}
		inflated, err := open(body)
		if err == nil {
			body, err = readAtMost(inflated, limit)
		}
		if err != nil {
			return nil, fmt.Errorf("the body, which is labelled as compressed with %s: %w", name, err)
		}
	}
	return body, nil
}

func (l Labels) encodings() []string {
	names := strings.FieldsFunc(strings.ToLower(l.ContentEncoding), func(r rune) bool { return r == ',' || r == ':' || r == ' ' })
	if byKombuHeader[l.KombuCompression] != nil {
		names = append(names, l.KombuCompression)
	}
	return names
}

// charset returns nil if the body is to be read as UTF-8.
func (l Labels) charset() (name string, charset encoding.Encoding) {
	names := l.encodings()
	if strings.Contains(l.ContentType, ";") {
		_, parameters, _ := mime.ParseMediaType(l.ContentType) // a type that makes no sense declares nothing
		names = slices.Insert(names, 0, strings.ToLower(parameters["charset"]))
	}
	for _, name := range names {
		charset, err := htmlindex.Get(name)
		switch {
		case err != nil || charset == encoding.Replacement:
		case charset == unicode.UTF8 || strings.HasSuffix(name, "ascii"): // the index would take ASCII for windows-1252
			return name, nil
		default:
			return name, charset
		}
	}
	return "", nil
}

func readAtMost(from io.Reader, limit int) ([]byte, error) {
	all, err := io.ReadAll(io.LimitReader(from, int64(limit)+1))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("it is cut short")
	}
	if len(all) > limit {
		return nil, fmt.Errorf("it decodes to more than the limit of %d bytes", limit)
	}
	return all, err
}
