package document

import (
	"fmt"
	"slices"

	"github.com/clipperhouse/displaywidth"

	"fabricprobe/internal/lists"
)

// TerminalWidth is the number of columns that text fits.
const TerminalWidth = 100

// matrixSide bounds the rows and columns of a page's matrix, whose size is otherwise the square of its report's.
const matrixSide = 128

// Layout says how a table is set. A page sets all but Matrix and Tiles as a Grid.
type Layout string

// The layouts.
const (
	// Grid has aligned columns under their titles.
	Grid Layout = "grid"
	// Matrix is a grid whose first column names the rows.
	Matrix Layout = "matrix"
	// Tiles is a matrix too large for figures. Its rows hold a name, a status, and cells that are shown as colours.
	Tiles Layout = "tiles"
	// Labelled has no titles. A row is a label with its own padding, and then a paragraph for each further cell.
	Labelled Layout = "labelled"
	// Annotated has no titles. A row is a text, and a remark to its right.
	Annotated Layout = "annotated"
)

// Table has at least one row, and only the columns that its medium shows.
type Table struct {
	Layout  Layout
	Columns []Column
	Rows    [][]Cell
}

// Column is a title and an alignment.
type Column struct {
	Title string
	Right bool
}

// field is a cell together with its column, so that a title stands beside its value in the source.
type field struct {
	Column
	cell Cell
	// only is 0 for a column of both media, and width is 0 for one that a terminal shows whole.
	only  Medium
	width int
}

// row has the same columns as the other rows of its table.
type row []field

func left[T content](title string, value T) field {
	return field{Column: Column{Title: title}, cell: cell(value)}
}

func right[T content](title string, value T) field {
	return field{Column: Column{Title: title, Right: true}, cell: cell(value)}
}

func (f field) pageOnly() field {
	f.only = Page
	return f
}

func (f field) terminalOnly() field {
	f.only = Terminal
	return f
}

// cutTo bounds the cell's width on a terminal.
func (f field) cutTo(width int) field {
	f.width = width
	return f
}

// table adds the rows, if there are any, without the other medium's columns and those that are empty in every row.
func (b *builder) table(layout Layout, rows []row) {
	if len(rows) == 0 {
		return
	}
	placeMatters := layout != Grid
	if b.onPage() {
		placeMatters = layout == Matrix || layout == Tiles
	}
	t := &Table{Layout: layout, Rows: make([][]Cell, len(rows))}
	for i, first := range rows[0] {
		filled := slices.ContainsFunc(rows, func(r row) bool { return !r[i].cell.empty() })
		if first.only != 0 && first.only != b.medium || !filled && !placeMatters {
			continue
		}
		t.Columns = append(t.Columns, first.Column)
		for j, r := range rows {
			c := r[i].cell
			if r[i].width > 0 && !b.onPage() {
				c.Text = Truncate(c.Text, r[i].width)
			}
			t.Rows[j] = append(t.Rows[j], c)
		}
	}
	b.add(Block{Table: t})
}

// tableSection adds a section that holds only a table, if there are any rows.
func (b *builder) tableSection(topic, title string, layout Layout, rows []row) {
	if len(rows) > 0 {
		b.section(topic, title)
		b.table(layout, rows)
	}
}

// matrix adds a table with a row for each of the names, and a cell for each of the columns.
func (b *builder) matrix(names []string, columns []Column, at func(row, column int) Cell) {
	layout, corner := Grid, ""
	if b.onPage() {
		layout, corner = Matrix, when(max(len(names), len(columns)) > matrixSide, fmt.Sprintf("(the first %d)", matrixSide))
		names, columns = names[:min(len(names), matrixSide)], columns[:min(len(columns), matrixSide)]
	}
	rows := make([]row, len(names))
	for i, name := range names {
		rows[i] = row{left(corner, name)}
		for j, column := range columns {
			rows[i] = append(rows[i], field{Column: column, cell: at(i, j)})
		}
	}
	b.table(layout, rows)
}

// chunks splits a matrix's columns into tables that fit a terminal.
func chunks[T any](b *builder, columns []T, perTable int) [][]T {
	if b.onPage() {
		return [][]T{columns}
	}
	return slices.Collect(slices.Chunk(columns, perTable))
}

func titled(title string) Column { return Column{Title: title} }

// Width returns the columns that text takes on a terminal, without its colour codes.
func Width(text string) int { return displaywidth.Options{ControlSequences: true}.String(text) }

// Widest returns the greatest Width of the texts.
func Widest(texts []string) int { return slices.Max(append(lists.Map(texts, Width), 0)) }

// Truncate cuts plain text to at most that many columns.
func Truncate(text string, columns int) string {
	return displaywidth.TruncateString(text, columns, "...")
}
