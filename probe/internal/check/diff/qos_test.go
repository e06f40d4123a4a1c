package diffcheck_test

import (
	"testing"

	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/test/machine"
)

func TestQoS(t *testing.T) {
	trusting := func(number int, trust string) []byte {
		n := machine.RoCEHGX(number)
		n.NIC("mlx5_2").Trust = trust
		return n.Tar(t)
	}
	expect(t, judge(t, trusting(1, "dscp"), trusting(2, "dscp"), machine.RoCEHGX(3).Tar(t)))
	result := judge(t, trusting(1, "dscp"), trusting(2, "pcp"))
	expect(t, result, "warn diff.qos mlx5_2:1")
	checktest.Says(t, result, "trust pcp, against trust dscp")
}
