package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// event is a line of "go test -json". Test is empty where it concerns the whole package.
type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

type line struct{ test, text string }

type tally struct {
	out      io.Writer
	verbose  bool
	expected []string // reasons to skip

	held            map[string][]line // by package: the output of the tests that have not passed
	passed, skipped int
	faults          []string
}

func (t *tally) read(in io.Reader) error {
	t.held = map[string][]line{}
	for events := json.NewDecoder(in); ; {
		var e event
		if err := events.Decode(&e); errors.Is(err, io.EOF) {
			return t.verdict()
		} else if err != nil {
			return fmt.Errorf("read go test's output: %w", err)
		}
		t.take(e)
	}
}

func (t *tally) take(e event) {
	name := strings.TrimSpace(e.Package + " " + e.Test)
	switch e.Action {
	case "build-output":
		fmt.Fprint(t.out, e.Output)
	case "output":
		if strings.HasPrefix(e.Output, "=== ") {
			return
		}
		t.held[e.Package] = append(t.held[e.Package], line{e.Test, e.Output})
		if t.verbose {
			fmt.Fprint(t.out, e.Output)
		}
	case "pass":
		t.release(e)
		if e.Test != "" {
			t.passed++
		} else if !t.verbose {
			fmt.Fprintf(t.out, "ok    %-60s %6.1fs\n", e.Package, e.Elapsed)
		}
	case "fail":
		t.faults = append(t.faults, "failed: "+name)
		t.show(t.release(e))
	case "skip":
		if said := t.release(e); e.Test != "" { // else the package has no tests
			t.skip(name, said)
		}
	}
}

// release returns and forgets a test's output, or all that is left of a package's:
// a test that crashed or timed out has no event of its own.
func (t *tally) release(e event) string {
	var said strings.Builder
	t.held[e.Package] = slices.DeleteFunc(t.held[e.Package], func(l line) bool {
		mine := e.Test == "" || l.test == e.Test
		if mine {
			said.WriteString(l.text)
		}
		return mine
	})
	return said.String()
}

func (t *tally) show(said string) {
	if !t.verbose {
		fmt.Fprint(t.out, said)
	}
}

func (t *tally) skip(name, said string) {
	t.skipped++
	t.show(said)
	if !slices.ContainsFunc(t.expected, func(reason string) bool { return strings.Contains(said, reason) }) {
		t.faults = append(t.faults, "skipped, which .ci/skips does not expect on this machine: "+name)
	}
}

func (t *tally) verdict() error {
	fmt.Fprintf(t.out, "%d tests passed, %d skipped\n", t.passed, t.skipped)
	if len(t.faults) > 0 {
		return errors.New(strings.Join(t.faults, "\n"))
	}
	if t.passed+t.skipped == 0 {
		return errors.New("no test ran")
	}
	return nil
}
