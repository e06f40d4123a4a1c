package gpucheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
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

func farNICs(p *check.Pass) {
	l, _ := topo.NewLayout(p.Node, p.Fabric) // NeedLayout has tried it.
	nics, flat := l.FabricNICs(), l.Flat()
	if !slices.ContainsFunc(nics, func(nic *topo.Device) bool { return !nic.Down() }) {
		return
	}
	var byDesign []*topo.Device
	var paths []string
	for i, nic := range l.BestNICs() {
		gpu := l.GPUs[i]
		if nic == nil || flat || gpu.Root == "" {
			slices.Sort(p.Skip(FarNIC, l.WhyUnplaced(gpu.Function), string(gpu.Address)))
			continue
		}
		path := l.Tree.Path(gpu.Function, nic.Function)
		if path.Distance <= pcie.PXB || l.HasDataDirect(gpu) || l.OnGrace(gpu.Function) && path.Distance < pcie.SYS {
			continue
		}
		way := fmt.Sprintf("%s is %s to %s", gpu, path.Distance, nic)
		if gbps, _ := path.Ceiling(); gbps > 0 {
			way += fmt.Sprintf(", at up to %.0f Gb/s", gbps)
		}
		nearer := lists.Filter(nics, func(d *topo.Device) bool { return l.Tree.Distance(gpu.Function, d.Function) < path.Distance })
		if len(nearer) == 0 {
			byDesign, paths = append(byDesign, gpu), append(paths, way+".")
			continue
		}
		summary := fmt.Sprintf("With %s down, %s has to use a NIC across the CPU.", topo.Labels(nearer), gpu.Label)
		p.Report(FarNIC.Finding(probe.Warn, summary, string(gpu.Address)).WithEvidence(way + ".").
			WithFix(prose.Advice("Bring %s up; rdma.port-down says how.", topo.Labels(nearer))))
	}
	if len(byDesign) > 0 {
		summary := "No fabric NIC shares a PCIe switch with " + topo.Labels(byDesign) + ", so by default NCCL copies through host memory."
		p.Report(FarNIC.Finding(probe.Info, summary, topo.Addresses(byDesign)...).WithEvidence(paths...).WithFix(
			"# Nothing is broken: the machine has no nearer NIC. NCCL_NET_GDR_LEVEL=SYS forces GPUDirect; measure before keeping it."))
	}
}
