package check

import (
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/internal/facts/watched"
)

// Facts is all that a run of checks may read. Any part may be absent.
type Facts struct {
	// Node is the machine under judgement, and Fabric the choice of its ports.
	Node   *facts.Node
	Fabric facts.Fabric
	// Earlier is the same node at an earlier time.
	Earlier *facts.Node
	// Traffic is what the ports carried meanwhile.
	Traffic *meter.Meter
	// Env is a job's settings on the node, and AllEnvs those on each of its nodes, this one among them.
	Env     *jobenv.Settings
	AllEnvs []*jobenv.Settings

	// Trace is what `bind` has seen, and TracedJob the job of it that is under judgement.
	Trace     *history.History
	TracedJob *history.Job

	// GPURun is the record of `gpu`. DirectFailures are the NICs that refused GPU memory, there or in a pair test.
	GPURun         *gpurun.Run
	DirectFailures []gpurun.DirectFailure
	// PairRun is the record of `pair`, and Rail the one of its rails that is under judgement.
	PairRun *pairrun.Run
	Rail    *pairrun.Trial

	// Profile is what is compared of Node. ExpectGPUs and ExpectPorts are the site's counts for it.
	Profile                 *profile.Node
	ExpectGPUs, ExpectPorts *int
	// Comparison is every node beside the reference, which comes first. Match is the one under judgement.
	Comparison []*profile.Match
	Match      *profile.Match
	// Log is what a job's logs say, and LogNodes the facts of the nodes that came with them.
	Log      *joblog.Log
	LogNodes []*facts.Node
	// LiveNodes is set if those were read just for running the job, and not brought as suspects.
	LiveNodes bool
	// Watched is what was seen of that job while it ran.
	Watched *watched.Whole

	// Fleet is the record of `fleet`.
	Fleet *fleetrun.Run
}

// Need is a part of the facts that a check cannot do without. It returns nil if that is there.
type Need func(*Facts) *Gap

// Gap is a need that is not met. With a reason, the check's rules are unchecked. With none, the part
// was never asked for or there is nothing of its kind, and the check does not apply.
type Gap struct {
	Reason   string
	Subjects []string
	// Apart keeps the subjects from joining those that other checks skipped for the same reason.
	Apart bool
}

func firstGap(needs []Need, facts *Facts) *Gap {
	for _, need := range needs {
		if gap := need(facts); gap != nil {
			return gap
		}
	}
	return nil
}

// Given returns the need of a check that applies only to some facts.
func Given(holds func(*Facts) bool) Need {
	return func(f *Facts) *Gap {
		if holds(f) {
			return nil
		}
		return &Gap{}
	}
}

// OrSilent returns the same need for a check that does not apply without it.
func (need Need) OrSilent() Need {
	return Given(func(f *Facts) bool { return need(f) == nil })
}

// The needs for a node, and for what is known beside it.
var (
	NeedNode    = Given(func(f *Facts) bool { return f.Node != nil })
	NeedEarlier = Given(func(f *Facts) bool { return f.Node != nil && f.Earlier != nil })
	NeedEnv     = Given(func(f *Facts) bool { return f.Node != nil && f.Env != nil })
	NeedTraffic = Given(func(f *Facts) bool { return f.Traffic != nil })
	NeedGPURun  = Given(func(f *Facts) bool { return f.Node != nil && f.GPURun != nil })
	NeedFleet   = Given(func(f *Facts) bool { return f.Fleet != nil })
	NeedRounds  = Given(func(f *Facts) bool { return f.Fleet != nil && f.Fleet.Verdict != nil })
	NeedRails   = needRead(func(f *Facts) string { return f.Profile.RailsUnread })
	// NeedTrace is for checks of a whole trace, or of one job of it.
	NeedTrace     = Given(func(f *Facts) bool { return f.Trace != nil })
	NeedTracedJob = Given(func(f *Facts) bool { return f.Trace != nil && f.TracedJob != nil })
	// NeedLayout is for checks that call topo.NewLayout.
	NeedLayout = needRead(func(f *Facts) string {
		if _, err := topo.NewLayout(f.Node, f.Fabric); err != nil {
			return err.Error()
		}
		return ""
	})
)

// The needs for the record of a pair test.
var (
	NeedPairRun  = Given(func(f *Facts) bool { return f.PairRun != nil })
	NeedPairRail = Given(func(f *Facts) bool { return f.PairRun != nil && f.Rail != nil })
)

// NeedPart returns the need for parts of the node's facts. The reason why one is absent is that of the unchecked rules.
func NeedPart(parts facts.Part) Need {
	return needRead(func(f *Facts) string { return f.Node.WhyAbsent(parts) })
}

func needRead(whyUnread func(*Facts) string) Need {
	return func(f *Facts) *Gap {
		if f.Node == nil {
			return &Gap{}
		}
		if reason := whyUnread(f); reason != "" {
			return &Gap{Reason: reason}
		}
		return nil
	}
}
