package gpucheck_test

import (
	"testing"

	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/facts/rdma"
)

func TestAGPUWhoseOwnNICIsDownIsFarFromTheRest(t *testing.T) {
	node := hgx(t)
	expect(t, check.Run(factsOf(node), gpucheck.Placement), nil, nil)
	node.RDMA[1].Ports[0].State = rdma.StateDown
	expect(t, check.Run(factsOf(node), gpucheck.Placement), []string{"warn gpu.far-nic " + gpus(1)}, []string{"With mlx5_1 down"})
}
