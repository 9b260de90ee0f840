package lateack

import "github.com/lateack/lateack/internal/dialect"

// Dialect is another RPC library's wire format, on the server's side. Packages
// oslo and celery have one each; they cannot be written outside this module.
type Dialect interface{ Protocol() dialect.Server }

// Target is a server that speaks another RPC library's wire format. Package oslo has one.
type Target interface{ Protocol() dialect.Target }
