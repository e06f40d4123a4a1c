package check

import (
	"slices"
	"strings"

	"fabricprobe/probe"
)

// Rule is the name and the help text of one thing that can be wrong. rules.Rule is its public form, and describes the fields.
type Rule struct {
	Name, Title, Checks, Why, Fix string
}

// Rules is a list of rules.
type Rules []Rule

var catalogue Rules

// Define adds a rule to the catalogue. Call it from a package-level variable.
func Define(rule Rule) Rule {
	catalogue = append(catalogue, rule)
	return rule
}

// All returns the rules of every area that is linked in, in order of name.
func All() Rules {
	return slices.SortedFunc(slices.Values(catalogue), func(a, b Rule) int { return strings.Compare(a.Name, b.Name) })
}

// Has reports whether the list holds the rule of that name.
func (rules Rules) Has(name string) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Name == name })
}

// Finding starts a finding of this rule.
func (r Rule) Finding(severity probe.Severity, summary string, subjects ...string) Finding {
	return Finding{Finding: probe.Finding{Rule: r.Name, Severity: severity, Summary: summary, Subjects: subjects}}
}

// Unchecked says that this rule could not judge the subjects.
func (r Rule) Unchecked(reason string, subjects ...string) probe.Unchecked {
	return probe.Unchecked{Rule: r.Name, Reason: reason, Subjects: subjects}
}
