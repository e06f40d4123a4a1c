package document

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// seriesName is the same for the readings of a link that differ only in size.
func seriesName(b probe.Bandwidth) string {
	return fmt.Sprintf("%s, %s memory", way(b, probe.OpWrite), b.Memory.Name()) + when(b.AllRails, ", all rails loaded")
}

// OpOf allows for the reports of releases that had only writes.
func OpOf(b probe.Bandwidth) probe.Op { return cmp.Or(b.Op, probe.OpWrite) }

// way is a reading's direction, with its operation unless that goes without saying.
func way(b probe.Bandwidth, understood probe.Op) string {
	return string(b.Direction) + when(OpOf(b) != understood, " by "+string(OpOf(b)))
}

// ceilingOf is the most that a reading could be, which is twice the link's for both directions at once.
func ceilingOf(link probe.Link, b probe.Bandwidth) *float64 {
	ceiling := link.CeilingGbps
	if b.Memory == probe.GPUMemory {
		ceiling = link.GPUCeilingGbps
	}
	if ceiling != nil && b.Direction == probe.Both {
		return new(2 * *ceiling)
	}
	return ceiling
}

// headlineRate is a link's rate in one figure: that of its largest writes, in its worst direction and memory.
// Readings with all rails loaded count only where there are no others. It is 0 if there is no reading.
func headlineRate(link probe.Link) float64 {
	alone := slices.ContainsFunc(link.Bandwidth, func(b probe.Bandwidth) bool { return !b.AllRails })
	var chosen probe.Bandwidth
	for _, b := range link.Bandwidth {
		fits := b.Direction != probe.Both && b.AllRails != alone && b.Op == link.Bandwidth[0].Op
		if fits && (b.Size > chosen.Size || b.Size == chosen.Size && b.Gbps < chosen.Gbps) {
			chosen = b
		}
	}
	return chosen.Gbps
}

// addUp returns one link that carries what the rails did when all ran at once, and how many took part.
func addUp(rails []probe.Link) (sum probe.Link, working int) {
	sum.CeilingGbps, sum.GPUCeilingGbps = new(0.0), new(0.0)
	tookPart := map[int]bool{}
	for _, link := range rails {
		memories := map[probe.Memory]bool{}
		for _, b := range lists.Filter(link.Bandwidth, func(b probe.Bandwidth) bool { return b.AllRails }) {
			i := slices.IndexFunc(sum.Bandwidth, func(total probe.Bandwidth) bool {
				return total.Memory == b.Memory && total.Direction == b.Direction && total.Size == b.Size
			})
			if i < 0 {
				i = len(sum.Bandwidth)
				sum.Bandwidth = append(sum.Bandwidth, probe.Bandwidth{Op: b.Op, Memory: b.Memory, Direction: b.Direction, Size: b.Size})
			}
			total := &sum.Bandwidth[i]
			total.Gbps, total.Mpps, total.QPs = total.Gbps+b.Gbps, total.Mpps+b.Mpps, total.QPs+b.QPs
			memories[b.Memory], tookPart[*link.Rail] = true, true
		}
		if memories[probe.HostMemory] {
			sum.CeilingGbps = plus(sum.CeilingGbps, link.CeilingGbps)
		}
		if memories[probe.GPUMemory] {
			sum.GPUCeilingGbps = plus(sum.GPUCeilingGbps, link.GPUCeilingGbps)
		}
	}
	return sum, len(tookPart)
}

// plus is unknown if either is.
func plus(a, b *float64) *float64 { return when(a != nil && b != nil, new(orZero(a)+orZero(b))) }

// bandwidth adds a table of the link's readings. A terminal gets a sweep over sizes as bars instead.
func (b *builder) bandwidth(link probe.Link, tone Tone) {
	series := lists.GroupBy(link.Bandwidth, seriesName)
	otherSize := func(reading probe.Bandwidth) bool { return reading.Size != link.Bandwidth[0].Size }
	if !b.onPage() && len(series) > 0 && slices.ContainsFunc(series[0], otherSize) {
		for _, readings := range series {
			b.sweep(readings, ceilingOf(link, readings[0]))
		}
		return
	}
	var rows, spreads []row
	for _, reading := range link.Bandwidth {
		slowest, op := "", OpOf(link.Bandwidth[0])
		if perQP := slices.Sorted(slices.Values(reading.PerQPGbps)); len(perQP) > 1 {
			slowest = prose.Rate(perQP[0])
			if reading.Direction != probe.Both && !b.onPage() {
				spreads = append(spreads, labelled("per QP   ", fmt.Sprintf("%s, %s: lowest %s (QP %d), median %s, highest %s",
					way(reading, op), reading.Memory.Name(), slowest, slices.Index(reading.PerQPGbps, perQP[0]),
					prose.Rate(perQP[len(perQP)/2]), prose.Rate(perQP[len(perQP)-1]))))
			}
		}
		rows = append(rows, row{
			left(string(op), way(reading, op)), left("memory", reading.Memory.Name()), right("size", size(reading.Size)),
			right("QPs", reading.QPs), right("bandwidth", toned(Strong, prose.Rate(reading.Gbps))),
			right("ceiling", ofCeiling(reading.Gbps, ceilingOf(link, reading), tone)), right("messages", messageRate(reading.Mpps)),
			right("slowest QP", slowest).pageOnly(), left("loop", loopFlags(reading)),
			left("", toned(Faint, when(reading.AllRails, "all rails loaded"))).pageOnly(),
		})
	}
	b.table(Grid, rows)
	b.table(Labelled, spreads)
}

func messageRate(mpps float64) string {
	switch {
	case mpps < 1e-3:
		return prose.Figure(mpps*1e6) + " pps"
	case mpps < 1:
		return prose.Figure(mpps*1e3) + " kpps"
	}
	return prose.Figure(mpps) + " Mpps"
}

