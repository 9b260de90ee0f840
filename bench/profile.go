package main

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

// A profiler gathers the CPU profiles of several turns into one file.
type profiler struct {
	path  string
	parts []*profile.Profile
	err   error
}

func (p *profiler) start() (stop func()) {
	if p == nil || p.path == "" {
		return func() {}
	}
	var data bytes.Buffer
	p.err = cmp.Or(p.err, pprof.StartCPUProfile(&data))
	return func() {
		pprof.StopCPUProfile()
		part, err := profile.Parse(&data)
		p.parts, p.err = append(p.parts, part), cmp.Or(p.err, err)
	}
}

func (p *profiler) save() error {
	if p.path == "" || p.err != nil {
		return p.err
	}
	if len(p.parts) == 0 {
		return errors.New("there is no profile to write: lateack took no turn")
	}
	merged, err := profile.Merge(p.parts)
	if err != nil {
		return err
	}
	file, err := os.Create(p.path)
	if err != nil {
		return err
	}
	return errors.Join(merged.Write(file), file.Close())
}
