package render

import (
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func init() { sections = append(sections, printTraffic) }

// trafficBar is the width of the bar that shows a port beside the busiest.
const trafficBar = 12

func printTraffic(p *page, r *probe.Report) {
	if r.Traffic == nil || len(r.Traffic.Ports) == 0 {
		return
	}
	title := "Traffic"
	if r.Traffic.Seconds > 0 {
		title += fmt.Sprintf(" over %.1f s", r.Traffic.Seconds)
	}
	p.heading(title)
	printPortTraffic(p, r.Traffic)
}

func printPortTraffic(p *page, t *probe.Traffic) {
	byBytes := slices.ContainsFunc(t.Ports, func(port probe.PortTraffic) bool { return port.Fabric && port.Sent.Bytes != nil })
	volume := func(port probe.PortTraffic) float64 {
		if byBytes {
			return float64(orZero(port.Sent.Bytes)) + float64(orZero(port.Received.Bytes))
		}
		return float64(orZero(port.Sent.Packets)) + float64(orZero(port.Received.Packets))
	}
	most := 1.0
	for _, port := range t.Ports {
		most = max(most, volume(port))
	}
	rows := make([][]string, len(t.Ports))
	for i, port := range t.Ports {
		link, role, total := p.bad("down"), p.dim("other"), ""
		if port.Active && port.RateGbps != nil {
			link = fmt.Sprintf("%g Gb/s", *port.RateGbps)
		}
		if port.Fabric {
			role = "fabric"
		}
		bar := strings.Repeat("#", int(trafficBar*volume(port)/most+0.5))
		if port.Idle {
			bar = p.warn("idle")
		}
		if byBytes && port.Sent.Gbps != nil {
			total = prose.Bytes(int64(min(volume(port), 1<<62)))
		}
		peak := ""
		if port.Sent.PeakGbps != nil || port.Received.PeakGbps != nil {
			peak = describeBitRate(max(orZero(port.Sent.PeakGbps), orZero(port.Received.PeakGbps)))
		}
		rows[i] = []string{portName(port), role, link, describeFlow(port.Sent), describeFlow(port.Received), peak, total, bar}
	}
	p.table([]string{"Port", "Role", ">Link", ">Sent", ">Received", ">Peak", ">Total", ""}, rows)
	printGrownCounters(p, t)
}

func printGrownCounters(p *page, t *probe.Traffic) {
	var rows [][]string
	for _, port := range t.Ports {
		var grown []string
		for _, name := range slices.Sorted(maps.Keys(port.Counters)) {
			grown = append(grown, fmt.Sprintf("%s+%d", name, port.Counters[name]))
		}
		if len(grown) > 0 {
			rows = append(rows, []string{portName(port), strings.Join(grown, ", ")})
		}
	}
	if len(rows) > 0 {
		p.linef("")
		p.table([]string{"Port", "Error and congestion counters"}, rows)
	} else if !slices.ContainsFunc(t.Ports, func(port probe.PortTraffic) bool { return port.Sent == probe.Flow{} }) {
		p.linef("  %s", p.dim("No error or congestion counter grew."))
	}
}

func portName(port probe.PortTraffic) string { return fmt.Sprintf("%s:%d", port.Device, port.Port) }

func orZero[T any](value *T) (zero T) {
	if value == nil {
		return zero
	}
	return *value
}

func describeFlow(flow probe.Flow) string {
	switch {
	case flow.Gbps != nil:
		return describeBitRate(*flow.Gbps)
	case flow.Bytes != nil:
		return prose.Bytes(int64(min(*flow.Bytes, 1<<62)))
	case flow.Packets != nil:
		return fmt.Sprintf("%d packets", *flow.Packets)
	}
	return "?"
}

func describeBitRate(gbps float64) string {
	if gbps > 0 && gbps < 1 {
		return fmt.Sprintf("%.1f Mb/s", gbps*1000)
	}
	return fmt.Sprintf("%.1f Gb/s", gbps)
}

// LiveTraffic draws the table of ports over its last drawing, on a terminal.
type LiveTraffic struct {
	terminal io.Writer
	colour   bool
	lines    int
}

// NewLiveTraffic draws nothing until Show is called.
func NewLiveTraffic(terminal io.Writer, colour bool) *LiveTraffic {
	return &LiveTraffic{terminal: terminal, colour: colour}
}

// Show draws one interval's traffic, whose strings it makes harmless in place.
func (l *LiveTraffic) Show(t *probe.Traffic) {
	// Without wrapping, a narrow terminal has as many lines to erase as were written.
	const wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
	escapeStrings(reflect.ValueOf(t))
	p := newPage(l.colour)
	p.linef("%s  %s", p.bold(fmt.Sprintf("Traffic in the last %.1f s", t.Seconds)), p.dim("Ctrl-C stops and reports"))
	printPortTraffic(p, t)
	frame := p.text.String()
	fmt.Fprint(l.terminal, l.erasure()+wrapOff+frame+wrapOn)
	l.lines = strings.Count(frame, "\n")
}

// Clear erases the drawing.
func (l *LiveTraffic) Clear() {
	fmt.Fprint(l.terminal, l.erasure())
	l.lines = 0
}

func (l *LiveTraffic) erasure() string {
	if l.lines == 0 {
		return ""
	}
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", l.lines)
}
