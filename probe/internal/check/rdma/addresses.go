package rdmacheck

import (
	"cmp"
	"fmt"
	"net/netip"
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

// The rules about the addresses of RoCE ports.
var (
	GIDUnroutable = check.Define(check.Rule{
		Name:  "rdma.gid-unroutable",
		Title: "a RoCE port has no GID that can cross a router",
		Checks: "Warns if an active Ethernet fabric port has no RoCE v2 GID with an IPv4 or a global IPv6 address. " +
			"The index does not matter, only type and address. Warns too if the port has RoCE turned off. " +
			"Remarks if no fabric port has an address but all have virtual functions, as on a host that gives those to containers.",
		Why: "NCCL falls back to GID 0, which is link-local. That works under one switch, and ends in completion status 12 between " +
			"switches.",
		Fix: "Give the port's interface an IP address; the kernel then adds the GID. In a container, the interface must be in the " +
			"job's network namespace.",
	})
	_            = Ports.Add(portCheck{Order: 50, Rules: check.Rules{GIDUnroutable}, Run: judge.gidsUnroutable})
	SubnetShared = check.Define(check.Rule{
		Name:  "rdma.subnet-shared",
		Title: "a RoCE port shares its subnet with another interface",
		Checks: "Warns if a fabric port's IPv4 subnet is also on another interface that is up, and any interface may answer ARP for it. " +
			"Remarks if ARP is set up for that but source routing is not. Interfaces in different VRFs are not compared.",
		Why: "Linux answers ARP for any local address on any interface, so a peer may learn the wrong NIC's MAC address. Connections " +
			"then time out, at random.",
		Fix: "Give each rail its own subnet. Otherwise set arp_ignore=1 and arp_announce=2, and give each address a routing table of " +
			"its own.",
	})
	_ = Ports.Add(portCheck{Order: 60, Rules: check.Rules{SubnetShared}, Run: judge.subnetsShared})
)

// firstFixTable is where the routing tables of a printed fix start, well below the kernel's own.
const firstFixTable = 101

func (j judge) rocePorts() []facts.Port {
	return slices.DeleteFunc(j.Fabric.Active(), func(p facts.Port) bool { return !p.IsEthernet() || p.Device.IWARP })
}

func (j judge) gidsUnroutable() {
	ports := j.rocePorts()
	if j.addressedByJobs(ports) {
		summary := agree(ports, "has", "have") + " no IP address, so jobs can use RoCE only through virtual functions that have one."
		j.add(GIDUnroutable.Finding(probe.Info, summary, facts.PortNames(ports)...), nil,
			prose.Advice("That is usual where containers are given the virtual functions. --pid judges what one of them sees."))
		return
	}
	for _, port := range ports {
		best, found := port.BestGID()
		switch {
		case port.NoRoCE:
			j.add(GIDUnroutable.Finding(probe.Warn, port.Name()+" has RoCE turned off.", port.Name()),
				[]string{"Its GID table has no slots."}, enableRoCE(port)...)
		case port.GIDSlots == 0:
			j.skipPort(GIDUnroutable, port, "GID tables")
		case best.Routable():
		case found && best.Type == "" && !best.Address.IsLinkLocalUnicast():
			j.skipPort(GIDUnroutable, port, "GID types")
		default:
			j.add(GIDUnroutable.Finding(probe.Warn, port.Name()+" has no RoCE v2 GID that can cross a router.", port.Name()),
				[]string{describeGIDs(port)}, j.addressAdvice(port))
		}
	}
}

// addressedByJobs reports whether this looks like a host that hands virtual functions to its jobs:
// every port's card has some, and no port has an address.
func (j judge) addressedByJobs(ports []facts.Port) bool {
	tree, hasVFs := j.Fabric.Tree(), map[*pcie.Function]bool{}
	for i := range j.Node.PCI.Functions {
		if f := tree.Function(j.Node.PCI.Functions[i].Address); f.VF && !tree.Card(f).VF {
			hasVFs[tree.Card(f)] = true
		}
	}
	return len(ports) > 0 && j.Node.Job() == nil && !slices.ContainsFunc(ports, func(p facts.Port) bool {
		return p.Function == nil || !hasVFs[tree.Card(p.Function)] || p.GIDSlots == 0 || p.Addressed()
	})
}

func (j judge) addressAdvice(port facts.Port) string {
	switch {
	case port.Addressed():
		return prose.Advice("It has an address but offers only RoCE v1: enable RoCE v2 in the NIC's driver or firmware.")
	case j.Node.Network.Complete && j.Node.Network.Netdev(port.Netdev) == nil:
		return "# Its interface is in another network namespace. Give the container the host's network or an interface on this NIC."
	}
	return prose.Advice("Give it an address in its rail's subnet: ip addr add ADDRESS/LENGTH dev %s", cmp.Or(port.Netdev, "INTERFACE"))
}

func enableRoCE(port facts.Port) []string {
	if port.Device.Driver != "mlx5_core" || port.Device.PCI == "" {
		return []string{prose.Advice("Enable RoCE in the NIC's driver or firmware.")}
	}
	return []string{
		prose.Advice("As root, with no job running. The reload takes the NIC's interface down for a moment:"),
		prose.Command("devlink dev param set %s name enable_roce value true cmode driverinit", "pci/"+port.Device.PCI),
		prose.Command("devlink dev reload %s", "pci/"+port.Device.PCI),
	}
}

func describeGIDs(port facts.Port) string {
	if len(port.GIDs) == 0 {
		return "Its GID table is empty."
	}
	return "It has only " + prose.List(lists.Map(port.GIDs, func(gid rdma.GID) string {
		return fmt.Sprintf("%s (%s) at index %d", gid.Address, cmp.Or(string(gid.Type), "type unknown"), gid.Index)
	})) + "."
}

// member is an interface with an address in a shared subnet.
type member struct {
	netdev  *rdma.Netdev
	address netip.Prefix
	port    string // empty unless it is a fabric port's
}

func (j judge) subnetsShared() {
	ports := map[string]string{}
	for _, port := range j.rocePorts() {
		gid, _ := port.BestGID()
		switch {
		case port.NoRoCE:
		case port.GIDSlots == 0:
			j.skipPort(SubnetShared, port, "GID tables")
		case gid.Address.Is4() && gid.Netdev == "":
			j.skipPort(SubnetShared, port, "interface names for its GIDs")
		case gid.Address.Is4():
			ports[gid.Netdev] = port.Name()
		}
	}
	all := j.addressedInterfaces(ports)
	var reported []member
	for _, first := range all {
		if first.port == "" || slices.Contains(reported, first) {
			continue
		}
		others := lists.Filter(all, func(m member) bool {
			sameSubnet := m.address.Overlaps(first.address) && j.vrf(m) == j.vrf(first)
			return sameSubnet && m.netdev != first.netdev && !slices.Contains(reported, m)
		})
		if members := append([]member{first}, others...); len(others) > 0 {
			reported = append(reported, members...)
			j.judgeSubnet(members)
		}
	}
}

// addressedInterfaces leaves out host addresses (/32), which bring no subnet route, and interfaces
// stacked on a fabric port's, whose packets reach the same NIC.
func (j judge) addressedInterfaces(ports map[string]string) (members []member) {
	// A container's interface, such as a macvlan, shows only in the GID table of the port under it.
	inGIDTable := map[string]bool{}
	for _, port := range j.rocePorts() {
		for _, gid := range port.GIDs {
			inGIDTable[gid.Netdev] = true
		}
	}
	for i := range j.Node.Network.Netdevs {
		netdev := &j.Node.Network.Netdevs[i]
		stacked := ports[netdev.Name] == "" &&
			(inGIDTable[netdev.Name] || slices.ContainsFunc(netdev.Lower, func(name string) bool { return ports[name] != "" }))
		if netdev.AdminDown || netdev.OperState == "down" || netdev.Name == "lo" || stacked {
			continue
		}
		for _, address := range netdev.Addresses {
			if address.Addr().Is4() && !address.IsSingleIP() {
				members = append(members, member{netdev, address, ports[netdev.Name]})
			}
		}
	}
	return members
}

func (j judge) vrf(m member) string {
	if master := j.Node.Network.Netdev(m.netdev.Master); master != nil && master.VRF {
		return master.Name
	}
	return ""
}

func (j judge) sourceRouted(m member) bool {
	return slices.ContainsFunc(j.Node.Network.Rules, func(rule rdma.Rule) bool {
		selects := rule.From.Contains(m.address.Addr()) || rule.Netdev == m.netdev.Name
		return selects && slices.ContainsFunc(j.Node.Network.Routes, func(route rdma.Route) bool {
			return route.Table == rule.Table && route.Table != rdma.MainTable && route.Netdev == m.netdev.Name
		})
	})
}

// answersOnlyForItself reports whether an interface keeps quiet about the others' addresses.
// arp_filter asks the routing table, so it does that only with source routing.
func (j judge) answersOnlyForItself(m member) bool {
	const ownAddress, ownAddressAndSubnet, never = 1, 2, 8
	arp := m.netdev.ARP
	if arp == nil {
		return false
	}
	filtered := arp.Filter > 0 && (j.sourceRouted(m) || !j.Node.Network.Complete)
	return filtered || arp.Ignore == ownAddress || arp.Ignore == ownAddressAndSubnet || arp.Ignore == never
}

func (j judge) judgeSubnet(members []member) {
	var subjects, names, holders, answerForOthers, arpFix, routeFix []string
	for i, m := range members {
		name := m.netdev.Name
		if m.port != "" {
			subjects = append(subjects, m.port)
		}
		names = append(names, cmp.Or(m.port, name))
		holders = append(holders, name+" has "+m.address.String())
		if !j.answersOnlyForItself(m) {
			answerForOthers = append(answerForOthers, name)
			conf := "net.ipv4.conf." + strings.ReplaceAll(name, ".", "/")
			arpFix = append(arpFix, prose.Command("sysctl -w %s %s", conf+".arp_ignore=1", conf+".arp_announce=2"))
		}
		if j.Node.Network.Complete && m.port != "" && !j.sourceRouted(m) {
			table := strconv.Itoa(j.freeTable(i))
			routeFix = append(routeFix,
				prose.Command("ip route add %s dev %s table %s", m.address.Masked().String(), name, table),
				prose.Command("ip rule add from %s table %s", m.address.Addr().String(), table))
		}
	}
	severity, evidence := probe.Warn, []string{prose.List(holders) + "."}
	switch {
	case len(answerForOthers) == 0 && len(routeFix) == 0:
		return
	case len(answerForOthers) == 0:
		severity = probe.Info
		evidence = append(evidence, "ARP is set up for that, but there is no source routing, which rdma_cm and TCP need.")
	case members[0].netdev.ARP == nil:
		evidence = append(evidence, "The source has no ARP settings. By default each interface answers for the others' addresses.")
	default:
		evidence = append(evidence, "ARP requests for any of these addresses are answered on "+prose.List(answerForOthers)+".")
	}
	if j.Node.Network.PrefixesAssumed {
		evidence = append(evidence, "The source has no prefix lengths, so /24 is assumed.")
	}
	summary := fmt.Sprintf("%s share the subnet %s.", prose.List(names), members[0].address.Masked())
	fix := slices.Concat([]string{prose.Advice("Best, give each rail its own subnet. Otherwise, until the next boot:")}, arpFix, routeFix)
	j.add(SubnetShared.Finding(severity, summary, slices.Compact(subjects)...), evidence, fix...)
}

// freeTable returns the nth routing table that nothing uses.
func (j judge) freeTable(n int) int {
	for table := firstFixTable; ; table++ {
		if !slices.ContainsFunc(j.Node.Network.Routes, func(route rdma.Route) bool { return route.Table == table }) {
			if n == 0 {
				return table
			}
			n--
		}
	}
}
