package flow

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack/ledger"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// pipelineOf takes stages such as "a b old>new", where a stage's names are oldest first.
func pipelineOf(stages string, retry Retry) *Pipeline {
	p := &Pipeline{}
	for stage := range strings.FieldsSeq(stages) {
		p.Stages = append(p.Stages, Stage{Names: strings.Split(stage, ">"), Retry: retry.Or(Retry{})})
	}
	return p
}

func start(p *Pipeline) Cast {
	c := Cast{Pipeline: p, Now: now, At: ledger.Position{Stage: p.Stages[0].Name()}}
	for _, stage := range p.Stages {
		c.StartedUnder = append(c.StartedUnder, stage.OldestName())
	}
	return c
}

// try applies one outcome to the cast, as a consumer would.
func (c *Cast) try(t *testing.T, outcome Outcome) ledger.Transition {
	t.Helper()
	try := Try{Outcome: outcome, Cause: "cause", Took: time.Second}
	var transition ledger.Transition
	if outcome.Commits() {
		var err error
		transition, err = c.AfterSuccess(try)
		if err != nil {
			t.Fatal(err)
		}
	} else {
		transition = c.AfterFailure(try)
	}
	c.At = transition.Position
	return transition
}

// finishAndList proceeds until the cast is done, and returns the stages that ran.
func (c *Cast) finishAndList(t *testing.T) string {
	t.Helper()
	var ran []string
	for state := ledger.Running; state != ledger.Done && len(ran) < 100; {
		ran = append(ran, c.Pipeline.Stages[c.Pipeline.Index(c.At.Stage)].Name())
		state = c.try(t, Outcome{}).State
	}
	return strings.Join(ran, " ")
}

func describe(t ledger.Transition) string {
	text := fmt.Sprintf("%s at %s, attempt %d, visit %d", t.State, t.Stage, t.Attempt, t.Visit)
	if t.Wait != 0 {
		text += fmt.Sprint(", in ", t.Wait)
	}
	if t.FreeKey {
		text += ", frees its key"
	}
	if t.Expired {
		text += ", expired"
	}
	if t.Error != "" {
		text += ": " + t.Error
	}
	return text
}

var (
	proceed = Outcome{}
	fails   = Outcome{Kind: TryAgain}
)

func goTo(stage string) Outcome { return Outcome{Kind: Goto, Stage: stage} }

