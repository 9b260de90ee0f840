package ledger

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Cause is the dead letters that died of one error at one stage.
type Cause struct {
	// ID selects these letters in a [Filter].
	ID     string `json:"id"`
	Queue  string `json:"queue"`
	Method string `json:"method"`
	Stage  string `json:"stage"`
	// Pattern is the error's first line, with # for ids and numbers.
	Pattern string    `json:"pattern"`
	Count   int       `json:"count"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
	// SampleID and SampleError are those of one of the letters.
	SampleID    string `json:"sample_id"`
	SampleError string `json:"sample_error"`
}

// Causes groups the matching dead letters, most numerous first. The filter's Limit caps the causes.
func (l *Ledger) Causes(ctx context.Context, f Filter) ([]Cause, error) {
	f.State = Dead
	statement, args := f.query("causes")
	rows, _ := l.pool.Query(ctx, statement, planAfresh, args)
	causes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Cause])
	return causes, explain(err)
}

// A word with a digit in it is an id or a number, and so is an address.
var varying = regexp.MustCompile(`[\w.+-]+@[\w.-]+|(?i:\b[0-9a-f]{16,}\b)|[\w-]*\d[\w-]*(?:[.:][\w-]*\d[\w-]*)*`)

const maxPattern = 200

// pattern is what an error has in common with the same one for another cast.
func pattern(text, id string) string {
	text, _, _ = strings.Cut(text, "\n")
	if len(id) >= 8 { // a shorter one could be any word
		text = strings.ReplaceAll(text, id, "0")
	}
	text = varying.ReplaceAllString(text, "#")
	return strings.ToValidUTF8(text[:min(len(text), maxPattern)], "")
}
