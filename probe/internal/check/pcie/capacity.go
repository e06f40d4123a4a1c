package pciecheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
)

// The rules about links that carry less than the ports below them.
var (
	PortsExceedLink = check.Define(check.Rule{
		Name:  "pcie.ports-exceed-link",
		Title: "a NIC's ports are faster than its PCIe link",
		Checks: "The summed rate of each fabric NIC's linked ports against the ceiling between it and host memory. " +
			"Remarks, with the arithmetic, if the ports offer more.",
		Why: "Nothing is broken. One port nearly fills the link, so NCCL leaves the other idle, and using it would add little.",
		Fix: "None is needed. For more bandwidth, fit a second card, or a card and slot of a later generation.",
	})
	_            = Tree.Add(treeCheck{Order: 80, Rules: check.Rules{PortsExceedLink}, Run: (*judge).portsExceedLink})
	SharedUplink = check.Define(check.Rule{
		Name:   "pcie.shared-uplink",
		Title:  "several NICs share a link that cannot carry them all",
		Checks: "Each switch uplink with more than one fabric NIC below it. Remarks if they can move more than it carries.",
		Why: "Traffic to host memory, or to GPUs on other switches, is held to the uplink's rate. " +
			"GPUDirect traffic within the switch is not, so many servers are built this way.",
		Fix: "Pair each NIC with a GPU on its own switch. For host memory, pick NICs on different uplinks.",
	})
	_ = Tree.Add(treeCheck{Order: 90, Rules: check.Rules{SharedUplink}, Run: (*judge).sharedUplink})

	// AllRails holds the checks of a pair test's rails under load at once.
	AllRails = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedPairRun}, View: check.Plain}
	_        = AllRails.Add(check.Check[*check.Pass]{Rules: check.Rules{SharedUplink}, Run: filledUplinks})
)

// card is a NIC as it is plugged in: every function on one link.
type card struct {
	functions []*topo.Device
	path      pcie.Path
	ports     []facts.Port // those with a link
	totalGbps float64
}

func linkedPorts(devices []*topo.Device) []facts.Port {
	ports := slices.Concat(lists.Map(devices, func(d *topo.Device) []facts.Port { return d.Ports })...)
	return lists.Filter(ports, func(p facts.Port) bool { return p.LinkUp() && p.RateGbps > 0 })
}

// fabricCards returns the hardware NICs that have a fabric port.
func (j *judge) fabricCards() (cards []card) {
	cardOf := func(nic *topo.Device) *pcie.Function { return j.Tree.Card(nic.Function) }
	// A VF repeats its card's port, and software RDMA makes its rate up.
	hardware := lists.Filter(j.NICs, func(nic *topo.Device) bool { return nic.IsNIC() && (!nic.VF || cardOf(nic) == nic.Function) })
	for _, functions := range lists.GroupBy(hardware, cardOf) {
		c := card{functions: functions, path: j.Tree.HostPath(cardOf(functions[0])), ports: linkedPorts(functions)}
		for _, port := range c.ports {
			c.totalGbps += port.RateGbps
		}
		if slices.ContainsFunc(functions, func(d *topo.Device) bool { return d.Fabric }) {
			cards = append(cards, c)
		}
	}
	return cards
}

func (j *judge) portsExceedLink() {
	for _, c := range j.fabricCards() {
		first := c.functions[0]
		ceiling, limit := c.path.Ceiling()
		switch {
		case !j.PortsKnown && len(c.functions) > 1:
			j.skip(PortsExceedLink, "the source does not give the ports' rates", first.Function)
		case ceiling == 0 && len(c.ports) > 1:
			j.skip(PortsExceedLink, j.whyUnread(first.Function), first.Function)
		case ceiling == 0 || c.totalGbps <= ceiling:
		case limit.Degraded(): // pcie.link-degraded has it
		case len(c.ports) == 1 && limit.Device == first.Function && limit.Capable().Below(first.Link.Capable()):
			// pcie.slot-limited has it.
		default:
			j.Report(exceeding(c, ceiling, limit))
		}
	}
}

