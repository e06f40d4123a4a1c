package pciecheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/topo"
)

// The rules about the speed and width of links.
var (
	LinkDegraded = check.Define(check.Rule{
		Name:  "pcie.link-degraded",
		Title: "a PCIe link runs below what both its ends can do",
		Checks: "Every link above a GPU or NIC, against the lower of its two ends' limits. Warns on lost width or speed; an idle GPU's " +
			"low speed does not count, nor does the link between a Grace CPU and its GPU. It is a remark where the link serves no GPU " +
			"or fabric NIC, or where only the card's end can be seen.",
		Why: "Each lost generation, or halving of the width, halves what the link carries. " +
			"A collective runs at the pace of its slowest member.",
		Fix: "Power off, and reseat the card and its riser or cable. If the fault stays with the slot, " +
			"check the firmware's link speed and bifurcation settings.",
	})
	_           = Tree.Add(treeCheck{Order: 50, Rules: check.Rules{LinkDegraded}, Run: (*judge).linkDegraded})
	SlotLimited = check.Define(check.Rule{
		Name:   "pcie.slot-limited",
		Title:  "a card could go faster than its slot",
		Checks: "The limit of each GPU and fabric NIC against that of the port above it. Remarks if the port's is lower.",
		Why:    "Nothing is broken, but the card cannot reach the figures on its data sheet.",
		Fix:    "Move the card to a faster or wider slot, if the machine has one.",
	})
	_ = Tree.Add(treeCheck{Order: 70, Rules: check.Rules{SlotLimited}, Run: (*judge).slotLimited})
)

// hasRealLink leaves out the paravirtual interfaces that software RDMA runs on.
func (j *judge) hasRealLink(d *topo.Device) bool { return !j.Virtual() || d.IsGPU() || d.IsNIC() }

func (j *judge) linkDegraded() {
	var below groups[pcie.Hop, *topo.Device]
	for _, d := range lists.Filter(slices.Concat(j.GPUs, j.NICs), j.hasRealLink) {
		for _, hop := range j.Tree.HostPath(d.Function).Hops {
			below.add(hop, d)
		}
	}
	for _, hop := range below.keys {
		devices := below.members[hop]
		used := slices.ContainsFunc(devices, func(d *topo.Device) bool { return d.IsGPU() || d.Fabric })
		slotKnown := hop.Port != nil && !j.Virtual()
		switch {
		case hop.Device.Unresponsive: // pcie.errors has it
		case slotKnown && hop.Degraded():
			j.Report(j.degraded(hop, devices, used))
		case !used:
		case !slotKnown:
			j.skip(LinkDegraded, j.WhyUnplaced(hop.Device), hop.Device)
			j.remarkOnLoneEnd(hop, devices)
		case !hop.Current().Known() || !hop.Device.Link.Capable().Known():
			j.skip(LinkDegraded, j.whyUnread(hop.Device), hop.Device)
		case !hop.Slot().Known():
			j.skip(LinkDegraded, j.whyUnread(hop.Port), hop.Port)
		}
	}
}

func (j *judge) degraded(hop pcie.Hop, devices []*topo.Device, used bool) check.Finding {
	working, capable := hop.Working(), hop.Capable()
	payload := j.Tree.HostPath(devices[0].Function).Payload
	link := "The link of " + topo.Labels(devices)
	if hop.Device.Type == pcie.UpstreamPort {
		link = "The uplink of the switch above " + topo.Labels(devices)
	}
	summary := fmt.Sprintf("%s runs at %s, though both ends can do %s: %.0f Gb/s instead of %.0f.",
		link, working, capable, working.Gbps(payload), capable.Gbps(payload))
	finding := LinkDegraded.Finding(probe.Warn, summary, string(hop.Device.Address), string(hop.Port.Address)).
		WithEvidence(fmt.Sprintf("%s (%s) can do %s, and its port %s can do %s.",
			hop.Device.Address, hop.Device.Model(), hop.Device.Link.Capable(), hop.Port.Address, hop.Slot()))
	if current := hop.Current(); current != working {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("It now idles at %s; only the lost width counts.", current))
	}
	if !used {
		finding.Severity = probe.Info
		finding.Evidence = append(finding.Evidence, "It serves no GPU or fabric NIC.")
	}
	if target := hop.Port.Link.Target; target != 0 && target < capable.Speed && working.Speed < capable.Speed {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("The port's target speed is set to Gen%d.", target))
		finding.Fix = []string{"# Set the slot's link speed to Auto in the firmware. If it already is, the link fell back after errors:"}
	}
	finding.Fix = append(finding.Fix, "# Drain the node, power it off, and reseat the card and its riser or cable.")
	if working.Width < capable.Width {
		finding.Fix = append(finding.Fix,
			fmt.Sprintf("# If it stays at x%d, check that the slot is wired for x%d and is not bifurcated.", working.Width, capable.Width))
	}
	return finding
}

// remarkOnLoneEnd reports a link below its card's limit, where a fault cannot be told from a lesser slot.
func (j *judge) remarkOnLoneEnd(hop pcie.Hop, devices []*topo.Device) {
	hop.Port = nil
	if working, capable := hop.Working(), hop.Device.Link.Capable(); working.Below(capable) {
		summary := fmt.Sprintf("The link of %s runs at %s, though the device can do %s.", topo.Labels(devices), working, capable)
		j.Report(slotUnseen(summary, hop.Device.Address))
	}
}

func slotUnseen(summary string, device pcie.Address) check.Finding {
	return LinkDegraded.Finding(probe.Info, summary, string(device)).
		WithEvidence("Its slot cannot be seen, so this is either the slot's limit or a fault.").
		WithFix("# Run fabricprobe on the physical machine to tell which.")
}

func (j *judge) slotLimited() {
	type limit struct {
		model      string
		card, slot pcie.Mode
	}
	var alike groups[limit, *topo.Device]
	for _, d := range j.inUse {
		hops := j.Tree.HostPath(d.Function).Hops
		if !j.Virtual() && len(hops) > 0 && hops[0].Capable().Known() && hops[0].Capable().Below(hops[0].Device.Link.Capable()) {
			alike.add(limit{d.Model(), hops[0].Device.Link.Capable(), hops[0].Capable()}, d)
		}
	}
	for _, l := range alike.keys {
		devices := alike.members[l]
		payload := j.Tree.HostPath(devices[0].Function).Payload
		summary := fmt.Sprintf("%s (%s) can do %s, but the slot allows %s: %.0f Gb/s instead of %.0f.",
			topo.Labels(devices), l.model, l.card, l.slot, l.slot.Gbps(payload), l.card.Gbps(payload))
		finding := SlotLimited.Finding(probe.Info, summary, topo.Addresses(devices)...)
		for _, port := range linkedPorts(devices) {
			if port.RateGbps > l.slot.Gbps(payload) {
				finding = finding.WithEvidence(fmt.Sprintf("%s cannot reach its rate of %g Gb/s.", port.Name(), port.RateGbps))
			}
		}
		j.Report(finding.WithFix(fmt.Sprintf("# Nothing is broken. A %s slot, if the machine has one, would lift the limit.", l.card)))
	}
}
