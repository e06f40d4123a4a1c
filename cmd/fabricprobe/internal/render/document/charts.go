package document

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// Chart is quantities over message sizes.
type Chart struct {
	Title, Unit string
	Logarithmic bool
	Curves      []Curve
}

// Curve is one quantity. Its Ceiling is 0 if there is none.
type Curve struct {
	Name    string
	Ceiling float64
	Samples []Sample
}

// Sample is the value at one message size.
type Sample struct {
	Size  int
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
		return slices.ContainsFunc(c.Samples, func(s Sample) bool { return s.Size != c.Samples[0].Size })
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
	for _, series := range lists.GroupBy(readings, func(l probe.Latency) probe.Memory { return l.Memory }) {
		memory := series[0].Memory.Name() + " memory"
		medians := lists.Map(series, func(l probe.Latency) Sample { return Sample{l.Size, l.P50Us} })
		tails := lists.Map(series, func(l probe.Latency) Sample { return Sample{l.Size, l.P99Us} })
		chart.Curves = append(chart.Curves, Curve{Name: "p50, " + memory, Samples: medians}, Curve{Name: "p99, " + memory, Samples: tails})
	}
	return chart
}
