package pciecheck_test

import (
	"slices"
	"testing"

	"fabricprobe/cuda/gpuinfo"
)

func TestPairsJoinedByNVLinkAreSpared(t *testing.T) {
	node := acsReport().node(t)
	node.NVIDIA.GPUs = []gpuinfo.GPU{
		{Address: "0000:8a:00.0", NVLinks: []gpuinfo.NVLink{{Up: true, Peer: "0000:8b:00.0"}}},
		{Address: "0000:8b:00.0", NVLinks: []gpuinfo.NVLink{{Up: true, Peer: "0000:8a:00.0"}}},
		{Address: "0000:8e:00.0", NVLinks: []gpuinfo.NVLink{{Up: false}}},
		{Address: "0000:8f:00.0", NVLinks: []gpuinfo.NVLink{{Up: false}}},
	}
	// The joined pair's ports are a finding of their own, for the paths to the other two GPUs alone.
	expect(t, judge(node, nil), "fail pcie.acs-redirect 8d:08.0 8d:10.0", "fail pcie.acs-redirect 89:08.0 89:10.0")

	for i := range node.NVIDIA.GPUs {
		node.NVIDIA.GPUs[i].NVLinks = nil
		for _, peer := range slices.Delete(slices.Clone(node.NVIDIA.GPUs), i, i+1) {
			node.NVIDIA.GPUs[i].NVLinks = append(node.NVIDIA.GPUs[i].NVLinks, gpuinfo.NVLink{Up: true, Peer: peer.Address})
		}
	}

	expect(t, judge(node, nil))
}
