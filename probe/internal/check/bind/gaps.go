package bindcheck

import (
	"fmt"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
)

// Gaps says what a trace, or one job of it, has missed. Job's checks still judge what was seen,
// so that their rules may both fire and be unchecked.
var Gaps = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedTrace}, View: check.Plain}

var (
	needEveryCall = check.Rules{CallFailed, Narrowed, Overridden, OutsideChange}
	needEveryRank = check.Rules{Overridden, Unbound, Overlap}

	_ = Gaps.Add(gapCheck(10, needEveryCall, whyCallsUnseen))
	_ = Gaps.Add(gapCheck(20, needEveryRank, ofWholeTrace(func(h *history.History) (bool, string) {
		if len(h.WithoutRanks) == 0 {
			return h.Members == 0 && h.Mode != history.Watch, "No process of the job was seen."
		}
		return true, "No rank was seen under " + strings.Join(h.WithoutRanks, " or ") + ": its ranks ran on other nodes, " +
			"or as the children of a daemon such as slurmd or containerd. Put the audit after the launcher, " +
			`as in "srun fabricprobe bind --sudo -o %h.txt -- app", or run "fabricprobe bind --watch" on the node.`
	})))
	_ = Gaps.Add(gapCheck(30, needEveryRank, ofWholeTrace(func(h *history.History) (bool, string) {
		return h.JobStarters < h.Copies, fmt.Sprintf("Only %d of the %d ranks on this node joined the audit.", h.JobStarters, h.Copies)
	})))
	_ = Gaps.Add(gapCheck(40, needEveryRank, ofWholeTrace(func(h *history.History) (bool, string) {
		return h.LeftOut > 0, fmt.Sprintf("The job started more threads and processes than are kept, and %d were left out.", h.LeftOut)
	})))
	_ = Gaps.Add(gapCheck(50, check.Rules{SharedCore}, ofWholeTrace(func(h *history.History) (bool, string) {
		return len(h.Topology.Cores) == 0 && h.Members > 1, "sysfs does not say which CPUs share a core."
	})))
	_ = Gaps.Add(gapCheck(60, needEveryCall, ofWholeTrace(func(h *history.History) (bool, string) {
		return h.CutShort, "The trace stops short of its end, so the job may have changed after it."
	})))
)

// gapCheck returns a check that leaves the rules unchecked whenever why gives a reason.
func gapCheck(order int, rules check.Rules, why func(*check.Facts) string) check.Check[*check.Pass] {
	return check.Check[*check.Pass]{
		Rules: rules, Order: order, Applies: func(p *check.Pass) bool { return why(p.Facts) != "" },
		Run: func(p *check.Pass) {
			for _, rule := range rules {
				p.Skip(rule, why(p.Facts))
			}
		},
	}
}

// ofWholeTrace is for a gap that no one job's report tells of.
func ofWholeTrace(gap func(*history.History) (found bool, reason string)) func(*check.Facts) string {
	return func(f *check.Facts) string {
		if found, reason := gap(f.Trace); found && f.TracedJob == nil {
			return reason
		}
		return ""
	}
}

func whyCallsUnseen(f *check.Facts) string {
	switch h := f.Trace; {
	case h.NoCalls != "":
		return h.NoCalls + ". Masks were polled from /proc instead, which shows no call and misses short-lived ranks."
	case h.TracerFailed:
		return "The tracer ended before the job did. From then on masks were polled from /proc, which shows no call."
	case h.Lost > 0 && (f.TracedJob == nil || f.TracedJob.LostEvents):
		return "The kernel dropped " + prose.Count(h.Lost, "event") + ", as it does in a flood of them or when it preempts the tracer."
	}
	return ""
}
