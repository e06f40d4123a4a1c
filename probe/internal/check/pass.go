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

// Skip says that a rule could not judge the subjects. They join those that it skipped for the same reason.
func (p *Pass) Skip(rule Rule, reason string, subjects ...string) {
	all := p.result.Unchecked
	i := slices.IndexFunc(all, func(u probe.Unchecked) bool { return u.Rule == rule.Name && u.Reason == reason && u.Host == p.host })
	if i < 0 {
		p.SkipApart(rule.Unchecked(reason, lists.AddNew(nil, subjects...)...))
	} else {
		all[i].Subjects = lists.AddNew(all[i].Subjects, subjects...)
	}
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

// meets reports whether the needs are met. If one should have been and is not, the rules are unchecked.
func (p *Pass) meets(needs []Need, rules Rules) bool {
	for _, need := range needs {
		met, why := need(p.Facts)
		if met {
			continue
		}
		for _, rule := range rules {
			if why != "" {
				p.Skip(rule, why)
			}
		}
		return false
	}
	return true
}
