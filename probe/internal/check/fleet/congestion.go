package fleetcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	paircheck "fabricprobe/probe/internal/check/pair"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// starvedShare is the share of an even split under which a sender is starved.
const starvedShare = 0.5

// The rule about all nodes at once.
var (
	Congestion = check.Define(check.Rule{
		Name:  "fleet.congestion",
		Title: "the fabric works in pairs, and not with all nodes at once",
		Checks: "With --pattern, warns if a rail's total is under 80% of what its ports carry in pairs, if a sender gets under half " +
			"of an even share, or if packets are lost. Fails if a connection breaks. Pauses and ECN marks alone are congestion " +
			"control at work, and no fault. Uneven shares of a full total are a remark if no port counted anything. " +
			"Soft-RoCE is judged by its losses only.",
		Why: "Collectives make many send to one. Where queues overflow or uplinks are too few, " +
			"a job is slow though every pair test passes.",
		Fix: "For losses, make the traffic class lossless (PFC) or have ECN mark earlier. For pauses without losses, look for too " +
			"few uplinks, or flows hashed onto one.",
	})
	_ = rounds.Add(fleetCheck{Order: 50, Rules: check.Rules{Congestion}, Run: judge.congestion})
)

// crowding is what is wrong with a load. Each part is a clause, or empty.
type crowding struct{ broken, lost, low, unfair string }

func (c crowding) clauses() []string {
	return lists.Filter([]string{c.broken, c.lost, c.low, c.unfair}, func(clause string) bool { return clause != "" })
}

// gravity is 0 for a remark, 1 for a warning and 2 for a failure. A fabric cannot hold a sender back without a pause, a mark or a loss.
func (c crowding) gravity(l *fleetrun.Load) int {
	switch {
	case c.broken != "":
		return 2
	case c.lost == "" && c.low == "" && len(l.Counters()) == 0:
		return 0
	}
	return 1
}

func (j judge) congestion() {
	for _, f := range j.Flows {
		if !f.Ran() && !j.faulty(f) && !j.Nodes[f.From.Node].Missing() && !j.Nodes[f.To.Node].Missing() {
			j.Skip(Congestion, cmp.Or(f.Untried, "the run was stopped early"), j.portNames(f.From, f.To)...)
		}
	}
	if j.Pattern != "" && len(j.Flows) == 0 {
		j.Skip(Congestion, "no two nodes have a port on one rail")
	}
	var crowded []*fleetrun.Load
	found := map[*fleetrun.Load]crowding{}
	for _, l := range j.Loads() {
		if found[l] = j.crowding(l); found[l] != (crowding{}) {
			crowded = append(crowded, l)
		}
	}
	if len(crowded) > 0 {
		j.Report(j.congested(crowded, found))
	}
}

// faulty reports whether the pair tests hold something against one of the flow's ports.
func (j judge) faulty(f *fleetrun.Flow) bool { return j.unsound(f.From) || j.unsound(f.To) }

func (j judge) unsound(p blame.Port) bool {
	state := j.Verdict.Of(p).State
	return state != blame.Cleared && state != blame.Untested
}

// expected is what the ports of a load could carry together, or 0 if only a CPU limits them.
func expected(l *fleetrun.Load) float64 {
	return min(l.CeilingGbps, cmp.Or(l.AloneGbps, l.CeilingGbps))
}

