package jq

import (
	"cmp"

	"github.com/itchyny/gojq"
)

// A Path is the start of a reference to the input: .results.send.block has the
// Field "results" and the Member "send". Member is empty if it is computed or absent.
type Path struct{ Field, Member string }

// Paths returns the references that certainly apply to the expression's input.
// It leaves out those whose input it cannot tell, as in map(.x).
func (e *Expr) Paths() []Path {
	var found paths
	found.query(e.query)
	return found
}

type paths []Path

func (p *paths) query(queries ...*gojq.Query) {
	for _, q := range queries {
		switch {
		case q == nil:
		case q.Term != nil:
			p.term(q.Term)
		case q.Op == gojq.OpPipe && len(q.Patterns) == 0 && !keepsInput(q.Left):
			p.query(q.Left)
		case q.Op >= gojq.OpAssign: // it may create its path, and its right side may see another input
		default:
			p.query(q.Left, q.Right)
		}
	}
}

func keepsInput(q *gojq.Query) bool {
	t := q.Term
	return t != nil && len(t.SuffixList) == 0 && (t.Type == gojq.TermTypeIdentity || isSelect(t))
}

func isSelect(t *gojq.Term) bool { return t.Func != nil && t.Func.Name == "select" }

func (p *paths) term(t *gojq.Term) {
	p.query(t.Query)
	p.str(t.Str)
	switch {
	case t.Index != nil && literal(t.Index) != "":
		path := Path{Field: literal(t.Index)}
		for _, suffix := range t.SuffixList {
			if !suffix.Optional {
				path.Member = literal(suffix.Index)
				break
			}
		}
		*p = append(*p, path)
	case isSelect(t):
		p.query(t.Func.Args...)
	case t.Object != nil:
		for _, kv := range t.Object.KeyVals {
			p.query(kv.KeyQuery, kv.Val)
			p.str(kv.KeyString)
		}
	case t.Array != nil:
		p.query(t.Array.Query)
	case t.Unary != nil:
		p.term(t.Unary.Term)
	case t.If != nil:
		p.query(t.If.Cond, t.If.Then, t.If.Else)
		for _, elif := range t.If.Elif {
			p.query(elif.Cond, elif.Then)
		}
	case t.Try != nil:
		p.query(t.Try.Body)
	case t.Reduce != nil:
		p.query(t.Reduce.Query, t.Reduce.Start)
	case t.Foreach != nil:
		p.query(t.Foreach.Query, t.Foreach.Start)
	}
}

func (p *paths) str(s *gojq.String) {
	if s != nil {
		p.query(s.Queries...)
	}
}

// literal returns the name in .name, ."name" or .["name"].
func literal(index *gojq.Index) string {
	if index == nil || index.IsSlice {
		return ""
	}
	if q := index.Start; q != nil && q.Term != nil && len(q.Term.SuffixList) == 0 {
		return constant(q.Term.Str)
	}
	return cmp.Or(index.Name, constant(index.Str))
}

func constant(s *gojq.String) string {
	if s == nil || len(s.Queries) > 0 {
		return ""
	}
	return s.Str
}

// Keys returns the keys written in the object literals that the expression
// gives, alone or in a list.
func (e *Expr) Keys() []string { return keys(e.query) }

func keys(queries ...*gojq.Query) (found []string) {
	for _, q := range queries {
		switch {
		case q == nil:
		case q.Op == gojq.OpPipe:
			found = append(found, keys(q.Right)...)
		case q.Op == gojq.OpComma:
			found = append(found, keys(q.Left, q.Right)...)
		case q.Term == nil || len(q.Term.SuffixList) > 0:
		case q.Term.Object != nil:
			for _, kv := range q.Term.Object.KeyVals {
				if key := cmp.Or(kv.Key, constant(kv.KeyString)); key != "" && key[0] != '$' {
					found = append(found, key)
				}
			}
		case q.Term.Array != nil:
			found = append(found, keys(q.Term.Array.Query)...)
		case q.Term.If != nil:
			found = append(found, keys(q.Term.If.Then, q.Term.If.Else)...)
		default:
			found = append(found, keys(q.Term.Query)...)
		}
	}
	return found
}
