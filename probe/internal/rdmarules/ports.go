package rdmarules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/rules"
)

func (j judge) portsDown() {
	j.unreadPorts()
	for _, name := range j.fabric.Missing {
		j.add(rules.RDMAPortDown.Finding(probe.Fail, name+" is named as a fabric port, and the node has no such port.", name),
			[]string{j.portsPresent()},
			prose.Advice("Correct --fabric or the site file. If the name is right, look for the NIC's driver in the kernel log."))
	}
	active := j.fabric.Active()
	// A node with no link at all may never have been cabled.
	severity := probe.Warn
	if j.fabric.Named || slices.ContainsFunc(slices.Concat(j.fabric.Ports, j.fabric.Others), facts.Port.LinkUp) {
		severity = probe.Fail
	}
	for _, port := range j.fabric.Ports {
		if port.Active() || port.State == "" {
			continue
		}
		summary, fix := j.whyDown(port)
		evidence := []string{fmt.Sprintf("Its state is %s.", strings.TrimSuffix(port.State+", physical state "+port.PhysState, ", physical state "))}
		if len(active) > 0 {
			evidence = append(evidence, fmt.Sprintf("Active fabric ports: %d of %d.", len(active), len(j.fabric.Ports)))
		} else {
			evidence = append(evidence, "No fabric port is active.")
		}
		if !j.fabric.Named {
			fix = append(fix, prose.Advice("If it is unused by design, name the ports in use with --fabric."))
		}
		j.add(rules.RDMAPortDown.Finding(severity, summary, port.Name()), evidence, fix...)
	}
}

// unreadPorts covers every port, since one that could not be read cannot be told from a fabric port.
func (j judge) unreadPorts() {
	for _, device := range j.node.RDMA {
		if len(device.Ports) == 0 && device.Unread != "" {
			j.skip(rules.RDMAPortDown, device.Unread, device.Name)
		}
	}
	ports := j.fabric.Ports
	if !j.fabric.Named {
		ports = slices.Concat(ports, j.fabric.Others)
	}
	for _, port := range ports {
		if port.State == "" {
			j.skipPort(rules.RDMAPortDown, port, "port state")
		}
	}
}

func (j judge) portsPresent() string {
	if all := slices.Concat(j.fabric.Ports, j.fabric.Others); len(all) > 0 {
		return "It has " + prose.List(facts.PortNames(all)) + "."
	}
	return "It has no RDMA port."
}

func (j judge) whyDown(port facts.Port) (summary string, fix []string) {
	netdev := j.node.Network.Netdev(port.Netdev)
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
	case port.Device.Driver == "mlx5_core" || strings.HasPrefix(port.Device.Name, "mlx5_"):
		fix = append(fix, prose.Command("mlxlink -d %s --show_module --show_counters", port.Device.Name))
	case port.IsEthernet() && port.Netdev != "":
		fix = append(fix, prose.Command("ethtool %s", port.Netdev))
	}
	return fix
}

// missingDevices finds a NIC whose driver gave up on it, and which so has no port to be down.
func (j judge) missingDevices() {
	if j.fabric.Named || j.node.Job() != nil {
		return
	}
	tree := j.fabric.Tree()
	gpus := tree.GPUs()
	driven := map[*pcie.Function]bool{}
	for _, device := range j.node.RDMA {
		if function := tree.Function(pcie.Address(device.PCI)); function != nil {
			driven[tree.Card(function)] = true
		}
	}
	for _, nic := range j.nics() {
		if tree.Card(nic) != nic || driven[nic] || nic.VF {
			continue
		}
		_, distance := facts.NearestGPU(tree, gpus, nic)
		twin := slices.IndexFunc(j.fabric.Ports, func(p facts.Port) bool {
			return p.Function != nil && p.Function.Vendor == nic.Vendor && p.Function.Device == nic.Device &&
				p.Distance == distance && len(tree.Lineage(p.Function)) == len(tree.Lineage(nic))
		})
		if twin < 0 {
			continue
		}
		address := string(nic.Address)
		j.add(rules.RDMAPortDown.Finding(probe.Warn, fmt.Sprintf("The %s at %s has no RDMA device.", nic.Model(), address), address),
			[]string{fmt.Sprintf("Its twin at %s is %s.", j.fabric.Ports[twin].Device.PCI, j.fabric.Ports[twin].Device.Name)},
			prose.Command("dmesg -T | grep -F %s", address),
			prose.Advice("If the driver timed out on the firmware, power-cycle the node."))
	}
}

