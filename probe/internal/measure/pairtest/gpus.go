package pairtest

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
)

func (s *session) asksForGPU() bool { return s.Memory == probe.GPUMemory || s.GPU != "" }

// chooseGPUs gives a rail each NIC's nearest GPU, if both are free.
func (s *session) chooseGPUs(t *trial) {
	gpus := [2]*pcie.Function{s.gpuFor(t.Sides[local].Port), s.gpuFor(t.Sides[remote].Port)}
	if slices.Contains(gpus[:], nil) {
		return
	}
	for at, e := range s.Ends {
		if obstacle := s.gpuObstacle(&e.Node.NVIDIA, gpus[at].Address); obstacle != "" {
			t.GPUSkipped[at] = fmt.Sprintf("GPU %s %s", gpus[at].Address, obstacle)
			return
		}
	}
	if s.Self && !t.Loopback() && gpus[local].Address == gpus[remote].Address && exclusive(t, local, gpus[local]) {
		t.GPUSkipped[local] = fmt.Sprintf("GPU %s is in exclusive mode, and both NICs would need it at once", gpus[local].Address)
		return
	}
	t.GPUs = gpus
}

// gpuFor shares equally near GPUs out among the NICs, as a job's ranks would.
func (s *session) gpuFor(p port) *pcie.Function {
	tree, nvidia, gpus := p.End.Tree, &p.End.Node.NVIDIA, p.End.Tree.GPUs()
	if len(gpus) == 0 || p.Software() && !s.asksForGPU() { // Software cannot reach a GPU, so there is nothing to find out.
		return nil
	}
	if s.GPU != "" {
		named, _ := nvidia.Find(tree, s.GPU) // checkFlags has found it.
		return tree.Function(pcie.Address(named.Address))
	}
	// A container has only some of the node's GPUs.
	if ours := lists.Filter(gpus, func(gpu *pcie.Function) bool { return nvidia.GPU(gpu.Address) != nil }); len(ours) > 0 {
		gpus = ours
	}
	if nic := p.Function(); nic != nil {
		nearest := slices.Min(lists.Map(gpus, func(gpu *pcie.Function) pcie.Distance { return facts.Remoteness(tree, nic, gpu) }))
		gpus = lists.Filter(gpus, func(gpu *pcie.Function) bool { return facts.Remoteness(tree, nic, gpu) == nearest })
	}
	return gpus[p.Position()%len(gpus)]
}

// gpuObstacle returns words that follow the GPU's name, or "" if it may be tested.
func (s *session) gpuObstacle(nvidia *facts.NVIDIA, address pcie.Address) string {
	switch gpu := nvidia.GPU(address); {
	case gpu == nil:
		return "is not one that NVIDIA's driver offers this process"
	case facts.Unusable(gpu) != "":
		return facts.Unusable(gpu)
	case nvidia.AnyInMIGMode() && !s.Force:
		return "may be hidden from CUDA while another is split into MIG instances; --force tries it anyway"
	case facts.InUse(gpu) != "" && !s.Force:
		return facts.InUse(gpu) + "; --force tests it anyway"
	}
	return ""
}

// exclusive reports whether the GPU at one end takes one process at a time. Each NIC has a process of its own.
func exclusive(t *trial, at int, gpu *pcie.Function) bool {
	return facts.Exclusive(t.Sides[at].End.Node.NVIDIA.GPU(gpu.Address))
}

// oneForEachExclusiveGPU keeps the first of the rails that would want such a GPU at once.
func (s *session) oneForEachExclusiveGPU(rails []*trial) (kept []*trial) {
	var taken []*pcie.Function
	for _, t := range rails {
		if slices.Contains(taken, t.GPUs[local]) || slices.Contains(taken, t.GPUs[remote]) {
			continue
		}
		kept = append(kept, t)
		for at, gpu := range t.GPUs {
			if exclusive(t, at, gpu) {
				taken = append(taken, gpu)
			}
		}
	}
	return kept
}
