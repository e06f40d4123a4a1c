package terminal

import (
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
)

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
	var text strings.Builder
	for _, part := range c.Parts {
		text.WriteString(p.cell(part))
	}
	return text.String()
}

func spaces(n int) string { return strings.Repeat(" ", max(0, n)) }

// pad fills a column of that width, and the gap after it.
func pad(text string, width int) string { return text + spaces(width-document.Width(text)) + "  " }
