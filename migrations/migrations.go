// Package migrations holds the SQL that builds the ledger's schema, lateack.
//
// A consumer applies it when it starts. To use your own migration tool instead,
// run each file in name order, in one transaction: each records itself.
package migrations

import "embed"

// FS holds the numbered SQL files.
//
//go:embed *.sql
var FS embed.FS
