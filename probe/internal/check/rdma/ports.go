package rdmacheck

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rules about ports that are down or slow.
var (
	PortDown = check.Define(check.Rule{
		Name:  "rdma.port-down",
		Title: "a fabric port cannot carry traffic",
		Checks: "Fails if a fabric port is not ACTIVE, or if a port named by --fabric does not exist. " +
			"Warns if no port of the node has a link, or if a NIC on the PCI bus has no RDMA device though its twins have. " +
			"Management ports and uncabled second ports are not judged.",
		Why: "NCCL skips a port that is down, which shifts the numbers of the later ones, so that nodes pair the wrong NICs. " +
			"The job hangs, or runs without that rail.",
		Fix: "Polling or Disabled: check the cable, the transceiver and the switch port. INIT: start a subnet manager. " +
			"On Ethernet, bring the interface up. If the port is unused by design, name the real ones with --fabric.",
	})
	_       = Ports.Add(portCheck{Order: 10, Rules: check.Rules{PortDown}, Run: judge.portsDown})
	_       = Ports.Add(portCheck{Order: 20, Rules: check.Rules{PortDown}, Run: judge.missingDevices})
	RateLow = check.Define(check.Rule{
		Name:  "rdma.rate-low",
		Title: "a fabric port runs slower than its twins",
		Checks: "Warns if a fabric port has trained below another of the same model in the same kind of place, " +
			"or if a bond under it has a member down.",
		Why: "A collective runs at the pace of its slowest rail, on every node of the job.",
		Fix: "Reseat or replace the cable, and check the speed and any split set on the switch port. Lost lanes point to the cable or " +
			"a transceiver.",
	})
	_ = Ports.Add(portCheck{Order: 30, Rules: check.Rules{RateLow}, Run: judge.ratesLow})
	_ = Ports.Add(portCheck{Order: 40, Rules: check.Rules{RateLow}, Run: judge.bondsDegraded})
)

func (j judge) portsDown() {
	all := slices.Concat(j.Fabric.Ports, j.Fabric.Others)
	j.unreadPorts(all)
	for _, name := range j.Fabric.Missing {
		j.add(PortDown.Finding(probe.Fail, name+" is named as a fabric port, and the node has no such port.", name),
			[]string{"It has " + cmp.Or(prose.List(facts.PortNames(all)), "no RDMA port") + "."},
			prose.Advice("Correct --fabric or the site file. If the name is right, look for the NIC's driver in the kernel log."))
	}
	activeCount := "No fabric port is active."
	if active := j.Fabric.Active(); len(active) > 0 {
		activeCount = fmt.Sprintf("Active fabric ports: %d of %d.", len(active), len(j.Fabric.Ports))
	}
	// A node with no link at all may never have been cabled.
	severity := probe.Warn
	if j.Fabric.Named || slices.ContainsFunc(all, facts.Port.LinkUp) {
		severity = probe.Fail
	}
	for _, port := range j.Fabric.Ports {
		if port.Active() || port.State == "" {
			continue
		}
		summary, fix := j.whyDown(port)
		state := strings.TrimSuffix(port.State+", physical state "+port.PhysState, ", physical state ")
		if !j.Fabric.Named {
			fix = append(fix, prose.Advice("If it is unused by design, name the ports in use with --fabric."))
		}
		j.add(PortDown.Finding(severity, summary, port.Name()), []string{"Its state is " + state + ".", activeCount}, fix...)
	}
}

// unreadPorts covers every port, since one that could not be read cannot be told from a fabric port.
func (j judge) unreadPorts(ports []facts.Port) {
	for _, device := range j.Node.RDMA {
		if len(device.Ports) == 0 && device.Unread != "" {
			j.Skip(PortDown, device.Unread, device.Name)
		}
	}
	if j.Fabric.Named {
		ports = j.Fabric.Ports
	}
	for _, port := range ports {
		if port.State == "" {
			j.skipPort(PortDown, port, "port state")
		}
	}
}

func (j judge) whyDown(port facts.Port) (summary string, fix []string) {
	netdev := j.Node.Network.Netdev(port.Netdev)
	switch {
	case port.IsInfiniBand() && port.LinkUp():
		return port.Name() + " has a link, but no subnet manager has brought it up.", []string{
			prose.Advice("Start opensm, or the switch's subnet manager, on this port's fabric. This shows whether one answers:"),
			prose.Command("sminfo -C %s -P %s", port.Device.Name, strconv.Itoa(port.Number)),
		}
	case port.IsEthernet() && netdev != nil && netdev.AdminDown:
		return fmt.Sprintf("%s is down because its interface %s is switched off.", port.Name(), netdev.Name),
			[]string{prose.Command("ip link set dev %s up", netdev.Name)}
	}
	return port.Name() + " has no link.", cableFix(port, "Reseat the cable, and check that the switch port is enabled.")
}

