package check

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// Finding is a report's finding, with what it takes to merge it with others.
type Finding struct {
	probe.Finding
	// Key names the cause: a constant, and the values that tell its cases apart. It is never a sentence.
	// Findings of one rule, severity and key are one cause that shows in several places. Without a key, a finding stands alone.
	Key string
	// Place names the link, port, node or rank where it shows.
	Place string
	// Nodes names the nodes that it is about, where a run judges several.
	Nodes []string
	// Position orders findings in a merge, where they should go by place and not by check.
	Position int
	// Detail is what else its merge needs, in a type of its own area.
	Detail any
}

// WithEvidence adds lines of evidence.
func (f Finding) WithEvidence(lines ...string) Finding {
	f.Evidence = slices.Concat(f.Evidence, lines)
	return f
}

// WithFix adds lines to the fix.
func (f Finding) WithFix(lines ...string) Finding {
	f.Fix = slices.Concat(f.Fix, lines)
	return f
}

// Result is what a run of checks found.
type Result struct {
	Findings  []Finding
	Unchecked []probe.Unchecked
	Notes     []string
	// Ran holds the rules of the checks that had something to judge.
	Ran Rules
}

// Append adds the results of other runs.
func (r *Result) Append(others ...*Result) *Result {
	for _, other := range others {
		r.Findings, r.Unchecked = append(r.Findings, other.Findings...), append(r.Unchecked, other.Unchecked...)
		r.Notes, r.Ran = append(r.Notes, other.Notes...), lists.AddNew(r.Ran, other.Ran...)
	}
	return r
}

// Merge puts the findings in order of position, and makes one finding of each cause that has a key.
// word writes it from all of that cause's findings, of which there is at least one.
func (r *Result) Merge(word func(same []Finding) Finding) *Result {
	type cause struct {
		rule, key string
		severity  probe.Severity
		alone     int
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return a.Position - b.Position })
	keyless := 0
	r.Findings = lists.Map(lists.GroupBy(r.Findings, func(f Finding) cause {
		if f.Key == "" {
			keyless++
			return cause{alone: keyless}
		}
		return cause{rule: f.Rule, key: f.Key, severity: f.Severity}
	}), func(same []Finding) Finding {
		if same[0].Key == "" {
			return same[0]
		}
		return word(same)
	})
	return r
}

// MergeUnchecked joins the entries that several runs left for one rule and reason, as Pass.Skip does within one.
func (r *Result) MergeUnchecked() {
	pass := Pass{result: &Result{}}
	for _, u := range r.Unchecked {
		pass.Skip(Rule{Name: u.Rule}, u.Reason, u.Subjects...)
	}
	r.Unchecked = pass.result.Unchecked
}

// OnHost marks all that was found with a node's name, for a report about several.
func (r *Result) OnHost(host string) *Result {
	for i := range r.Findings {
		r.Findings[i].Host = host
	}
	for i := range r.Unchecked {
		r.Unchecked[i].Host = host
	}
	return r
}

// AddTo puts the result in a report. What two runs of checks say alike, as of two ends on one node, is said once.
func (r *Result) AddTo(report *probe.Report) {
	for _, same := range lists.GroupBy(r.Findings, func(f Finding) string { return fmt.Sprint(f.Rule, f.Host, f.Subjects, f.Summary) }) {
		for _, f := range same[1:] {
			same[0].Evidence = lists.AddNew(slices.Clip(same[0].Evidence), f.Evidence...)
		}
		report.Findings = append(report.Findings, same[0].Finding)
	}
	report.Unchecked, report.Notes = append(report.Unchecked, r.Unchecked...), append(report.Notes, r.Notes...)
}
