package gpurules_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/test/machine"
)

// hgx returns the facts of a healthy server, as the running machine would give them.
func hgx(t *testing.T) *facts.Node {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "node.tar")
	if err := os.WriteFile(archive, machine.InfiniBandHGX(1).Tar(t), 0o600); err != nil {
		t.Fatal(err)
	}
	node, err := source.Load(t.Context(), archive)
	if err != nil {
		t.Fatal(err)
	}
	node.NVIDIA = facts.NVIDIA{Flavour: facts.OpenModule, Listed: true, Driver: gpuinfo.Driver{Version: "550.90.07"}}
	for i := range 8 {
		gpu := gpuinfo.GPU{
			Index: i, Address: machine.HGXGPU(i), Model: "NVIDIA H100 80GB HBM3", Capability: 90, Replays: new(3), NVLinkMBps: 26562,
			BAR1: &gpuinfo.Space{Total: 128 << 30, Used: 1 << 20}, Fabric: gpuinfo.Fabric{State: gpuinfo.FabricCompleted},
		}
		for number := range 18 {
			gpu.NVLinks = append(gpu.NVLinks, gpuinfo.NVLink{Number: number, Up: true, Switch: true})
		}
		node.NVIDIA.GPUs = append(node.NVIDIA.GPUs, gpu)
	}
	return node
}

// gpus returns the addresses of HGX GPUs as expect wants them.
func gpus(ranks ...int) string {
	var addresses []string
	for _, rank := range ranks {
		addresses = append(addresses, machine.HGXGPU(rank))
	}
	return strings.Join(addresses, ",")
}

var allGPUs = gpus(0, 1, 2, 3, 4, 5, 6, 7)

// expect fails on a missing and on a surplus entry. Each is "SEVERITY RULE SUBJECT,SUBJECT" or "unchecked RULE".
func expect(t *testing.T, report *probe.Report, want []string, says []string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		got = append(got, strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.Rule, " ", strings.Join(f.Subjects, ","))))
		if len(f.Fix) == 0 || !strings.HasSuffix(f.Summary, ".") {
			t.Errorf("a finding needs a sentence and a fix: %+v", f)
		}
	}
	for _, u := range report.Unchecked {
		got = append(got, "unchecked "+u.Rule)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	text := fmt.Sprint(report.Findings, report.Unchecked)
	for _, words := range says {
		if unwanted, negated := strings.CutPrefix(words, "!"); strings.Contains(text, unwanted) == negated {
			t.Errorf("want %q of:\n%s", words, text)
		}
	}
}
