package affinity_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"fabricprobe/affinity"
	"fabricprobe/test/harness"
)

// The captures are those that the hwloc project keeps of real machines.
func TestTopologyOfRealMachines(t *testing.T) {
	for name, want := range map[string]string{
		"48amd64-4pa2n6c-sparse": "online 0-47, offline , 48 cores, 4 packages, " +
			"nodes [{0 0-5} {1 6-11} {2 12-17} {33 18-23} {34 24-29} {45 30-35} {72 36-41} {73 42-47}]",
		"nvidiagpunumanodes": "online 0-15,88-103, offline , 8 cores, 2 packages, " +
			"nodes [{0 0-15} {8 88-103} {250 } {251 } {252 } {253 } {254 } {255 }]",
		"offline-cpu0-node0": "online 4-20, offline 0-3,21-23, 17 cores, 2 packages, nodes [{1 5,7,9,11,13,15,17,19}]",
	} {
		archive, root := filepath.Join(harness.Captures(t), "sysfs", name+".tar.bz2"), t.TempDir()
		unpack := harness.Command{
			Path: "tar", Args: []string{"-xf", archive, "-C", root, "--strip-components=1", "--wildcards", "*/sys/devices/system"},
		}
		if result := unpack.Run(t); result.Status != 0 {
			t.Fatalf("%v", result)
		}
		top, err := affinity.ReadTopology(os.DirFS(root))
		got := fmt.Sprintf("online %s, offline %s, %d cores, %d packages, nodes %v",
			top.Online, top.Offline, len(top.Cores), len(top.Packages), top.Nodes)
		if err != nil || got != want {
			t.Errorf("%s: %v\ngot  %s\nwant %s", name, err, got, want)
		}
	}
}
