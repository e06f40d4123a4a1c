package gpucheck_test

import (
	"syscall"
	"testing"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

// notExported stands for a dma-buf that CUDA would not give.
const notExported = 0

func failure(rank int, device string, dmaBuf, peerMemory syscall.Errno) gpurun.DirectFailure {
	first := facts.RouteFailure{Route: facts.RouteDMABuf, Call: "ibv_reg_dmabuf_mr", Errno: int(dmaBuf)}
	if dmaBuf == notExported {
		first = facts.RouteFailure{Route: facts.RouteDMABuf, Call: "cuMemGetHandleForAddressRange", CUDA: 801, Message: "CUDA_ERROR_NOT_SUPPORTED"}
	}
	routes := []facts.RouteFailure{first, {Route: facts.RoutePeerMemory, Call: "ibv_reg_mr", Errno: int(peerMemory)}}
	return gpurun.DirectFailure{GPU: pcie.Address(gpus(rank)), Device: device, Fault: &facts.Fault{Kind: facts.FaultGPUDirect, Routes: routes}}
}

func TestDirectNamesTheMissingPiece(t *testing.T) {
	for _, c := range []struct {
		name               string
		plants             []plant
		dmaBuf, peerMemory syscall.Errno
		says               []string
	}{
		{"driver flavour", []plant{closed, noPeerMem}, notExported, syscall.EFAULT, []string{"proprietary one is loaded", "nvidia-open", "nvidia_peermem, is not loaded", "EFAULT"}},
		{"driver version", []plant{func(n *facts.Node) { n.NVIDIA.Driver.Version = "470.82.01" }}, notExported, syscall.EFAULT, []string{"515 or later, and this is 470.82.01"}},
		{"Volta", []plant{closed, on(func(g *gpuinfo.GPU) { g.Capability = 70 })}, notExported, syscall.EFAULT, []string{"Turing", "!nvidia-open"}},
		{"open module that will not export", nil, notExported, syscall.EFAULT, []string{"would not export", "!nvidia-open"}},
		{"kernel", []plant{version("kernel", "5.4.0-150")}, syscall.EPROTONOSUPPORT, syscall.EFAULT, []string{"Linux 5.12 or later, and this is 5.4.0-150", "EPROTONOSUPPORT"}},
		{"rdma-core", nil, syscall.ENOSYS, syscall.EFAULT, []string{"rdma-core 34", "libibverbs has no ibv_reg_dmabuf_mr", "!Linux 5.12"}},
		{"NIC driver", nil, syscall.EOPNOTSUPP, syscall.EFAULT, []string{"NIC's driver takes no dma-buf"}},
		{"module loaded in vain", nil, syscall.EOPNOTSUPP, syscall.EFAULT, []string{"is loaded, but", "modprobe -r"}},
		{"IOMMU", []plant{func(n *facts.Node) { n.Host.IOMMU = facts.IOMMUTranslating }}, syscall.EINVAL, syscall.EINVAL, []string{"iommu=pt"}},
		{"memlock", nil, syscall.EOPNOTSUPP, syscall.ENOMEM, []string{"ulimit -l", "!BAR1"}},
		{"BAR1", []plant{on(func(g *gpuinfo.GPU) { g.BAR1.Total = 256 << 20 })}, syscall.ENOMEM, syscall.ENOMEM, []string{"BAR1", "Resizable BAR", "!modprobe"}},
		{"Soft-RoCE", []plant{func(n *facts.Node) { n.RDMA[0].Parent = "eth0" }}, syscall.EOPNOTSUPP, syscall.EFAULT, []string{"software RDMA device", "!modprobe"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			node := hgx(t)
			for _, plant := range c.plants {
				plant(node)
			}
			result := refused(node, failure(0, "mlx5_0", c.dmaBuf, c.peerMemory))
			expect(t, result, []string{"fail gpu.direct " + gpus(0) + ",mlx5_0"}, c.says)
		})
	}
}

func TestDirectOnlyWarnsOfAGeForce(t *testing.T) {
	node := hgx(t)
	node.NVIDIA.GPUs[0].Model = "NVIDIA GeForce RTX 4090"
	result := refused(node, failure(0, "mlx5_0", notExported, syscall.EFAULT))
	expect(t, result, []string{"warn gpu.direct " + gpus(0) + ",mlx5_0"}, []string{"GeForce", "!modprobe"})
}

func TestDirectGroupsByCause(t *testing.T) {
	result := refused(hgx(t), failure(0, "mlx5_0", syscall.EOPNOTSUPP, syscall.EFAULT),
		failure(1, "mlx5_1", syscall.EINVAL, syscall.EINVAL), failure(2, "mlx5_2", syscall.EOPNOTSUPP, syscall.EFAULT))
	expect(t, result, []string{"fail gpu.direct " + gpus(0, 2) + ",mlx5_0,mlx5_2", "fail gpu.direct " + gpus(1) + ",mlx5_1"}, nil)
}

func TestDirectWithoutFacts(t *testing.T) {
	result := refused(&facts.Node{}, failure(0, "mlx5_0", notExported, syscall.EFAULT))
	expect(t, result, []string{"fail gpu.direct " + gpus(0) + ",mlx5_0"}, []string{"nvidia-open", "modprobe nvidia-peermem"})
}
