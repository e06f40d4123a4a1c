//go:build bench

package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/harness"
)

// A folder is read file by file under the same guard as a live node, but no firmware is waited for.
func TestNodeReadsAWholeTreeInUnderASecond(t *testing.T) {
	folder := fullSizeHGX().Write(t)
	harness.Binary(t)
	var times []time.Duration
	for range rounds {
		start := time.Now()
		result := harness.Run(t, "node", "--from", folder)
		times = append(times, time.Since(start))
		if !strings.HasPrefix(result.Stdout, "INCOMPLETE  node n1: no findings") {
			t.Fatal(result)
		}
	}
	best := slices.Min(times)
	fmt.Printf("node on an HGX-sized sysfs folder: %.2f s (target 1 s)\n", best.Seconds())
	if best > time.Second {
		t.Error("the target is 1 s")
	}
}
