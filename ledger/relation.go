package ledger

import (
	"slices"
	"strconv"
	"strings"
)

// A relation passes a group's rows to a statement, as an array for each column.
// Postgres pays for every array at every execution, so those that say nothing are left out.
type relation struct {
	args                 *[]any // of the whole statement
	arrays, names, nulls []string
}

// A field is one column of a relation. Nil values are all null.
type field struct {
	name, sqlType string
	values        any
}

// add adds columns that are left out only together, which keeps the statement's variants few.
func (r *relation) add(fields ...field) {
	wanted := slices.ContainsFunc(fields, func(f field) bool { return f.values != nil })
	for _, f := range fields {
		if wanted {
			r.names, r.arrays = append(r.names, f.name), append(r.arrays, r.param(f.values)+"::"+f.sqlType+"[]")
		} else {
			r.nulls = append(r.nulls, ", null::"+f.sqlType+" as "+f.name)
		}
	}
}

func (r *relation) param(value any) string {
	*r.args = append(*r.args, value)
	return "$" + strconv.Itoa(len(*r.args))
}

func (r *relation) sql() string {
	return "(select *" + strings.Join(r.nulls, "") + " from unnest(" + strings.Join(r.arrays, ", ") + ") u (" + strings.Join(r.names, ", ") + "))"
}

// column turns rows into one of the arrays that unnest takes.
func column[R, V any](rows []R, value func(R) V) []V {
	out := make([]V, len(rows))
	for i, r := range rows {
		out[i] = value(r)
	}
	return out
}

// sparse is column, or nil if every row has the zero value.
func sparse[R any, V comparable](rows []R, value func(R) V) any {
	var zero V
	if !slices.ContainsFunc(rows, func(r R) bool { return value(r) != zero }) {
		return nil
	}
	return column(rows, value)
}

func sparseBytes[R any](rows []R, value func(R) []byte) any {
	if !slices.ContainsFunc(rows, func(r R) bool { return value(r) != nil }) {
		return nil
	}
	return column(rows, value)
}
