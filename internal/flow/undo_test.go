package flow

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack/ledger"
)

// sagaOf is pipelineOf with an undo for each stage. One whose name starts with "plain" has
// none, and one whose name starts with "tx" is transactional.
func sagaOf(stages string) *Pipeline {
	p := pipelineOf(stages, Retry{Attempts: 3})
	for i, stage := range p.Stages {
		if !strings.HasPrefix(stage.Name(), "plain") {
			p.Stages[i].UndoRetry = new(Retry{Attempts: 2, Initial: time.Minute}.Or(Retry{}))
		}
		p.Stages[i].AllOrNothing = strings.HasPrefix(stage.Name(), "tx")
	}
	return p
}

var refuses = Outcome{Kind: Fail}

// commit applies a transition, or the start of the undo that must come first.
func (c *Cast) commit(t ledger.Transition) ledger.Transition {
	t = c.UndoFirst(t)
	c.At = t.Position
	return t
}

// tryInSaga is try, with the record of possible effects that the runner keeps.
func (c *Cast) tryInSaga(t *testing.T, outcome Outcome) ledger.Transition {
	t.Helper()
	if outcome.MayHaveActed() && !c.IsUndoing() {
		c.At.Uncertain = true
	}
	return c.commit(c.try(t, outcome))
}

// currentUndo names the stage being undone, with "?" if it never committed.
func (c *Cast) currentUndo() string {
	name := c.stageNamed(c.At.Stage).Name()
	if c.Undo().Committed {
		return name
	}
	return name + "?"
}

// undoAll lets each undo succeed, and returns them in order, with the ending.
func (c *Cast) undoAll(t *testing.T) (string, ledger.Transition) {
	t.Helper()
	var undone []string
	for range 100 {
		switch c.NextUndoStep() {
		case RunUndo:
			undone = append(undone, c.currentUndo())
			c.tryInSaga(t, proceed)
		case ChooseAgain:
			c.commit(c.ChooseUndo())
		case StageUnknown:
			c.commit(c.SkipUndo())
		case UndoMissing:
			t.Fatalf("the undo of %s is missing", c.At.Stage)
		case NothingToUndo:
			ending, _ := c.PostponedEnding()
			return strings.Join(undone, " "), c.commit(ending)
		}
	}
	t.Fatalf("the undo does not end: %v", undone)
	return "", ledger.Transition{}
}

func TestWhichStagesAFailureUndoes(t *testing.T) {
	refusesAfterActing := Outcome{Kind: Fail, Acted: true}
	for name, test := range map[string]struct {
		stages string
		before []Outcome
		want   string
	}{
		"last stage first":                     {"a b c", []Outcome{proceed, proceed, refuses}, "b a"},
		"a stage with no undo":                 {"a plain c d", []Outcome{proceed, proceed, proceed, refuses}, "c a"},
		"a stage that was retried":             {"a b", []Outcome{proceed, fails, refuses}, "b? a"},
		"a refusal after the work":             {"a b", []Outcome{proceed, refusesAfterActing}, "b? a"},
		"a transaction that was retried":       {"a tx", []Outcome{proceed, fails, refuses}, "a"},
		"a retry that later succeeded":         {"a b", []Outcome{fails, proceed, refuses}, "a"},
		"a stage that snoozed":                 {"a b", []Outcome{proceed, {Kind: Snooze}, refuses}, "b a"},
		"a stage that was jumped over":         {"a b c", []Outcome{goTo("c"), refuses}, "a"},
		"a loop, once":                         {"a b c", []Outcome{proceed, goTo("a"), proceed, proceed, refuses}, "b a"},
		"a loop that fails at its start":       {"a b", []Outcome{proceed, goTo("a"), fails, refuses}, "b a"},
		"the order of commits, not the file's": {"a b c d", []Outcome{goTo("c"), goTo("b"), goTo("d"), refuses}, "b c a"},
	} {
		c := start(sagaOf(test.stages))
		for _, outcome := range test.before {
			c.tryInSaga(t, outcome)
		}
		undone, ending := c.undoAll(t)
		if undone != test.want || ending.State != ledger.Failed || ending.Error != "cause" {
			t.Errorf("%s: undid %q, want %q; then %s", name, undone, test.want, describe(ending))
		}
	}
}

