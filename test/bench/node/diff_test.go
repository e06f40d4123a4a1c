//go:build bench

package node_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

const (
	fleetSize = 1000
	oddNode   = 617
	rounds    = 5
)

// fullSizeHGX pads the test machine to a real one's 517 PCI functions, and 60 counters and 255 GID
// slots a port.
func fullSizeHGX() *machine.Node {
	n := machine.RoCEHGX(1)
	for i := 0; len(n.Functions()) < 517; i++ {
		n.Root(fmt.Sprintf("0000:%02x:%02x.%d", 0xfe+i/256, i/8%32, i%8), 1, machine.Uncore)
	}
	for subnet, nic := range n.NICs {
		port := fmt.Sprintf("%s/infiniband/%s/ports/1/", n.At(nic.PCI).Dir(), nic.Name)
		for i := range 51 {
			n.File(fmt.Sprint(port, "hw_counters/a_counter_of_errors_", i), "1234567890\n")
		}
		for slot := 8; slot < 255; slot++ {
			n.File(fmt.Sprint(port, "gids/", slot), "0000:0000:0000:0000:0000:0000:0000:0000\n")
		}
		if nic.Address != "" {
			nic.Address = fmt.Sprintf("10.%d.77.77/16", subnet)
		}
	}
	return n
}

// writeFleet copies one snapshot with a name and addresses for each node, and an older driver on one.
func writeFleet(t *testing.T) (paths []string, size int) {
	t.Helper()
	dir := t.TempDir()
	model := filepath.Join(dir, "model")
	if result := (harness.Command{Args: []string{"node", "--from", "-", "--save", model},
		Stdin: string(fullSizeHGX().Tar(t))}).Run(t); result.Status != 0 {
		t.Fatal(result)
	}
	snapshot, err := os.ReadFile(model)
	if err != nil {
		t.Fatal(err)
	}
	for i := range fleetSize {
		changes := []string{`"name": "n1"`, fmt.Sprintf(`"name": "n%d"`, i), ".77.77", fmt.Sprintf(".%d.%d", i/250, 1+i%250)}
		if i == oddNode {
			changes = append(changes, "550.90.07", "535.183.01")
		}
		paths = append(paths, filepath.Join(dir, fmt.Sprintf("n%d.json", i)))
		if err := os.WriteFile(paths[i], []byte(strings.NewReplacer(changes...).Replace(string(snapshot))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return paths, len(snapshot)
}

func timeDiff(t *testing.T, paths []string) (elapsed time.Duration, report *probe.Report) {
	t.Helper()
	command := exec.CommandContext(t.Context(), harness.Binary(t), append([]string{"diff", "--json"}, paths...)...)
	start := time.Now()
	output, err := command.Output()
	elapsed = time.Since(start)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if report, err = probe.ReadReport(bytes.NewReader(output)); err != nil {
		t.Fatal(err)
	}
	return elapsed, report
}

func TestDiffOfAThousandSnapshots(t *testing.T) {
	paths, size := writeFleet(t)
	var tenth, whole []time.Duration
	for range rounds {
		elapsed, _ := timeDiff(t, paths[:fleetSize/10])
		tenth = append(tenth, elapsed)
		elapsed, report := timeDiff(t, paths)
		whole = append(whole, elapsed)
		if groups := report.Comparison.Groups; len(report.Findings) != 1 || len(groups) != 2 ||
			!slices.Equal(groups[1].Hosts, []string{fmt.Sprint("n", oddNode)}) {
			t.Fatalf("want only n%d named: %+v", oddNode, report.Findings)
		}
	}
	best, growth := slices.Min(whole), float64(slices.Min(whole))/float64(slices.Min(tenth))
	fmt.Printf("diff of %d snapshots of %d KiB: %.2f s (target 10 s); %.1f times the time of %d\n",
		fleetSize, size>>10, best.Seconds(), growth, fleetSize/10)
	if best > 10*time.Second || growth > 15 {
		t.Error("the targets are 10 s, and at most 15 times the time for ten times the nodes")
	}
}
