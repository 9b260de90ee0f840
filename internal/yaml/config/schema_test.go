package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

func loadSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("../../../docs/lateack.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func validate(schema *jsonschema.Schema, text string) error {
	var value any
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		return err
	}
	return schema.Validate(value)
}

// A shape is what a schema allows in one place, over all its alternatives.
type shape struct {
	keys            map[string]*jsonschema.Schema
	required, words []string
	items           *jsonschema.Schema
	// named is the schema of each value, in a mapping whose keys are the user's own.
	named *jsonschema.Schema
}

func (sh *shape) add(t *testing.T, s *jsonschema.Schema) {
	if s.Ref != nil {
		sh.add(t, s.Ref)
	}
	for _, choice := range s.AnyOf {
		sh.add(t, choice)
	}
	if s.Properties != nil {
		sh.keys, sh.required = s.Properties, s.Required
		if s.AdditionalProperties != false {
			t.Errorf("%s allows unknown keys", s.Location)
		}
	}
	if s.Enum != nil {
		for _, word := range s.Enum.Values {
			sh.words = append(sh.words, fmt.Sprint(word))
		}
	}
	if named, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
		sh.named = named
	}
	if items, ok := s.Items.(*jsonschema.Schema); ok {
		sh.items = items
	}
}

// The parser says what it allows in a place when it finds something else there.
// So at each place in the schema, give it a wrong key, no keys and a wrong word.
func TestSchemaHasTheParsersKeys(t *testing.T) {
	var visit func(place string, s *jsonschema.Schema)
	visit = func(place string, s *jsonschema.Schema) {
		ask := func(value, answer string) (names []string) {
			_, err := parse("f", []byte(strings.Replace(place, "HERE", value, 1)))
			for _, found := range regexp.MustCompile(answer).FindAllStringSubmatch(fmt.Sprint(err), -1) {
				names = append(names, strings.Split(found[1], ", ")...)
			}
			return names
		}
		same := func(what string, schema, parser []string) {
			slices.Sort(schema)
			if slices.Sort(parser); !slices.Equal(schema, parser) {
				t.Errorf("in %s\nthe schema's %s are %v, the parser's %v", place, what, schema, parser)
			}
		}
		var sh shape
		sh.add(t, s)

		// The line break sets this place's mistakes apart from those around it.
		keys := ask("{wrong: 1}", `unknown key "wrong"; the keys are (.*)`)
		required := ask("\n {}", `f:2: .* the key "(.*)" is missing`)
		var words []string
		for _, choice := range ask("wrong", `"wrong" is not one of (.*)`) {
			if key, _, ok := strings.Cut(strings.TrimPrefix(choice, "{"), ":"); ok {
				keys = append(keys, key)
			} else if choice != "true" && choice != "false" {
				words = append(words, choice)
			}
		}
		same("keys", slices.Collect(maps.Keys(sh.keys)), keys)
		same("required keys", sh.required, required)
		same("words", sh.words, words)

		for key, value := range sh.keys {
			visit(strings.Replace(place, "HERE", "{"+key+": HERE}", 1), value)
		}
		if sh.named != nil {
			visit(strings.Replace(place, "HERE", "{name: HERE}", 1), sh.named)
		}
		if strings.Contains(place, "exec: HERE") || strings.Contains(place, "exec: {command: HERE") { // the first item is the program, which is never computed
			visit(strings.Replace(place, "HERE", "[go, HERE]", 1), sh.items)
		} else if sh.items != nil {
			visit(strings.Replace(place, "HERE", "[HERE]", 1), sh.items)
		}
	}
	visit("HERE", loadSchema(t))
}

func TestSchemaAndParserAgree(t *testing.T) {
	schema := loadSchema(t)
	for _, c := range []struct {
		old, new string
		valid    bool
	}{
		{"", "", true},
		{"slots: 3", "slots: ${LATEACK_UNSET:-3}", true},
		{"slots: 3", `slots: "3"`, true},
		{"lease: 2s", "lease: ${LATEACK_UNSET:-2}s", true},
		{"lease: 2s", "lease: 1d1.5h", true},
		{"ordered: true", "ordered: ${LATEACK_UNSET:-true}", true},
		{"kind: direct", "kind: '${LATEACK_UNSET:-direct}'", true},
		{"then: {goto: b}", "then: '${LATEACK_UNSET:-next}'", true},
		{"{retry: 1s}", "{retry: {jq: .data.wait}}", true},
		{"headers:", "method: get, headers:", true},
		{"was: [z, y]", "was: 1", true},
		{"args: [.id]", "args: [1, true, null]", true},
		{"oslo: {exchange: heat, server: s, durable: true, quorum: true}", "oslo:", true},

		{"slots: 3", "slot: 3", false},
		{"slots: 3", "slots: 0", false},
		{"slots: 3", fmt.Sprint("slots: ", maxSlots), true},
		{"slots: 3", fmt.Sprint("slots: ", maxSlots+1), false},
		{"slots: 3", "slots: many", false},
		{"lease: 2s", "lease: 2", false},
		{"lease: 2s", "lease: -2s", false},
		{"ordered: true", "ordered: maybe", false},
		{"kind: direct", "kind: headers", false},
		{"method: m", `method: ""`, false},
		{"key: .data.k", "key: {jq: .data.k}", false},
		{"{A: {jq: .id}}", "{A: {js: .id}}", false},
		{"headers:", "body: .id, body_base64: .id, headers:", false},
		{"then: {goto: b}", "then: snooze", false},
		{"then: {goto: b}", "then: {goto: b, snooze: 1s}", false},
		{"{retry: 1s}", "{retry: soon}", false},
		{"timeout: 5s", "exec: [go]", false},
		{"- {name: b,", "- {name: c}\n          - {name: b,", false},
		{"- {name: b,", "- {name: c, exec: go}\n          - {name: b,", false},
		{whole, "queues: []", false},
	} {
		if !strings.Contains(whole, c.old) {
			t.Fatalf("the file has no %q", c.old)
		}
		text := strings.Replace(whole, c.old, c.new, 1)
		if _, err := parse("f", []byte(text)); (err == nil) != c.valid {
			t.Errorf("with %q the parser gives %v", c.new, err)
		}
		if err := validate(schema, text); (err == nil) != c.valid {
			t.Errorf("with %q the schema gives %v", c.new, err)
		}
	}
}
