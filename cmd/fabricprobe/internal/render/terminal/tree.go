package terminal

import (
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// deepestBranch bounds the drawing of a tree that an edited report claims.
const deepestBranch = 16

// treeLine is one device or switch, with the port above it.
type treeLine struct {
	place, what, link string
	marks             []document.Mark
}

func (p *printer) tree(t *document.Topology) {
	var lines []treeLine
	for _, group := range t.Groups() {
		if group.Title != "" {
			lines = append(lines, treeLine{place: group.Title})
		}
		lines = append(lines, branches(t, group.Tops, "", 0)...)
	}
	var placeWidth, whatWidth, linkWidth int
	for _, l := range lines {
		placeWidth = max(placeWidth, document.Width(l.place))
		whatWidth = max(whatWidth, document.Width(l.what))
		linkWidth = max(linkWidth, document.Width(l.link))
	}
	whatWidth = min(whatWidth, max(len("GPU0 ..."), document.TerminalWidth-placeWidth-linkWidth-6))
	for _, l := range lines {
		var styled []string
		for _, mark := range l.marks {
			styled = lists.AddNew(styled, p.cell(mark.Cell))
		}
		line := "  " + pad(l.place, placeWidth) + pad(document.Truncate(l.what, whatWidth), whatWidth) + pad(l.link, linkWidth)
		if marks := strings.Join(styled, ", "); marks == "" || document.Width(line+marks) <= document.TerminalWidth {
			p.line(line + marks)
		} else {
			p.line(line)
			p.wrap("  "+pad("", placeWidth)+"^ ", marks)
		}
	}
}

// branches draws siblings. A port shares its line with the function below it.
func branches(t *document.Topology, siblings []*probe.PCIFunction, indent string, depth int) []treeLine {
	var lines []treeLine
	for i, f := range siblings {
		fork, onward := "├─ ", "│  "
		if i == len(siblings)-1 {
			fork, onward = "└─ ", "   "
		}
		lead, port, functions := indent+fork, f, t.Below[f.Address]
		if document.IsPort(f) && len(functions) > 0 {
			lead += t.ShortAddress(f) + " ─ "
		} else {
			port, functions = nil, []*probe.PCIFunction{f}
		}
		for _, below := range functions {
			place := lead + t.ShortAddress(below)
			lines = append(lines, treeLine{place, functionName(below), document.LinkSpeed(below), t.Marks(below, port)})
			if depth < deepestBranch {
				lines = append(lines, branches(t, t.Below[below.Address], indent+onward, depth+1)...)
			}
			// A card's further functions line up under its first.
			lead, port = indent+onward+spaces(document.Width(lead)-document.Width(indent+onward)), nil
		}
	}
	return lines
}

func functionName(f *probe.PCIFunction) string {
	switch f.Role {
	case probe.PCIGPU, probe.PCINIC:
		return f.Name + " " + f.Model
	case probe.PCIDataDirect:
		return f.Model
	}
	return string(f.Role) + " " + f.Model
}
