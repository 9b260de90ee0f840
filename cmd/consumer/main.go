// Command consumer runs casts through the pipelines of a YAML file, and
// inspects and operates the ledger.
package main

import (
	"os"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/cli"
)

func main() { os.Exit(cli.Consumer(lateack.Config{})) }
