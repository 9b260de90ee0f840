package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A node is a value in the file. Each way of reading it reports its own
// mistakes, and gives the zero value for one that is wrong or absent.
type node struct {
	file *file
	what string     // its key, or what its list holds
	yaml *yaml.Node // nil if it is absent
}

func (f *file) node(what string, y *yaml.Node) node {
	if y.Kind == yaml.AliasNode {
		y = y.Alias
	}
	if f.values == maxValues {
		f.fail(y.Line, "the file has over %d values once its aliases are followed", maxValues)
	}
	if f.values++; f.values > maxValues {
		return node{file: f}
	}
	n := node{f, what, y}
	if y.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(y.Tag, "!!") {
		n.fail("YAML takes a leading ! for a tag; quote the value, and in jq negate with | not")
		n.yaml = nil
	}
	return n
}

func (n node) given() bool { return n.yaml != nil }

func (n node) is(kind yaml.Kind) bool { return n.given() && n.yaml.Kind == kind }

func (n node) fail(format string, args ...any) {
	if n.given() {
		n.file.fail(n.yaml.Line, "%s: "+format, append([]any{n.what}, args...)...)
	}
}

// isBlank reports whether nothing at all was written, as after "key:".
func isBlank(y *yaml.Node) bool { return y.Kind == yaml.ScalarNode && y.Value == "" && y.Style == 0 }

// list returns the items. what names one of them in messages.
func (n node) list(what string) (items []node) {
	if !n.given() || isBlank(n.yaml) {
		return nil
	}
	if !n.is(yaml.SequenceNode) {
		n.fail("it must be a list: [a, b], or lines that start with -")
		return nil
	}
	for _, y := range n.yaml.Content {
		item := n.file.node(what, y)
		if n.file.values > maxValues {
			break
		}
		items = append(items, item)
	}
	return items
}

// oneOrList returns a single value as the only item, or else the items of a list.
func (n node) oneOrList(what string) []node {
	if n.is(yaml.ScalarNode) {
		return []node{n}
	}
	return n.list(what)
}

func (n node) filledList(what string) []node {
	if n.given() && isBlank(n.yaml) || n.is(yaml.SequenceNode) && len(n.yaml.Content) == 0 {
		n.fail("it is empty; it needs %s", what)
	}
	return n.list(what)
}

// An entry is a key and its value.
type entry struct{ key, value node }

// entries returns a mapping's own entries, then those merged in with << that they do not override.
func (n node) entries() (all []entry) {
	var merged []node
	line := map[string]int{}
	for pair := range slices.Chunk(n.yaml.Content, 2) {
		key := n.file.node(n.what, pair[0])
		if !key.is(yaml.ScalarNode) {
			if key.fail("a key must be a word"); n.file.values > maxValues {
				return nil
			}
			continue
		}
		name := key.yaml.Value
		value := n.file.node(printable(name), pair[1])
		switch {
		case key.yaml.Tag == "!!merge" && value.is(yaml.SequenceNode):
			merged = append(merged, value.list("<<")...)
		case key.yaml.Tag == "!!merge":
			merged = append(merged, value)
		case line[name] != 0:
			key.fail("the key %q is already on line %d", name, line[name])
		default:
			line[name], all = key.yaml.Line, append(all, entry{key, value})
		}
	}
	for _, from := range merged {
		if !from.is(yaml.MappingNode) {
			from.fail("only a mapping can be merged")
			continue
		}
		from.what = n.what
		for _, e := range from.entries() {
			if name := e.key.yaml.Value; line[name] == 0 {
				line[name], all = e.key.yaml.Line, append(all, e)
			}
		}
	}
	return all
}

// A mapping is a node whose keys have been checked.
type mapping struct {
	node
	values map[string]node
}

func (n node) mapping(keys ...string) mapping {
	m := mapping{n, map[string]node{}}
	if !n.is(yaml.MappingNode) {
		n.fail("it must be a mapping; the keys are %s", strings.Join(keys, ", "))
		m.yaml = nil // so that nothing is said to be missing from it
		return m
	}
	for _, e := range n.entries() {
		if name := e.key.yaml.Value; slices.Contains(keys, name) {
			m.values[name] = e.value
		} else {
			e.key.fail("unknown key %q; the keys are %s", name, strings.Join(keys, ", "))
		}
	}
	return m
}

func (m mapping) get(key string) node {
	if n, ok := m.values[key]; ok {
		return n
	}
	return node{file: m.file, what: key}
}

func (m mapping) need(key string) node {
	if _, ok := m.values[key]; !ok {
		m.fail("the key %q is missing", key)
	}
	return m.get(key)
}

// present returns those of the keys that the mapping has.
func (m mapping) present(keys ...string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { _, ok := m.values[key]; return !ok })
}
