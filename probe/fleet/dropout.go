package fleet

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/rules"
)

// A port that goes down, or whose device hangs, is in no later test. So no retest can convict it, and none need.

// attendance says whether a port has been in a test, and the first round in which it missed one after that, or 0.
type attendance struct {
	seen   bool
	missed int
}

// callRoll notes which of a node's ports one test could use. end picks the node's end of a link.
func (r *record) callRoll(node int, reply testReply, end func(probe.Link) probe.LinkEnd) {
	n := r.nodes[node]
	for i := range n.active {
		port, roll := n.activePort(i).PortName(), &n.attendance[i]
		switch {
		case slices.ContainsFunc(reply.Rails, func(link probe.Link) bool { return end(link).PortName() == port }),
			slices.ContainsFunc(reply.Findings, func(f probe.Finding) bool {
				return unpaired(f) && f.Host == n.name && slices.Contains(f.Subjects, port)
			}):
			roll.seen = true
		case roll.seen && roll.missed == 0:
			roll.missed = r.tournament.Rounds()
			r.tournament.Retire(blame.Port{Node: node, Index: i})
		}
	}
}

// unpaired reports whether a pair test's finding is about sound ports for which the other node had none.
func unpaired(f probe.Finding) bool {
	return f.Rule == rules.PairUnreachable.Name && len(f.Evidence) == 0
}

func (r *record) droppedOut(p blame.Port) bool { return r.nodes[p.Node].attendance[p.Index].missed > 0 }

// dropouts leaves out the ports that the tests have convicted anyway.
func (j *judgement) dropouts() {
	var ports []blame.Port
	var nodes []*node
	for i, n := range j.nodes {
		for index := range n.active {
			if p := (blame.Port{Node: i, Index: index}); j.droppedOut(p) && j.verdict.Of(p).State != blame.Guilty {
				ports, nodes = append(ports, p), lists.AddNew(nodes, n)
			}
		}
	}
	if !most(len(nodes), len(j.nodes)) {
		for _, p := range ports {
			j.add(j.dropout(p), j.nodes[p.Node])
		}
		return
	}
	f := rules.FleetFabric.Finding(probe.Fail, fmt.Sprintf("On %d of %d nodes, a port dropped out during the tests. "+
		"The fault is the fabric's, so no node is blamed.", len(nodes), len(j.nodes)))
	for _, p := range ports {
		f.Subjects = lists.AddNew(f.Subjects, j.port(p).PortName())
	}
	f.Fix = []string{prose.Advice("Read the logs of their switch, and of the subnet manager if there is one. Then run the test again.")}
	j.add(f)
}

func (j *judgement) dropout(p blame.Port) probe.Finding {
	n, port := j.nodes[p.Node], j.port(p)
	f := rules.FleetBadPort.Finding(probe.Fail, fmt.Sprintf("%s dropped out: it took part in a test, and in round %d was down or could not be opened.",
		j.name(p), n.attendance[p.Index].missed), port.PortName())
	f.Host, f.Evidence = n.name, []string{whereabouts(port)}
	if failures := lists.Filter(j.verdict.Of(p).Results, func(r *blame.Result) bool { return r.Outcome.Failed() }); len(failures) > 0 {
		f.Evidence = append(f.Evidence, failures[len(failures)-1].Evidence...)
	}
	f.Fix = []string{prose.Advice("On %s, these say whether it is the link or the device:", n.name), "sudo fabricprobe node", "dmesg -T | tail -n 30"}
	return f
}
