// Package describe turns facts into the report's tables and notes. It judges nothing.
package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// ifKnown returns nil, which a report leaves out or shows as null, for a value that is not known.
func ifKnown[T any](known bool, value T) *T {
	if !known {
		return nil
	}
	return &value
}

// Node returns a node's inventory for a report.
func Node(node *facts.Node, fabric facts.Fabric) *probe.Node {
	host, tree := node.Host, fabric.Tree()
	described := &probe.Node{
		Origin: string(node.Origin), Product: host.Product, Platform: string(host.Platform), IOMMU: string(host.IOMMU),
		CPUs: node.CPU.Online.Len(), NUMANodes: len(node.CPU.NodesOf(node.CPU.Online)),
		Versions: host.Versions, PeerMemory: host.PeerMemory.List, NetPlugins: host.NetPlugins.List,
		NVIDIA: describeNVIDIA(&node.NVIDIA), GPUs: describeGPUs(&node.NVIDIA, tree),
		NICs: describeFunctions(tree, tree.NICs()), Ports: []probe.Port{}, KernelEvents: describeKernelEvents(node),
	}
	for _, port := range node.Ports(tree) {
		chosen := slices.ContainsFunc(fabric.Ports, func(p facts.Port) bool { return p.Port == port.Port })
		described.Ports = append(described.Ports, describePort(node, port, chosen))
	}
	for _, process := range node.Processes {
		limits := probe.ProcessLimits{Role: string(process.Role), PID: process.PID, Command: process.Command, ShmBytes: process.ShmBytes}
		limits.MemlockBytes = ifKnown(process.Memlock != facts.Unlimited && !process.IPCLock, process.Memlock)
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
		RateGbps: ifKnown(port.LinkUp() && port.RateGbps > 0, port.RateGbps), NUMANode: ifKnown(device.NUMANode >= 0, device.NUMANode),
	}
	if port.GPU >= 0 {
		described.GPU, described.GPUClass = new(port.GPU), port.Distance.String()
	}
	if netdev := node.Network.Netdev(port.Netdev); netdev != nil {
		described.NetdevMTU = netdev.MTU
	}
	described.Counters = maps.Clone(port.Counters)
	trouble := lists.Map(rdma.CountersOf(rdma.TroubleKinds), func(c rdma.Counter) string { return c.Name })
	maps.DeleteFunc(described.Counters, func(name string, _ uint64) bool { return !slices.Contains(trouble, name) })
	describeEthernet(&node.Network, &described)
	if best, ok := port.BestGID(); ok {
		described.GIDIndex = new(best.Index)
	}
	described.GIDs = lists.Map(port.GIDs, func(gid rdma.GID) probe.GID {
		return probe.GID{Index: gid.Index, Address: gid.Address.String(), Type: string(gid.Type), Netdev: gid.Netdev}
	})
	return described
}

func describeNVIDIA(nvidia *facts.NVIDIA) *probe.NVIDIADriver {
	driver := probe.NVIDIADriver{Version: nvidia.Driver.Version, CUDA: nvidia.Driver.CUDA, Module: string(nvidia.Flavour)}
	return ifKnown(driver != probe.NVIDIADriver{}, driver)
}

// describeGPUs adds NVML's account to that of the PCI bus.
func describeGPUs(nvidia *facts.NVIDIA, tree *pcie.Tree) []probe.PCIDevice {
	devices := describeFunctions(tree, tree.GPUs())
	for i := range devices {
		if gpu := nvidia.GPU(pcie.Address(devices[i].PCI)); gpu != nil && gpu.Failure == "" {
			devices[i].Model, devices[i].GPUState = cmp.Or(gpu.Model, devices[i].Model), describeGPU(gpu)
		}
	}
	// Pasted output of nvidia-smi may come with no listing of the bus.
	for i, gpu := range nvidia.GPUs {
		if gpu.Address != "" && gpu.Failure == "" && tree.Function(pcie.Address(gpu.Address)) == nil {
			devices = append(devices, probe.PCIDevice{PCI: gpu.Address, Model: gpu.Model, GPUState: describeGPU(&nvidia.GPUs[i])})
		}
	}
	return devices
}

func describeGPU(gpu *gpuinfo.GPU) *probe.GPUState {
	state := &probe.GPUState{
		Index: gpu.Index, UUID: gpu.UUID, VBIOS: gpu.VBIOS,
		Gen: gpu.Link.Gen, Width: gpu.Link.Width, MaxGen: gpu.Link.MaxGen, MaxWidth: gpu.Link.MaxWidth, Replays: gpu.Replays,
		Memory: describeSpace(gpu.Memory), BAR1: describeSpace(gpu.BAR1), Fabric: string(gpu.Fabric.State),
		MIG: gpu.MIG, Virtualization: string(gpu.Virtualization), ComputeMode: gpu.ComputeMode, PIDs: gpu.PIDs,
		Health: describeHealth(gpu.Health),
	}
	if gpu.Fabric.Error != "" {
		state.Fabric = "failed"
	}
	if len(gpu.NVLinks) > 0 {
		state.NVLinks = &probe.NVLinks{Up: facts.NVLinksUp(gpu), Total: len(gpu.NVLinks)}
	}
	return state
}

func describeSpace(space *gpuinfo.Space) *probe.GPUSpace {
	if space == nil {
		return nil
	}
	return &probe.GPUSpace{TotalBytes: space.Total, UsedBytes: space.Used}
}

// Notes say what was picked and assumed in judging a node.
func Notes(node *facts.Node, fabric facts.Fabric) (notes []string) {
	notes = podNotes(node, fabric)
	if job := node.Job(); job != nil {
		notes = append(notes, fmt.Sprintf("Devices, GIDs, libraries and limits are as process %d (%s) sees them.", job.PID, job.Command))
	}
	switch {
	case len(fabric.Ports) > 0 && fabric.Named:
		notes = append(notes, fmt.Sprintf("The fabric ports are %s, as named.", prose.List(facts.PortNames(fabric.Ports))))
	case len(fabric.Ports) > 0:
		notes = append(notes, fmt.Sprintf("The fabric ports are %s. --fabric names others.", fabric.Why))
	case len(node.RDMA) == 0 && node.Has(facts.PartRDMA):
		notes = append(notes, "There is no RDMA device, so traffic between nodes would go over TCP or another kind of network.")
	}
	identified := len(node.PCI.DeadEnds) == 0 &&
		!slices.ContainsFunc(node.PCI.Functions, func(f pcie.Function) bool { return f.Unidentified() })
	if tree := fabric.Tree(); node.Has(facts.PartPCI) && identified && len(tree.GPUs())+len(tree.NICs())+len(node.RDMA) == 0 {
		notes = append(notes, fmt.Sprintf("Of %s, none is a GPU or an RDMA-capable NIC, so there is little to judge.",
			prose.Count(node.PCI.Total, "PCI function")))
	}
	if len(node.RDMA) == 0 && node.Access.LibraryError != "" {
		notes = append(notes, node.Access.LibraryError+".")
	}
	if dropped := node.KernelLog.Dropped; dropped > 0 {
		notes = append(notes, fmt.Sprintf("The kernel log has more events than are kept. The least serious, on %s, are left out.",
			prose.Count(dropped, "line")))
	}
	if node.Network.PrefixesAssumed {
		notes = append(notes, "The source has addresses but no prefixes or routes, so /24 and no routing between subnets are assumed.")
	}
	return append(notes, ListingNotes(node)...)
}
