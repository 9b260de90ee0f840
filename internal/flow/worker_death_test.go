package flow

import (
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack/ledger"
)

func TestAfterWorkerDeath(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	lastFatalTrial := now.Add(-time.Minute)
	alone := Trial{Consumer: 1, Uptime: time.Hour, Alone: true}
	for name, test := range map[string]struct {
		trial                Trial
		survived             time.Duration
		otherDeath           time.Time
		strikes, deathsAlone int
	}{
		"on no trial":                     {strikes: 2, deathsAlone: 2},
		"beside other suspects":           {trial: Trial{Consumer: 1}, strikes: 2, deathsAlone: 2},
		"alone, at once":                  {trial: alone, strikes: 3, deathsAlone: 3},
		"alone, after a third of a calm":  {trial: alone, survived: firstCalm / 2, strikes: 0, deathsAlone: 3},
		"a worker died between trials":    {trial: alone, otherDeath: lastFatalTrial.Add(time.Second), strikes: 0, deathsAlone: 3},
		"a worker died before the trials": {trial: alone, otherDeath: lastFatalTrial.Add(-time.Second), strikes: 3, deathsAlone: 3},
	} {
		t.Run(name, func(t *testing.T) {
			cast := suspect()
			cast.Now = now
			cast.At.Attempt = 4
			cast.At = cast.withSuspicion(Suspicion{Strikes: 2, DeathsAlone: 2, LastWorkerDeath: lastFatalTrial})

			got := cast.AfterWorkerDeath("its worker died", test.trial, test.survived, test.otherDeath)
			if got.State != ledger.Queued || !got.Resumable || got.Wait != 0 || got.Attempt != 4 || got.Crashes != cast.At.Crashes+1 {
				t.Errorf("it should be queued at once, with one more crash and no more attempts: %+v", got)
			}
			cast.At = got.Position
			s := cast.Progress().Suspicion
			if s.Strikes != test.strikes || s.DeathsAlone != test.deathsAlone || s.IsGuilty() != (test.strikes == 3) {
				t.Errorf("the evidence is %+v", s)
			}
			if _, fatal := cast.FatalTrial(); fatal {
				t.Error("the next claim would count this death again")
			}
			if s.IsGuilty() && !strings.HasSuffix(cast.Quarantine(), "\nThe last time, its worker died") {
				t.Errorf("the cause is %q", cast.Quarantine())
			}
		})
	}
}
