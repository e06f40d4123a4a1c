package pair

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/rules"
)

// chooseGPUs gives a rail each NIC's nearest GPU, if GPU memory is to be tested and both are free.
func (s *session) chooseGPUs(t *trial) {
	asked := s.options.Memory == probe.GPUMemory || s.options.GPU != ""
	if s.options.Memory == probe.HostMemory {
		return
	}
	var gpus [2]*pcie.Function
	for at, side := range t.sides {
		// Software cannot reach a GPU, so unless asked there is nothing to find out.
		if gpus[at] = s.gpuFor(side.port); gpus[at] == nil || side.software() && !asked {
			return
		}
	}
	for at, side := range t.sides {
		if obstacle := s.gpuObstacle(side.end.node, gpus[at]); obstacle != "" {
			t.gpuSkipped = new(rules.GPUDirect.Unchecked(fmt.Sprintf("GPU %s %s", gpus[at].Address, obstacle), side.name()))
			t.gpuSkipped.Host = side.end.host()
			return
		}
	}
	t.gpus = gpus
}

// gpuFor shares equally near GPUs out among the NICs, as a job's ranks would.
func (s *session) gpuFor(p port) *pcie.Function {
	tree := p.end.tree
	gpus := tree.GPUs()
	if s.options.GPU != "" {
		named, _ := p.end.node.NVIDIA.Find(tree, s.options.GPU) // checkGPUFlags has found it.
		return tree.Function(pcie.Address(named.Address))
	}
	// A container has only some of the node's GPUs.
	if ours := lists.Filter(gpus, func(gpu *pcie.Function) bool { return p.end.node.NVIDIA.GPU(gpu.Address) != nil }); len(ours) > 0 {
		gpus = ours
	}
	if len(gpus) == 0 {
		return nil
	}
	if nic := p.function(); nic != nil {
		nearest := pcie.Unplaced
		for _, gpu := range gpus {
			nearest = min(nearest, tree.Distance(nic, gpu))
		}
		gpus = lists.Filter(gpus, func(gpu *pcie.Function) bool { return tree.Distance(nic, gpu) == nearest })
	}
	return gpus[p.position()%len(gpus)]
}

// gpuObstacle returns words that follow the GPU's name, or "" if it may be tested.
func (s *session) gpuObstacle(node *facts.Node, function *pcie.Function) string {
	gpu := node.NVIDIA.GPU(function.Address)
	switch {
	case gpu == nil:
		return "is not one that NVIDIA's driver offers this process"
	case facts.Unusable(gpu) != "":
		return facts.Unusable(gpu)
	case node.NVIDIA.AnyInMIGMode() && !s.options.Force:
		return "may be hidden from CUDA while another is split into MIG instances; --force tries it anyway"
	case facts.InUse(gpu) != "" && !s.options.Force:
		return facts.InUse(gpu) + "; --force tests it anyway"
	default:
		return ""
	}
}

func (j *judgement) gpuMemory(t *trial) {
	if t.gpuSkipped != nil {
		j.report.Unchecked = append(j.report.Unchecked, *t.gpuSkipped)
	}
	f := t.gpuFailure
	if f == nil {
		return
	}
	if f.fault != nil && f.fault.Kind == facts.FaultGPUDirect {
		for _, alone := range refusals(t.sides[f.at].end, t.directFailure()) { // gpuDirect makes the finding.
			j.faults[t] = append(j.faults[t], linkFault(alone, true))
		}
		return
	}
	j.fault(t, t.explainOnGPU(f))
}

// explainOnGPU moves the blame to the GPU or the way to it, as far as the tests of host memory allow.
func (t *trial) explainOnGPU(f *failure) cause {
	c, side, gpu := t.explain(f), t.sides[f.at], string(t.gpus[f.at].Address)
	seeXid := []string{prose.Advice("Look for Xid errors on %s, then reset the GPU or reboot:", side.end.host()), "dmesg | grep -i xid"}
	switch {
	case f.fault != nil && f.fault.Device == gpu:
		c.rule, c.subjects, c.fix, c.gpuOnly = rules.GPUCopyFailed, []string{gpu}, seeXid, true
		c.what = "GPU " + gpu + " failed: " + f.fault.Message
		if f.fault.Kind == facts.FaultStuck {
			c.rule = rules.GPUStuck
		}
	case f.fault != nil && f.fault.Kind == facts.FaultCrashed: // The same verbs calls worked on host memory.
		c.rule, c.subjects, c.fix, c.gpuOnly = rules.GPUStuck, []string{gpu, side.name()}, seeXid, true
		c.what = "with the memory of GPU " + gpu + ", " + f.fault.Message
	case t.downEnd() >= 0 || f.fault != nil && f.fault.Kind != facts.FaultCompletion && f.fault.Kind != facts.FaultStalled:
	case !t.testedHostMemory():
		c.subjects = lists.AddNew(c.subjects, gpu)
		c.fix = append(c.fix, prose.Advice("This was in GPU memory. If --memory host passes, blame the way between the NIC and the GPU."))
	default:
		c.host, c.place, c.subjects, c.gpuOnly = "", t.String(), t.portNames(), true
		if c.what = "bytes arrive intact in host memory and damaged in GPU memory"; f.damage == nil {
			c.rule, c.what = rules.GPUDirect, "writes work in host memory and fail in GPU memory, so the fabric is not at fault"
		}
		t.blameGPUPath(&c)
	}
	return c
}

func (t *trial) testedHostMemory() bool {
	return slices.ContainsFunc(t.readings, func(r *reading) bool { return r.memory == probe.HostMemory })
}

func (t *trial) directFailure() gpurun.DirectFailure {
	f := t.gpuFailure
	return gpurun.DirectFailure{GPU: t.gpus[f.at].Address, Device: t.sides[f.at].device.Name, Fault: f.fault}
}

// gpuDirect names the piece that each node lacks for its NICs to register GPU memory.
func (j *judgement) gpuDirect(rails []*trial) {
	for at, e := range j.ends {
		var failures []gpurun.DirectFailure
		for _, t := range rails {
			if f := t.gpuFailure; f != nil && f.at == at && f.fault != nil && f.fault.Kind == facts.FaultGPUDirect {
				failures = append(failures, t.directFailure())
			}
		}
		for _, finding := range refusals(e, failures...) {
			finding.Host = e.host()
			j.report.Findings = append(j.report.Findings, finding)
		}
	}
}

func refusals(e *end, failures ...gpurun.DirectFailure) []probe.Finding {
	var report probe.Report
	check.Run(&check.Facts{Node: e.node, Fabric: e.fabric(nil), DirectFailures: failures}, gpucheck.Refusals).AddTo(&report)
	return report.Findings
}
