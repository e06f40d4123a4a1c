package gpucheck_test

import (
	"strings"
	"testing"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/test/machine"
)

// hgx returns the facts of a healthy server, as the running machine would give them.
func hgx(t *testing.T) *facts.Node {
	t.Helper()
	node := checktest.Node(t, machine.InfiniBandHGX(1).Tar(t))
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

func TestMain(m *testing.M) { checktest.Main(m, "gpu") }

func factsOf(node *facts.Node) *check.Facts {
	return &check.Facts{Node: node, Fabric: node.Fabric(nil)}
}

func tested(node *facts.Node, run gpurun.Run) *check.Result {
	known := factsOf(node)
	known.GPURun = &run
	return check.Run(known, gpucheck.Tests)
}

func refused(node *facts.Node, failures ...gpurun.DirectFailure) *check.Result {
	known := factsOf(node)
	known.DirectFailures = failures
	return check.Run(known, gpucheck.Refusals)
}

func expect(t *testing.T, result *check.Result, want []string, says []string) {
	t.Helper()
	checktest.Want(t, result, want...)
	checktest.Says(t, result, says...)
	for _, f := range result.Findings {
		if len(f.Fix) == 0 || !strings.HasSuffix(f.Summary, ".") {
			t.Errorf("a finding needs a sentence and a fix: %+v", f)
		}
	}
}
