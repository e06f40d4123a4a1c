// Package terminal prints a report as text that fits document.TerminalWidth.
package terminal

import (
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/probe"
)

// Report returns the text of a settled report.
func Report(r *probe.Report, colour bool) string {
	p := &printer{colour: colour}
	verdict := p.style(document.ToneOf(r.Verdict), strings.ToUpper(string(r.Verdict)))
	p.wrap(verdict+"  ", strings.TrimSpace(r.Command+" "+r.Host)+": "+document.Tally(r))
	for _, f := range r.Findings {
		p.finding(f, r.Host)
	}
	p.sections(document.Describe(r, document.Terminal))
	return p.text.String()
}

// Sections returns the text of what is not a report.
func Sections(sections []document.Section, colour bool) string {
	p := &printer{colour: colour}
	p.sections(sections)
	return p.text.String()
}

func (p *printer) finding(f probe.Finding, reportHost string) {
	const indent = "      "
	about := document.Terminal.List(f.Subjects)
	if f.Host != reportHost && f.Host != "" {
		about += " on " + f.Host
	}
	p.line("")
	p.wrap(p.style(document.ToneOf(f.Severity), string(f.Severity))+"  ", p.style(document.Strong, f.Rule)+"  "+strings.TrimSpace(about))
	p.wrap(indent, f.Summary)
	for _, evidence := range f.Evidence {
		p.wrap(indent+"- ", evidence)
	}
	if len(f.Fix) > 0 {
		p.line(indent + p.style(document.Strong, "Fix:"))
	}
	for _, line := range f.Fix {
		if advice, ok := strings.CutPrefix(line, "# "); ok {
			p.wrapUnder(indent+"  # ", indent+"  # ", advice)
		} else {
			p.line(indent + "  " + p.style(document.Highlight, line)) // A wrapped command could not be pasted.
		}
	}
}

func (p *printer) sections(sections []document.Section) {
	for _, section := range sections {
		if section.Heading.Text != "" {
			p.heading(p.cell(section.Heading))
		}
		for _, block := range section.Blocks {
			p.block(block)
		}
	}
}

func (p *printer) block(block document.Block) {
	switch {
	case block.Table != nil:
		p.table(block.Table)
	case block.Tree != nil:
		p.tree(block.Tree)
	case block.CPUMap != nil:
		p.cpuMap(block.CPUMap)
	case block.Code != nil:
		p.wrapUnder("  # ", "  # ", block.Code.Comment)
		for _, line := range block.Code.Lines {
			p.line("  " + p.cell(line))
		}
	default:
		p.wrap("  ", p.cell(block.Paragraph))
	}
}

func (p *printer) table(t *document.Table) {
	switch t.Layout {
	case document.Labelled:
		for _, row := range t.Rows {
			label := "  " + p.cell(row[0])
			for _, c := range row[1:] {
				p.wrap(label, p.cell(c))
				label = spaces(document.Width(label))
			}
		}
	case document.Annotated:
		for _, row := range t.Rows {
			p.annotated(row[0].Text, p.cell(row[1]))
		}
	default:
		p.grid(t)
	}
}

// annotated puts the remark on a line of its own if the two do not fit on one.
func (p *printer) annotated(text, remark string) {
	const remarkColumn = 44
	room := document.TerminalWidth - 4 - document.Width(remark)
	if document.Width(text) > room {
		p.line("  " + document.Truncate(text, document.TerminalWidth-2))
		text = ""
	}
	p.line("  " + pad(text, min(remarkColumn, room)) + remark)
}

// grid aligns the columns, and wraps the last.
func (p *printer) grid(t *document.Table) {
	var titles []document.Cell
	for _, column := range t.Columns {
		titles = append(titles, document.Cell{Text: column.Title, Tone: document.Faint})
	}
	rows, widths := append([][]document.Cell{titles}, t.Rows...), make([]int, len(titles))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], document.Width(c.Text))
		}
	}
	for _, row := range rows {
		line := "  "
		for i, c := range row {
			text := p.cell(c)
			if t.Columns[i].Right {
				text = spaces(widths[i]-document.Width(text)) + text
			}
			if i == len(row)-1 {
				p.wrap(line, text)
			}
			line += pad(text, widths[i])
		}
	}
}
