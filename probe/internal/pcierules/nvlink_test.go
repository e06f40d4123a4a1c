package pcierules_test

import (
	"slices"
	"testing"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe/internal/pcierules"
)

func TestPairsJoinedByNVLinkAreSpared(t *testing.T) {
	node := acsReport().node(t)
	node.NVIDIA.GPUs = []gpuinfo.GPU{
		{Address: "0000:8a:00.0", NVLinks: []gpuinfo.NVLink{{Up: true, Peer: "0000:8b:00.0"}}},
		{Address: "0000:8b:00.0", NVLinks: []gpuinfo.NVLink{{Up: true, Peer: "0000:8a:00.0"}}},
		{Address: "0000:8e:00.0", NVLinks: []gpuinfo.NVLink{{Up: false}}},
		{Address: "0000:8f:00.0", NVLinks: []gpuinfo.NVLink{{Up: false}}},
	}
	got := outcome(pcierules.Judge(node, node.Fabric(nil), nil))
	if want := []string{"fail pcie.acs-redirect 8d:08.0 8d:10.0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
