package stages

import (
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/lateack/lateack/internal/yaml/jq"
)

var escapeElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// toSQL returns a value as Postgres reads it for a type. Nil is NULL.
func toSQL(types *pgtype.Map, oid uint32, v any) []byte {
	if v == nil {
		return nil
	}
	if isJSONType(oid) {
		return jq.Encode(v)
	}
	list, isList := v.([]any)
	element, isArray := elementType(types, oid)
	if !isList || !isArray {
		return []byte(jq.String(v))
	}
	items := make([]string, len(list))
	for i, item := range list {
		if _, nested := item.([]any); nested && !isJSONType(element) {
			items[i] = string(toSQL(types, oid, item))
		} else if item == nil {
			items[i] = "NULL"
		} else {
			items[i] = `"` + escapeElement.Replace(string(toSQL(types, element, item))) + `"`
		}
	}
	return []byte("{" + strings.Join(items, ",") + "}")
}

// fromSQL returns the JSON value for what Postgres wrote. Whatever has none,
// such as a date or NaN, stays text.
func fromSQL(types *pgtype.Map, oid uint32, text []byte) any {
	if text == nil {
		return nil
	}
	switch oid {
	case pgtype.BoolOID:
		return string(text) == "t"
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID,
		pgtype.JSONOID, pgtype.JSONBOID:
		if v, err := jq.Decode(text); err == nil {
			return v
		}
	case pgtype.TimestamptzOID:
		var at time.Time
		if types.Scan(oid, pgtype.TextFormatCode, text, &at) == nil {
			return at.UTC().Format(time.RFC3339Nano)
		}
	}
	var array pgtype.Array[pgtype.Text]
	element, isArray := elementType(types, oid)
	if !isArray || types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, text, &array) != nil {
		return string(text)
	}
	list := make([]any, len(array.Elements))
	for i, item := range array.Elements {
		if item.Valid {
			list[i] = fromSQL(types, element, []byte(item.String))
		}
	}
	for d := len(array.Dims) - 1; d > 0; d-- {
		var outer []any
		for inner := range slices.Chunk(list, int(array.Dims[d].Length)) {
			outer = append(outer, inner)
		}
		list = outer
	}
	return list
}

func isJSONType(oid uint32) bool { return oid == pgtype.JSONOID || oid == pgtype.JSONBOID }

func elementType(types *pgtype.Map, oid uint32) (element uint32, isArray bool) {
	// An array of boxes has another separator.
	if t, ok := types.TypeForOID(oid); ok && oid != pgtype.BoxArrayOID {
		if array, ok := t.Codec.(*pgtype.ArrayCodec); ok {
			return array.ElementType.OID, true
		}
	}
	return 0, false
}
