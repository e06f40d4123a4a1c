package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/launcher/hostlist"
)

// FleetPorts lists a node's fabric ports before any test. slots names each PCI slot by its address.
func FleetPorts(fabric facts.Fabric, slots map[string]string) (ports []probe.FleetPort) {
	for i, port := range fabric.Ports {
		ports = append(ports, probe.FleetPort{
			Device: port.Device.Name, Port: port.Number, Rail: i, Status: probe.StandingDown,
			GUID: guidOf(port), PCI: port.Device.PCI, Slot: slotOf(port, fabric, slots),
		})
		if port.Active() {
			ports[i].Status = probe.StandingUntested
		}
	}
	return ports
}

// guidOf returns the port's own GUID, as ibstat and a subnet manager show it, or else its device's.
func guidOf(port facts.Port) string {
	for _, gid := range port.GIDs {
		if gid.Index == 0 && gid.Address.Is6() && (port.IsInfiniBand() || gid.Address.IsLinkLocalUnicast()) {
			bytes := gid.Address.As16()
			return fmt.Sprintf("0x%x", bytes[8:])
		}
	}
	if port.Device.GUID == "" {
		return ""
	}
	return "0x" + strings.ReplaceAll(port.Device.GUID, ":", "")
}

// slotOf takes the slot nearest to the NIC, which may be behind a switch on its own card.
func slotOf(port facts.Port, fabric facts.Fabric, slots map[string]string) string {
	for function := port.Function; function != nil; function = fabric.Tree().Parent(function) {
		device, _, _ := strings.Cut(string(function.Address), ".")
		if slot := slots[device]; slot != "" {
			return slot
		}
	}
	return ""
}

// Fleet says what became of each node. failures holds the rules that make a node bad, by its name.
func Fleet(run *fleetrun.Run, failures map[string][]string) *probe.Fleet {
	fleet := &probe.Fleet{Launcher: run.Place.Launcher, Tests: run.Tests, Loads: fleetLoads(run)}
	if run.Series != nil {
		fleet.Rounds = run.Series.Rounds()
	}
	var bad []string
	byReason := map[string][]string{} // One command for each, so that sinfo -R shows each node's own.
	for i, n := range run.Nodes {
		rules := failures[n.Name]
		fleet.Nodes = append(fleet.Nodes, fleetNode(run, i, rules))
		if len(rules) > 0 && n.Host != "" {
			reason := "fabricprobe: " + strings.Join(rules, ", ")
			bad, byReason[reason] = append(bad, n.Host), append(byReason[reason], n.Host)
		}
	}
	fleet.Exclude = hostlist.Compress(bad)
	fleet.Drain = lists.Map(slices.Sorted(maps.Keys(byReason)), func(reason string) string {
		return prose.Command("scontrol update NodeName=%s State=DRAIN Reason=%s", hostlist.Compress(byReason[reason]), reason)
	})
	if slices.ContainsFunc(run.Nodes, func(n *fleetrun.Node) bool { return n.Pod.Schedules() }) {
		fleet.Drain = cordon(run.Nodes, bad)
	}
	return fleet
}

func fleetNode(run *fleetrun.Run, i int, rules []string) probe.FleetNode {
	n := run.Nodes[i]
	entry := probe.FleetNode{Rank: n.Rank, Host: n.Name, Pod: n.Pod.ID(), Rules: rules, Ports: make([]probe.FleetPort, len(n.Ports))}
	for at, port := range n.Ports {
		entry.Ports[at] = port.FleetPort
		if index := slices.Index(n.Active, port); run.Verdict != nil && index >= 0 && index < len(run.Verdict.Ports[i]) {
			entry.Ports[at] = testedPort(*port, run.Verdict.Ports[i][index])
		}
	}
	slices.SortStableFunc(entry.Ports, func(a, b probe.FleetPort) int { return a.Rail - b.Rail })
	statuses := lists.Map(entry.Ports, func(port probe.FleetPort) probe.Standing { return port.Status })
	switch {
	case n.Missing():
		entry.Status = probe.StandingMissing
	case len(rules) > 0:
		entry.Status = probe.StandingBad
	case slices.Contains(statuses, probe.StandingSuspect):
		entry.Status = probe.StandingSuspect
	case n.Profile == nil || !run.Passive && (slices.Contains(statuses, probe.StandingUntested) || len(n.Active) == 0):
		entry.Status = probe.StandingUntested
	default:
		entry.Status = probe.StandingOK
	}
	return entry
}

