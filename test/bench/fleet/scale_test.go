//go:build bench

package fleet_test

import (
	"testing"

	"fabricprobe/test/harness"
)

// The simulation stands in for the ranks behind the package's API, and so has to live in the package.
func TestFourThousandNodes(t *testing.T) { harness.RunBenchmarkIn(t, "fabricprobe/probe/fleet") }
