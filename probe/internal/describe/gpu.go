package describe

import (
	"cmp"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
)

func describeNVIDIA(nvidia *facts.NVIDIA) *probe.NVIDIADriver {
	driver := probe.NVIDIADriver{Version: nvidia.Driver.Version, CUDA: nvidia.Driver.CUDA, Module: string(nvidia.Flavour)}
	if driver == (probe.NVIDIADriver{}) {
		return nil
	}
	return &driver
}

// describeGPUs adds NVML's account to that of the PCI bus.
func describeGPUs(nvidia *facts.NVIDIA, tree *pcie.Tree) []probe.PCIDevice {
	devices := describeFunctions(tree, tree.GPUs())
	for i := range devices {
		if gpu := nvidia.GPU(pcie.Address(devices[i].PCI)); gpu != nil && gpu.Failure == "" {
			devices[i].Model, devices[i].GPUState = cmp.Or(gpu.Model, devices[i].Model), describeGPU(gpu)
		}
	}
	return devices
}

func describeGPU(gpu *gpuinfo.GPU) *probe.GPUState {
	state := &probe.GPUState{
		Index: gpu.Index, UUID: gpu.UUID, VBIOS: gpu.VBIOS,
		Gen: gpu.Link.Gen, Width: gpu.Link.Width, MaxGen: gpu.Link.MaxGen, MaxWidth: gpu.Link.MaxWidth, Replays: gpu.Replays,
		Memory: describeSpace(gpu.Memory), BAR1: describeSpace(gpu.BAR1), Fabric: string(gpu.Fabric.State),
		MIG: gpu.MIG, Virtualization: string(gpu.Virtualization), ComputeMode: gpu.ComputeMode, PIDs: gpu.PIDs,
	}
	if gpu.Fabric.Error != "" {
		state.Fabric = "failed"
	}
	if len(gpu.NVLinks) > 0 {
		state.NVLinks = &probe.NVLinks{Up: facts.NVLinksUp(gpu), Total: len(gpu.NVLinks)}
	}
	return state
}

func describeSpace(space *gpuinfo.Space) *probe.GPUSpace {
	if space == nil {
		return nil
	}
	return &probe.GPUSpace{TotalBytes: space.Total, UsedBytes: space.Used}
}
