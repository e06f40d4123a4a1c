package pcierules

import (
	"fmt"
	"slices"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/rules"
)

// hasRealLink leaves out the paravirtual interfaces that software RDMA runs on.
func (j *judge) hasRealLink(d *topo.Device) bool { return !j.virtual() || d.IsGPU() || d.IsNIC() }

func (j *judge) linkDegraded() {
	var below groups[pcie.Hop]
	for _, d := range slices.Concat(j.GPUs, j.NICs) {
		if j.hasRealLink(d) {
			for _, hop := range j.Tree.HostPath(d.Function).Hops {
				below.add(hop, d)
			}
		}
	}
	for _, hop := range below.keys {
		devices := below.members[hop]
		used := slices.ContainsFunc(devices, func(d *topo.Device) bool { return d.IsGPU() || d.Fabric })
		slotKnown := hop.Port != nil && !j.virtual()
		switch {
		case hop.Device.Unresponsive: // pcie.errors has it
		case slotKnown && hop.Degraded():
			j.add(j.degraded(hop, devices, used))
		case !used:
		case !slotKnown:
			j.skip(rules.PCIeLinkDegraded, j.whyUnplaced(hop.Device), hop.Device)
			j.remarkOnLoneEnd(hop, devices)
		case !hop.Current().Known() || !hop.Device.Link.Capable().Known():
			j.skip(rules.PCIeLinkDegraded, j.whyUnread(hop.Device), hop.Device)
		case !hop.Slot().Known():
			j.skip(rules.PCIeLinkDegraded, j.whyUnread(hop.Port), hop.Port)
		}
	}
}

func (j *judge) degraded(hop pcie.Hop, devices []*topo.Device, used bool) probe.Finding {
	working, capable := hop.Working(), hop.Capable()
	payload := j.Tree.HostPath(devices[0].Function).Payload
	link := "The link of " + labels(devices)
	if hop.Device.Type == pcie.UpstreamPort {
		link = "The uplink of the switch above " + labels(devices)
	}
	finding := rules.PCIeLinkDegraded.Finding(probe.Warn,
		fmt.Sprintf("%s runs at %s, though both ends can do %s: %.0f Gb/s instead of %.0f.",
			link, working, capable, working.Gbps(payload), capable.Gbps(payload)),
		string(hop.Device.Address), string(hop.Port.Address))
	finding.Evidence = []string{fmt.Sprintf("%s (%s) can do %s, and its port %s can do %s.",
		hop.Device.Address, hop.Device.Model(), hop.Device.Link.Capable(), hop.Port.Address, hop.Slot())}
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
	working, capable := hop.Working(), hop.Device.Link.Capable()
	if !working.Below(capable) {
		return
	}
	finding := rules.PCIeLinkDegraded.Finding(probe.Info,
		fmt.Sprintf("The link of %s runs at %s, though the device can do %s.", labels(devices), working, capable),
		string(hop.Device.Address))
	finding.Evidence = []string{"Its slot cannot be seen, so this is either the slot's limit or a fault."}
	finding.Fix = []string{"# Run fabricprobe on the physical machine to tell which."}
	j.add(finding)
}

// ownHop returns the link directly above a device, if both its ends are real and known.
func (j *judge) ownHop(d *topo.Device) (pcie.Hop, bool) {
	hops := j.Tree.HostPath(d.Function).Hops
	if j.virtual() || len(hops) == 0 || !hops[0].Capable().Known() {
		return pcie.Hop{}, false
	}
	return hops[0], true
}

func (j *judge) slotLimited() {
	type limit struct {
		model      string
		card, slot pcie.Mode
	}
	var alike groups[limit]
	for _, d := range j.inUse {
		if hop, ok := j.ownHop(d); ok && hop.Capable().Below(hop.Device.Link.Capable()) {
			alike.add(limit{d.Model(), hop.Device.Link.Capable(), hop.Capable()}, d)
		}
	}
	for _, l := range alike.keys {
		devices := alike.members[l]
		payload := j.Tree.HostPath(devices[0].Function).Payload
		finding := rules.PCIeSlotLimited.Finding(probe.Info,
			fmt.Sprintf("%s (%s) can do %s, but the slot allows %s: %.0f Gb/s instead of %.0f.",
				labels(devices), l.model, l.card, l.slot, l.slot.Gbps(payload), l.card.Gbps(payload)),
			addresses(devices)...)
		for _, d := range devices {
			for _, port := range linkedPorts(d) {
				if port.RateGbps > l.slot.Gbps(payload) {
					finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s cannot reach its rate of %g Gb/s.", port.Name(), port.RateGbps))
				}
			}
		}
		finding.Fix = []string{fmt.Sprintf("# Nothing is broken. A %s slot, if the machine has one, would lift the limit.", l.card)}
		j.add(finding)
	}
}
