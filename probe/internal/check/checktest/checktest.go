// Package checktest holds the results of checks against what a test wants, and sees to it that no rule goes untested.
package checktest

import (
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// fired and silent hold the names of the rules that a call of Want has shown to do so.
var fired, silent sync.Map

// Want fails the test unless the result is exactly these lines: "SEVERITY RULE" for each finding in order, and then
// "unchecked RULE" once for each such rule, by name. A line that goes on to list subjects must list them all.
func Want(t testing.TB, result *check.Result, want ...string) {
	t.Helper()
	var got []string
	for i, f := range result.Findings {
		line := fmt.Sprint(f.Severity, " ", f.Rule)
		if i >= len(want) || want[i] != line {
			line = strings.Join(append([]string{line}, f.Subjects...), " ")
		}
		got = append(got, line)
		if !result.Ran.Has(f.Rule) {
			t.Errorf("%s is raised by a check that does not list it", f.Rule)
		}
	}
	unchecked := lists.Map(result.Unchecked, func(u probe.Unchecked) string { return "unchecked " + u.Rule })
	got = append(got, slices.Compact(slices.Sorted(slices.Values(unchecked)))...)
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q, in %+v", got, want, result.Findings)
	}
	for _, rule := range result.Ran {
		if slices.ContainsFunc(result.Findings, func(f check.Finding) bool { return f.Rule == rule.Name }) {
			fired.Store(rule.Name, true)
		} else if !slices.Contains(unchecked, "unchecked "+rule.Name) {
			silent.Store(rule.Name, true)
		}
	}
}

// Says fails the test unless the finding's summary, evidence or fix holds each phrase.
func Says(t testing.TB, f check.Finding, phrases ...string) {
	t.Helper()
	text := strings.Join(slices.Concat([]string{f.Summary}, f.Evidence, f.Fix), "\n")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%s does not say %q:\n%s", f.Rule, phrase, text)
		}
	}
}

// Main is the TestMain of an area's folder. After a run of all its tests, it fails for each rule of the area
// that has no call of Want in which it fires, or none in which its check runs and stays silent.
func Main(m *testing.M, area string) {
	if m.Run() != 0 || slices.ContainsFunc([]string{"run", "skip", "list", "fuzz", "fuzzworker"}, isSet) {
		return
	}
	var gaps []string
	for _, rule := range check.All() {
		_, fires := fired.Load(rule.Name)
		_, staysSilent := silent.Load(rule.Name)
		if strings.HasPrefix(rule.Name, area+".") && !(fires && staysSilent) {
			gaps = append(gaps, fmt.Sprintf("%s has a case where it fires: %t; one where it stays silent: %t", rule.Name, fires, staysSilent))
		}
	}
	if len(gaps) > 0 {
		log.Fatal("FAIL: every rule needs both cases\n", strings.Join(gaps, "\n"))
	}
}

func isSet(testFlag string) bool {
	f := flag.Lookup("test." + testFlag)
	return f.Value.String() != f.DefValue
}
