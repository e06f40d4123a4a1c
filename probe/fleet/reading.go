package fleet

import (
	"cmp"
	"slices"
	"strings"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/blame"
	"fabricprobe/probe/rules"
)

// evidenceKept bounds the lines that are kept of a pair test's evidence about one link.
const evidenceKept = 3

// borrows reports whether the link is unreachable, though one of its ports works in another link.
func (t testReply) borrows(link probe.Link) bool {
	return link.Status == probe.LinkUnreachable && slices.ContainsFunc(t.Rails, func(other probe.Link) bool {
		return other.Status != probe.LinkUnreachable &&
			(other.Local.PortName() == link.Local.PortName() || other.Remote.PortName() == link.Remote.PortName())
	})
}

// resultOf reduces a link to what blame needs. It leaves the ends to the caller.
func (t testReply) resultOf(link probe.Link) blame.Result {
	result := blame.Result{Gbps: slowerDirection(link), CeilingGbps: *cmp.Or(link.CeilingGbps, new(0.0))}
	ports := []string{link.Local.PortName(), link.Remote.PortName()}
	names := func(subjects []string) bool {
		return slices.Contains(subjects, ports[0]) && slices.Contains(subjects, ports[1])
	}
	lossy := slices.ContainsFunc(t.Findings, func(f probe.Finding) bool { return f.Rule == rules.PairPacketLoss.Name && names(f.Subjects) })
	skip := slices.IndexFunc(t.Unchecked, func(u probe.Unchecked) bool { return leavesSpeedOpen(u) && names(u.Subjects) })
	switch {
	case link.Status == probe.LinkUnreachable:
		result.Outcome, result.Cause = blame.Broken, rules.PairUnreachable.Name
	case link.Status == probe.LinkFailed:
		result.Outcome, result.Cause = blame.Broken, t.whyFailed(link)
	case lossy:
		result.Outcome, result.Cause = blame.Slow, rules.PairPacketLoss.Name
	case link.Status == probe.LinkSlow:
		result.Outcome, result.Cause = blame.Slow, rules.PairSlow.Name
	case skip >= 0:
		result.Outcome, result.Gbps, result.Evidence = blame.Unjudged, 0, []string{t.Unchecked[skip].Reason}
	case result.Gbps == 0:
		result.Outcome, result.Evidence = blame.Unjudged, []string{"the test gave no reading"}
	}
	for _, f := range t.Findings {
		if f.Rule == result.Cause {
			result.Evidence = append(result.Evidence, about(link, f.Evidence)...)
		}
	}
	result.Evidence = slices.Clone(result.Evidence[:min(len(result.Evidence), evidenceKept)])
	return result
}

// leavesSpeedOpen reports whether a rail's own speed went unjudged, and not just its speed beside the others.
func leavesSpeedOpen(u probe.Unchecked) bool {
	return u.Rule == rules.PairSlow.Name && !strings.Contains(u.Reason, "all rails at once")
}

// whyFailed prefers a finding that speaks of this very link, since both nodes may have a port of each name.
func (t testReply) whyFailed(link probe.Link) string {
	cause := ""
	for _, f := range t.Findings {
		rail := slices.Contains([]string{rules.PairMTUBlackhole.Name, rules.PairCorrupt.Name, rules.PairLinkLost.Name, rules.PairSetup.Name}, f.Rule)
		switch {
		case f.Severity != probe.Fail || !rail && !breaksLink(f.Rule):
		case len(about(link, f.Evidence)) > 0:
			return f.Rule
		default:
			cause = cmp.Or(cause, f.Rule)
		}
	}
	return cmp.Or(cause, rules.PairSetup.Name)
}

// about returns the lines that name either port of the link.
func about(link probe.Link, lines []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return !strings.Contains(line, link.Local.Host+" "+link.Local.PortName()) && !strings.Contains(line, link.Remote.Host+" "+link.Remote.PortName())
	})
}

// slowerDirection is for the rail alone, in the first kind of memory that was tested.
func slowerDirection(link probe.Link) (gbps float64) {
	for _, reading := range link.Bandwidth {
		if !reading.AllRails && reading.Memory == link.Bandwidth[0].Memory && (gbps == 0 || reading.Gbps < gbps) {
			gbps = reading.Gbps
		}
	}
	return gbps
}
