package main

import (
	"os"
	"strings"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const story = `small      done: reserve, charge, ship
approved   done: reserve, charge, approval, ship
refused    failed (the order was refused): reserve, charge, undo charge, undo reserve
cancelled  cancelled (cancelled by request): reserve, charge, undo charge, undo reserve
declined   failed (the card was declined): reserve, undo reserve

the books: {"charged":25900,"reserved":3,"shipped":3}
`

func TestOnlyShippedOrdersAreOnTheBooks(t *testing.T) {
	example := testenv.New(t).Command(testenv.Build(t, "."))
	example.Cmd.Dir = "../.."
	got := example.Run()
	if got.Code != 0 || !strings.HasPrefix(got.Stdout, story+"nightly checks them again at ") {
		t.Errorf("it exited with %d, and printed:\n%s%s", got.Code, got.Stdout, got.Stderr)
	}
}

func TestTheManualShowsWhatItPrints(t *testing.T) {
	for _, page := range []string{"README.md", "../../README.md"} {
		text, err := os.ReadFile(page)
		if err != nil || !strings.Contains(string(text), story) {
			t.Errorf("%s lacks the example's output: %v", page, err)
		}
	}
}
