package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/clipperhouse/displaywidth"
)

// pageWidth is the number of columns that text fits.
const pageWidth = 100

// page collects text for a terminal.
type page struct {
	text   strings.Builder
	colour bool
}

func newPage(colour bool) *page { return &page{colour: colour} }

func (p *page) writeTo(w io.Writer) error {
	_, err := io.WriteString(w, p.text.String())
	return err
}

// linef adds one line as it is.
func (p *page) linef(format string, args ...any) {
	p.text.WriteString(strings.TrimRight(fmt.Sprintf(format, args...), " ") + "\n")
}

// heading starts a section.
func (p *page) heading(title string) {
	p.linef("")
	p.wrap("", p.bold(title))
}

// wrap adds a paragraph after prefix, with its further lines indented to match.
func (p *page) wrap(prefix, text string) {
	p.wrapUnder(prefix, strings.Repeat(" ", width(prefix)), text)
}

// wrapUnder breaks at spaces only, so that flags, names and addresses stay whole.
func (p *page) wrapUnder(first, further, text string) {
	line, empty := first, true
	for word := range strings.SplitSeq(text, " ") {
		switch {
		case empty:
			line += word
		case width(line)+1+width(word) <= pageWidth:
			line += " " + word
		default:
			p.linef("%s", line)
			line = further + word
		}
		empty = false
	}
	p.linef("%s", line)
}

// table adds indented, aligned columns. A header that starts with ">" aligns its column to the right,
// a column with no text in any row is left out, and the last column wraps.
func (p *page) table(header []string, rows [][]string) {
	type column struct {
		index, width int
		right        bool
	}
	var columns []column
	titles := make([]string, len(header))
	for i, title := range header {
		c := column{index: i}
		title, c.right = strings.CutPrefix(title, ">")
		titles[i] = p.dim(title)
		for _, row := range rows {
			c.width = max(c.width, width(row[i]))
		}
		if c.width > 0 {
			c.width = max(c.width, width(title))
			columns = append(columns, c)
		}
	}
	for _, row := range append([][]string{titles}, rows...) {
		line := "  "
		for i, c := range columns {
			cell := row[c.index]
			padding := strings.Repeat(" ", c.width-width(cell))
			if c.right {
				cell, padding = padding+cell, ""
			}
			if i == len(columns)-1 {
				p.wrap(line, cell)
			}
			line += cell + padding + "  "
		}
	}
}

// styled wraps text in a Select Graphic Rendition code. Lipgloss is not used for this: its width
// tables are built when the program starts, which every worker process would pay for.
func (p *page) styled(code, text string) string {
	if !p.colour || text == "" {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[m"
}

func (p *page) bold(text string) string { return p.styled("1", text) }
func (p *page) dim(text string) string  { return p.styled("2", text) }
func (p *page) bad(text string) string  { return p.styled("1;31", text) }
func (p *page) good(text string) string { return p.styled("1;32", text) }
func (p *page) warn(text string) string { return p.styled("1;33", text) }
func (p *page) note(text string) string { return p.styled("1;36", text) }

// width returns the columns that text takes, its colour codes aside.
func width(text string) int { return displaywidth.Options{ControlSequences: true}.String(text) }

// truncate cuts plain text to at most that many columns.
func truncate(text string, columns int) string {
	return displaywidth.TruncateString(text, columns, "...")
}