func exceeding(c card, ceiling float64, limit pcie.Hop) check.Finding {
	mode, fastest := limit.Working(), slices.Max(lists.Map(c.ports, func(p facts.Port) float64 { return p.RateGbps }))
	rates := lists.Map(c.ports, func(p facts.Port) string { return fmt.Sprintf("%s runs at %g Gb/s", p.Name(), p.RateGbps) })
	summary := fmt.Sprintf("The %s has %g Gb/s on %s, but its %s link carries about %.0f Gb/s",
		c.functions[0].Model(), c.totalGbps, prose.Count(len(c.ports), "port"), mode, ceiling)
	switch {
	case len(c.ports) == 1:
		summary += "."
	case ceiling <= fastest:
		summary += ", which one port fills."
	default:
		summary += fmt.Sprintf(", so using more than one port could add only %.0f%%.", 100*(ceiling/fastest-1))
	}
	return PortsExceedLink.Finding(probe.Info, summary, topo.Addresses(c.functions)...).WithEvidence(
		prose.List(rates)+".",
		fmt.Sprintf("The link above %s signals %g GT/s on %d lanes, which leaves %.0f Gb/s after encoding and packet headers.",
			limit.Device.Address, mode.Speed.GTs(), mode.Width, ceiling),
		fmt.Sprintf("NCCL counts that link as %g GB/s and a port as %g GB/s, and adds no port once the link is full.",
			ncclGBps(mode), fastest/8),
	).WithFix("# Nothing is broken. " + remedy(mode, c))
}

// ncclGBps is NCCL's own estimate of a link: 12 GB/s for Gen3 x16, doubling with each generation.
func ncclGBps(m pcie.Mode) float64 { return float64(m.Width*15<<(m.Speed-1)) / 80 }

func remedy(mode pcie.Mode, c card) string {
	const fullWidth = 16
	for better := (pcie.Mode{Speed: mode.Speed, Width: fullWidth}); better.Known(); better.Speed++ {
		if better.Gbps(c.path.Payload) >= c.totalGbps {
			return fmt.Sprintf("A %s card in a %[1]s slot would carry all %g Gb/s.", better, c.totalGbps)
		}
	}
	return "Only a second card would carry more."
}

func (j *judge) sharedUplink() {
	var below groups[pcie.Hop, *topo.Device]
	demand := map[pcie.Hop]float64{}
	for _, c := range j.fabricCards() {
		// What a card can move is bounded by its ports, and by each link on the way up.
		gbps := c.totalGbps
		for i, hop := range c.path.Hops {
			if i > 0 && gbps > 0 {
				below.add(hop, c.functions[0])
				demand[hop] += gbps
			}
			if carried := hop.Gbps(c.path.Payload); carried < gbps || i == 0 && !j.PortsKnown {
				gbps = carried
			}
		}
	}
	carried := func(hop pcie.Hop) float64 { return hop.Gbps(j.Tree.HostPath(below.members[hop][0].Function).Payload) }
	crowded := lists.Filter(below.keys, func(hop pcie.Hop) bool {
		return !j.Virtual() && len(below.members[hop]) > 1 && carried(hop) != 0 && demand[hop] > carried(hop)
	})
	for _, alike := range lists.GroupBy(crowded, func(hop pcie.Hop) [2]float64 { return [2]float64{demand[hop], carried(hop)} }) {
		var addresses, evidence []string
		for _, hop := range alike {
			nics, uplink := below.members[hop], hop.Device.Address
			addresses = lists.AddNew(addresses, topo.Addresses(nics)...)
			evidence = append(evidence, fmt.Sprintf("%s share the %s uplink of switch %s.", topo.Labels(nics), hop.Working(), uplink))
		}
		summary := fmt.Sprintf("NICs that can move %.0f Gb/s together share an uplink of %.0f Gb/s. "+
			"That limits traffic to host memory, but not to GPUs on their own switch.", demand[alike[0]], carried(alike[0]))
		j.Report(SharedUplink.Finding(probe.Info, summary, slices.Sorted(slices.Values(addresses))...).WithEvidence(evidence...).
			WithFix("# Nothing is broken. For traffic from host memory, pick NICs on different uplinks."))
	}
}

func filledUplinks(p *check.Pass) {
	for _, s := range p.PairRun.Slowdowns(p.PairRun.Memories()...) {
		if s.Uplink != nil && !s.ShortOfCPU && s.Together.Other != nil {
			f := SharedUplink.AtPort(s.Rail.Sides[s.At], probe.Info).Notef("%v.", s)
			f.Subjects = append(f.Subjects, string(s.Uplink.Address))
			f.Is("filled", "rails that run at once fill the PCIe link of %s between them", s.Uplink.Address)
			p.Report(f.Advise("Nothing is broken. These ports together cannot carry more than that link does.").Finding)
		}
	}
}
