package lateack

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// revealed returns the meta as stages see it.
func (e *envelope) revealed() map[string]any {
	if len(e.Secrets) == 0 {
		return e.Meta
	}
	meta := map[string]any{}
	maps.Copy(meta, e.Meta)
	maps.Copy(meta, e.Secrets)
	return meta
}

// keepSecretsOf keeps secret what a follow-up has copied from its parent's meta.
func (e *envelope) keepSecretsOf(parent *letter) {
	for name := range parent.Secrets {
		if value, copied := e.Meta[name]; copied {
			if e.Secrets == nil {
				e.Secrets = map[string]any{}
			}
			e.Secrets[name], e.Meta[name] = value, parent.Meta[name]
		}
	}
}

// redacted is redact for an error, which it keeps if there is nothing to remove.
func (e *envelope) redacted(err error) error {
	if text := fmt.Sprint(err); e.redact(text) != text {
		return errors.New(e.redact(text))
	}
	return err
}

// redact removes the cast's secrets from a cause, in which a handler may have quoted them.
func (e *envelope) redact(text string) string {
	var walk func(secret, shown any)
	walk = func(secret, shown any) {
		switch s := secret.(type) {
		case string:
			if len(s) >= 4 && secret != shown {
				quoted, _ := marshal(s) // as it is in a cause that holds JSON
				inJSON := string(quoted[1 : len(quoted)-1])
				text = blank(blank(blank(text, asciiJSON(inJSON)), inJSON), s)
			}
		case map[string]any:
			other, _ := shown.(map[string]any)
			for name, v := range s {
				walk(v, other[name])
			}
		case []any:
			other, _ := shown.([]any)
			for i, v := range s {
				if i < len(other) {
					walk(v, other[i])
				} else {
					walk(v, nil)
				}
			}
		}
	}
	walk(e.Secrets, e.Meta)
	return text
}

// blank replaces the secret, and any longer part of it, since a cause may have been cut.
func blank(text, secret string) string {
	const part = 8
	if len(secret) <= part {
		return strings.ReplaceAll(text, secret, "***")
	}
	parts := map[string]bool{}
	for i := range len(secret) - part + 1 {
		parts[secret[i:i+part]] = true
	}
	var out strings.Builder
	for i, hidden := 0, 0; i < len(text); i++ {
		if parts[text[i:min(i+part, len(text))]] {
			if i >= hidden {
				out.WriteString("***")
			}
			hidden = i + part
		} else if i >= hidden {
			out.WriteByte(text[i])
		}
	}
	return out.String()
}

// asciiJSON escapes as Python's json does.
func asciiJSON(s string) string {
	var out strings.Builder
	for _, unit := range utf16.Encode([]rune(s)) {
		if unit < utf8.RuneSelf {
			out.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
