//go:build bench

package pair_test

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"
	"text/tabwriter"
)

// target is one condition on a row, with the figure that it was held against.
type target struct {
	got, want string
	met       bool
}

func atLeast(ours, theirs, ratio float64, rival string) target {
	return target{fmt.Sprintf("%.2fx %s", ours/theirs, rival), fmt.Sprintf(">= %gx", ratio), ours >= ratio*theirs}
}

func noMoreThan(ours, theirs, ratio float64, rival string) target {
	return target{fmt.Sprintf("%.3fx %s", ours/theirs, rival), fmt.Sprintf("<= %gx", ratio), ours <= ratio*theirs}
}

func within(ours, reference, percent float64, name string) target {
	off := 100 * (ours/reference - 1)
	return target{fmt.Sprintf("%+.2f%% of %s", off, name), fmt.Sprintf("within %g%%", percent), max(off, -off) <= percent}
}

func atMost(ours, limit float64, unit string) target {
	return target{fmt.Sprintf("%.2f %s", ours, unit), fmt.Sprintf("<= %g %s", limit, unit), ours <= limit}
}

// figures holds one measure's readings. A rival that has no such reading stays 0.
type figures struct{ fabricprobe, perftest, bare float64 }

type table struct{ lines []string }

// add records a row, and fails the test if it misses a target.
func (tab *table) add(t *testing.T, measure string, f figures, targets ...target) {
	t.Helper()
	cell := func(value float64) string {
		if value == 0 {
			return "-"
		}
		return fmt.Sprintf("%.2f", value)
	}
	readings := strings.Join([]string{measure, cell(f.fabricprobe), cell(f.perftest), cell(f.bare)}, "\t")
	if len(targets) == 0 {
		tab.lines = append(tab.lines, readings+"\t\tnone\t")
	}
	for _, target := range targets {
		outcome := "met"
		if !target.met {
			outcome = "MISSED"
			t.Errorf("%s: %s, want %s", measure, target.got, target.want)
		}
		tab.lines = append(tab.lines, strings.Join([]string{cmp.Or(readings, "\t\t\t"), target.got, target.want, outcome}, "\t"))
		readings = ""
	}
}

func (tab *table) print() {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(out, "\nMeasure\tfabricprobe\tperftest\tbare loop\tResult\tTarget\t\n%s\n", strings.Join(tab.lines, "\n"))
	_ = out.Flush()
	fmt.Print("\nAll figures are simulated, or from Soft-RoCE between emulated guests: none is from a NIC.\n" +
		"The instant device shows what a loop costs, not a NIC's speed.\n\n")
}
