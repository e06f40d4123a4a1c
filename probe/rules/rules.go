// Package rules is the catalogue of everything that fabricprobe checks. `fabricprobe explain`
// and docs/rules.md are both printed from it.
package rules

//go:generate go run ./internal/writedoc ../../docs/rules.md

import (
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// Rule documents one check.
type Rule struct {
	// Name is area.what, as it stands in findings.
	Name string `json:"name"`
	// Title says in one short line what is wrong when the rule fires.
	Title string `json:"title"`
	// Checks says what the rule looks at, and with which severity it fires.
	Checks string `json:"checks"`
	// Why says what the fault does to a job.
	Why string `json:"why"`
	Fix string `json:"fix"`
}

// All returns every rule, in order of name.
func All() []Rule {
	return lists.Map(check.All(), func(rule check.Rule) Rule { return Rule(rule) })
}

// Find returns the rule of that name.
func Find(name string) (Rule, bool) {
	return lists.Find(All(), func(rule Rule) bool { return rule.Name == name })
}

// Area returns the part of the name before the dot.
func (r Rule) Area() string {
	area, _, _ := strings.Cut(r.Name, ".")
	return area
}

// Finding starts a finding of this rule.
func (r Rule) Finding(severity probe.Severity, summary string, subjects ...string) probe.Finding {
	return probe.Finding{Rule: r.Name, Severity: severity, Summary: summary, Subjects: subjects}
}

// Unchecked records that this rule could not judge the subjects.
func (r Rule) Unchecked(reason string, subjects ...string) probe.Unchecked {
	return probe.Unchecked{Rule: r.Name, Reason: reason, Subjects: subjects}
}