// cableFix follows the advice with the command that shows the port's physical layer, if there is one.
func cableFix(port facts.Port, advice string) []string {
	fix := []string{prose.Advice("%s", advice)}
	switch {
	case port.Device.IsMLX5():
		fix = append(fix, prose.Command("mlxlink -d %s --show_module --show_counters", port.Device.Name))
	case port.IsEthernet() && port.Netdev != "":
		fix = append(fix, prose.Command("ethtool %s", port.Netdev))
	}
	return fix
}

// missingDevices finds a NIC whose driver gave up on it, and which so has no port to be down.
func (j judge) missingDevices() {
	if j.Fabric.Named || j.Node.Job() != nil {
		return
	}
	tree := j.Fabric.Tree()
	gpus := tree.GPUs()
	driven := map[*pcie.Function]bool{}
	for _, device := range j.Node.RDMA {
		if function := tree.Function(pcie.Address(device.PCI)); function != nil {
			driven[tree.Card(function)] = true
		}
	}
	for _, nic := range nics(j.Fabric) {
		if tree.Card(nic) != nic || driven[nic] || nic.VF {
			continue
		}
		_, distance := facts.NearestGPU(tree, gpus, nic)
		twin, found := lists.Find(j.Fabric.Ports, func(p facts.Port) bool {
			return p.Function != nil && p.Function.Vendor == nic.Vendor && p.Function.Device == nic.Device &&
				p.Distance == distance && len(tree.Lineage(p.Function)) == len(tree.Lineage(nic))
		})
		if address := string(nic.Address); found {
			j.add(PortDown.Finding(probe.Warn, fmt.Sprintf("The %s at %s has no RDMA device.", nic.Model(), address), address),
				[]string{fmt.Sprintf("Its twin at %s is %s.", twin.Device.PCI, twin.Device.Name)},
				prose.Command("dmesg -T | grep -F %s", address), "# If the driver timed out on the firmware, power-cycle the node.")
		}
	}
}

func (j judge) ratesLow() {
	active := j.Fabric.Active()
	for _, port := range active {
		if port.RateGbps == 0 {
			j.skipPort(RateLow, port, "port rate")
			continue
		}
		best := port
		for _, other := range active {
			if other.RateGbps > best.RateGbps && j.Fabric.Twins(port, other) {
				best = other
			}
		}
		if best.RateGbps == port.RateGbps {
			continue
		}
		advice := "Check the speed set on the switch port and the cable's rating, then reseat the cable."
		if port.Lanes > 0 && port.Lanes < best.Lanes {
			advice = "Lanes are lost: reseat or replace the cable, and check that the switch port is not split."
		}
		summary := fmt.Sprintf("%s runs at %g Gb/s, and its twins at %g Gb/s.", port.Name(), port.RateGbps, best.RateGbps)
		evidence := fmt.Sprintf("It has trained to %s; %s, of the same model, to %s.", describeRate(port), best.Name(), describeRate(best))
		j.add(RateLow.Finding(probe.Warn, summary, port.Name()), []string{evidence}, cableFix(port, advice)...)
	}
}

func describeRate(port facts.Port) string {
	if port.Lanes == 0 {
		return fmt.Sprintf("%g Gb/s", port.RateGbps)
	}
	return strings.TrimSpace(fmt.Sprintf("%dX %s", port.Lanes, port.Speed))
}

func (j judge) bondsDegraded() {
	for _, port := range j.Fabric.Active() {
		bond := j.bondUnder(port)
		if bond == nil {
			continue
		}
		var down []string
		fix := []string{prose.Advice("Reseat the cable, and check that the switch port is enabled.")}
		for _, name := range bond.Lower {
			if member := j.Node.Network.Netdev(name); member != nil && member.OperState == "down" {
				down = append(down, name)
				fix = append(fix, prose.Command("ethtool %s", name))
			}
		}
		if all := len(bond.Lower); len(down) > 0 {
			summary := fmt.Sprintf("The bond under %s has only %d of its %d links.", port.Name(), all-len(down), all)
			evidence := fmt.Sprintf("%s (%s) has lost %s.", bond.Name, bond.BondMode, prose.List(down))
			j.add(RateLow.Finding(probe.Warn, summary, port.Name()), []string{evidence}, fix...)
		}
	}
}

// bondUnder returns the bond that a port's interface is, or is a member of.
func (j judge) bondUnder(port facts.Port) *rdma.Netdev {
	netdev := j.Node.Network.Netdev(port.Netdev)
	if netdev != nil && netdev.BondMode == "" {
		netdev = j.Node.Network.Netdev(netdev.Master)
	}
	if netdev == nil || netdev.BondMode == "" {
		return nil
	}
	return netdev
}
