package ledger

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhichServersAreRefused(t *testing.T) {
	for _, c := range []struct {
		server server
		reason string // empty if it is supported
	}{
		{server{versionNumber: 130023, version: "13.23", encoding: "UTF8"}, "it is Postgres 13.23, and lateack needs 14 or later"},
		{server{versionNumber: 140000, encoding: "UTF8"}, ""},
		{server{versionNumber: 180000, encoding: "SQL_ASCII"}, ""},
		{server{versionNumber: 180000, encoding: "WIN1252"}, "its encoding is WIN1252"},
	} {
		err := c.server.unsupported()
		refused := err != nil && refusesToStart(err)
		if refused != (c.reason != "") || !strings.Contains(fmt.Sprint(err), c.reason) {
			t.Errorf("%+v: got %v, want %q", c.server, err, c.reason)
		}
	}
}
