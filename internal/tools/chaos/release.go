package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// evolvingMethod is the method whose pipeline the deploys edit.
const evolvingMethod = "evolving"

// A release is one version of the evolving pipeline.
type release struct {
	Number int
	Stages []stageNames
}

// stageNames lists a stage's names, oldest first. The run knows a stage by its oldest name.
type stageNames []string

func firstRelease() release {
	return release{Stages: []stageNames{{"debit"}, {"notify"}, {"ship"}}}
}

// order returns the stages' oldest names.
func (r release) order() []string {
	var order []string
	for _, names := range r.Stages {
		order = append(order, names[0])
	}
	return order
}

// next returns a release that has the stages in another order, one of them renamed, and one added.
func (r release) next(random *rand.Rand) release {
	const mostStages = 6 // or a long run would spend its time on these casts
	next := release{Number: r.Number + 1, Stages: slices.Clone(r.Stages)}
	for slices.Equal(next.order(), r.order()) {
		random.Shuffle(len(next.Stages), func(i, j int) {
			next.Stages[i], next.Stages[j] = next.Stages[j], next.Stages[i]
		})
	}

	renamed := random.IntN(len(next.Stages))
	names := next.Stages[renamed]
	next.Stages[renamed] = append(slices.Clone(names), fmt.Sprint(names[0], "-v", next.Number))

	if len(next.Stages) < mostStages {
		added := stageNames{fmt.Sprint("added-", next.Number)}
		next.Stages = slices.Insert(next.Stages, random.IntN(len(next.Stages)+1), added)
	}
	return next
}
