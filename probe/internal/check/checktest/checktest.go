// Package checktest holds the results of checks against what a test wants, and sees to it that no rule goes untested.
package checktest

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/read/kmsg"
	"fabricprobe/probe/internal/read/source"
)

// fired and silent hold the names of the rules that a call of Want has shown to do so.
var fired, silent sync.Map

var (
	drastic = regexp.MustCompile(`(?i)\b(drain|reboot|power-cycle|replace (the|it)|out of service)\b`)
	// pointsAtHardware finds the rules whose evidence is of a node's own devices, firmware or cables.
	pointsAtHardware = regexp.MustCompile(`^((pcie|gpu|node|verbs|diff|fleet)\.|rdma\.(port-down|rate-low|link-flap|counter-errors|` +
		`firmware|cable)|pair\.(corrupt|link-lost|packet-loss))`)
)

// Drastic reports whether a finding's fix costs the use of a node, or a part.
func Drastic(f probe.Finding) bool { return slices.ContainsFunc(f.Fix, drastic.MatchString) }

// Want fails the test on a missing and on a surplus entry. A finding is "SEVERITY RULE SUBJECT,SUBJECT", with * for
// any subjects, and findings go in order. An unchecked rule is "unchecked RULE", which may go on to list its subjects.
func Want(t testing.TB, result *check.Result, want ...string) {
	t.Helper()
	var got, unchecked []string
	for _, f := range result.Findings {
		line := fmt.Sprint(f.Severity, " ", f.Rule, " ")
		if len(got) < len(want) && want[len(got)] == line+"*" {
			f.Subjects = []string{"*"}
		}
		got = append(got, strings.TrimSpace(line+strings.Join(f.Subjects, ",")))
		if Drastic(f.Finding) && !pointsAtHardware.MatchString(f.Rule) {
			t.Errorf("%s is no evidence against a node, and its fix is %q", f.Rule, f.Fix)
		}
		wantKubernetesFix(t, f)
		if !result.Ran.Has(f.Rule) {
			t.Errorf("%s is raised by a check that does not list it", f.Rule)
		}
	}
	for _, u := range result.Unchecked {
		line := "unchecked " + u.Rule
		if !slices.Contains(want, line) {
			line += " " + strings.Join(u.Subjects, ",")
		}
		unchecked = lists.AddNew(unchecked, line)
	}
	found := min(len(got), len(want))
	if !slices.Equal(got, want[:found]) ||
		!slices.Equal(slices.Sorted(slices.Values(unchecked)), slices.Sorted(slices.Values(want[found:]))) {
		t.Fatalf("got %q, want %q, in\n%+v", append(got, unchecked...), want, result.Findings)
	}
	for _, rule := range result.Ran {
		if slices.ContainsFunc(result.Findings, func(f check.Finding) bool { return f.Rule == rule.Name }) {
			fired.Store(rule.Name, true)
		} else if !slices.ContainsFunc(result.Unchecked, func(u probe.Unchecked) bool { return u.Rule == rule.Name }) {
			silent.Store(rule.Name, true)
		}
	}
}

// Says fails the test unless the findings, reasons and notes hold each phrase, and none of those that start with "!".
func Says(t testing.TB, result *check.Result, phrases ...string) {
	t.Helper()
	lines := append(lists.Map(result.Unchecked, func(u probe.Unchecked) string { return u.Reason }), result.Notes...)
	for _, f := range result.Findings {
		lines = slices.Concat(lines, []string{f.Summary}, f.Evidence, f.Fix)
	}
	text := strings.Join(lines, "\n")
	for _, phrase := range phrases {
		if words, unwanted := strings.CutPrefix(phrase, "!"); strings.Contains(text, words) == unwanted {
			t.Errorf("want %q of:\n%s", phrase, text)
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
		if strings.HasPrefix(rule.Name, area+".") && (!fires || !staysSilent) {
			gaps = append(gaps,
				fmt.Sprintf("%s has a case where it fires: %t; one where it stays silent: %t", rule.Name, fires, staysSilent))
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

// Node returns the facts of a saved source, such as a test machine's archive.
func Node(t testing.TB, saved []byte) *facts.Node {
	t.Helper()
	node, err := source.Decode(t.Context(), bytes.NewReader(saved))
	if err != nil {
		t.Fatal(err)
	}
	return node
}

// Log returns the facts of a kernel log's lines.
func Log(lines ...string) kernlog.Log {
	var parser kmsg.Parser
	for number, line := range lines {
		parser.Line([]byte(line), number+1)
	}
	return parser.Log()
}
