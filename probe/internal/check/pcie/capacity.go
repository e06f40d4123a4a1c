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

func linkedPorts(d *topo.Device) []facts.Port {
	return lists.Filter(d.Ports, func(p facts.Port) bool { return p.LinkUp() && p.RateGbps > 0 })
}

// fabricCards returns the hardware NICs that have a fabric port.
func (j *judge) fabricCards() []card {
	var byCard groups[*pcie.Function, *topo.Device]
	for _, nic := range j.NICs {
		// A VF repeats its card's port, and software RDMA makes its rate up.
		if first := j.Tree.Card(nic.Function); nic.IsNIC() && (!nic.VF || first == nic.Function) {
			byCard.add(first, nic)
		}
	}
	var cards []card
	for _, first := range byCard.keys {
		c := card{functions: byCard.members[first], path: j.Tree.HostPath(first)}
		for _, nic := range c.functions {
			for _, port := range linkedPorts(nic) {
				c.ports, c.totalGbps = append(c.ports, port), c.totalGbps+port.RateGbps
			}
		}
		if slices.ContainsFunc(c.functions, func(d *topo.Device) bool { return d.Fabric }) {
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
	mode, fastest := limit.Working(), 0.0
	var rates []string
	for _, port := range c.ports {
		fastest = max(fastest, port.RateGbps)
		rates = append(rates, fmt.Sprintf("%s runs at %g Gb/s", port.Name(), port.RateGbps))
	}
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
	finding := PortsExceedLink.Finding(probe.Info, summary, topo.Addresses(c.functions)...)
	finding.Evidence = []string{
		prose.List(rates) + ".",
		fmt.Sprintf("The link above %s signals %g GT/s on %d lanes, which leaves %.0f Gb/s after encoding and packet headers.",
			limit.Device.Address, mode.Speed.GTs(), mode.Width, ceiling),
		fmt.Sprintf("NCCL counts that link as %g GB/s and a port as %g GB/s, and adds no port once the link is full.",
			ncclGBps(mode), fastest/8),
	}
	finding.Fix = []string{"# Nothing is broken. " + remedy(mode, c)}
	return finding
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
	var alike groups[[2]float64, *topo.Device]
	evidence := map[[2]float64][]string{}
	for _, hop := range below.keys {
		nics := below.members[hop]
		carried := hop.Gbps(j.Tree.HostPath(nics[0].Function).Payload)
		if j.Virtual() || len(nics) < 2 || carried == 0 || demand[hop] <= carried {
			continue
		}
		key := [2]float64{demand[hop], carried}
		for _, nic := range nics {
			alike.add(key, nic)
		}
		evidence[key] = append(evidence[key],
			fmt.Sprintf("%s share the %s uplink of switch %s.", topo.Labels(nics), hop.Working(), hop.Device.Address))
	}
	for _, key := range alike.keys {
		finding := SharedUplink.Finding(probe.Info,
			fmt.Sprintf("NICs that can move %.0f Gb/s together share an uplink of %.0f Gb/s. "+
				"That limits traffic to host memory, but not to GPUs on their own switch.", key[0], key[1]),
			slices.Compact(slices.Sorted(slices.Values(topo.Addresses(alike.members[key]))))...)
		finding.Evidence = evidence[key]
		finding.Fix = []string{"# Nothing is broken. For traffic from host memory, pick NICs on different uplinks."}
		j.Report(finding)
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
