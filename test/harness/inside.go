package harness

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// RunBenchmarkIn runs a benchmark that has to live in another package, to stand in for what is behind that package's API.
// It prints the figures.
func RunBenchmarkIn(t *testing.T, pkg string) {
	t.Helper()
	result := Command{Path: "go", Timeout: 10 * time.Minute, Args: []string{"test", "-tags", "bench", "-count=1", "-v", "-run", "^" + t.Name() + "$", pkg}}.Run(t)
	if result.Status != 0 || !strings.Contains(result.Stdout, "--- PASS") {
		t.Fatal(result)
	}
	for line := range strings.Lines(result.Stdout) {
		if !strings.Contains(line, "PASS") && !strings.HasPrefix(line, "===") && !strings.HasPrefix(line, "ok") {
			fmt.Print(line)
		}
	}
}
