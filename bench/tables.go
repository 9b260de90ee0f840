package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// markdown returns the targets, the figures, the soak's course and the machines.
func (all results) markdown() string {
	var targets, figures, timeline strings.Builder
	machines := map[string][]string{}
	for _, s := range scenarios {
		r := all[s.name]
		if r == nil {
			continue
		}
		machines[r.Machine] = append(machines[r.Machine], "`"+s.name+"`")
		for _, t := range s.targets {
			targets.WriteString(r.targetRow(s, t))
		}
		heading := fmt.Sprintf("%s (`%s`)", s.title, s.name)
		for _, name := range r.names() {
			f, spread := r.Figures[name], "one round"
			if len(f.Runs) > 1 {
				spread = fmt.Sprintf("%s to %s in %d rounds", number(slices.Min(f.Runs)), number(slices.Max(f.Runs)), len(f.Runs))
			}
			figures.WriteString(row(heading, name, number(f.median())+" "+f.Unit, spread, number(float64(f.Jobs))))
			heading = ""
		}
		for _, at := range r.Timeline {
			timeline.WriteString(row(number(at.Seconds), number(at.Rate), number(at.MB)))
		}
	}
	text := table("| scenario | figure | target | measured | |\n| --- | --- | --- | ---: | --- |\n", targets.String()) +
		table("| scenario | figure | median | spread | jobs a turn |\n| --- | --- | ---: | --- | ---: |\n", figures.String()) +
		table("| soak, seconds | jobs/s | tables and indexes, MB |\n| ---: | ---: | ---: |\n", timeline.String())
	for _, machine := range slices.Sorted(maps.Keys(machines)) {
		if len(machines) > 1 {
			text += strings.Join(machines[machine], ", ") + ": "
		}
		text += "Measured on " + machine + ".\n"
	}
	return text
}

// targetRow is empty if the target's figures were not measured.
func (r *result) targetRow(s scenario, t target) string {
	value, met, measured := r.judge(t)
	if !measured {
		return ""
	}
	what, unit, bound, verdict := t.of, " "+r.Figures[t.of].Unit, "at least "+number(t.least), "**missed**"
	if t.to != "" {
		what, unit = t.of+" ÷ "+t.to, "×"
	}
	if t.atMost > 0 {
		bound = "at most " + number(t.atMost)
	}
	if met {
		verdict = "met"
	}
	return row("`"+s.name+"`", what, bound+unit, number(value)+unit, verdict)
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func table(header, rows string) string {
	if rows == "" {
		return ""
	}
	return header + rows + "\n"
}
