package webpage

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
)

// The classes of style.css that grade a cell. Those of the severities and verdicts bear their names.
const (
	good  = "pass"
	poor  = "warn"
	bad   = "fail"
	faint = "faint"
)

// matrixSide bounds the rows and columns of a matrix, whose size is otherwise the square of its report's.
const matrixSide = 128

type table struct {
	Header []cell
	Rows   [][]cell
	Matrix bool
}

type cell struct {
	Text, Class string
	// Hint shows when the pointer rests on the cell, and Anchor is the element that the cell leads to.
	Hint, Anchor string
	Number       bool
	Strip        *strip
}

// strip is a row of coloured spans: a CPU mask, or a bar.
type strip struct {
	Length float64
	Spans  []span
}

type span struct {
	From, Length float64
	Class        string
}

// newTable takes the columns' titles. One that starts with ">" holds numbers.
func newTable(titles ...string) *table {
	t := &table{}
	for _, title := range titles {
		title, number := strings.CutPrefix(title, ">")
		t.Header = append(t.Header, cell{Text: title, Number: number})
	}
	return t
}

func (t *table) add(row ...cell) {
	for i := range row {
		row[i].Number = t.Header[i].Number
	}
	t.Rows = append(t.Rows, row)
}

// Filled returns the table without the columns in which no row has anything.
func (t *table) Filled() *table {
	if t.Matrix {
		return t
	}
	kept := &table{Rows: make([][]cell, len(t.Rows))}
	for column, title := range t.Header {
		if slices.ContainsFunc(t.Rows, func(row []cell) bool { return row[column].Text != "" || row[column].Strip != nil }) {
			kept.Header = append(kept.Header, title)
			for i, row := range t.Rows {
				kept.Rows[i] = append(kept.Rows[i], row[column])
			}
		}
	}
	return kept
}

func matrix(rows, columns []string, at func(row, column int) cell) *table {
	corner := ""
	if max(len(rows), len(columns)) > matrixSide {
		corner = fmt.Sprintf("(the first %d)", matrixSide)
		rows, columns = rows[:min(len(rows), matrixSide)], columns[:min(len(columns), matrixSide)]
	}
	t := &table{Matrix: true, Header: []cell{text(corner)}}
	for _, name := range columns {
		t.Header = append(t.Header, text(name))
	}
	for i, name := range rows {
		row := []cell{text(name)}
		for j := range columns {
			row = append(row, at(i, j))
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

func text[T ~string](s T) cell                 { return cell{Text: string(s)} }
func textf(format string, args ...any) cell    { return cell{Text: fmt.Sprintf(format, args...)} }
func graded[T ~string](s T, class string) cell { return cell{Text: string(s), Class: class} }
func sentence(s string) cell                   { return cell{Text: s, Class: "prose"} }
func rate(gbps float64) cell                   { return text(prose.Rate(gbps)) }
func size(bytes int) cell                      { return text(prose.Bytes(int64(bytes))) }
func number[T int | uint64](n T) cell          { return textf("%d", n) }
func linkRate(gbps float64) cell               { return textf("%g Gb/s", gbps) }

// list stays short enough for a cell, where the report may name thousands of hosts.
func list(items []string) cell {
	const shown = 64
	if len(items) > shown {
		return sentence(strings.Join(items[:shown], ", ") + " and " + prose.Count(len(items)-shown, "other"))
	}
	return sentence(strings.Join(items, ", "))
}

// known is blank where the report does not say.
func known[T any](value *T, show func(T) cell) cell {
	if value == nil {
		return cell{}
	}
	return show(*value)
}

// nonZero is for the fields whose zero means that the report does not say.
func nonZero[T comparable](value T, show func(T) cell) cell {
	var zero T
	if value == zero {
		return cell{}
	}
	return show(value)
}

func when(condition bool, c cell) cell {
	if condition {
		return c
	}
	return cell{}
}

// bar shows a value as a share of whole.
func bar(value, whole float64, class string) cell {
	if whole <= 0 {
		return cell{}
	}
	return cell{Class: "bar", Strip: &strip{Length: 100, Spans: []span{{Length: tenths(100 * min(max(value/whole, 0), 1)), Class: class}}}}
}

// ofCeiling shows a rate as a percentage of its ceiling.
func ofCeiling(gbps float64, ceiling *float64, class string) cell {
	if ceiling == nil || *ceiling <= 0 {
		return cell{}
	}
	c := bar(gbps, *ceiling, class)
	c.Text = fmt.Sprintf("%.0f%%", 100*gbps / *ceiling)
	return c
}

// heat shades what is healthy, more deeply the nearer it is to the best on the page.
func heat(gbps, best float64) string {
	switch {
	case gbps >= 0.95*best:
		return "heat3"
	case gbps >= 0.8*best:
		return "heat2"
	default:
		return "heat1"
	}
}

func heatLegend(faults ...cell) []cell {
	return append([]cell{graded("within 5% of the best", "heat3"), graded("within 20%", "heat2"), graded("lower, with no fault found", "heat1")}, faults...)
}