func (j judge) crowding(l *fleetrun.Load) (c crowding) {
	sound := lists.Filter(l.Flows, func(f *fleetrun.Flow) bool { return !j.faulty(f) })
	if died := lists.Filter(sound, func(f *fleetrun.Flow) bool { return j.Soak == 0 && f.Trial().Failure.PathDied() }); len(died) > 0 {
		c.broken = fmt.Sprintf("%d of %s broke", len(died), prose.Count(len(l.Flows), "connection"))
	}
	if len(sound) == len(l.Flows) && lossy(l) { // A bad port's losses are counted by its partners too.
		c.lost = "packets are lost"
	}
	readings := slices.Concat(lists.Map(sound, func(f *fleetrun.Flow) []*pairrun.Reading { return f.Trial().Readings })...)
	if len(readings) == 0 || l.CeilingGbps == 0 {
		return c
	}
	mark, least := pairrun.CeilingShare*expected(l), starvedShare*min(l.Gbps, expected(l))/float64(len(l.Senders))
	starved := lists.Filter(l.Senders, func(s fleetrun.Sender) bool { return s.Gbps < least && !j.unsound(s.Port) })
	ports := j.portNames(lists.Map(l.Senders, func(s fleetrun.Sender) blame.Port { return s.Port })...)
	switch {
	case l.Gbps >= mark && len(starved) == 0:
	case slices.ContainsFunc(readings, func(r *pairrun.Reading) bool { return !sound[0].Run.Fair(r) }):
		j.Skip(Congestion, "speed is judged only for messages of 64 KiB or more, with 1 MiB in flight, for 20 ms or longer", ports...)
		// Where flows share both their ports, what the loops lost by taking turns on a CPU cannot be reckoned.
	case j.Pattern == probe.PatternAllToAll && len(l.Counters()) == 0 && slices.ContainsFunc(readings, oversubscribed):
		j.Skip(Congestion, shortOfCPU, ports...)
	case l.Gbps < mark && l.UnstarvedGbps < mark:
		c.low = fmt.Sprintf("the total is %.0f%% of what the ports can carry", 100*l.Gbps/expected(l))
		fallthrough
	case slices.ContainsFunc(starved, func(s fleetrun.Sender) bool { return s.UnstarvedGbps < least }):
		if len(starved) > 0 {
			c.unfair = fmt.Sprintf("%d of %s got under half of an even share", len(starved), prose.Count(len(l.Senders), "sender"))
		}
	default:
		j.Skip(Congestion, shortOfCPU, ports...)
	}
	return c
}

const shortOfCPU = "the test's own loops were short of CPU: give each rank a core for each of its flows"

func oversubscribed(r *pairrun.Reading) bool { return r.Oversubscribed }

func lossy(l *fleetrun.Load) bool {
	var packets, resent, inOutages uint64
	for _, f := range l.Flows {
		if packets += f.Trial().Packets(); f.Trial().Soak != nil && f.Fan == 1 {
			inOutages += 2 * f.Trial().Soak.ResentInOutages
		}
	}
	for _, growth := range l.Growth {
		resent += growth.Largest(rdma.Resent)
	}
	return resent >= pairrun.LossMark(packets)+inOutages
}

func (j judge) congested(loads []*fleetrun.Load, found map[*fleetrun.Load]crowding) check.Finding {
	slices.SortStableFunc(loads, func(a, b *fleetrun.Load) int { return found[b].gravity(b) - found[a].gravity(a) })
	first, subjects := loads[0], []string{}
	severity := []probe.Severity{probe.Info, probe.Warn, probe.Fail}[found[first].gravity(first)]
	var evidence, rails []string
	for i, l := range loads {
		rails = lists.AddNew(rails, fmt.Sprint(l.Rail))
		for _, f := range l.Flows {
			subjects = lists.AddNew(subjects, j.portNames(f.From, f.To)...)
		}
		if i < linesShown {
			evidence = append(evidence, j.describeLoad(l)...)
		}
	}
	which := "rail "
	if len(rails) > 1 {
		which = "rails "
	}
	summary := fmt.Sprintf("With all nodes at once (%s), the fabric is congested on %s: %s.",
		j.Pattern, which+prose.List(rails), prose.List(found[first].clauses()))
	if faults := j.crowdedSwitches(first); len(faults) > 0 {
		subjects = append(slices.Concat(lists.Map(faults, func(f blame.SwitchFault) []string { return f.Names })...), subjects...)
		summary += fmt.Sprintf(" Only the flows that cross %s suffer.", prose.List(lists.Map(faults, culprit)))
	}
	return Congestion.Finding(severity, summary, subjects...).WithEvidence(evidence...).WithFix(congestionFix(first, found[first])...)
}

