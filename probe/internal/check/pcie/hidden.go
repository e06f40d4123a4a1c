package pciecheck

import (
	"slices"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/topo"
)

// The rule about a hypervisor's tree.
var (
	TopologyHidden = check.Define(check.Rule{
		Name:   "pcie.topology-hidden",
		Title:  "a hypervisor hides the PCIe layout",
		Checks: "Remarks if no GPU has a switch above it in a VM, or if GPUs sit on a root bus with no port above them.",
		Why: "NCCL picks NICs and enables GPUDirect by PCIe distance. " +
			"On a flat tree it pairs them blindly, and copies through host memory.",
		Fix: "Point NCCL_TOPO_FILE at the provider's topology file, unless its network plugin does so. " +
			"On your own hypervisor, give the guest the host's switches and NUMA nodes.",
	})
	_ = Tree.Add(treeCheck{Order: 100, Rules: check.Rules{TopologyHidden}, Applies: (*judge).Flat, Run: (*judge).topologyHidden})
)

func (j *judge) topologyHidden() {
	const summary = "The PCIe tree is a hypervisor's flat one, so NCCL cannot tell from it which devices are near each other."
	finding := TopologyHidden.Finding(probe.Info, summary, topo.Addresses(j.GPUs)...).
		WithEvidence("No PCIe switch shows above "+topo.Labels(j.GPUs)+".").
		WithFix("# Set NCCL_TOPO_FILE to your provider's file for this machine type, unless its image or network plugin does.",
			"# On your own hypervisor, give the guest the host's switches and NUMA nodes, and pin its CPUs.")
	if !slices.ContainsFunc(j.GPUs, func(gpu *topo.Device) bool { return gpu.NUMA != nil }) {
		finding = finding.WithEvidence("No GPU has a NUMA node.")
	}
	if len(j.inUse) == 1 {
		finding.Summary = "A hypervisor hides the PCIe ports above the GPU."
		finding.Fix = []string{"# Nothing is needed with one GPU and no RDMA NIC."}
	}
	j.Report(finding)
}
