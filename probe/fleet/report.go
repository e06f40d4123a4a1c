package fleet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/launcher/hostlist"
)

// judgement builds the report from the record.
type judgement struct {
	*record
	report  *probe.Report
	verdict *blame.Verdict
	// charges holds the rules that make each node bad.
	charges map[*node][]string
}

func (r *record) report() *probe.Report {
	j := &judgement{record: r, report: probe.NewReport("fleet", ""), charges: map[*node][]string{}}
	j.report.Fleet, j.report.Links = &probe.Fleet{Launcher: r.place.Launcher, Tests: r.tests}, append([]probe.Link{}, r.links...)
	if r.tournament != nil {
		j.verdict, j.report.Fleet.Rounds = r.tournament.Judge(), r.tournament.Rounds()
		j.widespread()
		j.guilty()
		j.dropouts()
		j.paths()
		j.pairAsides()
	}
	j.missingNodes()
	j.nodeProbes()
	j.differences()
	j.unchecked()
	j.notes()
	j.standings()
	j.drain()
	j.report.Ignore(r.options.Ignore)
	return j.report
}

// add charges the nodes with the finding, if it is a failure that the user has not accepted.
func (j *judgement) add(f probe.Finding, blamed ...*node) {
	j.report.Findings = append(j.report.Findings, f)
	if f.Severity != probe.Fail || j.accepts(f) {
		return
	}
	for _, n := range blamed {
		if !slices.Contains(j.charges[n], f.Rule) {
			j.charges[n] = append(j.charges[n], f.Rule)
		}
	}
}

func (j *judgement) where(keep func(*node) bool) []*node {
	return lists.Filter(j.nodes, keep)
}

// most reports whether so many nodes are the rule in a fleet of that size, and not the exception.
func most(count, of int) bool { return count > 1 && 2*count > of }

func (j *judgement) standings() {
	for i, n := range j.nodes {
		entry := probe.FleetNode{Rank: n.rank, Host: n.name, Rules: j.charges[n], Ports: append([]probe.FleetPort{}, n.ports...)}
		if j.verdict != nil {
			for index, standing := range j.verdict.Ports[i] {
				port := &entry.Ports[n.active[index]]
				if sumUp(port, standing); standing.State != blame.Guilty && j.droppedOut(blame.Port{Node: i, Index: index}) {
					port.Status = probe.StandingDown
				}
			}
		}
		has := func(status probe.Standing) bool {
			return slices.ContainsFunc(entry.Ports, func(p probe.FleetPort) bool { return p.Status == status })
		}
		switch {
		case n.missing():
			entry.Status = probe.StandingMissing
		case len(entry.Rules) > 0:
			entry.Status = probe.StandingBad
		case has(probe.StandingSuspect):
			entry.Status = probe.StandingSuspect
		case n.profile == nil || !j.options.Passive && (has(probe.StandingUntested) || len(n.active) == 0):
			entry.Status = probe.StandingUntested
		default:
			entry.Status = probe.StandingOK
		}
		slices.SortStableFunc(entry.Ports, func(a, b probe.FleetPort) int { return a.Rail - b.Rail })
		j.report.Fleet.Nodes = append(j.report.Fleet.Nodes, entry)
	}
}

func sumUp(port *probe.FleetPort, standing blame.Standing) {
	port.Status = map[blame.State]probe.Standing{
		blame.Untested: probe.StandingUntested, blame.Wronged: probe.StandingUntested, blame.Cleared: probe.StandingOK,
		blame.Suspect: probe.StandingSuspect, blame.Widespread: probe.StandingSuspect, blame.Guilty: probe.StandingBad,
	}[standing.State]
	for _, result := range standing.Results {
		if result.Outcome == blame.Passed {
			port.Passed++
		} else if result.Outcome.Failed() {
			port.Failed++
		}
		if result.Gbps > 0 && (port.Gbps == nil || result.Gbps > *port.Gbps) {
			if port.Gbps, port.CeilingGbps = new(result.Gbps), nil; result.CeilingGbps > 0 {
				port.CeilingGbps = new(result.CeilingGbps)
			}
		}
	}
}

// drain gives one command for each set of rules, so that sinfo -R shows each node's own reason.
func (j *judgement) drain() {
	var all []string
	byReason := map[string][]string{}
	for _, n := range j.nodes {
		if charges := j.charges[n]; len(charges) > 0 && n.host != "" {
			reason := "fabricprobe: " + strings.Join(charges, ", ")
			all, byReason[reason] = append(all, n.host), append(byReason[reason], n.host)
		}
	}
	j.report.Fleet.Exclude = hostlist.Compress(all)
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		j.report.Fleet.Drain = append(j.report.Fleet.Drain,
			prose.Command("scontrol update NodeName=%s State=DRAIN Reason=%s", hostlist.Compress(byReason[reason]), reason))
	}
}

func (j *judgement) notef(format string, args ...any) {
	j.report.Notes = append(j.report.Notes, fmt.Sprintf(format, args...))
}

// notes passes on those of the node probe that most nodes have, and the others while they are few.
func (j *judgement) notes() {
	const fewNotes = 8
	var order []string
	holders := map[string][]*node{}
	probed := j.where(func(n *node) bool { return n.profile != nil })
	for _, n := range probed {
		for _, note := range n.own.Notes {
			if holders[note] == nil {
				order = append(order, note)
			}
			holders[note] = append(holders[note], n)
		}
	}
	slices.SortStableFunc(order, func(a, b string) int { return len(holders[b]) - len(holders[a]) })
	for _, note := range order[:min(len(order), fewNotes)] {
		if len(holders[note]) < len(probed) {
			note = listOf(holders[note]) + ": " + note
		}
		j.notef("%s", note)
	}
	if j.options.Passive { // Otherwise the tests have shown what the comparison infers.
		j.report.Notes = append(j.report.Notes, j.compared.Notes...)
		j.notef("With --passive, no RDMA was sent: no cable or switch was tested.")
	}
	if j.verdict != nil && j.verdict.UsualGbps > 0 {
		j.notef("Links with no known ceiling, such as Soft-RoCE's, were held against the fleet's usual %s.", prose.Rate(j.verdict.UsualGbps))
	}
	if j.extraRanks > 0 {
		j.notef("Of %s, %d shared a node with another and stood aside. One rank for each node is enough.", prose.Count(j.place.Size, "rank"), j.extraRanks)
	}
	if j.linksLeft > 0 {
		j.notef("The report leaves out %s, to stay small. All were judged.", prose.Count(j.linksLeft, "link"))
	}
}
