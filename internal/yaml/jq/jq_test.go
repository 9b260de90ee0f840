package jq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func compile(t *testing.T, source string, values ...string) *Expr {
	t.Helper()
	e, err := Parse(source, values...)
	if err == nil {
		err = e.Compile()
	}
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return e
}

func TestNumbersStayExact(t *testing.T) {
	input, err := Decode([]byte(`{"big": 340282366920938463463374607431768211455, "small": 0.10000000000000000001}`))
	if err != nil {
		t.Fatal(err)
	}
	got, err := compile(t, `[.big - 1, .small, "\(.small)"]`).One(t.Context(), input)
	if want := `[340282366920938463463374607431768211454,0.10000000000000000001,"0.10000000000000000001"]`; err != nil || String(got) != want {
		t.Errorf("got %s, %v; want %s", String(got), err, want)
	}
}

func TestValuesCannotChangeSyntax(t *testing.T) {
	value := `" + error("x") + "\(1) ` + Slot(0)
	got, err := compile(t, fmt.Sprintf(`%s + "<%[1]s>" + @uri "%[1]s\("/")"`, Slot(0)), value).One(t.Context(), nil)
	if want := value + "<" + value + ">" + value + "%2F"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestRunawaysEnd(t *testing.T) {
	for _, source := range []string{
		`def f: f + 1; f`,
		`"x" | until(false; . + .)`,
		`"x" * 1000 | repeat(.)`,
		`reduce range(100) as $i (1; [., .])`,
		`reduce range(30000) as $i (1; [.])`,
		`try until(false; .) catch 1`,
	} {
		if _, err := compile(t, source).All(t.Context(), nil); !errors.Is(err, ErrRunaway) {
			t.Errorf("%s: got %v, want it stopped", source, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := compile(t, `until(false; .)`).All(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("under an ended context: got %v", err)
	}
}

func TestPaths(t *testing.T) {
	for source, want := range map[string]string{
		`.results.a.b + .results["c-d"] + .results."e" + .results?.f`: "{results a} {results c-d} {results e} {results f}",
		`{x: [.id], y: "\(.results.a)"} | .x`:                         "{id } {results a}",
		`.data as $d | select(.meta.m) | if .key then .group end`:     "{data } {meta m} {key } {group }",
		`.data.results.a, (.data | .results.b), map(.results.c)`:      "{data results} {data }",
		`.results[.stage], (.extra = 1), (.data |= .name)`:            "{results }",
	} {
		if got := strings.Trim(fmt.Sprint(compile(t, source).Paths()), "[]"); got != want {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty", `{"a":`: "unexpected end", `{a}`: "invalid character 'a'", `1 2`: "more follows", `{}}`: "more follows", "\"\xff\"": "UTF-8",
	} {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Decode(%q) = %v, want %s", text, err, want)
		}
	}
}