func (j judge) ratesLow() {
	active := j.fabric.Active()
	for _, port := range active {
		if port.RateGbps == 0 {
			j.skipPort(rules.RDMARateLow, port, "port rate")
			continue
		}
		best := port
		for _, other := range active {
			if other.RateGbps > best.RateGbps && j.fabric.Twins(port, other) {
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
		j.add(rules.RDMARateLow.Finding(probe.Warn, summary, port.Name()), []string{evidence}, cableFix(port, advice)...)
	}
}

func describeRate(port facts.Port) string {
	if port.Lanes == 0 {
		return fmt.Sprintf("%g Gb/s", port.RateGbps)
	}
	return strings.TrimSpace(fmt.Sprintf("%dX %s", port.Lanes, port.Speed))
}

func (j judge) bondsDegraded() {
	for _, port := range j.fabric.Active() {
		bond := j.bondUnder(port)
		if bond == nil {
			continue
		}
		var down, fix []string
		for _, name := range bond.Lower {
			if member := j.node.Network.Netdev(name); member != nil && member.OperState == "down" {
				down = append(down, name)
				fix = append(fix, prose.Command("ethtool %s", name))
			}
		}
		if len(down) == 0 {
			continue
		}
		summary := fmt.Sprintf("The bond under %s has only %d of its %d links.", port.Name(), len(bond.Lower)-len(down), len(bond.Lower))
		j.add(rules.RDMARateLow.Finding(probe.Warn, summary, port.Name()),
			[]string{fmt.Sprintf("%s (%s) has lost %s.", bond.Name, bond.BondMode, prose.List(down))},
			append([]string{prose.Advice("Reseat the cable, and check that the switch port is enabled.")}, fix...)...)
	}
}

// bondUnder returns the bond that a port's interface is, or is a member of.
func (j judge) bondUnder(port facts.Port) *rdma.Netdev {
	netdev := j.node.Network.Netdev(port.Netdev)
	if netdev != nil && netdev.BondMode == "" {
		netdev = j.node.Network.Netdev(netdev.Master)
	}
	if netdev == nil || netdev.BondMode == "" {
		return nil
	}
	return netdev
}

func (j judge) partitions() {
	var faulty []facts.Port
	for _, port := range j.fabric.Active() {
		switch {
		case !port.IsInfiniBand():
		case port.PKeySlots == 0:
			j.skipPort(rules.RDMAPKey, port, "partition tables")
		case firstFullMember(port) != 0:
			faulty = append(faulty, port)
		}
	}
	for _, ports := range groupBy(faulty, firstFullMember) {
		names, index := facts.PortNames(ports), firstFullMember(ports[0])
		evidence := []string{describePKeys(ports[0])}
		if index < 0 {
			j.add(rules.RDMAPKey.Finding(probe.Fail, agree(ports, "is a full member", "are full members")+" of no partition.", names...), evidence,
				prose.Advice("In the subnet manager (partitions.conf, or UFM), add the port's GUID to the job's partition as \"full\"."))
			continue
		}
		summary := fmt.Sprintf("%s the working partition at index %d, and jobs use index 0.", agree(ports, "has", "have"), index)
		severity, fix := probe.Warn, prose.SetInNCCLConf("NCCL_IB_PKEY", strconv.Itoa(index))
		if j.node.Host.NCCLSetting("NCCL_IB_PKEY") == strconv.Itoa(index) {
			severity, fix = probe.Info, nil
			evidence = append(evidence, "NCCL_IB_PKEY in /etc/nccl.conf already tells NCCL so.")
		}
		j.add(rules.RDMAPKey.Finding(severity, summary, names...), evidence,
			append(fix, prose.Advice("For all programs, have the subnet manager put it at index 0 (indx0 in partitions.conf)."))...)
	}
}

// firstFullMember returns the lowest index at which the port is a full member, or -1.
func firstFullMember(port facts.Port) int {
	if i := slices.IndexFunc(port.PKeys, rdma.PKey.FullMember); i >= 0 {
		return port.PKeys[i].Index
	}
	return -1
}

func describePKeys(port facts.Port) string {
	var slots []string
	for _, key := range port.PKeys {
		membership := "limited"
		if key.FullMember() {
			membership = "full"
		}
		slots = append(slots, fmt.Sprintf("0x%04x (%s) at index %d", key.Key, membership, key.Index))
	}
	if len(slots) == 0 {
		return port.Name() + "'s partition table is empty."
	}
	return port.Name() + " has " + prose.List(slots) + "."
}
