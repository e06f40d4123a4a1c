package render

import (
	"io"

	"fabricprobe/probe/rules"
)

// RuleList prints a line for each rule.
func RuleList(w io.Writer, all []rules.Rule, colour bool) error {
	p := newPage(colour)
	rows := make([][]string, len(all))
	for i, rule := range all {
		rows[i] = []string{p.bold(rule.Name), rule.Title}
	}
	p.table([]string{"rule", "fires when"}, rows)
	return p.writeTo(w)
}

// RuleTexts prints the whole text of each rule.
func RuleTexts(w io.Writer, chosen []rules.Rule, colour bool) error {
	p := newPage(colour)
	for i, rule := range chosen {
		if i > 0 {
			p.linef("")
		}
		p.wrap("", p.bold(rule.Name)+": "+rule.Title)
		p.wrap("  Checks  ", rule.Checks)
		p.wrap("  Why     ", rule.Why)
		p.wrap("  Fix     ", rule.Fix)
	}
	return p.writeTo(w)
}
