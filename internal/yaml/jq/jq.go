// Package jq compiles and runs jq expressions, with exact numbers and with a
// bound on what one run may cost.
package jq

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/itchyny/gojq"
)

// Expr is a compiled expression. It is safe for concurrent use.
type Expr struct {
	query  *gojq.Query
	code   *gojq.Code
	values []any
}

// Slot returns the text that stands for values[i] in the source given to [Parse].
func Slot(i int) string { return fmt.Sprintf("$__value%d_", i) }

// Parse reads an expression. A [Slot] in it is a string, or inside a string
// literal a part of that string. Values are put in after parsing, so they cannot
// change the syntax.
func Parse(source string, values ...string) (*Expr, error) {
	query, err := gojq.Parse(source)
	if err != nil {
		return nil, err
	}
	e := &Expr{query: query}
	var pairs []string
	for i, v := range values {
		e.values, pairs = append(e.values, v), append(pairs, Slot(i), v)
	}
	if len(values) > 0 {
		fillStrings(reflect.ValueOf(query), strings.NewReplacer(pairs...))
	}
	return e, nil
}

// fillStrings rewrites every string literal in a syntax tree.
func fillStrings(v reflect.Value, slots *strings.Replacer) {
	switch v.Kind() {
	case reflect.Pointer:
		if s, ok := v.Interface().(*gojq.String); ok && s != nil {
			s.Str = slots.Replace(s.Str)
		}
		fillStrings(v.Elem(), slots)
	case reflect.Struct:
		for _, field := range v.Fields() {
			fillStrings(field, slots)
		}
	case reflect.Slice:
		for i := range v.Len() {
			fillStrings(v.Index(i), slots)
		}
	}
}

// Compile resolves the names in a parsed expression. It must succeed before the expression is run.
func (e *Expr) Compile() (err error) {
	slots := make([]string, len(e.values))
	for i := range slots {
		slots[i] = Slot(i)
	}
	e.code, err = gojq.Compile(e.query, gojq.WithVariables(slots), gojq.WithEnvironLoader(os.Environ))
	return err
}

// All returns every value that the expression gives. It does not change the input.
func (e *Expr) All(ctx context.Context, input any) ([]any, error) {
	ctx, stop := watch(ctx)
	defer stop()
	var values []any
	room := maxOutput
	for iter := e.code.RunWithContext(ctx, input, e.values...); ; {
		v, ok := iter.Next()
		if !ok {
			return values, nil
		}
		if err, failed := v.(error); failed {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			return nil, err
		}
		if room = spend(room, v, 0); room < 0 {
			return nil, errOutput
		}
		values = append(values, v)
	}
}

// ErrSeveral is the error of an expression that must give one value at most.
var ErrSeveral = errors.New("it gave several values where one is needed; put it in [ ] for a list")

// One returns the expression's value, or nil if it gives none. Several are an error.
func (e *Expr) One(ctx context.Context, input any) (any, error) {
	values, err := e.All(ctx, input)
	switch len(values) {
	case 0:
		return nil, err
	case 1:
		return values[0], nil
	}
	return nil, ErrSeveral
}