func TestACastWithNothingToUndoEndsAtOnce(t *testing.T) {
	for stages, before := range map[string][]Outcome{"a": nil, "tx": {fails}, "plain b": {proceed}} {
		c := start(sagaOf(stages))
		for _, outcome := range before {
			c.tryInSaga(t, outcome)
		}
		if got := c.tryInSaga(t, refuses); got.State != ledger.Failed || got.Ending != "" {
			t.Errorf("%s: %s, with the ending %q", stages, describe(got), got.Ending)
		}
	}
}

func TestAnUndoLeadsToTheEndingThatBeganIt(t *testing.T) {
	for want, end := range map[string]func(Cast) ledger.Transition{
		"failed at b, attempt 1, visit 3: refused":                             func(c Cast) ledger.Transition { return c.Fail("refused") },
		"cancelled at b, attempt 1, visit 3: by request":                       func(c Cast) ledger.Transition { return c.Cancel("by request") },
		"failed at b, attempt 1, visit 3, expired: the cast's deadline passed": func(c Cast) ledger.Transition { return c.Expire("") },
	} {
		c := start(sagaOf("a b"))
		c.tryInSaga(t, proceed)
		c.tryInSaga(t, fails)
		if began := c.commit(end(c)); began.State != ledger.Running || began.Event != EventUndoing || began.Expired {
			t.Errorf("%s: it began as %s", want, describe(began))
		}
		if _, ending := c.undoAll(t); describe(ending) != want {
			t.Errorf("got %s, want %s", describe(ending), want)
		}
	}
}

func TestADeadCastIsNotUndone(t *testing.T) {
	c := start(sagaOf("a b"))
	c.tryInSaga(t, proceed)
	if got := c.tryInSaga(t, Outcome{Kind: Permanent}); got.State != ledger.Dead || c.IsUndoing() {
		t.Errorf("%s, with the ending %q", describe(got), got.Ending)
	}
}

func TestTheTransitionAfterEachOutcomeOfAnUndo(t *testing.T) {
	const cannotFinish = ": its undo cannot finish: cause\nThe cast was about to end as failed: cause"
	undoingB := func() Cast {
		c := start(sagaOf("a b c"))
		for _, outcome := range []Outcome{proceed, proceed, refuses} {
			c.tryInSaga(t, outcome)
		}
		return c
	}
	for _, test := range []struct {
		outcomes []Outcome
		want     string
	}{
		{[]Outcome{{Kind: Finish}}, "running at a, attempt 0, visit 3"},
		{[]Outcome{{Kind: Snooze, Wait: time.Hour}}, "queued at b, attempt 0, visit 3, in 1h0m0s"},
		{[]Outcome{fails}, "retrying at b, attempt 1, visit 2, in 1m0s: cause"},
		{[]Outcome{fails, proceed}, "running at a, attempt 0, visit 3"},
		{[]Outcome{fails, fails}, "dead at b, attempt 2, visit 2" + cannotFinish},
		{[]Outcome{{Kind: Permanent}}, "dead at b, attempt 1, visit 2" + cannotFinish},
		{[]Outcome{refuses}, "dead at b, attempt 1, visit 2" + cannotFinish},
	} {
		c := undoingB()
		var last ledger.Transition
		for _, outcome := range test.outcomes {
			last = c.tryInSaga(t, outcome)
		}
		if describe(last) != test.want || !c.IsUndoing() {
			t.Errorf("got %s, want %s", describe(last), test.want)
		}
	}
	if _, err := undoingB().AfterSuccess(Try{Outcome: goTo("a")}); err == nil {
		t.Error("an undo went to another stage")
	}
}

