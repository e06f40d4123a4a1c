package webpage

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/cmd/fabricprobe/internal/render/linkfault"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

func addLinks(p *page, r *probe.Report) {
	if r.Command == "pair" && len(r.Links) > 0 {
		rails := slices.DeleteFunc(slices.Clone(r.Links), func(link probe.Link) bool { return link.Rail == nil })
		p.add("Rails", railHeatMap(r.Links), block{Table: railTable(rails)})
		addSweeps(p, rails)
		var readings []block
		for _, link := range rails {
			readings = append(readings, railReadings(link, len(rails) > 1))
		}
		p.add("Readings", append(readings, allRailsReadings(rails))...)
	}
	var lines []string
	for _, node := range r.Settings {
		lines = append(lines, "# On "+node.Host+":")
		for _, variable := range node.Variables {
			lines = append(lines, "export "+safetext.Shell(variable.Name)+"="+safetext.Shell(variable.Value))
		}
	}
	p.add("Settings that work", block{Code: code(lines)})
}

// linkStatus is green only for a link that was judged and has no fault: one that loses packets may still be ok.
func linkStatus(link probe.Link) cell {
	rule, faulty := linkfault.First(link)
	switch {
	case link.Status == probe.LinkSlow:
		return graded(link.Status, poor)
	case link.Status != probe.LinkOK:
		return graded(link.Status, bad)
	case faulty:
		return graded("ok, with "+rule, poor)
	case link.Unjudged != "":
		return graded("speed not judged", faint)
	default:
		return graded(link.Status, good)
	}
}

// headline is a link's rate in one figure: that of its largest writes, in its worst direction and memory.
// Readings with all rails loaded count only where there are no others. It is 0 if there is no reading.
func headline(link probe.Link) float64 {
	alone := slices.ContainsFunc(link.Bandwidth, func(b probe.Bandwidth) bool { return !b.AllRails })
	var chosen probe.Bandwidth
	for _, b := range link.Bandwidth {
		if b.Direction != probe.Both && b.AllRails != alone && (b.Size > chosen.Size || b.Size == chosen.Size && b.Gbps < chosen.Gbps) {
			chosen = b
		}
	}
	return chosen.Gbps
}

func railHeatMap(links []probe.Link) block {
	rows, _ := groupBy(links, func(link probe.Link) string { return link.Local.PortName() })
	columns, _ := groupBy(links, func(link probe.Link) string { return link.Remote.PortName() })
	between, best := map[[2]string]probe.Link{}, 0.0
	for _, link := range links {
		between[[2]string{link.Local.PortName(), link.Remote.PortName()}], best = link, max(best, headline(link))
	}
	return block{
		Text: fmt.Sprintf("Rows are the ports of %s, and columns those of %s. A rail shows its lowest rate at the largest size.", links[0].Local.Host, links[0].Remote.Host),
		Table: matrix(rows, columns, func(i, j int) cell {
			link, tried := between[[2]string{rows[i], columns[j]}]
			return when(tried, linkCell(link, best))
		}),
		Legend: heatLegend(graded("slow, or with a fault", poor), graded("failed", bad), graded("not judged, or not a rail", faint)),
	}
}

func linkCell(link probe.Link, best float64) cell {
	c := linkStatus(link)
	c.Hint = linkName(link) + ": " + c.Text
	switch gbps := headline(link); {
	case link.Rail == nil && link.Status == probe.LinkOK:
		c.Text, c.Class = "reaches", ""
	case link.Rail == nil && link.Status == probe.LinkUnreachable:
		c.Text, c.Class = "no path", faint
	case gbps > 0 && c.Class == good:
		c.Text, c.Class = prose.Rate(gbps), heat(gbps, best)
	case gbps > 0 && c.Class != bad:
		c.Text = prose.Rate(gbps)
	}
	return c
}

func endName(end probe.LinkEnd) string { return end.Host + " " + end.PortName() }
func linkName(link probe.Link) string  { return endName(link.Local) + " – " + endName(link.Remote) }

func railTable(rails []probe.Link) *table {
	t := newTable(">Rail", "Local", "Remote", "Status", "Path", ">Ceiling", "Set by", ">To GPUs", "Set by")
	for _, link := range rails {
		path := fmt.Sprintf("%s, MTU %d", link.Transport, link.MTU)
		if link.Loopback {
			path += ", loopback"
		}
		t.add(number(*link.Rail), text(link.Local.PortName()), text(link.Remote.PortName()), linkStatus(link), text(path),
			known(link.CeilingGbps, rate), sentence(link.LimitedBy), known(link.GPUCeilingGbps, rate), sentence(link.GPULimitedBy))
	}
	return t
}

// series is the readings of a link that differ only in size.
type series struct {
	memory    probe.Memory
	direction probe.Direction
	allRails  bool
}

func seriesOf(b probe.Bandwidth) series { return series{b.Memory, b.Direction, b.AllRails} }

func ceilingFor(link probe.Link, b probe.Bandwidth) *float64 {
	ceiling := link.CeilingGbps
	if b.Memory == probe.GPUMemory {
		ceiling = link.GPUCeilingGbps
	}
	if ceiling != nil && b.Direction == probe.Both {
		return new(2 * *ceiling)
	}
	return ceiling
}

