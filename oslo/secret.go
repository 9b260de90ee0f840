package oslo

import (
	"regexp"
	"slices"

	"github.com/lateack/lateack/internal/payload"
)

const hidden = "***"

var secretName = regexp.MustCompile(`(?i)pass(word|wd|phrase)|(\b|_|admin)pass\b|pwd|secret|token|creds|credential|` +
	`(private|api|access|auth|encryption)[_-]?key|authorization|cookie|signature`)

func isSecret(name string) bool { return secretName.MatchString(name) }

// descriptive names the parts of a Keystone token that hold everyday words, such
// as "heat". Were those secrets, they would be blanked in every exception's name.
var descriptive = []string{"catalog", "serviceCatalog", "methods", "name"}

// redact returns a copy of a JSON value without the strings and numbers that lie
// under a secret name, and reports whether there were any.
func redact(value any, secret bool) (shown any, hid bool) {
	each := func(item any, secret bool) any {
		shown, some := redact(item, secret)
		hid = hid || some
		return shown
	}
	switch v := value.(type) {
	case map[string]any:
		object := make(map[string]any, len(v))
		for name, item := range v {
			object[name] = each(item, isSecret(name) || secret && !slices.Contains(descriptive, name))
		}
		return object, hid
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = each(item, secret)
		}
		return list, hid
	case nil, bool:
		return v, false
	}
	if secret && value != "" {
		return hidden, true
	}
	return value, false
}

// salvage returns, as JSON, what may be kept of a malformed request. Where its
// message could not be read, nothing tells where a secret ends, so that is the
// body's text up to the first secret name.
func salvage(body []byte, message fields) []byte {
	var kept any = string(body)
	if message != nil {
		text, _ := payload.Marshal(message) // both are of values that have been parsed
		_ = decodeFirst(text, &kept)
		kept, _ = redact(kept, false)
	} else if at := secretName.FindIndex(body); at != nil {
		kept = string(body[:at[1]]) + hidden
	}
	text, _ := payload.Marshal(kept)
	return text
}
