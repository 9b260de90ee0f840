// Command publisher sends casts.
package main

import (
	"os"

	"github.com/lateack/lateack/cli"
)

func main() { os.Exit(cli.Publisher()) }
