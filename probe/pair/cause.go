package pair

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// evidenceShown bounds the evidence of a cause that many links share.
const evidenceShown = 24

// cause is what a rule found on one link or port. Causes that differ only in their place become one finding.
type cause struct {
	rule     rules.Rule
	severity probe.Severity
	// host is set when one end is to blame.
	host string
	// place names the link or port, and what ends the sentence that starts with it.
	place, what             string
	subjects, evidence, fix []string
	// gpuOnly is set when the fabric is not at fault.
	gpuOnly bool
}

// between starts a cause that lies somewhere on a link.
func (t *trial) between(rule rules.Rule, severity probe.Severity, what string) cause {
	return cause{rule: rule, severity: severity, place: t.String(), what: what, subjects: t.portNames()}
}

// on starts a cause that lies at one port.
func (p port) on(rule rules.Rule, severity probe.Severity, what string) cause {
	return cause{rule: rule, severity: severity, host: p.end.host(), place: p.String(), what: what, subjects: []string{p.name()}}
}

func (c *cause) notef(format string, args ...any) {
	c.evidence = append(c.evidence, fmt.Sprintf(format, args...))
}

func (c *cause) sameKind(other cause) bool {
	return c.rule.Name == other.rule.Name && c.severity == other.severity && c.host == other.host && c.what == other.what
}

// findings merges the causes. The fix is the first link's, which stands as the example.
func findings(causes []cause) []probe.Finding {
	var all []probe.Finding
	for i, first := range causes {
		if slices.ContainsFunc(causes[:i], first.sameKind) {
			continue
		}
		var places []string
		f := first.rule.Finding(first.severity, "")
		f.Host, f.Fix = first.host, first.fix
		for _, c := range lists.Filter(causes, first.sameKind) {
			places, f.Subjects, f.Evidence = lists.AddNew(places, c.place), lists.AddNew(f.Subjects, c.subjects...), lists.AddNew(f.Evidence, c.evidence...)
		}
		if extra := len(f.Evidence) - evidenceShown; extra > 1 {
			f.Evidence = append(f.Evidence[:evidenceShown], fmt.Sprintf("%d more lines are left out.", extra))
		}
		f.Summary = first.opening(places) + ", " + first.what + "."
		all = append(all, f)
	}
	return all
}

func linkFault(f probe.Finding, gpuOnly bool) probe.LinkFault {
	return probe.LinkFault{Rule: f.Rule, Severity: f.Severity, GPUOnly: gpuOnly, Summary: f.Summary, Evidence: f.Evidence}
}

func (c *cause) opening(places []string) string {
	switch {
	case c.host != "" && len(places) == 1:
		return "On " + places[0]
	case c.host != "":
		return fmt.Sprintf("On %d ports of %s", len(places), c.host)
	case len(places) == 1:
		return "Between " + places[0]
	default:
		return fmt.Sprintf("Between %d pairs of ports", len(places))
	}
}
