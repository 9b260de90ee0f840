package ledger

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Statements lets the tests outside the package explain each one.
var Statements = statements

func TestTheSourceAndTheFolderSQLNameTheSameStatements(t *testing.T) {
	use := regexp.MustCompile(`\b(?:sql|query|queueFenced|queueFirstClaims)\("(\w+)"`)
	used := map[string]bool{}
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		if strings.HasSuffix(file, "_test.go") {
			continue
		}
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range use.FindAllSubmatch(source, -1) {
			used[string(match[1])] = true
		}
	}
	got := slices.Sorted(maps.Keys(used))
	want := slices.Sorted(maps.Keys(statements))
	if !slices.Equal(got, want) {
		t.Errorf("the source uses %v,\nand the folder has %v", got, want)
	}
	for name, text := range statements {
		if strings.Count(text, ";") != 1 {
			t.Errorf("%s is not one statement; is the name there twice?\n%s", name, text)
		}
	}
}
