package fleetcheck

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	paircheck "fabricprobe/probe/internal/check/pair"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
)

// The rules about faults that are no one node's.
var (
	Fabric = check.Define(check.Rule{
		Name:  "fleet.fabric",
		Title: "most nodes fail in the same way",
		Checks: "Fails if, on one rail, the ports of more than half of the nodes, and of at least three, pass no test and fail for " +
			"one cause. It only warns if every pair test did. No node is blamed, and a port that is worse off than the rest is still " +
			"found.",
		Why: "So many ports do not break at once. The cause is a switch, or a setting that all nodes share.",
		Fix: "Run the pair test between two of the nodes, which names the cause and its fix.",
	})
	BadPath = check.Define(check.Rule{
		Name:  "fleet.bad-path",
		Title: "a link fails, and neither of its ports can be blamed",
		Checks: "Reports two ports that fail together in every try though each works with others, and links whose blame could not be " +
			"settled for want of rounds or of a third node. A dead or damaging link is a failure, and a slow or lossy one a warning. " +
			"A link that failed once and passed when tried again is an info, unless it damaged data. " +
			"Given Slurm's topology, it names the switch, or its uplinks, if only the links that cross it fail.",
		Why: "The fault lies between the switches, or comes and goes. Draining nodes does not cure it.",
		Fix: "Look for errors and congestion on the switch links that these pairs share. --all-pairs shows the whole pattern.",
	})
	_ = rounds.Add(fleetCheck{Order: 10, Rules: check.Rules{Fabric}, Run: judge.widespread})
	_ = rounds.Add(fleetCheck{Order: 40, Rules: check.Rules{BadPath}, Run: judge.paths})
	_ = rounds.Add(fleetCheck{Order: 5, Rules: check.Rules{BadPath}, Run: judge.switches})
)

// widespread gives one finding for each cause, whatever rails it is on.
func (j judge) widespread() {
	var ports []blame.Port
	for i := range j.Nodes {
		ports = append(ports, j.portsIn(i, blame.Widespread)...)
	}
	for _, same := range lists.GroupBy(ports, func(p blame.Port) blame.Cause { return j.Verdict.Of(p).Cause }) {
		j.Report(j.fabricFault(j.Verdict.Of(same[0]).Cause, same))
	}
}

func (j judge) fabricFault(cause blame.Cause, ports []blame.Port) check.Finding {
	severity, rails := probe.Warn, []int{}
	for _, p := range ports {
		rails = lists.AddNew(rails, j.Port(p).Rail)
		// What every pair test only warns of is no worse for being everywhere.
		if slices.ContainsFunc(j.Verdict.Of(p).Results, func(r *blame.Result) bool { return r.Cause == cause && !r.OnlyWarned }) {
			severity = probe.Fail
		}
	}
	slices.Sort(rails)
	which, where := "rail ", "the fabric's, or in a setting that they share"
	if len(rails) > 1 {
		which = "each of rails "
	}
	advice, _ := ruleFix(cause.Rule)
	if cause.GPUOnly {
		where, advice = "in a setting that they share", remedy(cause)
	} else if cause == blame.SlowCause {
		advice = prose.Advice("If one pair alone is fast, the switches cannot carry all pairs at once. " +
			"If not, look for a rate limit or a traffic class that all share.")
	}
	f := Fabric.Finding(severity, fmt.Sprintf("On %d of %d nodes, %s %s. The fault is %s, so no node is blamed.",
		countNodes(ports), len(j.Nodes), which+prose.List(lists.Map(rails, strconv.Itoa)), symptom(cause), where), j.portNames(ports...)...)
	example, _ := lists.Find(j.Verdict.Of(ports[0]).Results, func(r *blame.Result) bool { return r.Cause == cause })
	if len(example.Evidence) == 0 {
		f = f.WithEvidence(j.between(example) + ".")
	}
	return f.WithEvidence(example.Evidence...).WithFix(advice).WithFix(j.repeat(example, ports[0])...)
}

