package document

import (
	"fmt"
	"math"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func routesTally(r *probe.Routes) string {
	return joinNonEmpty(", ", prose.Count(r.Flows, "flow"), when(r.Failed+r.Slow == 0, "all work"),
		when(r.Failed > 0, fmt.Sprint(r.Failed, " fail")), when(r.Slow > 0, fmt.Sprint(r.Slow, " slow")),
		when(r.Timed > 0, fmt.Sprintf("%d timed at a median of %s", r.Timed, prose.Rate(r.MedianGbps))))
}

// soakCeiling goes by the first reading, which is the soak's own.
func soakCeiling(link probe.Link) *float64 {
	if len(link.Bandwidth) == 0 {
		return nil
	}
	return ceilingOf(link, link.Bandwidth[0])
}

func duration(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Second / 10).String()
}

// soak shows the rate over time, and each outage. The ceiling is 0 if there is none.
func (b *builder) soak(title string, soak *probe.Soak, ceiling float64) {
	const outagesShown = 16
	if soak == nil {
		return
	}
	b.section("Soak", title)
	lost := prose.Count(soak.OutageCount, "outage") + when(soak.OutageCount > 0, " of "+duration(soak.DownSeconds)+" in all")
	rows := []row{labelled("ran      ", duration(soak.Seconds)+" from "+soak.Start.UTC().Format(time.DateTime)+" UTC, with "+lost)}
	if rates := slices.Sorted(slices.Values(soak.Gbps)); len(rates) > 0 {
		rows = append(rows, labelled("rate     ", fmt.Sprintf("lowest %s, median %s, highest %s, in steps of %s",
			prose.Rate(rates[0]), prose.Rate(rates[len(rates)/2]), prose.Rate(rates[len(rates)-1]), duration(soak.StepSeconds))))
		if !b.onPage() {
			rows = append(rows, labelled("         ", sparkline(soak.Gbps)))
		}
	}
	b.table(Labelled, rows)
	if b.onPage() {
		curve := Curve{Name: "rate", Ceiling: ceiling}
		for i, gbps := range soak.Gbps {
			curve.Samples = append(curve.Samples, Sample{int(float64(i) * soak.StepSeconds), gbps})
		}
		b.add(Block{Charts: []Chart{{Title: "Rate against time", Unit: "Gb/s", OverTime: true, Curves: []Curve{curve}}}})
	}
	outages, more := limited(b, soak.Outages, outagesShown)
	b.table(Grid, lists.Map(outages, func(o probe.Outage) row {
		return row{
			left("outage at (UTC)", o.Time.UTC().Format(time.DateTime)), right("into the soak", duration(o.AtSeconds)),
			right("length", toned(Bad, duration(o.Seconds)+when(o.Ongoing, " or more"))), left("link", o.Link).cutTo(2 * hostWidth),
			left("counted here", prose.Growth(o.LocalCounters)).pageOnly(),
			left("counted there", prose.Growth(o.RemoteCounters)).pageOnly(),
		}
	}))
	b.sayMore(more, "other")
}

// sparkline draws rates in one line. Where a mark stands for several, it shows the lowest.
func sparkline(rates []float64) string {
	const widest = 80
	marks, top := []rune("_▁▂▃▄▅▆▇█"), slices.Max(rates)
	var line []rune
	for part := range slices.Chunk(rates, (len(rates)+widest-1)/widest) {
		height := int(math.Round(slices.Min(part) / top * float64(len(marks)-1)))
		line = append(line, marks[min(max(height, 0), len(marks)-1)])
	}
	return string(line)
}
