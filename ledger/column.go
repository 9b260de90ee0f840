package ledger

import "slices"

// column turns rows into one of the arrays that a statement takes.
func column[R, V any](rows []R, value func(R) V) []V {
	out := make([]V, len(rows))
	for i, row := range rows {
		out[i] = value(row)
	}
	return out
}

// sparse is column, or nil if every row has the zero value. Postgres pays for
// every array at every execution, and reads a null one as a column of nulls.
func sparse[R any, V comparable](rows []R, value func(R) V) []V {
	var zero V
	if !slices.ContainsFunc(rows, func(row R) bool { return value(row) != zero }) {
		return nil
	}
	return column(rows, value)
}

func sparseBytes[R any](rows []R, value func(R) []byte) [][]byte {
	if !slices.ContainsFunc(rows, func(row R) bool { return value(row) != nil }) {
		return nil
	}
	return column(rows, value)
}