func TestTheTransitionAfterEachOutcome(t *testing.T) {
	for name, c := range map[string]struct {
		retry    Retry
		ordered  bool
		deadline time.Duration // from now
		outcomes []Outcome
		want     string // of the last
	}{
		"success goes on":        {outcomes: []Outcome{proceed}, want: "running at b, attempt 0, visit 1"},
		"the last stage ends it": {outcomes: []Outcome{proceed, proceed, proceed}, want: "done at c, attempt 0, visit 3"},
		"Finish skips the rest":  {outcomes: []Outcome{{Kind: Finish}}, want: "done at a, attempt 0, visit 1"},
		"success clears a failure": {
			outcomes: []Outcome{fails, proceed}, want: "running at b, attempt 0, visit 1"},
		"a failure backs off": {
			outcomes: []Outcome{fails, fails, fails}, want: "retrying at a, attempt 3, visit 0, in 4s, frees its key: cause"},
		"an ordered cast keeps its key": {
			ordered: true, outcomes: []Outcome{fails}, want: "retrying at a, attempt 1, visit 0, in 1s: cause"},
		"RetryAfter replaces the backoff": {
			outcomes: []Outcome{{Kind: TryAgain, Wait: time.Hour}}, want: "retrying at a, attempt 1, visit 0, in 1h0m0s, frees its key: cause"},
		"attempts run out": {
			retry: Retry{Attempts: 2}, outcomes: []Outcome{fails, fails}, want: "dead at a, attempt 2, visit 0: cause"},
		"tries and backoffs use up the time": {
			retry: Retry{For: 3 * time.Second}, outcomes: []Outcome{fails, fails}, want: "dead at a, attempt 2, visit 0: cause"},
		"each stage has its own budget": {
			retry: Retry{For: 3 * time.Second}, outcomes: []Outcome{fails, proceed, fails},
			want: "retrying at b, attempt 1, visit 1, in 1s, frees its key: cause"},
		"Permanent": {outcomes: []Outcome{{Kind: Permanent}}, want: "dead at a, attempt 1, visit 0: cause"},
		"Fail":      {outcomes: []Outcome{{Kind: Fail}}, want: "failed at a, attempt 1, visit 0: cause"},
		"Snooze spends no attempt": {
			outcomes: []Outcome{{Kind: Snooze, Wait: time.Minute}}, want: "queued at a, attempt 0, visit 1, in 1m0s, frees its key"},
		"Goto forward": {outcomes: []Outcome{goTo("c")}, want: "running at c, attempt 0, visit 1"},
		"Goto back backs off": {
			outcomes: []Outcome{proceed, goTo("a")}, want: "retrying at a, attempt 0, visit 2, in 1s, frees its key: cause"},
		"a loop keeps its count": {
			outcomes: []Outcome{proceed, goTo("a"), proceed}, want: "running at b, attempt 1, visit 3"},
		"a loop ends": {
			retry: Retry{Attempts: 2}, outcomes: []Outcome{proceed, goTo("a"), proceed, goTo("a")},
			want: "dead at b, attempt 2, visit 4: retries are spent: cause"},
		"a loop that was passed starts afresh": {
			outcomes: []Outcome{proceed, goTo("a"), proceed, proceed, goTo("b")},
			want:     "retrying at b, attempt 0, visit 5, in 1s, frees its key: cause"},
		"a wait stops at the deadline": {
			deadline: time.Minute, outcomes: []Outcome{{Kind: Snooze, Wait: time.Hour}},
			want: "queued at a, attempt 0, visit 1, in 1m0s, frees its key"},
		"a failure past the deadline": {
			deadline: -time.Second, outcomes: []Outcome{fails},
			want: "failed at a, attempt 0, visit 0, expired: the cast's deadline passed: cause"},
		"a permanent error past the deadline can still be looked at": {
			deadline: -time.Second, outcomes: []Outcome{{Kind: Permanent}}, want: "dead at a, attempt 1, visit 0: cause"},
	} {
		t.Run(name, func(t *testing.T) {
			cast := start(pipelineOf("a b c", c.retry))
			cast.Pipeline.Ordered = c.ordered
			if c.deadline != 0 {
				cast.Deadline = now.Add(c.deadline)
			}
			var last ledger.Transition
			for _, outcome := range c.outcomes {
				last = cast.try(t, outcome)
			}
			if got := describe(last); got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestGotoAnUnknownStageIsRefused(t *testing.T) {
	for _, stage := range []string{"", "nowhere"} {
		if _, err := start(pipelineOf("a", Retry{})).AfterSuccess(Try{Outcome: goTo(stage)}); err == nil {
			t.Errorf("Goto(%q) was accepted", stage)
		}
	}
}

func TestWhatACastRunsAfterADeploy(t *testing.T) {
	for name, c := range map[string]struct {
		before   []Outcome // under "debit notify ship"
		noList   bool
		deployed string
		want     string
	}{
		"a committed stage moved ahead":  {before: []Outcome{proceed}, deployed: "notify debit ship", want: "notify ship"},
		"an owed stage moved behind":     {before: []Outcome{proceed}, deployed: "debit ship notify", want: "notify ship"},
		"a new stage ahead":              {before: []Outcome{proceed}, deployed: "debit notify pack ship", want: "notify pack ship"},
		"a new stage behind":             {before: []Outcome{proceed}, deployed: "check debit notify ship", want: "notify ship"},
		"a removed stage":                {before: []Outcome{proceed}, deployed: "debit notify", want: "notify"},
		"renamed and moved":              {before: []Outcome{proceed}, deployed: "ship>send notify>mail debit>pay", want: "mail send"},
		"a skipped stage stays skipped":  {before: []Outcome{goTo("ship")}, deployed: "debit ship notify", want: "ship"},
		"a loop is owed wherever it is":  {before: []Outcome{proceed, goTo("debit")}, deployed: "notify debit ship", want: "debit notify ship"},
		"with no list, all that follows": {before: nil, noList: true, deployed: "notify debit ship", want: "debit ship"},
		"with no list, from its first commit on": {
			before: []Outcome{proceed}, noList: true, deployed: "ship notify debit", want: "notify ship"},
	} {
		t.Run(name, func(t *testing.T) {
			cast := start(pipelineOf("debit notify ship", Retry{}))
			if c.noList {
				cast.StartedUnder = nil
			}
			for _, outcome := range c.before {
				cast.try(t, outcome)
			}
			cast.Pipeline = pipelineOf(c.deployed, Retry{})
			if got := cast.finishAndList(t); got != c.want {
				t.Errorf("it ran %q, want %q", got, c.want)
			}
		})
	}
}

func TestACastKnowsWhichOfItsStagesAConsumerLacks(t *testing.T) {
	cast := start(pipelineOf("debit notify ship", Retry{}))
	cast.Pipeline = pipelineOf("debit notify pack ship", Retry{})
	cast.try(t, proceed)
	cast.Pipeline = pipelineOf("notify", Retry{})
	if got := strings.Join(cast.OwedButUnknown(), " "); got != "ship pack" {
		t.Errorf("it lacks %q", got)
	}
}

func TestEachStageRunsOnceHoweverDeploysShuffleThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		stages := strings.Fields("a b c d e f")
		cast := start(pipelineOf(strings.Join(stages, " "), Retry{}))
		var ran []string
		for state := ledger.Running; state != ledger.Done && len(ran) < 100; {
			ran = append(ran, cast.At.Stage)
			state = cast.try(t, proceed).State
			random.Shuffle(len(stages), func(i, j int) { stages[i], stages[j] = stages[j], stages[i] })
			cast.Pipeline = pipelineOf(strings.Join(stages, " "), Retry{})
		}
		if got := strings.Join(slices.Sorted(slices.Values(ran)), " "); got != "a b c d e f" || cast.At.Amendments != "" {
			t.Fatalf("it ran %v, with the amendments %q", ran, cast.At.Amendments)
		}
	}
}

func TestWithNoDeployTheNextStageIsTheOneThatFollows(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	p := pipelineOf("a b c d e", Retry{Attempts: 1000})
	for round := range 500 {
		cast := start(p)
		if round%2 == 0 {
			cast.StartedUnder = nil
		}
		for at := 0; at < len(p.Stages); {
			if cast.At.Stage != p.Stages[at].Name() {
				t.Fatalf("round %d: the cast is at %s, want %s", round, cast.At.Stage, p.Stages[at].Name())
			}
			outcome := proceed
			switch random.IntN(5) {
			case 0:
				at = random.IntN(len(p.Stages))
				outcome = goTo(p.Stages[at].Name())
			case 1:
				outcome = Outcome{Kind: Snooze}
			default:
				at++
			}
			done := cast.try(t, outcome).State == ledger.Done
			if done != (at == len(p.Stages)) {
				t.Fatalf("round %d: done is %v before stage %d", round, done, at)
			}
		}
	}
}

func TestWaitingForADeploySpendsNoAttemptAndEnds(t *testing.T) {
	cast := Cast{Now: now}
	var waited time.Duration
	for range 100 {
		transition := cast.AwaitDeploy("unknown", time.Minute)
		cast.At = transition.Position
		waited += transition.Wait
		if transition.State == ledger.Dead {
			break
		}
	}
	if got := describe(cast.AwaitDeploy("unknown", time.Minute)); got != "dead at , attempt 0, visit 0: unknown" || waited != time.Minute {
		t.Errorf("after %v: %s", waited, got)
	}
	cast.At = cast.Deployed()
	if got := cast.AwaitDeploy("unknown", time.Minute).State; got != ledger.Retrying {
		t.Errorf("a cast that was known again in between is %s", got)
	}
}

// A Goto that was refused, because the stage's retries were spent, must not take effect after a replay.
func TestAReplayAfterASpentLoopGoesOnFromItsStage(t *testing.T) {
	c := start(pipelineOf("charge check ship", Retry{Attempts: 1}))
	c.try(t, Outcome{})
	if state := c.try(t, Outcome{Kind: Goto, Stage: "charge"}).State; state != ledger.Dead {
		t.Fatalf("the cast is %s, want dead", state)
	}
	c.At.Attempt = 0 // as the statement replay does
	c.At.Progress = ""
	if ran := c.finishAndList(t); ran != "check ship" {
		t.Errorf("after the replay it ran %q, want %q", ran, "check ship")
	}
}

func TestTheOutermostOutcomeCounts(t *testing.T) {
	inner := &Outcome{Kind: Fail, Err: errors.New("no")}
	wrapped := fmt.Errorf("charge: %w", PermanentError(inner))
	if got := OutcomeOf(wrapped); got.Kind != Permanent || got.Err.Error() != "charge: no" {
		t.Errorf("got %+v", got)
	}
}

func TestBackoffStaysWithinItsBounds(t *testing.T) {
	policy := Retry{}.Or(Retry{})
	least := time.Second
	for failed := 1; failed < 200; failed++ {
		if got := policy.backoff(failed, 0); got != least {
			t.Errorf("after %d failures: %v, want %v", failed, got, least)
		}
		if got := policy.backoff(failed, 1); got != min(least*6/5, policy.Max) {
			t.Errorf("after %d failures, with all the jitter: %v, want a fifth more than %v", failed, got, least)
		}
		least = min(2*least, policy.Max)
	}
}
