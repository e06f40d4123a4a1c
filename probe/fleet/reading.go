package fleet

import (
	"cmp"
	"slices"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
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
func resultOf(link probe.Link) blame.Result {
	result := blame.Result{Gbps: slowerDirection(link), CeilingGbps: ceilingOf(link)}
	switch {
	case len(link.Faults) > 0:
		fault := link.Faults[0]
		result.Outcome, result.Cause, result.Mild = blame.Broken, blame.Cause{Rule: fault.Rule, GPUOnly: fault.GPUOnly}, fault.Severity != probe.Fail
		if fault.Rule == rules.PairSlow.Name || fault.Rule == rules.PairPacketLoss.Name {
			result.Outcome = blame.Slow
		}
		result.Evidence = append([]string{fault.Summary}, fault.Evidence[:min(len(fault.Evidence), evidenceKept)]...)
	case link.Unjudged != "" || result.Gbps == 0:
		result.Outcome, result.Gbps, result.Evidence = blame.Unjudged, 0, []string{cmp.Or(link.Unjudged, "the test gave no reading")}
	}
	return result
}

// ceilingOf goes with slowerDirection, and is 0 if unknown.
func ceilingOf(link probe.Link) float64 {
	ceiling := link.CeilingGbps
	if len(link.Bandwidth) > 0 && link.Bandwidth[0].Memory == probe.GPUMemory {
		ceiling = link.GPUCeilingGbps
	}
	return *cmp.Or(ceiling, new(0.0))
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
