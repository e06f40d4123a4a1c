package render

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// barWidth is the length of a sweep's longest bar.
const barWidth = 40

func sameSeries(a, b probe.Bandwidth) bool { return a.Memory == b.Memory && a.Direction == b.Direction }

// printBandwidth prints a table, or for a sweep, a chart for each memory and direction.
func printBandwidth(p *page, readings []probe.Bandwidth, ceiling func(probe.Memory) *float64) {
	if len(readings) == 0 {
		return
	}
	if !slices.ContainsFunc(readings, func(b probe.Bandwidth) bool { return sameSeries(b, readings[0]) && b.Size != readings[0].Size }) {
		printBandwidthTable(p, readings, ceiling)
		return
	}
	for i, first := range readings {
		inSeries := func(b probe.Bandwidth) bool { return sameSeries(b, first) }
		if !slices.ContainsFunc(readings[:i], inSeries) {
			printSweep(p, slices.DeleteFunc(slices.Clone(readings), func(b probe.Bandwidth) bool { return !inSeries(b) }), ceiling(first.Memory))
		}
	}
}

func printBandwidthTable(p *page, readings []probe.Bandwidth, ceiling func(probe.Memory) *float64) {
	var rows [][]string
	for _, b := range readings {
		rows = append(rows, []string{
			string(b.Direction), b.Memory.Name(), prose.Bytes(int64(b.Size)), strconv.Itoa(b.QPs), p.bold(prose.Rate(b.Gbps)),
			shareOf(b, ceiling(b.Memory)), messageRate(b.Mpps), describeLoop(b),
		})
	}
	p.table([]string{"write", "memory", ">size", ">QPs", ">bandwidth", ">ceiling", ">messages", "loop"}, rows)
	for _, b := range readings {
		if len(b.PerQPGbps) > 1 && b.Direction != probe.Both {
			sorted := slices.Sorted(slices.Values(b.PerQPGbps))
			p.wrap("  per QP   ", fmt.Sprintf("%s, %s: lowest %s (QP %d), median %s, highest %s", b.Direction, b.Memory.Name(),
				prose.Rate(sorted[0]), slices.Index(b.PerQPGbps, sorted[0]), prose.Rate(sorted[len(sorted)/2]), prose.Rate(sorted[len(sorted)-1])))
		}
	}
}

func messageRate(mpps float64) string {
	switch {
	case mpps < 1e-3:
		return prose.Figure(mpps*1e6) + " pps"
	case mpps < 1:
		return prose.Figure(mpps*1e3) + " kpps"
	default:
		return prose.Figure(mpps) + " Mpps"
	}
}

func shareOf(b probe.Bandwidth, ceiling *float64) string {
	if ceiling == nil || *ceiling <= 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%%", 100*b.Gbps/directionsOf(b) / *ceiling)
}

func directionsOf(b probe.Bandwidth) float64 {
	if b.Direction == probe.Both {
		return 2
	}
	return 1
}

// describeLoop uses the flags that would repeat it.
func describeLoop(b probe.Bandwidth) string {
	if b.Loop.Threads == 0 {
		return ""
	}
	text := fmt.Sprintf("-t %d -l %d -Q %d", b.Loop.TxDepth, b.Loop.PostList, b.Loop.CQMod)
	if b.Loop.Threads > 1 {
		text += ", " + prose.Count(b.Loop.Threads, "thread")
	}
	if b.Loop.Inline {
		text += ", inline"
	}
	return text
}

// printSweep draws bandwidth by size. Dots fill each bar up to the ceiling.
func printSweep(p *page, series []probe.Bandwidth, ceiling *float64) {
	first, top, goal := series[0], 0.0, 0.0
	for _, b := range series {
		top = max(top, b.Gbps)
	}
	if ceiling != nil {
		goal = *ceiling * directionsOf(first)
	}
	cells := func(gbps float64) int {
		if gbps <= 0 {
			return 0
		}
		return int(math.Round(gbps / max(top, goal) * barWidth))
	}
	var rows [][]string
	for _, b := range series {
		bar := strings.Repeat("█", cells(b.Gbps)) + p.dim(strings.Repeat("·", max(cells(goal)-cells(b.Gbps), 0)))
		rows = append(rows, []string{prose.Bytes(int64(b.Size)), prose.Rate(b.Gbps), shareOf(b, ceiling), messageRate(b.Mpps), bar})
	}
	p.linef("")
	title := fmt.Sprintf("%s, %s memory, %s", first.Direction, first.Memory.Name(), prose.Count(first.QPs, "QP"))
	p.table([]string{">size", ">bandwidth", ">ceiling", ">messages", title}, rows)
}

func printLatency(p *page, readings []probe.Latency) {
	if len(readings) == 0 {
		return
	}
	if len(readings) > 2 {
		p.linef("")
	}
	var rows [][]string
	for _, l := range readings {
		row := []string{"half trip", l.Memory.Name(), prose.Bytes(int64(l.Size))}
		for _, microseconds := range []float64{l.MinUs, l.P50Us, l.P99Us, l.P999Us, l.MaxUs} {
			row = append(row, prose.Figure(microseconds)+" µs")
		}
		rows = append(rows, append(row, strconv.FormatUint(l.Samples, 10)))
	}
	p.table([]string{"latency", "memory", ">size", ">min", ">p50", ">p99", ">p99.9", ">max", ">samples"}, rows)
}
