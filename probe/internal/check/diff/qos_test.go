package diffcheck_test

import (
	"testing"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/test/machine"
)

func TestQoS(t *testing.T) {
	lossless := rdma.QoS{HasPFC: true, PFC: 1 << 3, Trust: rdma.TrustDSCP}
	compare := func(links ...rdma.Link) *check.Result {
		var profiles []*profile.Node
		for i, link := range links {
			node := checktest.Node(t, machine.RoCEHGX(i+1).Tar(t))
			node.Network.Complete, node.Network.Netdev(node.RDMA[2].Ports[0].Netdev).Link = true, link
			profiles = append(profiles, profile.New(node, node.Fabric(nil)))
		}
		result, _ := diffcheck.Judge(profile.Compare(nil, profiles))
		return result
	}
	expect(t, compare(rdma.Link{QoS: lossless, FEC: "rs"}, rdma.Link{QoS: lossless, FEC: "rs"}, rdma.Link{}))
	result := compare(rdma.Link{QoS: rdma.QoS{HasPFC: true, Trust: rdma.TrustPCP}, FEC: "none"}, rdma.Link{QoS: lossless, FEC: "rs"})
	expect(t, result, "warn diff.qos mlx5_2:1", "info diff.qos mlx5_2:1")
	checktest.Says(t, result, "On n1,", "PFC off, trust pcp, against PFC on priority 3, trust dscp")
}
