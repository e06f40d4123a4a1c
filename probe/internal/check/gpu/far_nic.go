package gpucheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
)

// The rule that is judged from the PCIe tree alone.
var (
	Placement = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedPart(facts.PartPCI), check.NeedLayout}, View: check.Plain}

	FarNIC = check.Define(check.Rule{
		Name:  "gpu.far-nic",
		Title: "a GPU has no fabric NIC on its PCIe switch",
		Checks: "The distance from each GPU to its nearest working fabric NIC. Remarks if that is PHB, NODE or SYS and the machine has " +
			"none nearer. Warns if a nearer fabric NIC is down. Data Direct and Grace systems take another route and are spared.",
		Why: "By default NCCL uses GPUDirect RDMA only within PCIe switches, and otherwise copies through host memory. " +
			"Crossing to another socket can halve the rate again.",
		Fix: "Bring the nearer port up. Where there is none, run the ranks that use the network most on the GPUs nearest to a NIC.",
	})
	_ = Placement.Add(check.Check[*check.Pass]{Rules: check.Rules{FarNIC}, Run: farNICs})
)

// farGPU is a GPU whose best NIC lies beyond its switch.
type farGPU struct {
	gpu, nic *topo.Device
	path     pcie.Path
}

func farNICs(p *check.Pass) {
	l, _ := topo.NewLayout(p.Node, p.Fabric) // NeedLayout has tried it.
	nics, flat := l.FabricNICs(), l.Flat()
	if !slices.ContainsFunc(nics, func(nic *topo.Device) bool { return !nic.Down() }) {
		return
	}
	var byDesign []farGPU
	for i, nic := range l.BestNICs() {
		gpu := l.GPUs[i]
		if nic == nil || flat || gpu.Root == "" {
			slices.Sort(p.Skip(FarNIC, l.WhyUnplaced(gpu.Function), string(gpu.Address)))
			continue
		}
		far := farGPU{gpu, nic, l.Tree.Path(gpu.Function, nic.Function)}
		distance := far.path.Distance
		if distance <= pcie.PXB || l.HasDataDirect(gpu) || l.OnGrace(gpu.Function) && distance < pcie.SYS {
			continue
		}
		nearer := slices.DeleteFunc(slices.Clone(nics), func(d *topo.Device) bool {
			return l.Tree.Distance(gpu.Function, d.Function) >= distance
		})
		if len(nearer) > 0 {
			p.Report(far.becauseDown(nearer))
		} else {
			byDesign = append(byDesign, far)
		}
	}
	if len(byDesign) > 0 {
		p.Report(farByDesign(byDesign))
	}
}

func (f farGPU) String() string {
	ceiling := ""
	if gbps, _ := f.path.Ceiling(); gbps > 0 {
		ceiling = fmt.Sprintf(", at up to %.0f Gb/s", gbps)
	}
	return fmt.Sprintf("%s is %s to %s%s.", f.gpu, f.path.Distance, f.nic, ceiling)
}

func (f farGPU) becauseDown(nearer []*topo.Device) check.Finding {
	finding := FarNIC.Finding(probe.Warn,
		fmt.Sprintf("With %s down, %s has to use a NIC across the CPU.", topo.Labels(nearer), f.gpu.Label), string(f.gpu.Address))
	finding.Evidence = []string{f.String()}
	finding.Fix = []string{prose.Advice("Bring %s up; rdma.port-down says how.", topo.Labels(nearer))}
	return finding
}

func farByDesign(far []farGPU) check.Finding {
	finding := FarNIC.Finding(probe.Info, "")
	var gpus []*topo.Device
	for _, f := range far {
		gpus, finding.Evidence = append(gpus, f.gpu), append(finding.Evidence, f.String())
	}
	finding.Subjects = topo.Addresses(gpus)
	finding.Summary = fmt.Sprintf("No fabric NIC shares a PCIe switch with %s, so by default NCCL copies through host memory.",
		topo.Labels(gpus))
	finding.Fix = []string{"# Nothing is broken: the machine has no nearer NIC. NCCL_NET_GDR_LEVEL=SYS forces GPUDirect; " +
		"measure before keeping it."}
	return finding
}
