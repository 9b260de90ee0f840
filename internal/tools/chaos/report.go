package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"
)

type report struct {
	*run
	findings findings
	took     time.Duration
}

func (r *report) violations(kind string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.findings.violations[kind], r.troubles[kind])
}

func (r *report) failed() bool {
	return slices.ContainsFunc(violationKinds, func(kind string) bool { return len(r.violations(kind)) > 0 })
}

func (r *report) print(out io.Writer) {
	w, f := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), r.findings
	defer w.Flush()
	fmt.Fprintf(w, "seed %d, %s, %v\n\n", r.seed, r.versions, r.took.Round(time.Second))

	total := 0
	fmt.Fprintln(w, "fault\tcount\tmedian recovery\tlongest")
	for _, kind := range faults {
		if n := r.injected[kind.name]; n > 0 {
			total += n
			fmt.Fprintf(w, "%s\t%d\t%s\n", kind.name, n, spread(r.times[kind.name]))
		}
	}
	fmt.Fprintln(w, "\nalso timed\tcount\tmedian\tlongest")
	for _, measure := range slices.Sorted(maps.Keys(r.times)) {
		if r.injected[measure] == 0 {
			fmt.Fprintf(w, "%s\t%d\t%s\n", measure, len(r.times[measure]), spread(r.times[measure]))
		}
	}

	fmt.Fprintf(w, "\ncasts\t%d (%d keyed, %d joins, %d meant to die)\n", f.casts, f.keyed, f.joins, f.dying)
	fmt.Fprintf(w, "cancelled\t%d\ndeadlines\t%d (%d passed)\ncallers\t%d\n", f.cancelled, f.deadlines, f.expired, f.callers)
	fmt.Fprintf(w, "sagas\t%d (%d undone)\n", f.sagas, f.undone)
	fmt.Fprintf(w, "tries after a worker's death\t%d\n", f.secondTries)
	fmt.Fprintf(w, "casts under a limit\t%d (at most %d at once, of %d allowed)\n", f.limited, f.mostAtOnce, permits)
	fmt.Fprintf(w, "casts that met a deploy\t%d\n", f.redeployed)
	fmt.Fprintf(w, "unknown to a lagging replica\t%d (%d excused as lost, or as joins of those)\n", len(r.rollback.forgotten), f.excused)
	fmt.Fprintf(w, "follow-ups\t%d\nfaults\t%d\nmessages purged or deleted\t%d\n", f.followUps, total, r.dropped)
	fmt.Fprintf(w, "external calls\t%d\nrepeated external calls\t%d\n", f.calls, f.repeatedCalls)
	for _, kind := range violationKinds {
		fmt.Fprintf(w, "%s\t%d\n", kind, len(r.violations(kind)))
	}
	fmt.Fprintln(w)
	for _, kind := range violationKinds {
		details := r.violations(kind)
		for _, detail := range details[:min(len(details), 5)] {
			fmt.Fprintf(w, "%s: %s\n", kind, detail)
		}
	}
	if r.failed() {
		fmt.Fprintln(w, "FAIL")
	} else {
		fmt.Fprintln(w, "PASS")
	}
}

func spread(times []time.Duration) string {
	if len(times) == 0 {
		return "-\t-"
	}
	slices.Sort(times)
	return fmt.Sprintf("%.2f s\t%.2f s", times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
}
