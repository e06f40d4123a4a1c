package describe

import (
	"slices"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
)

// Node returns a node's inventory for a report.
func Node(node *facts.Node, fabric facts.Fabric) *probe.Node {
	host, tree := node.Host, fabric.Tree()
	described := &probe.Node{
		Origin: string(node.Origin), Product: host.Product, Platform: string(host.Platform), IOMMU: string(host.IOMMU),
		CPUs: node.CPU.Online.Len(), NUMANodes: len(node.CPU.NodesOf(node.CPU.Online)),
		Versions: host.Versions, PeerMemory: host.PeerMemory.List, NetPlugins: host.NetPlugins.List,
		NVIDIA: describeNVIDIA(&node.NVIDIA), GPUs: describeGPUs(&node.NVIDIA, tree),
		NICs: describeFunctions(tree, tree.NICs()), Ports: []probe.Port{},
	}
	for _, port := range node.Ports(tree) {
		chosen := slices.ContainsFunc(fabric.Ports, func(p facts.Port) bool { return p.Port == port.Port })
		described.Ports = append(described.Ports, describePort(node, port, chosen))
	}
	for _, process := range node.Processes {
		limits := probe.ProcessLimits{Role: string(process.Role), PID: process.PID, Command: process.Command, ShmBytes: process.ShmBytes}
		if process.Memlock != facts.Unlimited && !process.IPCLock {
			limits.MemlockBytes = new(process.Memlock)
		}
		described.Limits = append(described.Limits, limits)
	}
	return described
}

func describeFunctions(tree *pcie.Tree, functions []*pcie.Function) []probe.PCIDevice {
	devices := make([]probe.PCIDevice, len(functions))
	for i, function := range functions {
		devices[i] = probe.PCIDevice{PCI: string(function.Address), Model: function.Model()}
		if link := facts.OwnLink(tree, function); link.Known() {
			devices[i].Link = link.String()
		}
	}
	return devices
}

func describePort(node *facts.Node, port facts.Port, fabric bool) probe.Port {
	device := port.Device
	described := probe.Port{
		Device: device.Name, Port: port.Number, Fabric: fabric, State: port.State, LinkLayer: port.LinkLayer,
		PCI: device.PCI, CPUs: device.LocalCPUs, Firmware: device.Firmware, Netdev: port.Netdev, LID: int(port.LID),
	}
	if port.LinkUp() && port.RateGbps > 0 {
		described.RateGbps = new(port.RateGbps)
	}
	if device.NUMANode >= 0 {
		described.NUMANode = new(device.NUMANode)
	}
	if port.GPU >= 0 {
		described.GPU, described.GPUClass = new(port.GPU), port.Distance.String()
	}
	if netdev := node.Network.Netdev(port.Netdev); netdev != nil {
		described.NetdevMTU = netdev.MTU
	}
	if best, ok := port.BestGID(); ok {
		described.GIDIndex = new(best.Index)
	}
	for _, gid := range port.GIDs {
		described.GIDs = append(described.GIDs,
			probe.GID{Index: gid.Index, Address: gid.Address.String(), Type: string(gid.Type), Netdev: gid.Netdev})
	}
	return described
}