func TestAnUndoAcrossADeploy(t *testing.T) {
	for deployed, want := range map[string]string{
		"c b a d":        "c b a",
		"a b>new c d":    "c new a",
		"a c d":          "c a",
		"a b>plain c d":  "c a",
		"a b added c d":  "c b a",
		"a b c>newest d": "newest b a",
	} {
		for _, isBeforeFailure := range []bool{true, false} {
			c := start(sagaOf("a b c d"))
			for range 3 {
				c.tryInSaga(t, proceed)
			}
			if isBeforeFailure {
				c.Pipeline = sagaOf(deployed)
			}
			c.tryInSaga(t, refuses)
			c.Pipeline = sagaOf(deployed)
			if undone, _ := c.undoAll(t); undone != want {
				t.Errorf("%s, deployed before the failure: %v: undid %q, want %q", deployed, isBeforeFailure, undone, want)
			}
		}
	}
}

func TestAnUndoThatHasBegunIsNeverSkipped(t *testing.T) {
	for _, deployed := range []string{"a>plain b", "b"} {
		c := start(sagaOf("a b"))
		c.tryInSaga(t, proceed)
		c.tryInSaga(t, refuses)
		c.Pipeline = sagaOf(deployed)
		if step := c.NextUndoStep(); step != UndoMissing {
			t.Errorf("%s: the next step is %d", deployed, step)
		}
	}
}

func TestAConsumerWithoutThePipelineLeavesTheChoiceOfUndoToAnother(t *testing.T) {
	p := sagaOf("a plain c")
	c := start(p)
	c.tryInSaga(t, proceed)
	c.tryInSaga(t, proceed)
	c.Pipeline = nil
	c.commit(c.Cancel("by request"))
	c.Pipeline = p
	if undone, ending := c.undoAll(t); undone != "a" || ending.State != ledger.Cancelled {
		t.Errorf("undid %q, then %s", undone, describe(ending))
	}
}

func TestACheckpointRenewsTheBudgetAndCountsForAnUndo(t *testing.T) {
	c := start(sagaOf("a b"))
	for range 10 {
		c.tryInSaga(t, fails)
		if got := c.tryInSaga(t, fails); got.State != ledger.Retrying || got.Attempt != 2 {
			t.Fatal(describe(got))
		}
		c.At.Crashes = 1
		if got := c.commit(c.Checkpoint()); got.State != ledger.Running || got.Stage != "a" || got.Progress != "" || got.Crashes != 0 {
			t.Fatalf("%s, with the progress %q", describe(got), got.Progress)
		}
	}
	if rest := new(c).finishAndList(t); rest != "a b" {
		t.Errorf("it went on with %q", rest)
	}
	c.tryInSaga(t, refuses)
	c.commit(c.Checkpoint())
	if undone, _ := c.undoAll(t); undone != "a" {
		t.Errorf("undid %q", undone)
	}
}

func TestALoopEndsInSpiteOfCheckpoints(t *testing.T) {
	c := start(sagaOf("a"))
	var last ledger.Transition
	for range 3 {
		c.commit(c.Checkpoint())
		last = c.tryInSaga(t, goTo("a"))
	}
	if last.State != ledger.Dead {
		t.Error(describe(last))
	}
}

// An effectModel is what the outside world has seen of a cast, by its stages' oldest names.
type effectModel struct {
	committed []string // in the order of their first commits
	possible  string   // the current stage, if a try of it may have had an effect
}

func (m *effectModel) commit(stage string) {
	if !slices.Contains(m.committed, stage) {
		m.committed = append(m.committed, stage)
	}
	m.possible = ""
}