func addSweeps(p *page, rails []probe.Link) {
	bandwidth := []*chart{bandwidthChart("All rails at once", addUp(rails))}
	var latency []*chart
	for _, link := range rails {
		title := fmt.Sprintf("Rail %d: %s – %s", *link.Rail, link.Local.PortName(), link.Remote.PortName())
		bandwidth, latency = append(bandwidth, bandwidthChart(title, link)), append(latency, latencyChart(title, link.Latency))
	}
	absent := func(c *chart) bool { return c == nil }
	p.add("Bandwidth by size", block{Charts: slices.DeleteFunc(bandwidth, absent)})
	p.add("Latency by size", block{Charts: slices.DeleteFunc(latency, absent)})
}

func bandwidthChart(title string, link probe.Link) *chart {
	var sweeps []sweep
	keys, groups := groupBy(link.Bandwidth, seriesOf)
	for _, key := range keys {
		s := sweep{name: fmt.Sprintf("%s, %s memory", key.direction, key.memory.Name()), ceiling: *cmp.Or(ceilingFor(link, groups[key][0]), new(0.0))}
		if key.allRails {
			s.name += ", all rails loaded"
		}
		for _, b := range groups[key] {
			s.samples = append(s.samples, sample{b.Size, b.Gbps})
		}
		sweeps = append(sweeps, s)
	}
	return newChart(title, "Gb/s", sweeps, false)
}

func latencyChart(title string, readings []probe.Latency) *chart {
	var sweeps []sweep
	memories, groups := groupBy(readings, func(l probe.Latency) probe.Memory { return l.Memory })
	for _, memory := range memories {
		median, tail := sweep{name: "p50, " + memory.Name() + " memory"}, sweep{name: "p99, " + memory.Name() + " memory"}
		for _, l := range groups[memory] {
			median.samples, tail.samples = append(median.samples, sample{l.Size, l.P50Us}), append(tail.samples, sample{l.Size, l.P99Us})
		}
		sweeps = append(sweeps, median, tail)
	}
	return newChart(title, "µs", sweeps, true)
}

// addUp returns one link that carries what the rails did when all ran at once.
func addUp(rails []probe.Link) probe.Link {
	type point struct {
		series
		size int
	}
	sum, index := probe.Link{Status: probe.LinkOK, CeilingGbps: new(0.0), GPUCeilingGbps: new(0.0)}, map[point]int{}
	for _, link := range rails {
		together := slices.DeleteFunc(slices.Clone(link.Bandwidth), func(b probe.Bandwidth) bool { return !b.AllRails })
		if len(together) > 0 {
			sum.CeilingGbps, sum.GPUCeilingGbps = plus(sum.CeilingGbps, link.CeilingGbps), plus(sum.GPUCeilingGbps, link.GPUCeilingGbps)
		}
		for _, b := range together {
			at := point{seriesOf(b), b.Size}
			if _, seen := index[at]; !seen {
				index[at], sum.Bandwidth = len(sum.Bandwidth), append(sum.Bandwidth, probe.Bandwidth{Memory: b.Memory, Direction: b.Direction, Size: b.Size})
			}
			total := &sum.Bandwidth[index[at]]
			total.Gbps, total.Mpps, total.QPs = total.Gbps+b.Gbps, total.Mpps+b.Mpps, total.QPs+b.QPs
		}
	}
	return sum
}

// plus is unknown if either is.
func plus(a, b *float64) *float64 {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

// rowsUnfolded is the longest table of readings that starts in view.
const rowsUnfolded = 8

func allRailsReadings(rails []probe.Link) block {
	t := bandwidthTable(addUp(rails))
	return block{Heading: "All rails at once", Table: t, Folded: len(t.Rows) > rowsUnfolded}
}

func railReadings(link probe.Link, oneOfSeveral bool) block {
	latency := newTable("Half a round trip", ">Size", ">Min", ">p50", ">p99", ">p99.9", ">Max", ">Samples")
	microseconds := func(us float64) cell { return text(prose.Figure(us) + " µs") }
	for _, l := range link.Latency {
		latency.add(text(l.Memory.Name()+" memory"), size(l.Size), microseconds(l.MinUs), microseconds(l.P50Us), microseconds(l.P99Us),
			microseconds(l.P999Us), microseconds(l.MaxUs), number(l.Samples))
	}
	ends := newTable("Port", "Address", ">GID", ">PKey index", "PCI", "CPUs", ">NUMA", "GPU", "Registered by")
	for _, end := range []probe.LinkEnd{link.Local, link.Remote} {
		ends.add(text(endName(end)), text(end.Address), when(end.PKeyIndex == nil, number(end.GIDIndex)), known(end.PKeyIndex, number),
			text(end.PCI), sentence(end.CPUs), known(end.MemoryNode, number), text(end.GPU), text(end.Registration))
	}
	return block{
		Heading: fmt.Sprintf("Rail %d: %s", *link.Rail, linkName(link)), Table: ends, Further: []*table{bandwidthTable(link), latency},
		Folded: oneOfSeveral && linkStatus(link).Class == good || len(link.Bandwidth) > rowsUnfolded,
	}
}

func bandwidthTable(link probe.Link) *table {
	t := newTable("Write", "Memory", ">Size", ">QPs", ">Bandwidth", "Of the ceiling", ">Mpps", ">Slowest QP", "")
	for _, b := range link.Bandwidth {
		var slowest cell
		if len(b.PerQPGbps) > 1 {
			slowest = rate(slices.Min(b.PerQPGbps))
		}
		t.add(text(b.Direction), text(b.Memory.Name()), size(b.Size), number(b.QPs), rate(b.Gbps), ofCeiling(b.Gbps, ceilingFor(link, b), linkStatus(link).Class),
			text(prose.Figure(b.Mpps)), slowest, when(b.AllRails, graded("all rails loaded", faint)))
	}
	return t
}