func (j judge) describeLoad(l *fleetrun.Load) []string {
	where := fmt.Sprintf("Rail %d", l.Rail)
	if j.Pattern == probe.PatternIncast {
		where += ", to " + j.name(l.Flows[0].To)
	}
	against := ""
	if l.CeilingGbps > 0 {
		against = ", against a ceiling of " + prose.Rate(l.CeilingGbps)
	}
	if l.AloneGbps > 0 {
		against += ", where the ports carry " + prose.Rate(l.AloneGbps) + " in pairs"
	}
	byRate := func(a, b fleetrun.Sender) int { return cmp.Compare(a.Gbps, b.Gbps) }
	least, most := slices.MinFunc(l.Senders, byRate), slices.MaxFunc(l.Senders, byRate)
	counted := "No pause, ECN mark or retry was counted"
	if counters := l.Counters(); len(counters) > 0 {
		counted = "The ports counted " + prose.Growth(counters)
	}
	return []string{
		fmt.Sprintf("%s: %s from %s%s.", where, prose.Rate(l.Gbps), prose.Count(len(l.Senders), "sender"), against),
		fmt.Sprintf("%s: senders got from %s (%s) to %s (%s), a fairness of %.2f.", where,
			prose.Rate(least.Gbps), j.name(least.Port), prose.Rate(most.Gbps), j.name(most.Port), l.Fairness()),
		fmt.Sprintf("%s on rail %d.", counted, l.Rail),
	}
}

// crowdedSwitches holds each flow against the fastest.
func (j judge) crowdedSwitches(l *fleetrun.Load) []blame.SwitchFault {
	best := slices.Max(lists.Map(l.Flows, (*fleetrun.Flow).Gbps))
	return j.Series.SwitchesAtFault(lists.Map(l.Flows, func(f *fleetrun.Flow) *blame.Result {
		result := &blame.Result{Ends: [2]blame.Port{f.From, f.To}}
		if f.Gbps() < pairrun.CeilingShare*best {
			result.Outcome = blame.Slow
		}
		return result
	}))
}

func congestionFix(l *fleetrun.Load, c crowding) []string {
	t, counters := l.Flows[0].Trial(), l.Counters()
	paused := slices.ContainsFunc(slices.Collect(maps.Keys(counters)), func(name string) bool {
		return strings.Contains(name, "pause") || strings.Contains(name, "xmit_wait")
	})
	switch marked := counters.Largest(rdma.Congestion) > 0; {
	case t.Sides[0].IsInfiniBand():
		return []string{prose.Advice("Look for links between the switches that are down or slow, and turn adaptive routing on. " +
			"This lists the ports that wait:"), "ibqueryerrors --data"}
	case (c.lost != "" || c.broken != "") && !paused && !marked:
		return []string{prose.Advice("A switch's queue overflows, and nothing slows the senders. Turn on PFC and ECN for traffic class %d "+
			"on the switches and the NICs, or test the lossless class with --tclass.", t.TrafficClass)}
	case c.lost != "" || c.broken != "":
		return []string{prose.Advice("Senders are slowed, but too late. Have ECN mark earlier, and give PFC more headroom, on every hop.")}
	case paused || marked:
		return []string{prose.Advice("Nothing is lost, so flow control works, and some link is full. Look for uplinks that are too few " +
			"or down, for flows hashed onto one (--qps 8 spreads them), and for ECN that marks too early.")}
	}
	return []string{prose.Advice("No port counted congestion. Look at the switches' own counters for a full uplink, and try --qps 8, " +
		"which spreads flows over more routes.")}
}

// foldFlows has the pair test's rules judge what befell single flows, but for what congestion or a bad port accounts for.
func foldFlows(run *fleetrun.Run) *check.Result {
	result := &check.Result{}
	only := check.Selection{Without: check.Rules{paircheck.Slow, paircheck.PacketLoss, paircheck.UnevenQPs, paircheck.Placement}}
	for _, l := range run.Loads() {
		for _, f := range l.Flows {
			t := f.Trial()
			crowded := run.Soak == 0 && t.Failure.PathDied() || t.Soak != nil && f.Fan > 1 && lossy(l) && t.Soak.Reconnects == 0
			if !crowded && (t.Failure == nil || !run.Nodes[f.From.Node].Missing() && !run.Nodes[f.To.Node].Missing()) {
				result.Append(only.Run(&check.Facts{PairRun: f.Run, Rail: t}, paircheck.OnRail))
			}
		}
	}
	return result.Merge(check.MergeLinks)
}
