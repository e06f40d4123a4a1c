package fleetcheck

import (
	"fmt"
	"maps"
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

// fewestInARow is how many neighbours with a bad port on one rail point to their switch.
const fewestInARow = 4

// The rules about ports and nodes that are themselves at fault.
var (
	BadPort = check.Define(check.Rule{
		Name:  "fleet.bad-port",
		Title: "one port fails with every partner, or drops out",
		Checks: "Fails if a port passed no pair test, and failed against ports of at least two other nodes that work with others, " +
			"once in a retest. Where sound ports fail now and then too, it takes more failures. Also fails if a port took part in one " +
			"test, and was down or could not be opened in a later one.",
		Why: "A collective runs at the pace of its slowest link, so one port slows or hangs every job that is given its node.",
		Fix: "Keep jobs off the node. Reseat or replace the port's cable, then try another switch port, then replace the card.",
	})
	BadNode = check.Define(check.Rule{
		Name:   "fleet.bad-node",
		Title:  "every port of a node fails with every partner",
		Checks: "Fails if a node has several active fabric ports, and each is bad as fleet.bad-port judges it.",
		Why:    "Cables do not all fail at once, so the cause is the node's own: its driver, limits, memory, CPUs or firewall.",
		Fix:    "Keep jobs off the node. Run `fabricprobe node` on it as root, and read its kernel log.",
	})
	_ = rounds.Add(fleetCheck{Order: 20, Rules: check.Rules{BadPort, BadNode}, Run: judge.badPorts})
	_ = rounds.Add(fleetCheck{Order: 30, Rules: check.Rules{BadPort, Fabric}, Run: judge.dropouts})
)

func (j judge) badPorts() {
	rows := map[int][]string{} // For each rail, the latest nodes in a row on which it is bad.
	for i, n := range j.Nodes {
		ports := j.portsIn(i, blame.AtFault)
		wholeNode, longer := len(ports) > 1 && len(ports) == len(n.Active), map[int][]string{}
		if wholeNode {
			j.Report(blaming(n, j.badNode(n, ports)))
		}
		for _, p := range ports {
			if !wholeNode {
				j.Report(blaming(n, j.badPort(p)))
			}
			rail := j.Port(p).Rail
			longer[rail] = slices.Concat(rows[rail], fleetrun.Names(n))
			delete(rows, rail)
		}
		j.noteRows(rows)
		rows = longer
	}
	j.noteRows(rows)
}

func (j judge) noteRows(rows map[int][]string) {
	for _, rail := range slices.Sorted(maps.Keys(rows)) {
		if len(rows[rail]) >= fewestInARow {
			j.Notef("Rail %d is bad on %d nodes in a row (%s). If they share a switch, look there before at their cables.",
				rail, len(rows[rail]), fleetrun.List(rows[rail]))
		}
	}
}

func (j judge) badPort(p blame.Port) check.Finding {
	cause, failures := j.Verdict.Of(p).Cause, j.Verdict.Of(p).Proof
	summary := fmt.Sprintf("%s %s with every partner, and they work with others.", j.name(p), symptom(cause))
	f := BadPort.Finding(probe.Fail, summary, j.portNames(p)...).WithEvidence(whereabouts(j.Port(p)))
	for _, r := range failures[:min(len(failures), linesShown/2)] {
		f.Evidence = lists.AddNew(f.Evidence, fmt.Sprintf("With %s: %s.", j.name(r.Other(p)), j.outcome(r)))
	}
	last := failures[len(failures)-1]
	return f.WithEvidence(last.Evidence...).WithFix(remedy(cause)).WithFix(j.repeat(last, p)...)
}

func whereabouts(port *fleetrun.Port) string {
	parts := []string{"rail " + strconv.Itoa(port.Rail)}
	for _, part := range [][2]string{{"GUID", port.GUID}, {"slot", port.Slot}, {"PCI", port.PCI}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return port.PortName() + ": " + strings.Join(parts, ", ") + "."
}

func remedy(cause blame.Cause) string {
	if cause.GPUOnly {
		return prose.Advice("The fault is in the GPU or between it and the NIC, and not in a cable or a switch. " +
			"`fabricprobe node` as root checks ACS and the drivers, and `fabricprobe gpu` the GPU.")
	}
	switch cause.Rule {
	case paircheck.Slow.Name, paircheck.PacketLoss.Name, paircheck.LinkLost.Name:
		return prose.Advice("Look for errors or a rate limit on the port and on its switch port. " +
			"Then reseat or replace the cable, and last the card.")
	case paircheck.Unreachable.Name:
		return prose.Advice("Check where the cable goes, and the port's address or partition, and the VLAN and ACLs of its switch port.")
	case paircheck.MTUBlackhole.Name:
		return prose.Advice("Raise the MTU of its switch port to that of the other nodes'.")
	case paircheck.Corrupt.Name:
		return prose.Advice("Distrust what jobs have computed on this node. " +
			"Check its memory's ECC log, its PCIe errors and the NIC's firmware.")
	}
	advice, _ := ruleFix(cause.Rule)
	return advice
}

func (j judge) badNode(n *fleetrun.Node, ports []blame.Port) check.Finding {
	f := BadNode.Finding(probe.Fail, fmt.Sprintf("Each of the %d active ports of %s %s with every partner, and they work with others.",
		len(ports), n.Name, symptom(j.Verdict.Of(ports[0]).Cause)), j.portNames(ports...)...)
	var last *blame.Result
	for _, p := range ports {
		failures := j.Verdict.Of(p).Proof
		last = failures[len(failures)-1]
		f = f.WithEvidence(fmt.Sprintf("%s With %s: %s.", whereabouts(j.Port(p)), j.name(last.Other(p)), j.outcome(last)))
	}
	return f.WithEvidence(last.Evidence...).WithFix(
		prose.Advice("The ports share the node, so look at its driver, limits, memory and CPUs before any cable. On %s:", n.Name),
		"sudo fabricprobe node", wholePairCommand(j.Run, last.Other(ports[len(ports)-1]).Node))
}

// dropouts are the ports that went down or whose device hung. They are in no later test, so no retest can blame them, and none need.
func (j judge) dropouts() {
	var ports []blame.Port
	for i, n := range j.Nodes {
		for index, port := range n.Active {
			if p := (blame.Port{Node: i, Index: index}); port.DroppedOutIn > 0 && j.Verdict.Of(p).State != blame.AtFault {
				ports = append(ports, p)
			}
		}
	}
	if nodes := countNodes(ports); most(nodes, len(j.Nodes)) {
		j.Report(Fabric.Finding(probe.Fail, fmt.Sprintf("On %d of %d nodes, a port dropped out during the tests. "+
			"The fault is the fabric's, so no node is blamed.", nodes, len(j.Nodes)), j.portNames(ports...)...).
			WithFix(prose.Advice("Read the logs of their switch, and of the subnet manager if there is one. Then run the test again.")))
		return
	}
	for _, p := range ports {
		n, port := j.Nodes[p.Node], j.Port(p)
		f := BadPort.Finding(probe.Fail, fmt.Sprintf("%s dropped out: it took part in a test, and in round %d was down "+
			"or could not be opened.", j.name(p), port.DroppedOutIn), port.PortName()).WithEvidence(whereabouts(port))
		if failures := lists.Filter(j.Verdict.Of(p).Results, func(r *blame.Result) bool { return r.Outcome.Failed() }); len(failures) > 0 {
			f = f.WithEvidence(failures[len(failures)-1].Evidence...)
		}
		j.Report(blaming(n, f).WithFix(prose.Advice("On %s, these say whether it is the link or the device:", n.Name),
			"sudo fabricprobe node", "dmesg -T | tail -n 30"))
	}
}

func countNodes(ports []blame.Port) int {
	return len(lists.GroupBy(ports, func(p blame.Port) int { return p.Node }))
}
