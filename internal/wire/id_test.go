package wire

import "testing"

// Each expected value is the first half of a sum such as: printf '3:key4:tips2:t14:send' | sha256sum
func TestTheHashFormulasNeverChange(t *testing.T) {
	m := &Message{ID: "t1", Method: "tip", Body: []byte("{}")}
	for _, c := range []struct{ what, got, want string }{
		{"an idempotency key", IdempotencyKey("tips", "t1", "send"), "270e2a672735c25644129b04d0e31003"},
		{"a follow-up's id", FollowUpID("tips", "t1", "send", 2, 0), "5e462127738682743b1496b8bd61ccb3"},
		{"the id for an unfit one", IDForUnfit(m), "3676e1abd9db970a1146baf02767ada9"},
		{"the id for a reused one", IDForReused(m), "632e09ffe79760ade307248150ab0831"},
	} {
		if c.got != c.want {
			t.Errorf("%s is %s, want %s", c.what, c.got, c.want)
		}
	}
}
