//go:build bench

package fleet_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/harness"
)

// The simulation stands in for the ranks behind the package's API, and so has to live in the package.
func TestFourThousandNodes(t *testing.T) {
	result := harness.Command{Path: "go", Timeout: 10 * time.Minute, Args: []string{
		"test", "-tags", "bench", "-count=1", "-v", "-run", "^TestFourThousandNodes$", "fabricprobe/probe/fleet",
	}}.Run(t)
	if result.Status != 0 || !strings.Contains(result.Stdout, "--- PASS") {
		t.Fatal(result)
	}
	for line := range strings.Lines(result.Stdout) {
		if !strings.Contains(line, "PASS") && !strings.HasPrefix(line, "===") && !strings.HasPrefix(line, "ok") {
			fmt.Print(line)
		}
	}
}
