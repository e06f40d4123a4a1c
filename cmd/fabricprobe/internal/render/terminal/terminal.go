// Package terminal prints a report as text that fits document.TerminalWidth.
package terminal

import (
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// Report returns the text of a settled report.
func Report(r *probe.Report, colour bool) string {
	p := &printer{colour: colour}
	verdict := p.style(document.ToneOf(r.Verdict), strings.ToUpper(string(r.Verdict)))
	findings := r.Findings
	if r.Cause != nil && len(findings) > 0 && findings[0].Summary == r.Cause.Summary {
		p.wrap(verdict+"  ", p.style(document.Strong, document.Headline(r.Cause)))
		p.wrap(indent, p.style(document.Faint, strings.TrimSpace(r.Cause.Rule+"  "+document.Terminal.List(r.Cause.Subjects))))
		p.details(findings[0])
		findings = findings[1:]
	} else {
		p.wrap(verdict+"  ", strings.TrimSpace(r.Command+" "+r.Host)+": "+document.Tally(r))
	}
	if len(r.Next) > 0 {
		p.wrap("", p.style(document.Strong, document.NextTitle(r)+":"))
	}
	for _, command := range r.Next {
		p.line(indent + p.style(document.Highlight, command))
	}
	for _, f := range findings {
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

const indent = "      "

func (p *printer) finding(f probe.Finding, reportHost string) {
	about := document.Terminal.List(f.Subjects)
	if f.Host != reportHost && f.Host != "" {
		about += " on " + f.Host
	}
	p.line("")
	p.wrap(p.style(document.ToneOf(f.Severity), string(f.Severity))+"  ", p.style(document.Strong, f.Rule)+"  "+strings.TrimSpace(about))
	p.wrap(indent, f.Summary)
	p.details(f)
}

func (p *printer) details(f probe.Finding) {
	for _, evidence := range f.Evidence {
		p.wrap(indent+"- ", evidence)
	}
	p.fix(indent, f.Fix)
}

func (p *printer) fix(margin string, lines []string) {
	if len(lines) > 0 {
		p.line(margin + p.style(document.Strong, "Fix:"))
	}
	for _, line := range lines {
		if advice, ok := strings.CutPrefix(line, "# "); ok {
			p.wrapUnder(margin+"  # ", margin+"  # ", advice)
		} else {
			p.line(margin + "  " + p.style(document.Highlight, line)) // A wrapped command could not be pasted.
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
	case block.Fix != nil:
		p.fix("  ", block.Fix)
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
	titles := lists.Map(t.Columns, func(c document.Column) document.Cell { return document.Cell{Text: c.Title, Tone: document.Faint} })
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

// printer collects lines of text.
type printer struct {
	text   strings.Builder
	colour bool
}

// line adds one line, however long.
func (p *printer) line(text string) { p.text.WriteString(strings.TrimRight(text, " ") + "\n") }

func (p *printer) heading(title string) {
	if p.text.Len() > 0 {
		p.line("")
	}
	p.wrap("", title)
}

// wrap adds a paragraph after prefix, with its further lines indented to match.
func (p *printer) wrap(prefix, text string) {
	p.wrapUnder(prefix, spaces(document.Width(prefix)), text)
}

// wrapUnder breaks at spaces only, so that flags, names and addresses stay whole.
func (p *printer) wrapUnder(first, further, text string) {
	words := strings.Split(text, " ")
	line := first + words[0]
	for _, word := range words[1:] {
		if document.Width(line)+1+document.Width(word) <= document.TerminalWidth {
			line += " " + word
		} else {
			p.line(line)
			line = further + word
		}
	}
	p.line(line)
}

// styles holds Select Graphic Rendition codes. Lipgloss is not used for this: its width
// tables are built when the program starts, which every worker process would pay for.
var styles = map[document.Tone]string{
	document.Strong: "1", document.Faint: "2",
	document.Bad: "1;31", document.Good: "1;32", document.Warning: "1;33", document.Highlight: "1;36",
}

func (p *printer) style(tone document.Tone, text string) string {
	if !p.colour || text == "" || styles[tone] == "" {
		return text
	}
	return "\x1b[" + styles[tone] + "m" + text + "\x1b[m"
}

func (p *printer) cell(c document.Cell) string {
	if c.Parts == nil {
		return p.style(c.Tone, c.Text)
	}
	return strings.Join(lists.Map(c.Parts, p.cell), "")
}

func spaces(n int) string { return strings.Repeat(" ", max(0, n)) }

// pad fills a column of that width, and the gap after it.
func pad(text string, width int) string { return text + spaces(width-document.Width(text)) + "  " }
