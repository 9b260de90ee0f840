package ledger

import (
	"fmt"
	"strings"
	"testing"
)

// printedParts returns what errors may quote of a URL.
func printedParts(url string) string {
	cfg, err := Database{URL: url}.poolConfig()
	if err != nil {
		return err.Error()
	}
	conn := cfg.ConnConfig
	printed := fmt.Sprint(conn.User, conn.Host, conn.Database, conn.RuntimeParams)
	for _, fallback := range conn.Fallbacks {
		printed += fallback.Host
	}
	return printed
}

func TestNoPartOfAPasswordIsTakenForSomethingThatIsPrinted(t *testing.T) {
	urls := []string{
		"postgresql+psycopg2://u:hush@host/db?sslmode=disable",
		"jdbc:postgresql://u:hush@host/db?sslmode=disable",
		`"postgres://u:hush@host/db?sslmode=disable"`,
		" postgres://u:hush@host/db?sslmode=disable",
		"postgres://u:12/hush?a=b@host/db",
	}
	for _, middle := range []string{"", "@", "/", "?", "#", ",", ":", "%", " ", "@hush/", "@hush?", "@hush,", "@hush?a=", "@hush/hush?a="} {
		urls = append(urls, "postgres://u:hush"+middle+"hush@host/db")
	}
	for _, url := range urls {
		if printed := printedParts(url); strings.Contains(printed, "hush") {
			t.Errorf("%s may print %s", url, printed)
		}
	}
}

func TestURLsWithAnAtInTheRightPlaceAreTaken(t *testing.T) {
	for _, url := range []string{
		"postgres://me%40server:p%40ss@host/db",
		"postgres://host/db?user=me@server&password=p@ss",
		"postgres://u:p@host/db?application_name=me@laptop&app.tenant=7",
		"host=host user=me@server password='p@ss/word'",
	} {
		if _, err := (Database{URL: url}).poolConfig(); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
}
