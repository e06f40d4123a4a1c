package pcierules

import (
	"fmt"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/rules"
)

// flat reports whether a hypervisor shows the GPUs without the switches above them.
func (j *judge) flat() bool {
	return len(j.GPUs) > 0 && !slices.ContainsFunc(j.GPUs, func(gpu *topo.Device) bool {
		lineage := j.Tree.Lineage(gpu.Function)
		if j.virtual() {
			return slices.ContainsFunc(lineage, func(f *pcie.Function) bool { return f.Type == pcie.UpstreamPort })
		}
		// Without a hypervisor, every PCIe endpoint has a port above it.
		return len(lineage) > 1 || gpu.Root == "" || gpu.Type != pcie.Endpoint
	})
}

func (j *judge) topologyHidden() {
	if !j.flat() {
		return
	}
	finding := rules.PCIeTopologyHidden.Finding(probe.Info,
		"The PCIe tree is a hypervisor's flat one, so NCCL cannot tell from it which devices are near each other.",
		addresses(j.GPUs)...)
	finding.Evidence = []string{fmt.Sprintf("No PCIe switch shows above %s.", labels(j.GPUs))}
	if !slices.ContainsFunc(j.GPUs, func(gpu *topo.Device) bool { return gpu.NUMA != nil }) {
		finding.Evidence = append(finding.Evidence, "No GPU has a NUMA node.")
	}
	finding.Fix = []string{
		"# Set NCCL_TOPO_FILE to your provider's file for this machine type, unless its image or network plugin does.",
		"# On your own hypervisor, give the guest the host's switches and NUMA nodes, and pin its CPUs.",
	}
	if len(j.inUse) == 1 {
		finding.Summary = "A hypervisor hides the PCIe ports above the GPU."
		finding.Fix = []string{"# Nothing is needed with one GPU and no RDMA NIC."}
	}
	j.add(finding)
}

// farGPU is a GPU whose best NIC lies beyond its switch.
type farGPU struct {
	gpu, nic *topo.Device
	path     pcie.Path
}

func (j *judge) farNIC() {
	nics, flat := j.FabricNICs(), j.flat()
	if !slices.ContainsFunc(nics, func(nic *topo.Device) bool { return !nic.Down() }) {
		return
	}
	var byDesign []farGPU
	for i, nic := range j.BestNICs() {
		gpu := j.GPUs[i]
		if nic == nil || flat || gpu.Root == "" {
			j.skip(rules.GPUFarNIC, j.whyUnplaced(gpu.Function), gpu.Function)
			continue
		}
		far := farGPU{gpu, nic, j.Tree.Path(gpu.Function, nic.Function)}
		distance := far.path.Distance
		if distance <= pcie.PXB || j.hasDataDirect(gpu) || j.onGrace(gpu.Function) && distance < pcie.SYS {
			continue
		}
		nearer := slices.DeleteFunc(slices.Clone(nics), func(d *topo.Device) bool {
			return j.Tree.Distance(gpu.Function, d.Function) >= distance
		})
		if len(nearer) > 0 {
			j.add(far.becauseDown(nearer))
		} else {
			byDesign = append(byDesign, far)
		}
	}
	if len(byDesign) > 0 {
		j.add(farByDesign(byDesign))
	}
}

func (f farGPU) String() string {
	ceiling := ""
	if gbps, _ := f.path.Ceiling(); gbps > 0 {
		ceiling = fmt.Sprintf(", at up to %.0f Gb/s", gbps)
	}
	return fmt.Sprintf("%s is %s to %s%s.", f.gpu, f.path.Distance, f.nic, ceiling)
}

func (f farGPU) becauseDown(nearer []*topo.Device) probe.Finding {
	finding := rules.GPUFarNIC.Finding(probe.Warn,
		fmt.Sprintf("With %s down, %s has to use a NIC across the CPU.", labels(nearer), f.gpu.Label), string(f.gpu.Address))
	finding.Evidence = []string{f.String()}
	finding.Fix = []string{prose.Advice("Bring %s up; rdma.port-down says how.", labels(nearer))}
	return finding
}

func farByDesign(far []farGPU) probe.Finding {
	finding := rules.GPUFarNIC.Finding(probe.Info, "")
	var gpus []*topo.Device
	for _, f := range far {
		gpus, finding.Evidence = append(gpus, f.gpu), append(finding.Evidence, f.String())
	}
	finding.Subjects = addresses(gpus)
	finding.Summary = fmt.Sprintf("No fabric NIC shares a PCIe switch with %s, so by default NCCL copies through host memory.", labels(gpus))
	finding.Fix = []string{"# Nothing is broken: the machine has no nearer NIC. NCCL_NET_GDR_LEVEL=SYS forces GPUDirect; measure before keeping it."}
	return finding
}
