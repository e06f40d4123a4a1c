package bindjob

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
)

// Case is a script that prints one report as JSON, and what that must hold. $A and $B are replaced throughout.
type Case struct {
	Name, Script string
	// Findings lists every finding as "severity rule subjects". A process is "process", without its ID.
	Findings []string
	// Ranks lists every rank as "number intended settled", where "*" is anything. Nil checks nothing.
	Ranks []string
	// Says holds text that the report must contain.
	Says []string
	// Incomplete is set if rules must be left unchecked.
	Incomplete bool
}

var processIDs = regexp.MustCompile(`process \d+(, process \d+)*`)

// Check fails the test on a missing finding, and on a surplus one.
func (c Case) Check(tb testing.TB, site Site, result harness.Result) *probe.Report {
	tb.Helper()
	start := strings.Index(result.Stdout, "{\n")
	report, err := probe.ReadReport(strings.NewReader(result.Stdout[max(start, 0):]))
	if err != nil {
		tb.Fatalf("%v\n%v", err, result)
	}
	cpus := strings.NewReplacer("$ABSENT", strconv.Itoa(site.Absent), "$A", strconv.Itoa(site.A), "$B", strconv.Itoa(site.B))
	var problems []string
	wantsStarved := strings.HasPrefix(c.Name, "starved")
	if got, want := findings(report, site, wantsStarved), slices.Sorted(slices.Values(c.Findings)); !slices.Equal(got, want) {
		problems = append(problems, fmt.Sprintf("the findings are %q, want %q", got, want))
	}
	if c.Ranks != nil && !slices.EqualFunc(report.Ranks, c.Ranks,
		func(got probe.Rank, want string) bool { return matches(got, cpus.Replace(want)) }) {
		problems = append(problems, fmt.Sprintf("the ranks are not %q", c.Ranks))
	}
	for _, text := range c.Says {
		if !strings.Contains(result.Stdout, cpus.Replace(text)) {
			problems = append(problems, fmt.Sprintf("the report does not say %q", cpus.Replace(text)))
		}
	}
	if c.Incomplete != (len(report.Unchecked) > 0) {
		problems = append(problems, fmt.Sprintf("%d rules are unchecked", len(report.Unchecked)))
	}
	if fails := report.Verdict == probe.VerdictFail; fails && result.Status != 1 || !fails && result.Status != 0 {
		problems = append(problems, "the exit status does not fit the verdict")
	}
	if len(problems) > 0 {
		tb.Errorf("%s\n%v", strings.Join(problems, "\n"), result)
	}
	return report
}

func findings(report *probe.Report, site Site, wantsStarved bool) []string {
	var lines []string
	for _, f := range report.Findings {
		// Tests run side by side, perhaps in a container, so any job may find its CPUs taken or its quota spent.
		starved := f.Rule == "bind.contended" || f.Rule == "host.cpu-quota"
		if site.OneCore && f.Rule == "bind.shared-core" || starved && !wantsStarved {
			continue
		}
		subjects := processIDs.ReplaceAllString(strings.Join(f.Subjects, ", "), "process")
		lines = append(lines, fmt.Sprintf("%s %s %s", f.Severity, strings.TrimPrefix(f.Rule, "bind."), subjects))
	}
	slices.Sort(lines)
	return lines
}

func matches(rank probe.Rank, want string) bool {
	number := "process"
	if rank.Rank != nil {
		number = strconv.Itoa(*rank.Rank)
	}
	return slices.EqualFunc([]string{number, rank.Intended, rank.Settled}, strings.Fields(want),
		func(got, want string) bool { return want == "*" || got == want })
}
