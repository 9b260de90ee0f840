package main

import "testing"

func TestAuditCountsTheCommittedCallsUnderALimit(t *testing.T) {
	threeCalls := func(lastOverlaps map[int]int) evidence {
		e := evidence{expected: map[string]expectation{}, lastOverlaps: lastOverlaps}
		for _, m := range limitedCasts("c", 3) {
			e.expected[m.ID] = expectation{}
			e.finish(m.ID)
		}
		return e
	}
	wantViolations(t, "two at once", threeCalls(map[int]int{1: 3, 2: 2, 3: 3}))
	wantViolations(t, "three at once", threeCalls(map[int]int{1: 3, 2: 3, 3: 3}), limitExceeded)

	takenOver := threeCalls(map[int]int{1: 4, 2: 3, 3: 3, 4: 4})
	first := takenOver.calls[0].name
	takenOver.erase(first)
	takenOver.finish(first)
	wantViolations(t, "one of the three was taken over", takenOver)
}
