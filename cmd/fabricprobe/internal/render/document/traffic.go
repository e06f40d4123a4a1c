package document

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func (b *builder) traffic(r *probe.Report) {
	if t := orZero(r.Traffic); len(t.Ports) > 0 {
		seconds := cmp.Or(when(b.onPage(), prose.Figure(t.Seconds)), fmt.Sprintf("%.1f", t.Seconds))
		b.section("Traffic", "Traffic"+when(t.Seconds > 0, " over "+seconds+" s"))
		b.portTraffic(t.Ports)
		b.grownCounters(t.Ports)
	}
}

// LiveTraffic describes one interval of a watch that goes on.
func LiveTraffic(t *probe.Traffic) []Section {
	b, title := &builder{medium: Terminal}, fmt.Sprintf("Traffic in the last %.1f s", t.Seconds)
	b.section("", "").Heading = joined(toned(Strong, title), cell("  "), toned(Faint, "Ctrl-C stops and reports"))
	b.portTraffic(t.Ports)
	b.grownCounters(t.Ports)
	return b.sections
}

func (b *builder) portTraffic(ports []probe.PortTraffic) {
	const barWidth = 12
	// Some drivers count only packets.
	byBytes := slices.ContainsFunc(ports, func(port probe.PortTraffic) bool { return port.Fabric && port.Sent.Bytes != nil })
	volume := func(port probe.PortTraffic) float64 {
		if byBytes {
			return float64(orZero(port.Sent.Bytes)) + float64(orZero(port.Received.Bytes))
		}
		return float64(orZero(port.Sent.Packets)) + float64(orZero(port.Received.Packets))
	}
	busiest := slices.Max(append(lists.Map(ports, volume), 1))
	b.table(Grid, lists.Map(ports, func(port probe.PortTraffic) row {
		sentPeak, receivedPeak := port.Sent.PeakGbps, port.Received.PeakGbps
		peak := when(sentPeak != nil || receivedPeak != nil, bitRate(max(orZero(sentPeak), orZero(receivedPeak))))
		bar := cell(when(!b.onPage(), strings.Repeat("#", int(barWidth*volume(port)/busiest+0.5))))
		if port.Idle {
			bar = toned(Warning, "idle")
		}
		bar.Bar = when(b.onPage(), &Bar{Share: volume(port) / busiest, Tone: Good})
		return row{
			left("Port", portName(port.Device, port.Port)), left("Role", portRole(port.Fabric)),
			right("Link", b.portLink(port.Active, port.Fabric, port.RateGbps, "")),
			right("Sent", flowCell(port.Sent)), right("Received", flowCell(port.Received)), right("Peak", peak).terminalOnly(),
			right("Peak sent", known(sentPeak, bitRate)).pageOnly(), right("Peak received", known(receivedPeak, bitRate)).pageOnly(),
			right("Total", when(byBytes && port.Sent.Gbps != nil, prose.Bytes(int64(min(volume(port), 1<<62))))),
			left(when(b.onPage(), "Beside the busiest"), bar),
		}
	}))
}

func (b *builder) grownCounters(ports []probe.PortTraffic) {
	var rows []row
	for _, port := range ports {
		grown := lists.Map(slices.Sorted(maps.Keys(port.Counters)), func(name string) string {
			return fmt.Sprintf("%s+%d", name, port.Counters[name])
		})
		if len(grown) > 0 {
			rows = append(rows, row{
				left("Port", portName(port.Device, port.Port)), left("Error and congestion counters", strings.Join(grown, ", ")),
			})
		}
	}
	if len(rows) > 0 {
		b.emptyLine()
		b.table(Grid, rows)
	} else if !slices.ContainsFunc(ports, func(port probe.PortTraffic) bool { return port.Sent == probe.Flow{} }) {
		b.paragraph(Faint, "No error or congestion counter grew.")
	}
}

func flowCell(flow probe.Flow) Cell {
	total := cmp.Or(
		known(flow.Bytes, func(n uint64) string { return prose.Bytes(int64(min(n, 1<<62))) }),
		known(flow.Packets, func(n uint64) string { return fmt.Sprint(n, " packets") }))
	if flow.Gbps != nil {
		return Cell{Text: bitRate(*flow.Gbps), Hint: total}
	}
	return cell(cmp.Or(total, "?"))
}

func bitRate(gbps float64) string {
	if gbps > 0 && gbps < 1 {
		return fmt.Sprintf("%.1f Mb/s", gbps*1000)
	}
	return fmt.Sprintf("%.1f Gb/s", gbps)
}
