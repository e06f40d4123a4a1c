//go:build bench

package why_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/harness"
)

func TestFourThousandNodes(t *testing.T) { harness.RunBenchmarkIn(t, "fabricprobe/probe/why") }

func TestOneNode(t *testing.T) {
	eightRanks := `for rank in 0 1 2 3 4 5 6 7; do RANK=$rank WORLD_SIZE=8 MASTER_PORT=1 sleep 30 >/dev/null 2>&1 & pids="$pids $!"; done
` + harness.Settle("$pids") + `; kill -STOP $!; /usr/bin/time -q -f %e "$0" why; kill -KILL $pids`
	result := harness.Command{Path: "sh", Args: []string{"-c", eightRanks, harness.Binary(t)}}.Run(t)
	seconds, err := strconv.ParseFloat(strings.TrimSpace(result.Stderr), 64)
	if err != nil || !strings.Contains(result.Stdout, "rank 7 on") {
		t.Fatal(result)
	}
	if fmt.Printf("why on one node with a stopped rank of 8: %.2f s (target 3 s)\n", seconds); seconds > 3 {
		t.Error("that is too slow")
	}
}

// The silent job is watched for a tenth of its time, which is four times as much as by default.
func TestWhatWrappingCosts(t *testing.T) {
	const rounds = 5
	work := filepath.Join(t.TempDir(), "work")
	if result := (harness.Command{Path: "cc", Args: []string{"-O2", "-Wall", "-Wextra", "-Werror", "testdata/work.c", "-o", work}}).Run(t); result.Status != 0 {
		t.Fatal(result)
	}
	for name, c := range map[string]struct{ lines, flags string }{
		"prints 20,000 lines into a pipe": {"20000", ""},
		"is silent":                       {"1", "--stall 8 --duration 0.2"},
	} {
		var bareTimes, wrappedTimes []float64
		for range rounds {
			run := func(wrapper string) (string, float64) {
				start := time.Now()
				result := harness.Command{Path: "sh", Args: []string{"-c", wrapper + ` "$1" 5 $2 2>&1 | md5sum`, harness.Binary(t), work, c.lines}}.Run(t)
				return result.Stdout, time.Since(start).Seconds()
			}
			bare, bareTook := run("")
			wrapped, took := run(`"$0" why ` + c.flags + " --")
			if wrapped != bare {
				t.Fatal("the output differs")
			}
			bareTimes, wrappedTimes = append(bareTimes, bareTook), append(wrappedTimes, took)
		}
		// The best of each, since the host only ever adds time.
		ratio := slices.Min(wrappedTimes) / slices.Min(bareTimes)
		fmt.Printf("why around a job that %s: %.3f of its bare time (target 1.01), which was %.2f to %.2f s\n",
			name, ratio, slices.Min(bareTimes), slices.Max(bareTimes))
		if ratio > 1.01 {
			t.Error("that costs too much")
		}
	}
}
