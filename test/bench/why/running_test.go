//go:build bench

package why_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/harness"
)

func TestFourThousandNodes(t *testing.T) { harness.RunBenchmarkIn(t, "fabricprobe/probe/why") }

func TestOneNode(t *testing.T) {
	const eightRanks = `for rank in 0 1 2 3 4 5 6 7; do RANK=$rank WORLD_SIZE=8 MASTER_PORT=1 sleep 30 >/dev/null 2>&1 & pids="$pids $!"; done
sleep 0.2; kill -STOP $!; /usr/bin/time -q -f %e "$0" why; kill -KILL $pids`
	result := harness.Command{Path: "sh", Args: []string{"-c", eightRanks, harness.Binary(t)}}.Run(t)
	seconds, err := strconv.ParseFloat(strings.TrimSpace(result.Stderr), 64)
	if err != nil || !strings.Contains(result.Stdout, "rank 7 on") {
		t.Fatal(result)
	}
	if fmt.Printf("why on one node with a stopped rank of 8: %.2f s (target 3 s)\n", seconds); seconds > 3 {
		t.Error("that is too slow")
	}
}

// The silent job is looked at every 2 s, which is 37 times as often as by default.
func TestWhatWrappingCosts(t *testing.T) {
	const pairs = 9
	for name, c := range map[string]struct{ job, flags string }{
		"prints 20,000 lines into a pipe": {`for (i = 0; i < 20000; i++) { for (j = 0; j < 5000; j++) n += j; print "step", i, n; fflush() }`, ""},
		"is silent, with --stall 8":       {`for (i = 0; i < 1e8; i++) n += i; print n`, "--stall 8"},
	} {
		var ratios []float64
		for range pairs {
			run := func(wrapper string) (string, float64) {
				start := time.Now()
				result := harness.Command{Path: "sh", Args: []string{"-c", wrapper + ` awk "BEGIN { $1 }" 2>&1 | md5sum`, harness.Binary(t), c.job}}.Run(t)
				return result.Stdout, time.Since(start).Seconds()
			}
			bare, bareTook := run("")
			wrapped, took := run(`"$0" why ` + c.flags + " --")
			if wrapped != bare {
				t.Fatal("the output differs")
			}
			ratios = append(ratios, took/bareTook)
		}
		slices.Sort(ratios)
		fmt.Printf("why around a job that %s: %.3f of its bare time, as the median of %d pairs (target 1.01; %.3f to %.3f)\n",
			name, ratios[pairs/2], pairs, ratios[0], ratios[pairs-1])
		if ratios[pairs/2] > 1.01 {
			t.Error("that costs too much")
		}
	}
}
