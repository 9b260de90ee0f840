package config

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/celery"
	"github.com/lateack/lateack/internal/yaml/stages"
)

// message reads a queue's rule for messages that others designed.
func message(n node, q *lateack.Queue) {
	m := n.mapping("method", "id", "data", "key", "group", "not_before", "deadline", "reply")
	doc := scopeOf(stages.MessageFields).with("properties", stages.PropertyFields)
	rule := &stages.Mapping{
		Method:    m.get("method").expr(doc),
		ID:        m.get("id").expr(doc),
		Data:      m.get("data").expr(doc),
		Key:       m.get("key").expr(doc),
		Group:     m.get("group").expr(doc),
		NotBefore: m.get("not_before").expr(doc),
		Deadline:  m.get("deadline").expr(doc),
	}
	q.Message = rule.Map

	reply := m.get("reply")
	switch {
	case !reply.given(), isWord(reply, "true"):
	case isWord(reply, "false"):
		rule.NoReply = true
	default:
		q.Reply = stages.ShapeReply(reply.expr(scopeOf(stages.ReplyFields)))
	}
}

func isWord(n node, word string) bool {
	return n.is(yaml.ScalarNode) && strings.EqualFold(n.yaml.Value, word)
}

func celeryServer(n node) celery.Server {
	if isBlank(n.yaml) {
		return celery.Server{}
	}
	m := n.mapping("max_priority", "quorum")
	return celery.Server{MaxPriority: m.get("max_priority").count(255), Quorum: m.get("quorum").boolean()}
}
