package webpage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/probe"
)

// deepestBranch bounds the nesting that an edited report claims.
const deepestBranch = 32

// treeGroup is the branches of one NUMA node.
type treeGroup struct {
	Title    string
	Branches []*branch
}

type branch struct {
	probe.PCIFunction
	// Class grades the function after the worst finding about it.
	Class string
	Speed string
	Marks []cell
	Below []*branch
	depth int
}

// Port reports whether the function only leads to what is plugged into it.
func (b *branch) Port() bool { return b.Role == probe.PCIRootPort || b.Role == probe.PCISwitchPort }

func addTopology(p *page, r *probe.Report) {
	if len(r.Tree) == 0 {
		if r.Command == "topo" {
			p.add("PCIe tree", block{Text: "The source shows no GPU or RDMA NIC in a PCIe tree."})
		}
		return
	}
	byAddress, tops := map[string]*branch{}, []*branch{}
	var gpus, nics []*branch
	for _, f := range r.Tree {
		b := newBranch(f)
		// Taking only a parent that came earlier keeps an edited report from looping.
		if parent := byAddress[f.Parent]; parent != nil && parent.depth < deepestBranch {
			b.depth, parent.Below = parent.depth+1, append(parent.Below, b)
		} else {
			tops = append(tops, b)
		}
		byAddress[f.Address] = b
		switch f.Role {
		case probe.PCIGPU:
			gpus = append(gpus, b)
		case probe.PCINIC:
			nics = append(nics, b)
		}
	}
	markFindings(byAddress, r)
	p.add("PCIe tree", block{Tree: byNUMANode(tops)})

	paths := map[[2]string]probe.PCIPath{}
	for _, path := range r.Paths {
		paths[[2]string{path.A, path.B}], paths[[2]string{path.B, path.A}] = path, path
	}
	if len(paths) > 0 {
		p.add("Paths", pathMatrix(gpus, nics, paths, r.NVLinks), bestNICs(gpus, byAddress, paths))
	}
}

func newBranch(f probe.PCIFunction) *branch {
	b := &branch{PCIFunction: f}
	if link := f.Link; link != nil {
		b.Speed = fmt.Sprintf("%s · %.0f Gb/s", link.Working, link.Gbps)
		if link.Capable != "" && link.Capable != link.Working {
			b.Marks = append(b.Marks, graded("capable of "+link.Capable, faint))
		}
		if link.Current != link.Working {
			b.Marks = append(b.Marks, graded("idling at "+link.Current, faint))
		}
	}
	if f.Role == probe.PCINIC && !f.Fabric {
		b.Marks = append(b.Marks, graded("not fabric", faint))
	}
	return b
}

// markFindings puts each fault on the functions that it blames, by address or by RDMA port.
func markFindings(byAddress map[string]*branch, r *probe.Report) {
	addresses := map[string]string{}
	if r.Node != nil {
		for _, port := range r.Node.Ports {
			addresses[portName(port.Device, port.Port)] = port.PCI
		}
	}
	for i, f := range r.Findings {
		_, what, _ := strings.Cut(f.Rule, ".")
		for _, subject := range f.Subjects {
			b := byAddress[cmp.Or(addresses[subject], subject)]
			if b == nil || f.Severity == probe.Info || slices.ContainsFunc(b.Marks, func(c cell) bool { return c.Text == what }) {
				continue
			}
			b.Class = cmp.Or(b.Class, string(f.Severity)) // The worst findings come first.
			b.Marks = append(b.Marks, cell{Text: what, Class: string(f.Severity), Hint: f.Summary, Anchor: findingID(i)})
		}
	}
}

func byNUMANode(tops []*branch) []treeGroup {
	titles, branches := groupBy(tops, func(b *branch) string {
		return known(b.NUMA, func(node int) cell { return textf("NUMA node %d", node) }).Text
	})
	groups := make([]treeGroup, len(titles))
	for i, title := range titles {
		if groups[i] = (treeGroup{title, branches[title]}); title == "" && len(titles) > 1 {
			groups[i].Title = "No NUMA node"
		}
	}
	return groups
}

func pathMatrix(gpus, nics []*branch, paths map[[2]string]probe.PCIPath, nvlinks []probe.NVLinkPath) block {
	joined, about := map[[2]string]probe.NVLinkPath{}, "The PCIe path between each two devices. NVLink is not shown."
	for _, link := range nvlinks {
		joined[[2]string{link.A, link.B}], joined[[2]string{link.B, link.A}] = link, link
		about = "The path between each two devices. NV18 is 18 NVLinks, and the rest are PCIe."
	}
	rows, columns := slices.Concat(gpus, nics), gpus
	if len(gpus) == 0 {
		columns = nics
	}
	names := func(devices []*branch) (names []string) {
		for _, device := range devices {
			names = append(names, device.Name)
		}
		return names
	}
	return block{
		Table: matrix(names(rows), names(columns), func(i, j int) cell {
			ends := [2]string{rows[i].Address, columns[j].Address}
			path, placed := paths[ends]
			if link, ok := joined[ends]; ok {
				return graded(fmt.Sprint("NV", link.Links), "info")
			}
			if !placed {
				return when(rows[i] != columns[j], cell{Text: "?", Class: faint, Hint: "not in the source"})
			}
			return pathCell(path)
		}),
		Legend: []cell{
			graded("PIX: one switch or card", "heat3"), graded("PXB: several switches", "heat2"), graded("PHB: one host bridge", "heat1"),
			text("NODE: one NUMA node"), graded("SYS: across NUMA nodes", faint), graded("*: ACS redirects", poor),
		},
		Text: about,
	}
}

func pathCell(path probe.PCIPath) cell {
	c := cell{Text: path.Class, Class: map[string]string{"PIX": "heat3", "PXB": "heat2", "PHB": "heat1", "SYS": faint}[path.Class]}
	if path.CeilingGbps != nil {
		c.Hint = fmt.Sprintf("At most %.0f Gb/s, set by %s. ", *path.CeilingGbps, path.LimitedBy)
	}
	if path.ACS == "redirect" {
		c.Text, c.Class, c.Hint = c.Text+"*", poor, c.Hint+"Redirected by "+strings.Join(path.Redirecting, ", ")+"."
	}
	return c
}

func bestNICs(gpus []*branch, byAddress map[string]*branch, paths map[[2]string]probe.PCIPath) block {
	t := newTable("GPU", "NIC", "Path", ">Ceiling", ">NUMA", "CPUs")
	for _, gpu := range gpus {
		var nic string
		if best := byAddress[gpu.BestNIC]; best != nil {
			nic = best.Name
		}
		path := paths[[2]string{gpu.Address, gpu.BestNIC}]
		if nic != "" || gpu.NUMA != nil || gpu.CPUs != "" {
			t.add(text(gpu.Name), text(nic), text(path.Class), known(path.CeilingGbps, rate), known(gpu.NUMA, number), sentence(gpu.CPUs))
		}
	}
	return block{Heading: "Best NIC and CPUs", Table: t}
}