func (j judge) paths() {
	j.path(j.Verdict.Paths, false, "In every try, %s failed whose ports work with other partners. The fault lies between the switches.",
		"Look for errors on the switch links that these pairs share. "+
			"If they are only slow, the uplinks may be too few to carry all pairs at once.")
	advice := "It takes two more nodes with sound ports to tell the ends of a link apart. Test again with more nodes."
	if j.CutShort != "" {
		advice = "The run was stopped before its retests. Run it again, with more time."
	}
	j.path(j.Verdict.Unsettled, false, "Of %s that failed, the tests could not tell which end is at fault, so no node is blamed.", advice)
	j.path(j.Verdict.Intermittent, true, "Between ports that work, %s failed and did not keep failing.",
		"Other traffic can cause this. If the same port comes up in the next run, treat it as bad.")
}

func (j judge) path(paths []blame.Path, intermittent bool, summary, advice string) {
	paths = lists.Filter(paths, func(p blame.Path) bool {
		return j.Port(p.Ends[0]).DroppedOutIn == 0 && j.Port(p.Ends[1]).DroppedOutIn == 0
	})
	if len(paths) == 0 {
		return
	}
	slices.SortStableFunc(paths, func(a, b blame.Path) int { return gravity(b, intermittent) - gravity(a, intermittent) })
	severity := []probe.Severity{probe.Info, probe.Warn, probe.Fail}[gravity(paths[0], intermittent)]
	f := BadPath.Finding(severity, fmt.Sprintf(summary, prose.Count(len(paths), "link")))
	for i, path := range paths {
		f.Subjects = lists.AddNew(f.Subjects, j.portNames(path.Ends[:]...)...)
		if i < linesShown {
			f = f.WithEvidence(fmt.Sprintf("%s (%d of %s).", j.between(path.Result), path.Failures, prose.Count(path.Tries, "test")))
		}
	}
	if more := len(paths) - linesShown; more > 0 {
		f = f.WithEvidence(fmt.Sprintf("The links in --json have the other %d.", more))
	}
	worst := paths[0].Result
	j.Report(f.WithEvidence(worst.Evidence...).WithFix(prose.Advice("%s", advice)).WithFix(j.repeat(worst, worst.Ends[0])...))
}

// gravity is 0 for an info, 1 for a warning and 2 for a failure. Damaged data is as grave if it happened once.
func gravity(path blame.Path, intermittent bool) int {
	grade := 1
	if path.Outcome == blame.Broken {
		grade++
	}
	if intermittent && path.Cause.Rule != paircheck.Corrupt.Name {
		grade--
	}
	return grade
}

// culprit words the switches of a fault, such as "the uplinks of switch s1".
func culprit(fault blame.SwitchFault) string {
	name := "switch " + strings.Join(fault.Names, " or ")
	if fault.Uplinks {
		return "the uplinks of " + name
	}
	return name
}

// switches gives one finding for each, whatever rails it is on.
func (j judge) switches() {
	for _, same := range lists.GroupBy(j.Verdict.Switches, culprit) {
		var failures []*blame.Result
		crossing, severity, subjects := 0, probe.Warn, slices.Clone(same[0].Names)
		for _, fault := range same {
			failures, crossing = append(failures, fault.Failures...), crossing+fault.Crossing
		}
		for _, r := range failures {
			if subjects = lists.AddNew(subjects, j.portNames(r.Ends[:]...)...); r.Outcome == blame.Broken && !r.OnlyWarned {
				severity = probe.Fail
			}
		}
		nodes := lists.Map(same[0].Nodes(), func(node int) string { return j.Nodes[node].Name })
		f := BadPath.Finding(severity, fmt.Sprintf("Only the links that cross %s fail, in %d of %s. "+
			"The fault is there, so no node is blamed.",
			culprit(same[0]), len(failures), prose.Count(crossing, "test")), subjects...).
			WithEvidence(fmt.Sprintf("Slurm's topology puts %s below %s.", fleetrun.List(nodes), same[0].Names[0]))
		for _, r := range failures[:min(len(failures), linesShown)] {
			f.Evidence = lists.AddNew(f.Evidence, j.between(r)+".")
		}
		advice := prose.Advice("Read the log of %s, and the error counters of its ports.", culprit(same[0]))
		if same[0].Uplinks {
			advice = prose.Advice("Look for errors, and for links that are down, on %s. If they are only slow, they may be too few "+
				"to carry all pairs at once.", culprit(same[0]))
		}
		j.Report(f.WithEvidence(failures[0].Evidence...).WithFix(advice).WithFix(j.repeat(failures[0], failures[0].Ends[0])...))
	}
}