func testedPort(port fleetrun.Port, standing blame.Standing) probe.FleetPort {
	switch {
	case standing.State == blame.AtFault:
		port.Status = probe.StandingBad
	case port.DroppedOutIn > 0:
		port.Status = probe.StandingDown
	case standing.State == blame.Cleared:
		port.Status = probe.StandingOK
	case standing.State == blame.Suspect || standing.State == blame.Widespread || standing.State == blame.BehindSwitch:
		port.Status = probe.StandingSuspect
	}
	for _, result := range standing.Results {
		if result.Outcome == blame.Passed {
			port.Passed++
		} else if result.Outcome.Failed() {
			port.Failed++
		}
		if result.Gbps > 0 && (port.Gbps == nil || result.Gbps > *port.Gbps) {
			port.Gbps, port.CeilingGbps = new(result.Gbps), ifKnown(result.CeilingGbps > 0, result.CeilingGbps)
		}
	}
	return port.FleetPort
}

// FleetNotes passes on the node probe's commonest notes, and says how the run went. inferred are the comparison's notes.
func FleetNotes(run *fleetrun.Run, inferred []string) (notes []string) {
	const mostNodeNotes = 8
	holders, probed := map[string][]string{}, run.Probed()
	for _, n := range probed {
		for _, note := range n.Probe.Notes {
			if holders[note] == nil {
				notes = append(notes, note)
			}
			holders[note] = append(holders[note], n.Name)
		}
	}
	slices.SortStableFunc(notes, func(a, b string) int { return len(holders[b]) - len(holders[a]) })
	notes = notes[:min(len(notes), mostNodeNotes)]
	for i, note := range notes {
		if len(holders[note]) < len(probed) {
			notes[i] = fleetrun.List(holders[note]) + ": " + note
		}
	}
	add := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	if run.Passive { // Otherwise the tests have shown what the comparison infers.
		notes = append(notes, inferred...)
		add("With --passive, no RDMA was sent: no cable or switch was tested.")
	}
	if run.Verdict != nil && run.Verdict.UsualGbps > 0 {
		add("Links with no known ceiling, such as Soft-RoCE's, were held against the fleet's usual %s.", prose.Rate(run.Verdict.UsualGbps))
	}
	if names := run.OffTopology(); len(names) > 0 {
		add("The topology has no switch for %s.", fleetrun.List(names))
	}
	if run.Pattern == probe.PatternIncast && len(run.Nodes) > fleetrun.MaxIncast+1 {
		add("An incast has at most %d senders, so several ran side by side.", fleetrun.MaxIncast)
	}
	if run.Pattern == probe.PatternAllToAll && len(run.Nodes) > fleetrun.MaxPartners+1 {
		add("In the all-to-all, each node sent to %d others, spread evenly over the fleet.", fleetrun.MaxPartners)
	}
	if run.Verdict != nil && !run.Settings.JudgesSpeed() {
		add("These tests give no rate that can be judged, so a link that works has passed.")
	}
	if run.ExtraRanks > 0 {
		add("Of %s, %d shared a node with another and stood aside. One rank for each node is enough.",
			prose.Count(run.Place.Size, "rank"), run.ExtraRanks)
	}
	if run.LinksLeftOut > 0 {
		add("The report leaves out %s, to stay small. All were judged.", prose.Count(run.LinksLeftOut, "link"))
	}
	return notes
}

func fleetLoads(run *fleetrun.Run) []probe.FleetLoad {
	return lists.Map(run.Loads(), func(l *fleetrun.Load) probe.FleetLoad {
		first := l.Flows[0]
		load := probe.FleetLoad{
			Pattern: run.Pattern, Rail: l.Rail, Op: first.Run.Op,
			Size:  cmp.Or(first.Trial().ShrunkSize, first.Run.Size, pairrun.JudgedSize),
			Flows: len(l.Flows), Gbps: pairrun.Rounded(l.Gbps), Fairness: pairrun.Rounded(l.Fairness()), Counters: l.Counters(),
			CeilingGbps: ifKnown(l.CeilingGbps > 0, l.CeilingGbps), AloneGbps: ifKnown(l.AloneGbps > 0, l.AloneGbps),
			Senders: lists.Map(l.Senders, func(s fleetrun.Sender) probe.FleetSender {
				return probe.FleetSender{Host: run.Nodes[s.Node].Name, Port: run.Port(s.Port).PortName(), Gbps: pairrun.Rounded(s.Gbps)}
			}),
		}
		if run.Pattern == probe.PatternIncast {
			load.Target = run.Nodes[first.To.Node].Name
		}
		if run.Soak > 0 {
			load.Soak = soak(lists.Map(l.Flows, (*fleetrun.Flow).Trial)...)
		}
		return load
	})
}
