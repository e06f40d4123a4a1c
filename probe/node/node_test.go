package node_test

import (
	"testing"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/node"
	"fabricprobe/test/machine"
)

func TestHealthyMachinesPass(t *testing.T) {
	first, second := machine.RailsReport()
	for want, n := range map[string]*machine.Node{
		"mlx5_0 mlx5_1 mlx5_2 mlx5_3 mlx5_4 mlx5_5 mlx5_6 mlx5_7": machine.InfiniBandHGX(1),
		"mlx5_0 mlx5_3 mlx5_5 mlx5_8":                             first,
		"mlx5_0 mlx5_1 mlx5_4 mlx5_5":                             second,
		"":                                                        machine.Boot(machine.New("bare")),
	} {
		report := inspect(t, node.Options{From: snapshotOf(t, n, func(read *facts.Node) {
			read.NVIDIA.Listed = true
			for _, gpu := range read.Tree().GPUs() {
				read.NVIDIA.GPUs = append(read.NVIDIA.GPUs, gpuinfo.GPU{Address: string(gpu.Address)})
			}
		})})
		if report.Verdict != probe.VerdictPass || fabricOf(report) != want {
			t.Errorf("%s: %s on the fabric %q, want pass on %q: %+v %+v", n.Name, report.Verdict, fabricOf(report), want, report.Findings, report.Unchecked)
		}
	}
}

func TestExpectedCounts(t *testing.T) {
	from := snapshotOf(t, machine.InfiniBandHGX(1), nil)
	expect(t, inspect(t, node.Options{From: from, ExpectGPUs: new(8), ExpectPorts: new(8)}))
	expect(t, inspect(t, node.Options{From: from, ExpectGPUs: new(9), ExpectPorts: new(4)}), "fail diff.gpu-count", "warn diff.nic-count")
	expect(t, inspect(t, node.Options{From: from, ExpectGPUs: new(0), ExpectPorts: new(9)}), "warn diff.gpu-count", "fail diff.nic-count")
}
