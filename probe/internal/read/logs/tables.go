package logs

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

// table is a text in which things span lines, or have lost their line breaks.
type table struct {
	*Reader
	source, text string
	// line is the number of the line that holds the offset counted.
	counted, line int
}

// ReadTables takes the launch lines, benchmarks, bindings and RAS replies of a text.
func (r *Reader) ReadTables(source, text string) {
	t := &table{Reader: r, source: source, text: text, line: 1}
	t.readLaunches()
	t.readBenchmarks()
	t.readBindings()
	t.readRAS()
	t.readSpinningGPUs()
}

func (t *table) placeOf(offset int) joblog.Place {
	if offset < t.counted {
		t.counted, t.line = 0, 1
	}
	t.line, t.counted = t.line+strings.Count(t.text[t.counted:offset], "\n"), offset
	return joblog.Place{Source: t.source, Line: t.line}
}

func (t *table) has(marks ...string) bool {
	return slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(t.text, mark) })
}

var gpuLoad = pattern.New(`(\d+)W / +(\d+)W \|[^|]*\| +(\d+)% `)

// readSpinningGPUs looks in nvidia-smi's table for GPUs that are wholly busy on little power, as those that wait in a collective are.
func (t *table) readSpinningGPUs() {
	if !t.has("NVIDIA-SMI") {
		return
	}
	spinning := lists.Filter(gpuLoad.All(t.text), func(m pattern.Match) bool { return m.Int(3) == 100 && 100*m.Int(1) < 45*m.Int(2) })
	if len(spinning) >= 2 {
		text := fmt.Sprintf("%d GPUs are 100%% busy at %s W of %s W, as GPUs are that wait for each other",
			len(spinning), spinning[0].Groups[1], spinning[0].Groups[2])
		t.Events = append(t.Events, &joblog.Event{Kind: joblog.Spinning, Who: joblog.Nobody, Place: t.placeOf(spinning[0].Start),
			Text: text})
	}
}
