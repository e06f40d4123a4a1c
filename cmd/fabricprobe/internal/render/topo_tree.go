package render

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/probe"
)

// deepestBranch bounds the drawing of a tree that an edited report claims.
const deepestBranch = 16

// treeLine is one device or switch, with the port above it.
type treeLine struct {
	place, what, link string
	marks             []string
}

func (t *topology) printTree(p *page) {
	p.heading("PCIe tree (port ─ device)")
	var titles []string
	byNode := map[string][]*probe.PCIFunction{}
	for _, top := range t.children[""] {
		title := "No NUMA node"
		if top.NUMA != nil {
			title = fmt.Sprintf("NUMA node %d", *top.NUMA)
		}
		if byNode[title] == nil {
			titles = append(titles, title)
		}
		byNode[title] = append(byNode[title], top)
	}
	var lines []treeLine
	for _, title := range titles {
		if len(titles) > 1 || byNode[title][0].NUMA != nil {
			lines = append(lines, treeLine{place: title})
		}
		lines = append(lines, t.branches(p, byNode[title], "", 0)...)
	}
	var placeWidth, whatWidth, linkWidth int
	for _, l := range lines {
		placeWidth, whatWidth, linkWidth = max(placeWidth, width(l.place)), max(whatWidth, width(l.what)), max(linkWidth, width(l.link))
	}
	whatWidth = min(whatWidth, max(len("GPU0 ..."), pageWidth-placeWidth-linkWidth-6))
	pad := func(text string, columns int) string {
		return text + strings.Repeat(" ", max(0, columns-width(text))+2)
	}
	for _, l := range lines {
		line := "  " + pad(l.place, placeWidth) + pad(truncate(l.what, whatWidth), whatWidth) + pad(l.link, linkWidth)
		if marks := strings.Join(l.marks, ", "); width(line)+width(marks) <= pageWidth {
			p.linef("%s%s", line, marks)
		} else {
			p.linef("%s", line)
			if marks != "" {
				p.wrap("  "+pad("", placeWidth)+"^ ", marks)
			}
		}
	}
}

// branches draws siblings. A port shares its line with the function below it.
func (t *topology) branches(p *page, siblings []*probe.PCIFunction, indent string, depth int) []treeLine {
	var lines []treeLine
	for i, f := range siblings {
		fork, onward := "├─ ", "│  "
		if i == len(siblings)-1 {
			fork, onward = "└─ ", "   "
		}
		lead, port, functions := indent+fork, f, t.children[f.Address]
		if (f.Role == probe.PCIRootPort || f.Role == probe.PCISwitchPort) && len(functions) > 0 {
			lead += t.short(f.Address) + " ─ "
		} else {
			port, functions = nil, []*probe.PCIFunction{f}
		}
		for _, below := range functions {
			lines = append(lines, treeLine{lead + t.short(below.Address), describeFunction(below), describePCILink(below), t.marks(p, port, below)})
			if depth < deepestBranch {
				lines = append(lines, t.branches(p, t.children[below.Address], indent+onward, depth+1)...)
			}
			// A card's further functions line up under its first.
			lead, port = indent+onward+strings.Repeat(" ", width(lead)-width(indent+onward)), nil
		}
	}
	return lines
}

func describeFunction(f *probe.PCIFunction) string {
	switch f.Role {
	case probe.PCIGPU, probe.PCINIC:
		return f.Name + " " + f.Model
	case probe.PCIDataDirect:
		return f.Model
	default:
		return string(f.Role) + " " + f.Model
	}
}

func describePCILink(f *probe.PCIFunction) string {
	if f.Link == nil {
		return ""
	}
	return fmt.Sprintf("%-8s %3.0f Gb/s", f.Link.Working, f.Link.Gbps)
}

// marks names the findings about a function or its port, and what else the line should not hide.
func (t *topology) marks(p *page, port, f *probe.PCIFunction) []string {
	var marks []string
	for _, finding := range t.findings {
		about := slices.Contains(finding.Subjects, f.Address) || port != nil && slices.Contains(finding.Subjects, port.Address)
		area, what, _ := strings.Cut(finding.Rule, ".")
		if what == "link-degraded" && f.Link != nil && f.Link.Capable != "" {
			what = "degraded from " + f.Link.Capable
		}
		// What is true of every GPU marks no place.
		everywhere := area == "gpu" && finding.Severity == probe.Info || what == "topology-hidden" || what == "iommu-translating"
		if mark := p.graded(string(finding.Severity), what); about && !everywhere && !slices.Contains(marks, mark) {
			marks = append(marks, mark)
		}
	}
	if f.Link != nil && f.Link.Current != f.Link.Working {
		marks = append(marks, p.dim("idling at "+f.Link.Current))
	}
	if f.Role == probe.PCINIC && !f.Fabric {
		marks = append(marks, p.dim("not fabric"))
	}
	return marks
}
