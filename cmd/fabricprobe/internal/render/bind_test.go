package render

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/probe"
)

func TestALargeJobShowsItsFaultyRankWithinThePage(t *testing.T) {
	report := probe.NewReport("bind", "n1")
	report.Trace = &probe.TraceStats{CPUs: "0-255"}
	for number := range 128 {
		cpus := fmt.Sprintf("%d,%d", number, number+128)
		report.Ranks = append(report.Ranks, probe.Rank{
			Rank: new(1000 + number), PID: 4_000_000 + number, Name: "fifteen-letters", Bound: true,
			Intended: cpus, Settled: cpus, SetBy: "libhsa-runtime64.so.1.13.60100",
		})
	}
	scattered := "0,2,4,6,8,10,12,14,16,18,20,22,24,26,28,30"
	report.Ranks[1].Intended, report.Ranks[1].Settled = scattered, scattered
	report.Ranks[127].Settled = "0-3,127"
	report.Ranks[127].Timeline = []probe.MaskChange{{Text: "started on 127,255"}, {Seconds: 0.41, Text: "libfoo.so set it"}}
	report.Settle()

	var text strings.Builder
	if err := Write(&text, report, "text", false); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"and 64 others", "CPU map (4 CPUs to a mark)", "Timeline of rank 1127", "  0.41 s: libfoo.so set it\n",
		"  rank 1127  !....... ........ ........ .......# ........ ........ ........ .......o\n",
	} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("want %q in\n%s", want, &text)
		}
	}
	for line := range strings.Lines(text.String()) {
		if len(line) > document.TerminalWidth+1 {
			t.Errorf("too wide: %s", line)
		}
	}
}
