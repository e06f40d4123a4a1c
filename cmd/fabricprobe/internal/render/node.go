package render

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func init() { sections = append(sections, printInventory) }

func printInventory(p *page, r *probe.Report) {
	if r.Node != nil {
		printPorts(p, r.Node.Ports)
		printGPUs(p, r.Node)
		printMachine(p, r.Node)
	}
	if r.Comparison != nil && r.Fleet == nil {
		printComparison(p, r.Comparison)
	}
}

func printPorts(p *page, ports []probe.Port) {
	if len(ports) == 0 {
		return
	}
	p.heading("RDMA ports (* fabric)")
	rows := make([][]string, len(ports))
	for i, port := range ports {
		name, state := "  ", strings.ToLower(port.State)
		if port.Fabric {
			name = "* "
			if port.State != "ACTIVE" {
				state = p.bad(state)
			}
		}
		rate, numa, gpu := "", "", ""
		if port.RateGbps != nil {
			rate = fmt.Sprintf("%g Gb/s", *port.RateGbps)
		}
		if port.NUMANode != nil {
			numa = strconv.Itoa(*port.NUMANode)
		}
		if port.GPU != nil {
			gpu = fmt.Sprintf("%d %s", *port.GPU, port.GPUClass)
		}
		name += fmt.Sprintf("%s:%d", port.Device, port.Port)
		layer := strings.NewReplacer("InfiniBand", "IB", "Ethernet", "Eth").Replace(port.LinkLayer)
		rows[i] = []string{name, state, rate, layer, port.PCI, numa, gpu, describePortAddress(port)}
	}
	p.table([]string{"  Port", "State", ">Rate", "Link", "PCI", ">NUMA", "GPU", "Address"}, rows)
}

func describePortAddress(port probe.Port) string {
	if port.LID != 0 && port.State == "ACTIVE" {
		return strings.TrimSpace(fmt.Sprintf("LID %d %s", port.LID, port.Netdev))
	}
	for _, gid := range port.GIDs {
		if port.GIDIndex != nil && gid.Index == *port.GIDIndex && gid.Type != "IB" {
			address := gid.Address
			if strings.HasPrefix(address, "fe80:") {
				address = "link-local"
			}
			return strings.TrimSpace(fmt.Sprintf("GID %d %s %s", gid.Index, address, gid.Netdev))
		}
	}
	return port.Netdev
}

func printMachine(p *page, node *probe.Node) {
	var versions, limits []string
	for _, component := range slices.Sorted(maps.Keys(node.Versions)) {
		versions = append(versions, component+" "+node.Versions[component])
	}
	for _, process := range node.Limits {
		limits = append(limits, describeLimits(process))
	}
	rows := slices.DeleteFunc([][2]string{
		{"Host", describeHost(node)},
		{"GPUs", countModels(node.GPUs)},
		{"NICs", countModels(node.NICs)},
		{"Software", strings.Join(slices.Concat(versions, node.PeerMemory, node.NetPlugins), ", ")},
		{"Limits", strings.Join(limits, "; ")},
	}, func(row [2]string) bool { return row[1] == "" })
	if len(rows) > 0 {
		p.heading("Machine")
	}
	for _, row := range rows {
		p.wrap("  "+p.dim(fmt.Sprintf("%-10s", row[0])), row[1])
	}
}

func describeHost(node *probe.Node) string {
	parts := []string{node.Product, strings.NewReplacer("bare-metal", "bare metal", "vm", "virtual machine").Replace(node.Platform)}
	if node.CPUs > 0 {
		parts = append(parts, prose.Count(node.CPUs, "CPU"))
	}
	if node.NUMANodes > 0 {
		parts = append(parts, prose.Count(node.NUMANodes, "NUMA node"))
	}
	if node.IOMMU != "" {
		parts = append(parts, "IOMMU "+node.IOMMU)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// countModels returns such as "8 x H100 (Gen5 x16)".
func countModels(devices []probe.PCIDevice) string {
	var kinds []string
	counts := map[string]int{}
	for _, device := range devices {
		kind := device.Model
		if device.Link != "" {
			kind += " (" + device.Link + ")"
		}
		if counts[kind]++; counts[kind] == 1 {
			kinds = append(kinds, kind)
		}
	}
	for i, kind := range kinds {
		kinds[i] = fmt.Sprintf("%d x %s", counts[kind], kind)
	}
	return strings.Join(kinds, ", ")
}

func describeLimits(process probe.ProcessLimits) string {
	text := process.Role + " memlock unlimited"
	if process.MemlockBytes != nil {
		text = process.Role + " memlock " + prose.Bytes(*process.MemlockBytes)
	}
	if process.ShmBytes > 0 {
		text += ", /dev/shm " + prose.Bytes(process.ShmBytes)
	}
	return text
}
