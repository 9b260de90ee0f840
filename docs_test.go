package lateack_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheReadmesProgramIsOneThatCompiles(t *testing.T) {
	_, program, _ := strings.Cut(read(t, "examples/minimal/main.go"), "\n")
	if !strings.Contains(read(t, "README.md"), program) {
		t.Error("README.md does not hold examples/minimal/main.go")
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("docs/*.md")
	examples, _ := filepath.Glob("examples/*/README.md")
	link := regexp.MustCompile(`\]\(([\w./-]+)[)#]`)
	for _, page := range append(append(pages, examples...), "README.md") {
		for _, found := range link.FindAllStringSubmatch(read(t, page), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), found[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

func TestLayersImportOnlyWhatTheyMay(t *testing.T) {
	for pkg, forbidden := range map[string]string{
		".":          `yaml|gojq|prometheus|opentelemetry|cobra|lateack/(cli|oslo|dashboard|telemetry|lateacktest)`,
		"./broker":   `pgx|lateack/ledger`,
		"./ledger":   `amqp091|lateack/broker`,
		"./executor": `(?m)^(github.com/[^l]|go\.|golang.org)`,
	} {
		deps, err := exec.Command("go", "list", "-deps", pkg).Output()
		if err != nil {
			t.Fatal(err)
		}
		if found := regexp.MustCompile(forbidden).Find(deps); found != nil {
			t.Errorf("%s depends on %s", pkg, found)
		}
	}
}
