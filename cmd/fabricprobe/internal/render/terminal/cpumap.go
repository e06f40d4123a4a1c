package terminal

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
)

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
	marks, nameWidth := (m.CPUs+perMark-1)/perMark, 0
	for _, rank := range m.Ranks {
		nameWidth = max(nameWidth, len(document.RankName(rank)))
	}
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
