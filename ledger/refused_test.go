package ledger

import (
	"fmt"
	"testing"
	"time"
)

func TestARefusedCastsWaitDoublesUpToAMinuteAndIsThenForgotten(t *testing.T) {
	var refused refusedCasts
	now := time.Now()
	wantWait := func(seconds int) {
		t.Helper()
		refused.add(ref{"q", "a"}, now)
		now = now.Add(time.Duration(seconds) * time.Second)
		if len(refused.waiting(now.Add(-time.Millisecond))) != 1 || len(refused.waiting(now)) != 0 {
			t.Fatalf("the wait is not %d seconds", seconds)
		}
	}
	for _, seconds := range []int{1, 2, 4, 8, 16, 32, 60, 60} {
		wantWait(seconds)
	}
	now = now.Add(time.Hour)
	wantWait(1)
}

func TestTheListOfRefusedCastsIsBounded(t *testing.T) {
	var refused refusedCasts
	now := time.Now()
	for i := range maxRefusedCasts + 1 {
		refused.add(ref{"q", fmt.Sprint(i)}, now)
	}
	if got := len(refused.waiting(now)); got != maxRefusedCasts {
		t.Errorf("it holds %d casts", got)
	}
}