// loopFlags gives the flags that would repeat a reading.
func loopFlags(b probe.Bandwidth) string {
	flags := fmt.Sprintf("-t %d -l %d -Q %d", b.Loop.TxDepth, b.Loop.PostList, b.Loop.CQMod)
	flags += when(b.Loop.Threads > 1, ", "+prose.Count(b.Loop.Threads, "thread")) + when(b.Loop.Inline, ", inline")
	return when(b.Loop.Threads != 0, flags)
}

// sweep shows bandwidth by size. Dots fill each bar up to the ceiling.
func (b *builder) sweep(series []probe.Bandwidth, ceiling *float64) {
	const barWidth = 40
	top := slices.Max(append(lists.Map(series, func(reading probe.Bandwidth) float64 { return reading.Gbps }), orZero(ceiling)))
	length := func(gbps float64) int { return when(gbps > 0, int(math.Round(gbps/top*barWidth))) }
	title := seriesName(series[0]) + ", " + prose.Count(series[0].QPs, "QP")
	b.emptyLine()
	b.table(Grid, lists.Map(series, func(reading probe.Bandwidth) row {
		filled := length(reading.Gbps)
		dots := strings.Repeat("·", max(length(orZero(ceiling))-filled, 0))
		return row{
			right("size", size(reading.Size)), right("bandwidth", prose.Rate(reading.Gbps)),
			right("ceiling", ofCeiling(reading.Gbps, ceiling, Plain)), right("messages", messageRate(reading.Mpps)),
			left(title, joined(cell(strings.Repeat("█", filled)), toned(Faint, dots))),
		}
	}))
}

func (b *builder) latency(readings []probe.Latency) {
	if len(readings) > 2 {
		b.emptyLine()
	}
	micros := func(title string, us float64) field { return right(title, prose.Figure(us)+" µs") }
	b.table(Grid, lists.Map(readings, func(l probe.Latency) row {
		return row{
			left("latency", cmp.Or(when(l.Load != nil, "under load"), "half trip")),
			left("memory", l.Memory.Name()), right("size", size(l.Size)), micros("min", l.MinUs),
			micros("p50", l.P50Us), micros("p99", l.P99Us), micros("p99.9", l.P999Us), micros("max", l.MaxUs), right("samples", l.Samples),
		}
	}))
	var loaded []row
	for _, l := range readings {
		if l.Load != nil && l.Load.IdleP50Us > 0 {
			loaded = append(loaded, labelled("loaded   ", fmt.Sprintf("beside %s in %s memory, the median is %s times the idle one",
				prose.Rate(l.Load.Gbps), l.Memory.Name(), prose.Figure(l.P50Us/l.Load.IdleP50Us))))
		}
	}
	b.table(Labelled, loaded)
}

// Chart is quantities over message sizes, or with OverTime, over seconds.
type Chart struct {
	Title, Unit           string
	Logarithmic, OverTime bool
	Curves                []Curve
}

// Curve is one quantity. Its Ceiling is 0 if there is none.
type Curve struct {
	Name    string
	Ceiling float64
	Samples []Sample
}

// Sample is the value at one message size, or time.
type Sample struct {
	At    int
	Value float64
}

func (b *builder) charts(total probe.Link, rails []probe.Link) {
	bandwidth, latency := []Chart{bandwidthChart("All rails at once", total)}, []Chart{}
	for _, link := range rails {
		title := fmt.Sprintf("Rail %d: %s - %s", *link.Rail, link.Local.PortName(), link.Remote.PortName())
		bandwidth, latency = append(bandwidth, bandwidthChart(title, link)), append(latency, latencyChart(title, link.Latency))
	}
	b.chartsOfSweeps("Bandwidth by size", bandwidth)
	b.chartsOfSweeps("Latency by size", latency)
}

// chartsOfSweeps adds those charts in which some curve has two sizes.
func (b *builder) chartsOfSweeps(topic string, charts []Chart) {
	isSweep := func(c Curve) bool {
		return slices.ContainsFunc(c.Samples, func(s Sample) bool { return s.At != c.Samples[0].At })
	}
	if sweeps := lists.Filter(charts, func(c Chart) bool { return slices.ContainsFunc(c.Curves, isSweep) }); len(sweeps) > 0 {
		b.section(topic, "")
		b.add(Block{Charts: sweeps})
	}
}

func bandwidthChart(title string, link probe.Link) Chart {
	series := lists.GroupBy(link.Bandwidth, seriesName)
	return Chart{Title: title, Unit: "Gb/s", Curves: lists.Map(series, func(readings []probe.Bandwidth) Curve {
		samples := lists.Map(readings, func(b probe.Bandwidth) Sample { return Sample{b.Size, b.Gbps} })
		return Curve{seriesName(readings[0]), orZero(ceilingOf(link, readings[0])), samples}
	})}
}

func latencyChart(title string, readings []probe.Latency) Chart {
	chart := Chart{Title: title, Unit: "µs", Logarithmic: true}
	idle := lists.Filter(readings, func(l probe.Latency) bool { return l.Load == nil })
	for _, series := range lists.GroupBy(idle, func(l probe.Latency) probe.Memory { return l.Memory }) {
		memory := series[0].Memory.Name() + " memory"
		medians := lists.Map(series, func(l probe.Latency) Sample { return Sample{l.Size, l.P50Us} })
		tails := lists.Map(series, func(l probe.Latency) Sample { return Sample{l.Size, l.P99Us} })
		chart.Curves = append(chart.Curves, Curve{Name: "p50, " + memory, Samples: medians}, Curve{Name: "p99, " + memory, Samples: tails})
	}
	return chart
}
