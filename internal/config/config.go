// Package config turns a YAML file into a consumer's configuration.
package config

import (
	"errors"

	"github.com/lateack/lateack"
)

// Load reads a file. The servers' URLs, the logger and the trace are left to the caller.
func Load(path string) (lateack.Config, error) {
	return lateack.Config{}, errors.New(path + ": YAML pipelines are not implemented yet")
}
