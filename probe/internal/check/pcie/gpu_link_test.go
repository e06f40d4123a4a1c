package pciecheck_test

import (
	"testing"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe/internal/check"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

func TestReplaysCountOnlyAsGrowth(t *testing.T) {
	withNVML := func(replays int) *facts.Node {
		node := hgx().node(t)
		node.NVIDIA.GPUs = []gpuinfo.GPU{{Address: gpu, Replays: &replays}}
		return node
	}
	for _, c := range []struct {
		name   string
		after  time.Duration
		grown  int
		bootID string
		want   []string
	}{
		{"a burst", time.Hour, 5000, "", []string{"warn pcie.errors 3b:00.0"}},
		{"a few", time.Second, 50, "", nil},
		{"a trickle", 30 * 24 * time.Hour, 5000, "", nil},
		{"another boot", time.Hour, 5000, "other", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			earlier, node := withNVML(3), withNVML(3+c.grown)
			earlier.Taken = time.Unix(1e9, 0)
			node.Taken, node.Host.BootID = earlier.Taken.Add(c.after), node.Host.BootID+c.bootID
			expect(t, check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil), Earlier: earlier}, pciecheck.Replays), c.want...)
		})
	}
}

func TestTheLinkUnderLoad(t *testing.T) {
	for name, c := range map[string]struct {
		gen, replays int
		want         []string
	}{
		"healthy":       {5, 3, nil},
		"stays at Gen1": {1, 0, []string{"warn pcie.link-degraded 3b:00.0"}},
		"replays a lot": {5, 5000, []string{"warn pcie.errors 3b:00.0"}},
	} {
		t.Run(name, func(t *testing.T) {
			node, flow := hgx().node(t), gpurun.Flow{Gbps: 25}
			link := gpuinfo.Link{Gen: c.gen, Width: 16, MaxGen: 5, MaxWidth: 16}
			test := gpurun.HostTest{GPU: gpu, HostCopies: gpurun.HostCopies{ToGPU: flow, FromGPU: flow, Link: link, Replays: c.replays}}
			known := &check.Facts{Node: node, Fabric: node.Fabric(nil), GPURun: &gpurun.Run{Host: []gpurun.HostTest{test}}}
			expect(t, check.Run(known, pciecheck.UnderLoad, pciecheck.Replays), c.want...)
		})
	}
}

func TestWithoutTheBusAGPUIsHeldAgainstItsLike(t *testing.T) {
	for width, want := range map[int][]string{16: nil, 0: nil, 4: {"warn pcie.link-degraded 0000:3b:00.0"}} {
		node := &facts.Node{NVIDIA: facts.NVIDIA{Listed: true, GPUs: []gpuinfo.GPU{
			{Address: "0000:1a:00.0", Model: "A100", Link: gpuinfo.Link{Width: 16}},
			{Address: "0000:3b:00.0", Model: "A100", Link: gpuinfo.Link{Width: width}},
			{Address: "0000:5c:00.0", Model: "T400", Link: gpuinfo.Link{Width: 1}},
		}}}
		expect(t, check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil)}, pciecheck.Widths), want...)
	}
}
