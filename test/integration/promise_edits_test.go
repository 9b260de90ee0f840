package integration_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// An editedStage is all the names that a stage has had, oldest first.
type editedStage []string

func (s editedStage) oldestName() string { return s[0] }

// A stageCommit is a run of a stage that succeeded.
type stageCommit struct {
	release, position int
	saidLast          bool
}

// A releaseHistory is the versions of a pipeline, and what each cast has committed under them.
type releaseHistory struct {
	seed     uint64
	random   *rand.Rand
	names    int
	releases [][]editedStage

	mu        sync.Mutex
	startedIn map[string]int           // the release, by cast
	commits   map[string][]stageCommit // by cast
}

func newReleaseHistory(seed uint64) *releaseHistory {
	h := &releaseHistory{seed: seed, random: rand.New(rand.NewPCG(seed, 0)), startedIn: map[string]int{}, commits: map[string][]stageCommit{}}
	h.releases = [][]editedStage{{{h.newName()}, {h.newName()}, {h.newName()}, {h.newName()}}}
	return h
}

func (h *releaseHistory) newName() string {
	h.names++
	return fmt.Sprint("s", h.names)
}

// edit adds a release, in which up to three stages are moved, added or renamed.
func (h *releaseHistory) edit() {
	stages := slices.Clone(h.releases[len(h.releases)-1])
	for range 1 + h.random.IntN(3) {
		chosen := h.random.IntN(len(stages))
		switch h.random.IntN(4) {
		case 0:
			stages = slices.Insert(stages, h.random.IntN(len(stages)+1), editedStage{h.newName()})
		case 1:
			stages[chosen] = append(slices.Clone(stages[chosen]), h.newName())
		default:
			moved := stages[chosen]
			stages = slices.Delete(stages, chosen, chosen+1)
			stages = slices.Insert(stages, h.random.IntN(len(stages)+1), moved)
		}
	}
	h.releases = append(h.releases, stages)
}

// failsAt picks a third of all tries by the seed alone, whatever order the casts run in.
func (h *releaseHistory) failsAt(id string, release, position int) bool {
	hash := fnv.New64a()
	fmt.Fprintln(hash, id, release, position)
	return rand.New(rand.NewPCG(h.seed, hash.Sum64())).IntN(3) == 0
}

// pipeline returns the latest release. If it is flaky, casts get stuck in it until they are retried.
func (h *releaseHistory) pipeline(flaky bool) lateack.AnyPipeline {
	release := len(h.releases) - 1
	p := lateack.NewPipeline[any]("m")
	for position, names := range h.releases[release] {
		run := func(_ context.Context, c *anyCast) error {
			h.mu.Lock()
			defer h.mu.Unlock()
			if _, started := h.startedIn[c.ID]; !started {
				h.startedIn[c.ID] = release
			}
			if flaky && h.failsAt(c.ID, release, position) {
				return lateack.RetryAfter(errors.New("until the next release"), time.Hour)
			}
			h.commits[c.ID] = append(h.commits[c.ID], stageCommit{release: release, position: position, saidLast: c.IsLastStage()})
			return nil
		}
		newest := len(names) - 1
		p.Stages = append(p.Stages, anyStage{Name: names[newest], Was: names[:newest], Run: run})
	}
	return p
}

// audit checks a cast that is done. It owed the stages that it started under, and
// each added stage that was ahead of it at its first commit after the addition.
func (h *releaseHistory) audit(t *testing.T, id string) {
	t.Helper()
	var met, owed, committed []string
	for _, s := range h.releases[h.startedIn[id]] {
		met = append(met, s.oldestName())
		owed = append(owed, s.oldestName())
	}
	for i, commit := range h.commits[id] {
		stages := h.releases[commit.release]
		committed = append(committed, stages[commit.position].oldestName())
		for position, s := range stages {
			if slices.Contains(met, s.oldestName()) {
				continue
			}
			met = append(met, s.oldestName())
			if position > commit.position {
				owed = append(owed, s.oldestName())
			}
		}
		equal(t, fmt.Sprint("IsLastStage at commit ", i, " of ", id), commit.saidLast, i == len(h.commits[id])-1)
	}
	if !slices.Equal(slices.Sorted(slices.Values(committed)), slices.Sorted(slices.Values(owed))) {
		t.Errorf("%s owed %v, and committed %v, in the releases %v", id, owed, committed, h.releases)
	}
}

// LATEACK_TEST_SEED chooses other edits.
func TestRandomEditsOfAPipelineNeitherRepeatNorDropAStage(t *testing.T) {
	const releases, castsPerRelease = 10, 12
	r := newRig(t)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("LATEACK_TEST_SEED"), "1"), 10, 64)
	r.must(err)
	history := newReleaseHistory(seed)
	doneOrStuck := func(c ledger.Cast) bool {
		return c.State == ledger.Done || c.State == ledger.Dead || c.State == ledger.Retrying && time.Until(c.DueAt) > 30*time.Minute
	}
	casts := 0
	for release := range releases {
		stop := r.consume(8, history.pipeline(true))
		r.cast(numbered(fmt.Sprint("from-", release, "-"), castsPerRelease, lateack.Message{})...)
		casts += castsPerRelease
		testenv.Eventually(t, "each cast to get as far as it can", func() bool { return r.countWhere(ledger.Filter{}, doneOrStuck) == casts })
		stop()
		equal(t, "casts are in flight at the deploy", r.retryAll() > 0, true)
		history.edit()
	}
	stop := r.consume(8, history.pipeline(false))
	r.awaitCount(casts, ledger.Done)
	stop()

	equal(t, "casts that ran", len(history.startedIn), casts)
	for id := range history.startedIn {
		history.audit(t, id)
	}
}
