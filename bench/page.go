package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
)

// These are relative to the repository's root.
const (
	resultsPath = "bench/results.json"
	pagePath    = "docs/performance.md"
	chartPath   = "docs/performance.svg"

	beginMark = "<!-- results: written by ./dev bench -->"
	endMark   = "<!-- end of results -->"
)

// publish replaces the saved results of the fresh scenarios, and rewrites the
// chart and what the page has between its marks.
func publish(fresh results) error {
	page, err := os.ReadFile(pagePath)
	before, rest, _ := strings.Cut(string(page), beginMark)
	_, after, marked := strings.Cut(rest, endMark)
	if !marked {
		return errors.Join(fmt.Errorf("%s must have the line %s and, after it, the line %s", pagePath, beginMark, endMark), err)
	}
	all := results{}
	saved, err := os.ReadFile(resultsPath)
	if err == nil {
		err = json.Unmarshal(saved, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", resultsPath, err)
	}
	if maps.Copy(all, fresh); len(all) == 0 {
		return nil
	}
	if saved, err = json.MarshalIndent(all, "", "\t"); err != nil {
		return err
	}
	err = os.WriteFile(resultsPath, append(saved, '\n'), 0o644)
	section := all.markdown()
	if chart := all.chart(); chart != "" {
		err = errors.Join(err, os.WriteFile(chartPath, []byte(chart), 0o644))
		section = "![Jobs a second, beside the peers](performance.svg)\n\n" + section
	}
	return errors.Join(err, os.WriteFile(pagePath, []byte(before+beginMark+"\n\n"+section+"\n"+endMark+after), 0o644))
}
