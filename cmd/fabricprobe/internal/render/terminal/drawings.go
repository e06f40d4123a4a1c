package terminal

import (
	"fmt"
	"slices"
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
	placeWidth := document.Widest(lists.Map(lines, func(l treeLine) string { return l.place }))
	whatWidth := document.Widest(lists.Map(lines, func(l treeLine) string { return l.what }))
	linkWidth := document.Widest(lists.Map(lines, func(l treeLine) string { return l.link }))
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

// A row of the CPU map has at most mostMarks marks, with a space after each group.
const mostMarks, marksInGroup = 64, 8

var cpuMarks = [...]string{document.Neither: ".", document.IntendedOnly: "o", document.AsIntended: "#", document.NotIntended: "!"}

// cpuMap draws a row for each rank. On a large node a mark stands for several CPUs, and shows the worst of them.
func (p *printer) cpuMap(m *document.CPUMap) {
	title, perMark := "CPU map", 1
	for m.CPUs > perMark*mostMarks {
		perMark *= 2
		title = fmt.Sprintf("CPU map (%d CPUs to a mark)", perMark)
	}
	marks := (m.CPUs + perMark - 1) / perMark
	nameWidth := document.Widest(lists.Map(m.Ranks, document.RankName))
	p.heading(p.style(document.Strong, title))
	var ruler strings.Builder
	for mark := 0; mark < marks; mark += marksInGroup {
		fmt.Fprintf(&ruler, "%-*d", marksInGroup+1, mark*perMark)
	}
	p.line("  " + pad("", nameWidth) + p.style(document.Faint, strings.TrimSpace(ruler.String())))
	for _, rank := range m.Ranks {
		var row strings.Builder
		for group := range slices.Chunk(document.CPUUses(marks*perMark, rank.Intended, rank.Settled), marksInGroup*perMark) {
			for uses := range slices.Chunk(group, perMark) {
				worst := slices.Max(uses)
				row.WriteString(p.style(worst.Meaning().Tone, cpuMarks[worst]))
			}
			row.WriteByte(' ')
		}
		p.line("  " + pad(document.RankName(rank), nameWidth) + row.String())
	}
	var legend []string
	for _, use := range []document.CPUUse{document.AsIntended, document.NotIntended, document.IntendedOnly, document.Neither} {
		legend = append(legend, cpuMarks[use]+" "+use.Meaning().Text)
	}
	p.line("  " + p.style(document.Faint, strings.Join(legend, "   ")))
}
