package document

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func (b *builder) node(r *probe.Report) {
	if r.Node == nil {
		return
	}
	b.tableSection("RDMA ports", "RDMA ports (* fabric)", Grid, lists.Map(r.Node.Ports, portRow))
	b.gpus(r.Node)
	b.health(r.Node)
	b.machine(r.Node)
}

func portRow(port probe.Port) row {
	star := cmp.Or(when(port.Fabric, "* "), "  ")
	return row{
		left("  Port", star+portName(port.Device, port.Port)),
		left("State", toned(when(port.Fabric && port.State != "ACTIVE", Bad), strings.ToLower(port.State))),
		right("Rate", known(port.RateGbps, linkRate)),
		left("Link", strings.NewReplacer("InfiniBand", "IB", "Ethernet", "Eth").Replace(port.LinkLayer)),
		left("PCI", port.PCI), right("NUMA", known(port.NUMANode, strconv.Itoa)),
		left("GPU", known(port.GPU, func(index int) string { return fmt.Sprint(index, " ", port.GPUClass) })),
		left("Address", portAddress(port)), left("Interface", port.Netdev).pageOnly(),
		right("MTU", when(port.NetdevMTU != 0, cell(port.NetdevMTU))).pageOnly(), left("Firmware", port.Firmware).pageOnly(),
		left("QoS", port.QoS).pageOnly(), left("FEC", port.FEC).pageOnly(), left("Transceiver", transceiver(port.Optics)).pageOnly(),
	}
}

func portAddress(port probe.Port) Cell {
	if port.LID != 0 && port.State == "ACTIVE" {
		return cell(strings.TrimSpace(fmt.Sprintf("LID %d %s", port.LID, port.Netdev)))
	}
	for _, gid := range port.GIDs {
		if port.GIDIndex != nil && gid.Index == *port.GIDIndex && gid.Type != "IB" {
			hint := when(strings.HasPrefix(gid.Address, "fe80:"), gid.Address)
			address := cmp.Or(when(hint != "", "link-local"), gid.Address)
			return Cell{Text: strings.TrimSpace(fmt.Sprintf("GID %d %s %s", gid.Index, address, gid.Netdev)), Hint: hint}
		}
	}
	return cell(port.Netdev)
}

// gpus shows what NVML said. Without it, the line under Machine says all that is known.
func (b *builder) gpus(node *probe.Node) {
	if !slices.ContainsFunc(node.GPUs, func(gpu probe.PCIDevice) bool { return gpu.GPUState != nil }) {
		return
	}
	space := func(s probe.GPUSpace) string { return prose.Bytes(s.TotalBytes) }
	var rows []row
	for i, gpu := range node.GPUs {
		state, remarks := orZero(gpu.GPUState), toned(Faint, "not read")
		if gpu.GPUState != nil {
			remarks = cell(gpuRemarks(state))
		}
		rows = append(rows, row{
			left("GPU", fmt.Sprint("GPU", i)), right("Index", when(gpu.GPUState != nil, cell(state.Index))).pageOnly(),
			left("PCI", gpu.PCI), left("Model", gpu.Model).pageOnly(),
			left("Link now", when(state.Gen > 0 && state.Width > 0, fmt.Sprintf("Gen%d x%d", state.Gen, state.Width))),
			right("Replays", known(state.Replays, strconv.Itoa)),
			right("Memory", known(state.Memory, space)).pageOnly(), right("BAR1", known(state.BAR1, space)),
			right("NVLinks", known(state.NVLinks, func(n probe.NVLinks) string { return fmt.Sprintf("%d/%d", n.Up, n.Total) })),
			left("Fabric", state.Fabric), left("Mode", state.ComputeMode).pageOnly(), left("VBIOS", state.VBIOS).pageOnly(),
			left("State", remarks),
		})
	}
	b.tableSection("GPUs", "GPUs"+when(orZero(node.NVIDIA).Version != "", " ("+known(node.NVIDIA, driverName)+")"), Grid, rows)
}

func driverName(driver probe.NVIDIADriver) string {
	return strings.TrimSpace(driver.Module+" driver "+driver.Version) + when(driver.CUDA != "", ", CUDA "+driver.CUDA)
}

func gpuRemarks(gpu probe.GPUState) string {
	remarks := []string{when(orZero(gpu.MIG), "MIG")}
	for _, mode := range []string{gpu.Virtualization, gpu.ComputeMode} {
		remarks = append(remarks, when(mode != "none" && mode != "default", mode))
	}
	if len(gpu.PIDs) == 1 {
		remarks = append(remarks, fmt.Sprint("process ", gpu.PIDs[0]))
	} else if len(gpu.PIDs) > 1 {
		remarks = append(remarks, fmt.Sprint(len(gpu.PIDs), " processes"))
	}
	return joinNonEmpty(", ", remarks...)
}

func (b *builder) machine(node *probe.Node) {
	var rows []row
	fact := func(name, text string) {
		if text != "" {
			rows = append(rows, labelled(toned(Faint, fmt.Sprintf("%-10s", name)), text))
		}
	}
	versions := lists.Map(slices.Sorted(maps.Keys(node.Versions)), func(name string) string { return name + " " + node.Versions[name] })
	fact("Host", joinNonEmpty(", ",
		node.Product, strings.NewReplacer("bare-metal", "bare metal", "vm", "virtual machine").Replace(node.Platform),
		when(node.CPUs > 0, prose.Count(node.CPUs, "CPU")), when(node.NUMANodes > 0, prose.Count(node.NUMANodes, "NUMA node")),
		when(node.IOMMU != "", "IOMMU "+node.IOMMU)))
	fact("GPUs", countModels(node.GPUs))
	fact("NICs", countModels(node.NICs))
	fact("NVIDIA", when(b.onPage(), known(node.NVIDIA, driverName)))
	fact("Software", strings.Join(slices.Concat(versions, node.PeerMemory, node.NetPlugins), ", "))
	fact("Limits", strings.Join(lists.Map(node.Limits, processLimits), "; "))
	b.tableSection("Machine", "Machine", Labelled, rows)
}

// countModels returns such as "8 x H100 (Gen5 x16)".
func countModels(devices []probe.PCIDevice) string {
	kind := func(d probe.PCIDevice) string { return d.Model + when(d.Link != "", " ("+d.Link+")") }
	count := func(alike []probe.PCIDevice) string { return fmt.Sprintf("%d x %s", len(alike), kind(alike[0])) }
	return strings.Join(lists.Map(lists.GroupBy(devices, kind), count), ", ")
}

func processLimits(process probe.ProcessLimits) string {
	memlock := cmp.Or(known(process.MemlockBytes, prose.Bytes), "unlimited")
	return process.Role + " memlock " + memlock + when(process.ShmBytes > 0, ", /dev/shm "+prose.Bytes(process.ShmBytes))
}
