package oslo

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	defaultVersion   = "1.0"
	dispatcherModule = "oslo_messaging.rpc.dispatcher"
)

// A method is what [namespace/]name[@version] stands for.
type method struct{ namespace, name, version string }

func splitMethod(text string) (m method) {
	if i := strings.LastIndex(text, "/"); i >= 0 {
		m.namespace, text = text[:i], text[i+1:]
	}
	m.name, m.version, _ = strings.Cut(text, "@")
	return m
}

func (m method) String() string {
	text := m.name
	if m.namespace != "" {
		text = m.namespace + "/" + text
	}
	if m.version != "" {
		text += "@" + m.version
	}
	return text
}

// parseMethod is splitMethod for what a user wrote.
func parseMethod(text string) (method, error) {
	m := splitMethod(text)
	if _, ok := parseVersion(m.version); !ok || m.name == "" || m.String() != text {
		return m, fmt.Errorf("the method %q is not of the form [namespace/]method[@version], such as create or stacks/create@1.4", text)
	}
	return m, nil
}

// A version is major, minor and revision.
type version [3]uint64

func parseVersion(text string) (v version, ok bool) {
	parts := strings.Split(cmp.Or(text, defaultVersion), ".")
	if len(parts) < 2 || len(parts) > len(v) {
		return v, false
	}
	for i, part := range parts {
		var err error
		if v[i], err = strconv.ParseUint(part, 10, 64); err != nil {
			return v, false
		}
	}
	return v, true
}

func (v version) before(w version) bool { return slices.Compare(v[:], w[:]) < 0 }

// serves is oslo.messaging's rule: the same major version, and not older.
func (v version) serves(asked version) bool { return v[0] == asked[0] && !v.before(asked) }

func checkMethods(methods []string) error {
	seen := map[method]string{}
	for _, text := range methods {
		m, err := parseMethod(text)
		if err != nil {
			return err
		}
		v, _ := parseVersion(m.version)
		m.version = fmt.Sprint(v)
		if other, ok := seen[m]; ok {
			return fmt.Errorf("the methods %q and %q are the same", other, text)
		}
		seen[m] = text
	}
	return nil
}

// Route returns the oldest compatible version of a method, so that a cast stays
// with its pipeline when a newer one is added. The error is an [Exception].
func (serving) Route(requested string, methods []string) (string, error) {
	want := splitMethod(requested)
	asked, valid := parseVersion(want.version)
	var (
		best       string
		oldest     version
		compatible bool
	)
	for _, text := range methods {
		m := splitMethod(text)
		v, _ := parseVersion(m.version)
		if !valid || m.namespace != want.namespace || !v.serves(asked) {
			continue
		}
		if compatible = true; m.name == want.name && (best == "" || v.before(oldest)) {
			best, oldest = text, v
		}
	}
	switch {
	case best != "":
		return best, nil
	case compatible:
		return "", Exception{
			Class: "NoSuchMethod", Module: dispatcherModule, Args: []any{want.name},
			Message: "Endpoint does not support RPC method " + want.name,
		}
	}
	number := cmp.Or(want.version, defaultVersion)
	return "", Exception{
		Class: "UnsupportedVersion", Module: dispatcherModule, Args: []any{number, want.name},
		Message: fmt.Sprintf("Endpoint does not support RPC version %s. Attempted method: %s", number, want.name),
	}
}
