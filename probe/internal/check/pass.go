package check

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// Pass is one group's run: the facts that its checks read, and the way in which they answer.
type Pass struct {
	*Facts
	selection Selection
	result    *Result
	host      string
}

// Report adds a finding.
func (p *Pass) Report(f Finding) {
	if p.selection.takes(f.Rule) {
		f.Host = cmp.Or(f.Host, p.host)
		p.result.Findings = append(p.result.Findings, f)
	}
}

// Skip says that a rule could not judge the subjects. They join those that it skipped for the same reason,
// and it returns them all, for a caller that wants them sorted.
func (p *Pass) Skip(rule Rule, reason string, subjects ...string) []string {
	if !p.selection.takes(rule.Name) {
		return nil
	}
	i := slices.IndexFunc(p.result.Unchecked, func(u probe.Unchecked) bool { return u.Rule == rule.Name && u.Reason == reason })
	if i < 0 {
		i = len(p.result.Unchecked)
		p.SkipApart(rule.Unchecked(reason))
	}
	entry := &p.result.Unchecked[i]
	entry.Subjects = lists.AddNew(entry.Subjects, subjects...)
	return entry.Subjects
}

// SkipApart is Skip for what must stay an entry of its own.
func (p *Pass) SkipApart(u probe.Unchecked) {
	if p.selection.takes(u.Rule) {
		u.Host = cmp.Or(u.Host, p.host)
		p.result.Unchecked = append(p.result.Unchecked, u)
	}
}

// Notef says what a check picked or assumed.
func (p *Pass) Notef(format string, args ...any) {
	p.result.Notes = append(p.result.Notes, fmt.Sprintf(format, args...))
}

func (p *Pass) leaveUnchecked(rules Rules, gap *Gap) {
	for _, rule := range rules {
		if gap.Apart {
			p.SkipApart(rule.Unchecked(gap.Reason, gap.Subjects...))
		} else if gap.Reason != "" {
			p.Skip(rule, gap.Reason, gap.Subjects...)
		}
	}
}

// Plain is the view of a group whose checks share nothing but the pass.
func Plain(pass *Pass) *Pass { return pass }

// Ran counts other checks' rules among this run's, for a check that passes on their findings.
func (p *Pass) Ran(rules Rules) { p.result.Ran = lists.AddNew(p.result.Ran, rules...) }
