package gpucheck_test

import (
	"testing"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/test/machine"
)

func TestContainerCutOff(t *testing.T) {
	cutOff := func(n *facts.Node) {
		n.NVIDIA = facts.NVIDIA{Trouble: facts.DriverCutOff, TroubleDetail: "nvmlInit: Unknown Error"}
	}
	node := hgx(t)
	cutOff(node)
	result := check.Selection{Only: check.Rules{gpucheck.NoAccess, gpucheck.Driver}}.Run(factsOf(node), gpucheck.Cards)
	expect(t, result, []string{"fail gpu.no-access " + allGPUs}, []string{"Restart the container", "!eboot", "!rain"})
}

func TestIBGDA(t *testing.T) {
	asks := func(n *facts.Node) {
		n.Processes = append(n.Processes, facts.Process{Role: facts.RoleUser, IBGDA: true})
	}
	options := func(override bool) plant {
		return func(n *facts.Node) {
			n.Host.NVIDIAOptions = facts.NVIDIAOptions{Known: true, PeerMappingOverride: override}
		}
	}
	otherNICs := func(n *facts.Node) {
		for i := range n.RDMA {
			n.RDMA[i].Driver = "bnxt_en"
		}
	}
	const variable = " gpu.ibgda NVSHMEM_IB_ENABLE_IBGDA"
	runCases(t, []ruleCase{
		{name: "nobody asks", plants: []plant{options(false)}},
		{name: "set up", plants: []plant{asks, options(true)}},
		{name: "no override", plants: []plant{asks, options(false)}, want: []string{"warn" + variable}, says: []string{"PeerMappingOverride=1;"}},
		{name: "the CPU stands in", plants: []plant{asks, options(false), func(n *facts.Node) { n.Host.GDRCopy = true }}, want: []string{"info" + variable}},
		{name: "other NICs", plants: []plant{asks, options(true), otherNICs}, want: []string{"warn" + variable}, says: []string{"only with mlx5"}},
		{name: "no options in the source", plants: []plant{asks}, want: []string{"unchecked gpu.ibgda"}},
	})
}

func TestMulticast(t *testing.T) {
	try := func(err error) *check.Result {
		pair := []pcie.Address{pcie.Address(machine.HGXGPU(0)), pcie.Address(machine.HGXGPU(1))}
		return tested(hgx(t), gpurun.Run{Multicast: &gpurun.MulticastTest{GPUs: pair, Err: err}})
	}
	expect(t, try(nil), nil, nil)
	expect(t, try(facts.Faultf(facts.FaultCallFailed, "cuMulticastBindMem: CUDA_ERROR_INVALID_VALUE")),
		[]string{"fail gpu.multicast " + gpus(0, 1)}, []string{"NCCL_NVLS_ENABLE=0", "cuMulticastBindMem"})
	expect(t, try(facts.Faultf(facts.FaultNoMemory, "out of memory")), []string{"unchecked gpu.multicast"}, nil)
}
