package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestVerdict(t *testing.T) {
	said := func(text string) event { return event{Action: "output", Package: "p", Test: "TestA", Output: text} }
	ended := func(action, test string) event { return event{Action: action, Package: "p", Test: test} }
	for name, c := range map[string]struct {
		events       []event
		fault, shown string
	}{
		"pass":            {[]event{said("noise"), ended("pass", "TestA"), ended("pass", "")}, "<nil>", "1 tests passed"},
		"failure":         {[]event{said("got 3"), ended("fail", "TestA")}, "failed: p TestA", "got 3"},
		"crash":           {[]event{said("panic"), ended("fail", "")}, "failed: p", "panic"},
		"expected skip":   {[]event{said("a_test.go:9: no GPU here"), ended("skip", "TestA")}, "<nil>", "1 skipped"},
		"unexpected skip": {[]event{said("a_test.go:9: later"), ended("skip", "TestA")}, "does not expect", "later"},
		"no tests":        {[]event{ended("skip", "")}, "no test ran", "0 skipped"},
	} {
		var in, out bytes.Buffer
		for _, e := range c.events {
			if err := json.NewEncoder(&in).Encode(e); err != nil {
				t.Fatal(err)
			}
		}
		err := (&tally{out: &out, expected: []string{"no GPU"}}).read(&in)
		if shown := out.String(); !strings.Contains(fmt.Sprint(err), c.fault) || !strings.Contains(shown, c.shown) ||
			strings.Contains(shown, "noise") {
			t.Errorf("%s: got %v after %q", name, err, shown)
		}
	}
}

func TestSkipsAreExpectedOnlyWhereTheirConditionHolds(t *testing.T) {
	got, err := expectedHere("# comment\n\nhere | echo a | grep -q a\nelsewhere | false\n")
	if err != nil || !slices.Equal(got, []string{"here"}) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := expectedHere("no condition\n"); err == nil {
		t.Error("a skip with no condition was accepted")
	}
}
