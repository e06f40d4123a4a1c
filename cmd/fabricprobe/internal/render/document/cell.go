package document

import (
	"fmt"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// Tone says how a text stands out. Its value is a class of the page's style sheet.
type Tone string

// The tones. Only a page has the Heat ones, which shade what is healthy.
const (
	Plain     Tone = ""
	Good      Tone = "pass"
	Warning   Tone = "warn"
	Bad       Tone = "fail"
	Highlight Tone = "info"
	Faint     Tone = "faint"
	Strong    Tone = "strong"
	HeatLow   Tone = "heat1"
	HeatMid   Tone = "heat2"
	HeatHigh  Tone = "heat3"
)

// ToneOf returns the tone of a verdict or a severity.
func ToneOf[T probe.Verdict | probe.Severity](grade T) Tone {
	if tone := Tone(grade); tone == Good || tone == Warning || tone == Bad {
		return tone
	}
	return Highlight
}

// Cell is a text with a tone.
type Cell struct {
	Text string
	Tone Tone
	// Parts, if there are any, make up Text in several tones.
	Parts []Cell

	// The rest is for a page. PageTone replaces Tone, and Hint shows when the pointer rests on the cell.
	PageTone Tone
	Hint     string
	Bar      *Bar
	CPUs     []CPUUse
}

// Bar is drawn before a cell's text.
type Bar struct {
	Share float64
	Tone  Tone
}

func (c Cell) empty() bool { return Width(c.Text) == 0 && c.Bar == nil && len(c.CPUs) == 0 }

// content is what a cell can be made of.
type content interface{ ~string | int | uint64 | Cell }

func cell[T content](value T) Cell {
	if c, isCell := any(value).(Cell); isCell {
		return c
	}
	return Cell{Text: fmt.Sprint(value)}
}

func toned[T ~string](tone Tone, text T) Cell { return Cell{Text: string(text), Tone: tone} }

func joined(parts ...Cell) Cell {
	return Cell{Text: strings.Join(lists.Map(parts, func(c Cell) string { return c.Text }), ""), Parts: parts}
}

// joinNonEmpty leaves out what the report does not say.
func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(lists.Filter(parts, func(part string) bool { return part != "" }), separator)
}

// when is blank unless the condition holds.
func when[T any](condition bool, value T) (blank T) {
	if condition {
		return value
	}
	return blank
}

// known is blank where the report does not say.
func known[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

func orZero[T any](value *T) (zero T) {
	if value == nil {
		return zero
	}
	return *value
}

func linkRate(gbps float64) string            { return fmt.Sprintf("%g Gb/s", gbps) }
func size(bytes int) string                   { return prose.Bytes(int64(bytes)) }
func portName(device string, port int) string { return fmt.Sprintf("%s:%d", device, port) }

func portRole(fabric bool) Cell {
	if fabric {
		return cell("fabric")
	}
	return toned(Faint, "other")
}

// portLink gives a port's rate and then detail, or else says that it is down.
func (b *builder) portLink(active, fabric bool, gbps *float64, detail string) Cell {
	switch {
	case active && gbps != nil:
		return cell(linkRate(*gbps) + detail)
	case active && b.onPage():
		return cell(detail)
	case active:
		return cell("up" + detail)
	}
	return Cell{Text: "down", Tone: Bad, PageTone: when(!fabric, Faint), Hint: strings.TrimSpace(detail)}
}

// ofCeiling gives a rate as a percentage, which a page also draws in that tone.
func ofCeiling(gbps float64, ceiling *float64, tone Tone) Cell {
	if orZero(ceiling) <= 0 {
		return Cell{}
	}
	return Cell{Text: fmt.Sprintf("%.0f%%", 100*gbps / *ceiling), Bar: &Bar{Share: gbps / *ceiling, Tone: tone}}
}

// heat is deeper the nearer a rate is to the best on the page.
func heat(gbps, best float64) Tone {
	switch {
	case gbps >= 0.95*best:
		return HeatHigh
	case gbps >= 0.8*best:
		return HeatMid
	default:
		return HeatLow
	}
}

func (b *builder) heatLegend(faults ...Cell) {
	b.legend(append([]Cell{
		toned(HeatHigh, "within 5% of the best"), toned(HeatMid, "within 20%"), toned(HeatLow, "lower, with no fault found"),
	}, faults...)...)
}
