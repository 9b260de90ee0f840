package wire

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/lateack/lateack/internal/payload"
)

const (
	// A shorter secret would be found in ordinary words.
	minSecretSize = 4
	// A cause may have been cut in the middle of a secret, so a part this long is hidden too.
	minSecretPart = 8
	hidden        = "***"
)

// MetaWithSecrets returns the meta as stages see it.
func (m *Message) MetaWithSecrets() map[string]any {
	if len(m.Secrets) == 0 {
		return m.Meta
	}
	meta := map[string]any{}
	maps.Copy(meta, m.Meta)
	maps.Copy(meta, m.Secrets)
	return meta
}

// keepSecretsOf keeps secret what a follow-up has copied from its parent's meta.
func (m *Message) keepSecretsOf(parent *Message) {
	for name := range parent.Secrets {
		value, copied := m.Meta[name]
		if !copied {
			continue
		}
		if m.Secrets == nil {
			m.Secrets = map[string]any{}
		}
		m.Secrets[name] = value
		m.Meta[name] = parent.Meta[name]
	}
}

// RedactError is [Message.Redact] for an error, which it keeps if there is nothing to remove.
func (m *Message) RedactError(err error) error {
	text := fmt.Sprint(err)
	redacted := m.Redact(text)
	if redacted == text {
		return err
	}
	return errors.New(redacted)
}

// Redact removes the message's secrets from a cause, in which a handler may have quoted them.
func (m *Message) Redact(text string) string {
	return redact(text, m.Secrets, m.Meta)
}

// redact hides each string in secret that is not the same in shown, its redacted twin.
func redact(text string, secret, shown any) string {
	switch secret := secret.(type) {
	case string:
		if len(secret) >= minSecretSize && secret != shown {
			text = hideEverySpelling(text, secret)
		}
	case map[string]any:
		shownFields, _ := shown.(map[string]any)
		for name, field := range secret {
			text = redact(text, field, shownFields[name])
		}
	case []any:
		shownItems, _ := shown.([]any)
		for i, item := range secret {
			var shownItem any
			if i < len(shownItems) {
				shownItem = shownItems[i]
			}
			text = redact(text, item, shownItem)
		}
	}
	return text
}

// hideEverySpelling hides a secret as it is, and as Go and Python write it in JSON.
func hideEverySpelling(text, secret string) string {
	quoted, _ := payload.Marshal(secret) // strings always encode
	inJSON := string(quoted[1 : len(quoted)-1])
	text = hide(text, escapeNonASCII(inJSON))
	text = hide(text, inJSON)
	return hide(text, secret)
}

// hide replaces the secret, and any long part of it.
func hide(text, secret string) string {
	if len(secret) <= minSecretPart {
		return strings.ReplaceAll(text, secret, hidden)
	}
	parts := map[string]bool{}
	for i := range len(secret) - minSecretPart + 1 {
		parts[secret[i:i+minSecretPart]] = true
	}
	var out strings.Builder
	hiddenUntil := 0
	for i := range len(text) {
		startsPart := parts[text[i:min(i+minSecretPart, len(text))]]
		switch {
		case i < hiddenUntil:
		case startsPart:
			out.WriteString(hidden)
		default:
			out.WriteByte(text[i])
		}
		if startsPart {
			hiddenUntil = i + minSecretPart
		}
	}
	return out.String()
}

// escapeNonASCII escapes as Python's json does.
func escapeNonASCII(s string) string {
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
