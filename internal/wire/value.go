package wire

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// fromAMQP turns a header's value into a JSON value.
func fromAMQP(value any) any {
	switch v := value.(type) {
	case nil, bool:
		return v
	case string:
		return strings.ToValidUTF8(v, "\uFFFD")
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		return json.Number(fmt.Sprintf("%de-%d", v.Value, v.Scale))
	case []any:
		return mapSlice(v, fromAMQP)
	case amqp.Table:
		return mapValues(v, fromAMQP)
	}
	// The rest are numbers, and JSON has none for NaN or infinity.
	text := fmt.Sprint(value)
	number, _ := strconv.ParseFloat(text, 64)
	if math.IsNaN(number) || math.IsInf(number, 0) {
		return text
	}
	return json.Number(text)
}

// toAMQP turns a JSON value into a header's. A number that AMQP cannot hold becomes text.
func toAMQP(value any) any {
	switch v := value.(type) {
	case json.Number:
		if integer, err := v.Int64(); err == nil {
			return integer
		}
		if float, err := v.Float64(); err == nil && strings.ContainsAny(string(v), ".eE") {
			return float
		}
		return string(v)
	case []any:
		return mapSlice(v, toAMQP)
	case map[string]any:
		return amqp.Table(mapValues(v, toAMQP))
	}
	return value
}

func mapSlice(in []any, convert func(any) any) []any {
	out := make([]any, len(in))
	for i, value := range in {
		out[i] = convert(value)
	}
	return out
}

func mapValues(in map[string]any, convert func(any) any) map[string]any {
	out := make(map[string]any, len(in))
	for name, value := range in {
		out[name] = convert(value)
	}
	return out
}
