package ledger

import (
	"embed"
	"strings"
)

//go:embed sql/*.sql
var sqlFiles embed.FS

// statements holds the SQL in the folder sql, by name. A statement starts at a
// line "-- name: NAME" and runs to the next such line.
var statements = readStatements()

func readStatements() map[string]string {
	byName := map[string]string{}
	files, _ := sqlFiles.ReadDir("sql") // embedded, so it cannot fail
	for _, file := range files {
		text, _ := sqlFiles.ReadFile("sql/" + file.Name())
		name := ""
		for line := range strings.Lines(string(text)) {
			if next, ok := strings.CutPrefix(line, "-- name: "); ok {
				name = strings.TrimSpace(next)
			}
			// Behind a pooler every execution carries the text, so comments are left out.
			if name != "" && !strings.HasPrefix(line, "--") {
				byName[name] += line
			}
		}
	}
	return byName
}

// sql returns the statement with a name. A test checks that every name in the source has one.
func sql(name string) string { return statements[name] }
