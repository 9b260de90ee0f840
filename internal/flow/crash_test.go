package flow

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lateack/lateack/ledger"
)

func suspect() Cast {
	cast := start(pipelineOf("a", Retry{}))
	cast.At.Crashes = crashesToBeSuspect
	return cast
}

// dieInTrial starts a trial in a process of that uptime, which dies after survived.
func (c *Cast) dieInTrial(t *testing.T, uptime, survived time.Duration, othersDied bool) Suspicion {
	t.Helper()
	alone := c.Progress().Suspicion.LastVictim != 0 // as package admission has it
	c.At = c.BeginTrial(1, uptime, alone).Position
	c.At.Crashes++
	if _, fatal := c.FatalTrial(); !fatal {
		t.Fatal("the trial does not count as fatal")
	}
	c.At = c.AfterFatalTrial(uptime+survived, othersDied)
	return c.Progress().Suspicion
}

func TestACastThatKillsItsProcessIsFoundGuiltySoon(t *testing.T) {
	for killsAfter, within := range map[time.Duration]time.Duration{
		0: 35 * time.Second, 3 * time.Second: 70 * time.Second, time.Hour: 36 * time.Hour,
	} {
		cast := suspect()
		var s Suspicion
		var took time.Duration
		for !s.IsGuilty() && took <= within {
			took += s.CalmNeeded() + killsAfter
			s = cast.dieInTrial(t, s.CalmNeeded(), killsAfter, false)
		}
		if took > within {
			t.Errorf("a cast that kills after %v has %+v after %v", killsAfter, s, took)
		}
	}
}

// The cast's stage outlasts every process, so each of its trials dies.
func TestKillsAtIntervalsConvictNobody(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for interval := time.Second; interval < time.Hour; interval += interval / 20 {
		cast := suspect()
		var s Suspicion
		for range 1000 {
			begins := s.CalmNeeded() + time.Duration(random.Int64N(int64(2*time.Second)))
			if begins < interval {
				s = cast.dieInTrial(t, begins, interval-begins, false)
			}
		}
		if s.IsGuilty() {
			t.Errorf("with a kill every %v: %+v", interval, s)
		}
	}
}

func TestKillsAtRandomConvictHardlyAnybody(t *testing.T) {
	const casts, lives, meanLife = 2000, 200, 30 * time.Second
	random := rand.New(rand.NewPCG(7, 8))
	guilty := 0
	for range casts {
		cast := suspect()
		var s Suspicion
		diedWithoutIt := false
		for life := 0; life < lives && !s.IsGuilty(); life++ {
			lifetime := time.Duration(random.ExpFloat64() * float64(meanLife))
			survived := lifetime - s.CalmNeeded()
			if survived > meanLife { // its stage has ended
				break
			}
			if survived > 0 {
				s = cast.dieInTrial(t, s.CalmNeeded(), survived, diedWithoutIt)
			}
			diedWithoutIt = survived <= 0
		}
		if s.IsGuilty() {
			guilty++
		}
	}
	if guilty > casts/500 {
		t.Errorf("%d of %d suspects were found guilty", guilty, casts)
	}
}

func TestACastThatNeverSurvivesIsGuiltyInTheEnd(t *testing.T) {
	cast := suspect()
	var s Suspicion
	var lastCalm time.Duration
	for trials := 0; !s.IsGuilty() && trials < 100; trials++ {
		lastCalm = s.CalmNeeded()
		s = cast.dieInTrial(t, lastCalm, 0, true)
	}
	if !s.IsGuilty() || lastCalm < 15*time.Minute {
		t.Errorf("got %+v, after a calm of %v", s, lastCalm)
	}
}

func TestADeathOutsideATrialIsNoEvidence(t *testing.T) {
	cast := suspect()
	cast.At = cast.BeginTrial(1, time.Minute, true).Position
	if _, fatal := cast.FatalTrial(); fatal {
		t.Error("a trial that was only held counts as fatal")
	}
	cast.At = cast.PutOff(0, 0).Position
	cast.At.Crashes++
	if _, fatal := cast.FatalTrial(); fatal {
		t.Error("a death while the cast was being put off counts as a fatal trial")
	}
}

func TestATryThatReturnsClearsASuspect(t *testing.T) {
	for _, outcome := range []Outcome{proceed, fails, {Kind: Snooze}} {
		cast := suspect()
		cast.dieInTrial(t, time.Minute, 0, false)
		cast.try(t, outcome)
		if cast.IsSuspect() || cast.Progress().Suspicion != (Suspicion{}) {
			t.Errorf("after the outcome %v it is at %+v", outcome.Kind, cast.At)
		}
	}
}

func TestASuspectWaitsWithItsKeyAndSpendsNoAttempt(t *testing.T) {
	got := suspect().PutOff(time.Second, 0.5)
	if got.State != ledger.Queued || !got.Resumable || got.FreeKey || got.Attempt != 0 || got.Wait != firstCalm {
		t.Errorf("got %+v", got)
	}
}
