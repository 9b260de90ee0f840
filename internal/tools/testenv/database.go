package testenv

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/lateack/lateack/internal/tools/servers"
)

// Database returns the URL of an empty database on the shared Postgres, which
// is dropped when the test ends. Unlike [New], it needs no broker.
func Database(t testing.TB) string {
	t.Helper()
	databaseURL, drop, err := servers.CreateDatabase(t.Context(), postgresServer(t))
	must(t, err)
	cleanup(t, drop)
	return databaseURL
}

var packageDatabase struct {
	once sync.Once
	url  string
	drop func() error
	err  error
}

// PackageDatabase is [Database] for tests that can keep out of each other's
// way. All the tests of a package get the same database, and [Main] drops it.
func PackageDatabase(t testing.TB) string {
	t.Helper()
	serverURL := postgresServer(t)
	db := &packageDatabase
	db.once.Do(func() {
		db.url, db.drop, db.err = servers.CreateDatabase(context.Background(), serverURL)
	})
	must(t, db.err)
	return db.url
}

func dropPackageDatabase() {
	if packageDatabase.drop == nil {
		return
	}
	if err := packageDatabase.drop(); err != nil {
		fmt.Fprintln(os.Stderr, "drop the package's database:", err)
	}
}

func postgresServer(t testing.TB) string {
	t.Helper()
	serverURL := os.Getenv(servers.DatabaseVar)
	if serverURL == "" {
		skip(t, "no Postgres given")
	}
	return serverURL
}
