package pasted

import (
	"net/netip"
	"slices"
	"strings"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The tools that show a host's interfaces, modules, CPUs and limits.
var (
	_ = add(format{name: "ip addr", marks: []string{"> mtu ", " UP ", " UNKNOWN "}, provides: facts.PartNetwork, parse: parseAddresses})
	_ = add(format{name: "lsmod", marks: []string{"ib_core", "nvidia_uvm", "_peer"}, provides: facts.PartHost, parse: parseModules})
	_ = add(format{name: "numactl", marks: []string{" cpus: "}, provides: facts.PartCPUs, parse: parseNumactl})
	_ = add(format{name: "ulimit", marks: []string{"max locked memory  "}, provides: facts.PartProcesses, parse: parseUlimit})
)

var (
	longInterface  = pattern.New(`\b(\d+): ([\w.-]+)(?:@[\w.-]+)?: <([\w,-]*)> mtu (\d+)[^\n]{0,80}? state (\w+)`)
	briefInterface = pattern.New(`(?m)(?:^|\s)([a-z][\w.-]*)(?:@[\w.-]+)? +(UP|DOWN|UNKNOWN)\b((?: +[0-9a-f:.]+/\d+)*)`)
	inet           = pattern.New(`\binet6? ([0-9a-f:.]+/\d+)`)
)

func parseAddresses(text string) ([]listing, error) {
	add := func(node *facts.Node, netdev rdma.Netdev, addresses []string) {
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address); err == nil && prefix.Addr().IsLinkLocalUnicast() {
				netdev.LinkLocal = append(netdev.LinkLocal, prefix)
			} else if err == nil {
				netdev.Addresses = append(netdev.Addresses, prefix)
			}
		}
		node.Network.Netdevs = append(node.Network.Netdevs, netdev)
	}
	if long := longInterface.Sections(text, 2048); len(long) > 0 {
		return eachRun(runs(long, firstGroup), func(node *facts.Node, m pattern.Match) {
			add(node, rdma.Netdev{
				Index: m.Int(1), Name: m.Groups[2], MTU: m.Int(4), OperState: strings.ToLower(m.Groups[5]),
				AdminDown: !slices.Contains(strings.Split(m.Groups[3], ","), "UP"),
			}, lists.Map(inet.All(text[m.Start:m.End]), firstGroup))
		}), nil
	}
	// Prose has such words too, but not with an address.
	brief := lists.Filter(runs(briefInterface.All(text), firstGroup), func(run []pattern.Match) bool {
		return slices.ContainsFunc(run, func(m pattern.Match) bool { return m.Groups[3] != "" })
	})
	return eachRun(brief, func(node *facts.Node, m pattern.Match) {
		netdev := rdma.Netdev{Index: len(node.Network.Netdevs) + 1, Name: m.Groups[1], OperState: strings.ToLower(m.Groups[2])}
		add(node, netdev, strings.Fields(m.Groups[3]))
	}), nil
}

var moduleRow = pattern.New(`\b(nvidia_peermem|nv_peer_mem|nvidia_uvm|ib_core|mlx5_ib) +\d{4,} +\d+\b`)

func parseModules(text string) ([]listing, error) {
	return eachRun(runs(moduleRow.All(text), firstGroup), func(node *facts.Node, m pattern.Match) {
		// Only a listing with its heading is whole, and so can show that a module is absent.
		modules := &node.Host.PeerMemory
		if modules.Known = modules.Known || strings.Contains(text, "Size  Used by"); strings.Contains(m.Groups[1], "peer") {
			modules.Known, modules.List = true, append(modules.List, m.Groups[1])
		}
	}), nil
}

var numaRow = pattern.New(`node (\d+) cpus:((?: \d+)+)`)

func parseNumactl(text string) ([]listing, error) {
	return eachRun(runs(numaRow.All(text), firstGroup), func(node *facts.Node, m pattern.Match) {
		cpus, _ := affinity.ParseList(strings.Join(strings.Fields(m.Groups[2]), ","))
		node.CPU.Online, node.CPU.Nodes = node.CPU.Online.Union(cpus), append(node.CPU.Nodes, affinity.Node{ID: m.Int(1), CPUs: cpus})
	}), nil
}

var lockedMemory = pattern.New(`(max locked memory) +\(kbytes, -l\) (\d{1,12}|unlimited)`)

func parseUlimit(text string) ([]listing, error) {
	return eachRun(runs(lockedMemory.All(text), firstGroup), func(node *facts.Node, m pattern.Match) {
		limit := int64(m.Int(2)) << 10
		if m.Groups[2] == "unlimited" {
			limit = facts.Unlimited
		}
		node.Processes = []facts.Process{{Role: facts.RoleUser, Command: "a shell", Memlock: limit, MemlockHard: limit}}
	}), nil
}
