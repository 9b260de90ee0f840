package lateack

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
)

// Cast is one request, as one try of one stage sees it. It is valid until the
// handler returns, and not safe for concurrent use.
//
// Data, Outputs, the result and the follow-ups are committed together when the
// stage succeeds, and all discarded when it fails.
type Cast[T any] struct {
	Queue, ID, Method, Stage string
	// Attempt counts the tries of this stage from 1. Crashes, outages and
	// restarts do not raise it.
	Attempt int
	// Key, Group and Parent are empty where the cast has none. Parent is the id
	// of the cast that emitted this one.
	Key, Group, Parent string

	// Data is the cast's data as the previous stage left it. Fields of the JSON
	// that T does not know are kept, except in an array element that changes
	// while the array changes length.
	Data T
	// Outputs is saved like Data, for what stages pass on beside it. It is never nil.
	Outputs map[string]json.RawMessage

	// After holds the results of the cast's predecessors, by id. Read only.
	After map[string]json.RawMessage
	// Meta holds the message's headers as JSON values, with numbers as
	// [json.Number]. Read only.
	Meta map[string]any
	// ContentType is the message's, if it named one.
	ContentType string

	keyStage string // the stage's oldest name
	emits    []Message
	emitErr  error
	result   *any
}

// IdempotencyKey returns 32 hex digits that are the same for every try, replay
// and rename of this stage of this cast, and for nothing else. Give it to an
// outside service so that a repeated call has one effect.
func (c *Cast[T]) IdempotencyKey() string {
	return hash("key", c.Queue, c.ID, c.keyStage)
}

// Emit adds a follow-up cast, which is sent if and only if this stage commits.
// By default it goes to this cast's queue, in this cast's group, with an id
// derived from this cast's. A message beyond the limits makes this cast a dead letter.
func (c *Cast[T]) Emit(m Message) {
	// The handler may go on to change what the message refers to.
	var dataErr, metaErr error
	if raw, ok := m.Data.([]byte); ok {
		m.Data = bytes.Clone(raw)
	} else {
		raw, dataErr = marshal(m.Data)
		m.Data = json.RawMessage(raw)
	}
	m.Meta, metaErr = encodeMeta(m.Meta)
	m.After = slices.Clone(m.After)
	c.emits, c.emitErr = append(c.emits, m), cmp.Or(c.emitErr, dataErr, metaErr)
}

// SetResult sets the cast's result, as JSON: what a caller and the casts that
// come after it receive. The last one committed stands; the default is null.
func (c *Cast[T]) SetResult(v any) { c.result = &v }

// hash is part of the stored format: idempotency keys and the ids of follow-ups
// must come out the same in every release.
func hash(parts ...string) string {
	var text []byte
	for _, p := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(p)), 10), ':'), p...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}