func (m *effectModel) toUndo() []string {
	effects := slices.Clone(m.committed)
	if m.possible != "" && !slices.Contains(effects, m.possible) && !strings.HasPrefix(m.possible, "tx") {
		effects = append(effects, m.possible)
	}
	slices.Reverse(effects)
	return slices.DeleteFunc(effects, func(stage string) bool { return strings.HasPrefix(stage, "plain") })
}

// redeploy shuffles the stages, and renames one.
func redeploy(random *rand.Rand, p *Pipeline) *Pipeline {
	stages := slices.Clone(p.Stages)
	random.Shuffle(len(stages), func(i, j int) { stages[i], stages[j] = stages[j], stages[i] })
	stages[0].Names = append(slices.Clone(stages[0].Names), stages[0].Name()+"'")
	return &Pipeline{Stages: stages}
}

func (c *Cast) oldestStageName() string {
	return c.Pipeline.Stages[c.Pipeline.Index(c.At.Stage)].OldestName()
}

// stepAtRandom takes a cast that is not undoing through one event. A dead one goes on as if it had been replayed.
func (c *Cast) stepAtRandom(t *testing.T, random *rand.Rand, model *effectModel) ledger.State {
	stage := c.oldestStageName()
	anyStage := c.Pipeline.Stages[random.IntN(len(c.Pipeline.Stages))].Name()
	outcomes := []Outcome{proceed, proceed, proceed, proceed, proceed, proceed, fails, fails, {Kind: Snooze}, goTo(anyStage), {Kind: Permanent}, refuses}
	switch roll := random.IntN(len(outcomes) + 5); roll - len(outcomes) {
	case 0: // its owner dies
		c.At.Uncertain = true
		model.possible = stage
	case 1:
		c.Pipeline = redeploy(random, c.Pipeline)
	case 2:
		model.commit(stage)
		c.commit(c.Checkpoint())
	case 3:
		return c.commit(c.Cancel("cause")).State
	case 4:
		return c.commit(c.Expire("")).State
	default:
		if outcomes[roll].Commits() {
			model.commit(stage)
		} else if outcomes[roll].MayHaveActed() {
			model.possible = stage
		}
		return c.tryInSaga(t, outcomes[roll]).State
	}
	return ledger.Running
}

// undoAtRandom lets undos fail, die, snooze and meet deploys, and returns those that succeeded.
func (c *Cast) undoAtRandom(t *testing.T, random *rand.Rand) (undone []string) {
	setbacks := []Outcome{fails, refuses, {Kind: Snooze}}
	for c.NextUndoStep() == RunUndo {
		switch random.IntN(5) {
		case 0:
			c.Pipeline = redeploy(random, c.Pipeline)
		case 1:
			c.tryInSaga(t, setbacks[random.IntN(len(setbacks))])
		case 2:
			c.At.Uncertain = true
			c.commit(c.Checkpoint())
		default:
			undone = append(undone, c.oldestStageName())
			c.tryInSaga(t, proceed)
		}
	}
	return undone
}

func TestEveryCastIsDoneOrHasEachEffectUndoneInReverse(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := start(sagaOf("a tx1 plain b tx2"))
		var model effectModel
		state := ledger.Running
		for !state.Ended() && !c.IsUndoing() {
			state = c.stepAtRandom(t, random, &model)
		}
		var want []string
		if state != ledger.Done {
			want = model.toUndo()
		}
		if undone := c.undoAtRandom(t, random); !slices.Equal(undone, want) {
			t.Fatalf("seed %d: undid %q, want %q", seed, undone, want)
		}
		if ending, isPending := c.PostponedEnding(); isPending {
			state = c.commit(ending).State
		}
		if !state.Ended() {
			t.Fatalf("seed %d: it is %s after its undo", seed, state)
		}
		seen[fmt.Sprint(state, len(want) > 1)]++
	}
	if len(seen) != 5 {
		t.Errorf("the seeds do not cover each ending with and without several undos: %v", seen)
	}
}
