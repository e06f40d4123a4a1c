package jobcheck

import (
	"cmp"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/joblog"
)

// The rule about ranks that do not do the same.
var (
	CollectiveMismatch = check.Define(check.Rule{
		Name:  "job.collective-mismatch",
		Title: "the ranks called different collectives",
		Checks: "Fails if, at one number in one group, ranks are in different operations, or in one with different sizes or types. " +
			"Operations whose sizes may differ, such as all-to-all, are exempt. Also fails where NCCL or PyTorch says so itself.",
		Why: "NCCL matches calls by their order alone. Calls that differ hang, or give wrong results.",
		Fix: "Make every rank of the group call the same collectives, in the same order and with the same shapes.",
	})
	_ = Job.Add(jobCheck{Order: 50, Rules: check.Rules{CollectiveMismatch}, Run: (*view).mismatch})
)

var (
	// ownSizes finds the operations in which each rank may bring another size, and unpaired those that only some call.
	ownSizes = pattern.New(`alltoall|^(gather|scatter)|coalesced|barrier`)
	unpaired = pattern.New(`send|recv|^coalesced$`)
)

func (v *view) mismatch() {
	if said := v.of(joblog.OtherSize); len(said) > 0 {
		d := propose(CollectiveMismatch, mismatch, probe.Shown, joblog.Nobody,
			"the job died because its ranks disagree about a collective or its size.")
		v.claim(v.askForMore(d.cite(said, nil).advise("%s Give all ranks the same shapes and the same NCCL settings.", ofTheApplication)))
		return
	}
	type slot struct {
		group  string
		number int
	}
	// A watchdog's line names no group, and with several groups equal numbers mean nothing.
	oneGroup := len(lists.GroupBy(v.Progress, func(p joblog.Progress) string { return p.Group })) <= 1 &&
		!slices.ContainsFunc(v.Calls, func(c joblog.Call) bool { return c.InSubgroup })
	calls := lists.Filter(v.Calls, func(c joblog.Call) bool { return !unpaired.In(c.Op) && (c.Group != "" || oneGroup) })
	slices.SortStableFunc(calls, func(a, b joblog.Call) int {
		return cmp.Or(cmp.Compare(a.Line, 0)-cmp.Compare(b.Line, 0), a.Number-b.Number)
	})
	for _, same := range lists.GroupBy(calls, func(c joblog.Call) slot { return slot{c.Group, c.Number} }) {
		if kinds := lists.GroupBy(same, describeCall); len(kinds) > 1 {
			v.claim(differingCalls(kinds))
			return
		}
	}
}

func describeCall(c joblog.Call) string {
	if c.Size == "" || ownSizes.In(c.Op) {
		return c.Op
	}
	return c.Op + " of " + c.Size
}

func differingCalls(kinds [][]joblog.Call) *draft {
	slices.SortStableFunc(kinds, func(a, b []joblog.Call) int { return len(a) - len(b) })
	callers := func(calls []joblog.Call) []joblog.Who {
		return lists.Map(calls, func(c joblog.Call) joblog.Who { return c.Who })
	}
	odd, usual, who := kinds[0], kinds[len(kinds)-1], joblog.Nobody
	if len(odd) == 1 && len(usual) > 1 {
		who = odd[0].Who
	}
	d := propose(CollectiveMismatch, mismatch, probe.Shown, who, "the job hung because %s called %s where %s called %s.",
		nameAll(callers(odd)), describeCall(odd[0]), nameAll(callers(usual)), describeCall(usual[0]))
	d.Subjects = ranksOf(callers(odd))
	for _, calls := range kinds[:min(len(kinds), citedEvents)] {
		d.notef("Collective %d of %v is %s (%v)", calls[0].Number, calls[0].Who, describeCall(calls[0]), calls[0].Place)
	}
	if odd[0].Group == "" {
		d.confidence = probe.Likely
		d.settle("", "TORCH_DISTRIBUTED_DEBUG=DETAIL fabricprobe why -- THE-LAUNCH-LINE")
	}
	return d.advise("%s Make every rank call the same collectives, in the same order and with the same shapes.", ofTheApplication)
}
