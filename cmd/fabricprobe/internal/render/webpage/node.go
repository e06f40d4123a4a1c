package webpage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func portName(device string, port int) string { return fmt.Sprintf("%s:%d", device, port) }

func role(fabric bool) cell {
	if fabric {
		return text("fabric")
	}
	return graded("other", faint)
}

// portState raises the alarm only for a port that jobs are meant to use.
func portState(state string, active, fabric bool) cell {
	switch {
	case !fabric:
		return graded(state, faint)
	case active:
		return graded(state, good)
	default:
		return graded(state, bad)
	}
}

func addPorts(p *page, r *probe.Report) {
	if r.Node == nil {
		return
	}
	t := newTable("Port", "Role", "State", ">Rate", "Link", "PCI", ">NUMA", "Nearest GPU", "Interface", ">MTU", "Address", "Firmware")
	for _, port := range r.Node.Ports {
		gpu := known(port.GPU, func(index int) cell { return textf("GPU%d %s", index, port.GPUClass) })
		t.add(text(portName(port.Device, port.Port)), role(port.Fabric), portState(strings.ToLower(port.State), port.State == "ACTIVE", port.Fabric),
			known(port.RateGbps, linkRate), text(port.LinkLayer), text(port.PCI), known(port.NUMANode, number), gpu,
			text(port.Netdev), nonZero(port.NetdevMTU, number), portAddress(port), text(port.Firmware))
	}
	p.add("RDMA ports", block{Table: t})
}

func portAddress(port probe.Port) cell {
	i := slices.IndexFunc(port.GIDs, func(gid probe.GID) bool {
		return port.GIDIndex != nil && gid.Index == *port.GIDIndex && gid.Type != "IB"
	})
	if i < 0 {
		return when(port.LID != 0 && port.State == "ACTIVE", textf("LID %d", port.LID))
	}
	if gid := port.GIDs[i]; strings.HasPrefix(gid.Address, "fe80:") {
		return cell{Text: fmt.Sprintf("link-local, GID %d", gid.Index), Hint: gid.Address}
	}
	return textf("%s, GID %d", port.GIDs[i].Address, port.GIDs[i].Index)
}

func addMachine(p *page, r *probe.Report) {
	node := r.Node
	if node == nil {
		return
	}
	t := newTable("", "")
	fact := func(name string, value cell) {
		if value.Text != "" {
			t.add(graded(name, faint), sentence(value.Text))
		}
	}
	fact("Product", text(node.Product))
	fact("Platform", text(node.Platform))
	fact("CPUs", nonZero(node.CPUs, number))
	fact("NUMA nodes", nonZero(node.NUMANodes, number))
	fact("IOMMU", text(node.IOMMU))
	fact("GPUs", models(node.GPUs))
	fact("NICs", models(node.NICs))
	if driver := node.NVIDIA; driver != nil {
		fact("NVIDIA driver", text(strings.TrimSpace(driver.Version+" "+driver.Module)))
		fact("CUDA", text(driver.CUDA))
	}
	for _, component := range slices.Sorted(maps.Keys(node.Versions)) {
		fact(component, text(node.Versions[component]))
	}
	fact("Peer memory", list(node.PeerMemory))
	fact("Network plugins", list(node.NetPlugins))
	for _, process := range node.Limits {
		memlock := "unlimited"
		if process.MemlockBytes != nil {
			memlock = prose.Bytes(*process.MemlockBytes)
		}
		fact(process.Role+" memlock", text(memlock))
		fact(process.Role+" /dev/shm", when(process.ShmBytes > 0, text(prose.Bytes(process.ShmBytes))))
	}
	p.add("Machine", block{Table: t}, block{Heading: "GPUs, as the driver sees them", Table: gpuStates(node.GPUs)})
}

func gpuStates(gpus []probe.PCIDevice) *table {
	t := newTable(">Index", "PCI", "Model", ">Memory", ">BAR1", ">NVLinks up", "Fabric Manager", "Mode", "VBIOS")
	space := func(s probe.GPUSpace) cell { return text(prose.Bytes(s.TotalBytes)) }
	for _, gpu := range gpus {
		if gpu.GPUState != nil {
			t.add(number(gpu.Index), text(gpu.PCI), text(gpu.Model), known(gpu.Memory, space), known(gpu.BAR1, space),
				known(gpu.NVLinks, func(n probe.NVLinks) cell { return textf("%d of %d", n.Up, n.Total) }), text(gpu.Fabric), text(gpu.ComputeMode), text(gpu.VBIOS))
		}
	}
	return t
}

func models(devices []probe.PCIDevice) cell {
	names, groups := groupBy(devices, func(d probe.PCIDevice) string { return strings.TrimSpace(d.Model + " " + d.Link) })
	for i, name := range names {
		names[i] = fmt.Sprintf("%d × %s", len(groups[name]), name)
	}
	return list(names)
}

func addComparison(p *page, r *probe.Report) {
	c := r.Comparison
	if c == nil || len(c.Groups) == 0 {
		return
	}
	groups := newTable(">Group", ">Nodes", "Hosts", "Differs from "+c.Reference+" in", "NCCL_IB_HCA")
	var names, rails []string
	for i, group := range c.Groups {
		differs := graded(strings.Join(group.Differs, ", "), "prose "+poor)
		if i == 0 {
			differs = graded("nothing", faint)
		} else if len(group.Differs) == 0 {
			differs = graded("could not be compared in full", faint)
		}
		groups.add(number(i+1), number(len(group.Hosts)), list(group.Hosts), differs, sentence(group.NCCLIBHCA))
		names = append(names, fmt.Sprintf("Group %d: %s", i+1, prose.List(group.Hosts[:min(len(group.Hosts), 1)])))
	}
	reference := c.Groups[0].Rails
	for i := range reference {
		rails = append(rails, fmt.Sprint("Rail ", i))
	}
	if slices.ContainsFunc(c.Groups, func(group probe.NodeGroup) bool { return furtherPorts(group).Text != "" }) {
		rails = append(rails, "Further")
	}
	byRole := matrix(rails, names, func(rail, group int) cell {
		if rail == len(reference) {
			return furtherPorts(c.Groups[group])
		}
		return railInRole(c.Groups[group].Rails, rail, reference[rail])
	})
	p.add("Nodes compared", block{Table: groups}, block{
		Heading: "Rails, matched by role", Table: byRole,
		Legend: []cell{graded("another name, rate or subnet", poor), graded("down or missing", bad)},
	})
}

// furtherPorts lists those whose role the reference node lacks.
func furtherPorts(group probe.NodeGroup) cell {
	var ports []string
	for _, rail := range group.Rails {
		if rail.Rail == nil {
			ports = append(ports, rail.Port)
		}
	}
	return when(len(ports) > 0, graded(strings.Join(ports, ", "), poor))
}

func railInRole(rails []probe.Rail, position int, reference probe.Rail) cell {
	i := slices.IndexFunc(rails, func(rail probe.Rail) bool { return rail.Rail != nil && *rail.Rail == position })
	if i < 0 {
		return graded("none", bad)
	}
	rail := rails[i]
	if rail.Down {
		return graded(rail.Port+" · down", bad)
	}
	parts := slices.DeleteFunc([]string{rail.Port, nonZero(rail.RateGbps, linkRate).Text, rail.Subnet}, func(s string) bool { return s == "" })
	c := text(strings.Join(parts, " · "))
	if rail.Port != reference.Port || rail.RateGbps != reference.RateGbps || rail.Subnet != reference.Subnet {
		c.Class = poor
	}
	return c
}
