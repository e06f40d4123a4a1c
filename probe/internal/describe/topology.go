package describe

import (
	"maps"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
)

// Topology returns a node's tree and paths.
func Topology(node *facts.Node, l *topo.Layout) probe.Topology {
	return probe.Topology{Tree: branches(node, l), Paths: paths(l), NVLinks: nvlinks(&node.NVIDIA, l)}
}

// LayoutNotes say what the layout had to assume, and which of the user's names it could not use.
func LayoutNotes(l *topo.Layout, fabric facts.Fabric) (notes []string) {
	if !l.PortsKnown && !fabric.Named && len(l.FabricNICs()) < len(l.NICs) {
		notes = append(notes, "The source shows no RDMA ports, so the NICs with the fastest PCIe interface are taken as the fabric. "+
			"--fabric takes PCI addresses.")
	}
	for _, name := range fabric.Missing {
		if address, _ := pcie.ParseAddress(name); l.PortsKnown || l.Tree.Function(address) == nil {
			notes = append(notes, name+" is named as a fabric port, but the source has no such port.")
		}
	}
	return notes
}

func branches(node *facts.Node, l *topo.Layout) []probe.PCIFunction {
	entries := map[pcie.Address]*probe.PCIFunction{}
	add := func(f *pcie.Function, role probe.PCIRole) *probe.PCIFunction {
		for _, step := range l.Tree.Lineage(f) {
			if entries[step.Address] == nil {
				entries[step.Address] = describeFunction(l, step)
			}
		}
		entry := entries[f.Address]
		entry.Role, entry.CPUs = role, localCPUs(node, f)
		return entry
	}
	for i, nic := range l.BestNICs() {
		entry := add(l.GPUs[i].Function, probe.PCIGPU)
		entry.Name = l.GPUs[i].Label
		if nic != nil {
			entry.BestNIC = string(nic.Address)
		}
	}
	for _, nic := range l.NICs {
		entry := add(nic.Function, probe.PCINIC)
		entry.Name, entry.Fabric = nic.Label, nic.Fabric
	}
	for _, f := range l.Tree.DataDirect() {
		add(f, probe.PCIDataDirect)
	}
	tree := make([]probe.PCIFunction, 0, len(entries))
	for _, address := range slices.SortedFunc(maps.Keys(entries), pcie.Address.Compare) {
		tree = append(tree, *entries[address])
	}
	return tree
}

func describeFunction(l *topo.Layout, f *pcie.Function) *probe.PCIFunction {
	entry := &probe.PCIFunction{Address: string(f.Address), Role: probe.PCIBridge, Model: f.Model(), NUMA: f.NUMA}
	if parent := l.Tree.Parent(f); parent != nil {
		entry.Parent = string(parent.Address)
	}
	switch f.Type {
	case pcie.RootPort:
		entry.Role, entry.ACS = probe.PCIRootPort, string(f.ACSState())
	case pcie.DownstreamPort:
		entry.Role, entry.ACS = probe.PCISwitchPort, string(f.ACSState())
	case pcie.UpstreamPort:
		entry.Role, entry.Link = probe.PCISwitch, describeLink(l, f)
	default:
		entry.Link = describeLink(l, f)
	}
	return entry
}

func describeLink(l *topo.Layout, f *pcie.Function) *probe.PCILink {
	path := l.Tree.HostPath(f)
	if len(path.Hops) == 0 || path.Hops[0].Device != l.Tree.Card(f) || !path.Hops[0].Current().Known() {
		return nil
	}
	hop := path.Hops[0]
	link := &probe.PCILink{Current: hop.Current().String(), Working: hop.Working().String(), Gbps: prose.Tenths(hop.Gbps(path.Payload))}
	if hop.Capable().Known() {
		link.Capable = hop.Capable().String()
	}
	return link
}

func localCPUs(node *facts.Node, f *pcie.Function) string {
	if f.CPUs != "" || f.NUMA == nil {
		return f.CPUs
	}
	numa, _ := lists.Find(node.CPU.Nodes, func(n affinity.Node) bool { return n.ID == *f.NUMA })
	return numa.CPUs.String()
}

func paths(l *topo.Layout) []probe.PCIPath {
	devices := slices.Concat(l.GPUs, l.NICs)
	paths := make([]probe.PCIPath, 0, len(devices)*len(devices)/2)
	for i, a := range devices {
		for _, b := range devices[i+1:] {
			if path := l.Tree.Path(a.Function, b.Function); path.Distance != pcie.Unplaced {
				paths = append(paths, describePath(a, b, path))
			}
		}
	}
	return paths
}

func nvlinks(nvidia *facts.NVIDIA, l *topo.Layout) []probe.NVLinkPath {
	if !nvidia.Listed {
		return nil
	}
	paths := []probe.NVLinkPath{}
	for i, a := range l.GPUs {
		for _, b := range l.GPUs[i+1:] {
			if links := nvidia.NVLinks(a.Address, b.Address); links > 0 {
				gbps := prose.Tenths(nvidia.NVLinkGbps(a.Address, b.Address))
				paths = append(paths, probe.NVLinkPath{A: string(a.Address), B: string(b.Address), Links: links, Gbps: gbps})
			}
		}
	}
	return paths
}

func describePath(a, b *topo.Device, path pcie.Path) probe.PCIPath {
	entry := probe.PCIPath{A: string(a.Address), B: string(b.Address), Class: path.Distance.String(), ACS: string(path.ACS())}
	entry.Redirecting = facts.Addresses(path.Redirecting())
	if gbps, limit := path.Ceiling(); gbps > 0 {
		entry.CeilingGbps, entry.LimitedBy = new(prose.Tenths(gbps)), string(limit.Device.Address)
	}
	return entry
}
