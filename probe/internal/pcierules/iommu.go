package pcierules

import (
	"fmt"
	"slices"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/rules"
)

const iommuUnknown = "the source does not say whether the IOMMU translates; see /sys/kernel/iommu_groups/*/type"

// iommuMode prefers the function's own domain to the machine's default.
func (j *judge) iommuMode(f *pcie.Function) facts.IOMMUMode {
	switch f.IOMMU {
	case pcie.IOMMUIdentity:
		return facts.IOMMUPassthrough
	case pcie.IOMMUTranslating:
		return facts.IOMMUTranslating
	default:
		return j.node.Host.IOMMU
	}
}

func (j *judge) iommuTranslating() {
	if j.virtual() {
		return
	}
	paired := map[*topo.Device]bool{}
	for p := range j.pairs {
		if !j.onGrace(p.gpu.Function) {
			paired[p.gpu], paired[p.peer] = true, true
		}
	}
	var translated []*topo.Device
	unknown := false
	for _, d := range j.inUse {
		switch mode := j.iommuMode(d.Function); {
		case !paired[d]:
		case mode == facts.IOMMUTranslating:
			translated = append(translated, d)
		case mode == "":
			unknown = true
		}
	}
	if unknown {
		j.unchecked = append(j.unchecked, rules.PCIeIOMMUTranslating.Unchecked(iommuUnknown))
	}
	if len(translated) == 0 {
		return
	}
	finding := rules.PCIeIOMMUTranslating.Finding(probe.Warn,
		fmt.Sprintf("The IOMMU translates the addresses of %s, which can hang or fault peer-to-peer transfers.", labels(translated)),
		addresses(translated)...)
	finding.Evidence = []string{"Their IOMMU domains are of type DMA, where GPUDirect expects identity."}
	if j.node.Host.Platform == "" {
		finding.Evidence = append(finding.Evidence, assumedBareMetal)
	}
	finding.Fix = []string{
		"# Add iommu=pt (on Arm, iommu.passthrough=1) to the kernel command line, and reboot.",
		"# The cost: the IOMMU no longer guards host memory against the host's own devices. VMs stay isolated.",
	}
	j.add(finding)
}

func (j *judge) atsOff() {
	var disabled, absent []*topo.Device
	for _, nic := range j.FabricNICs() {
		serves := func(gpu *topo.Device) bool {
			return j.virtual() || gpu.PassedThrough() && j.Tree.Distance(gpu.Function, nic.Function) <= pcie.PXB
		}
		switch {
		case !nic.IsNIC() || !slices.ContainsFunc(j.GPUs, serves):
		case nic.ATS != nil && !*nic.ATS:
			disabled = append(disabled, nic)
		case nic.ATS != nil:
		case j.virtual(): // hypervisors hide the capability
			j.skip(rules.PCIeATSOff, j.whyUnplaced(nic.Function), nic.Function)
		case nic.Extent != pcie.Full:
			j.skip(rules.PCIeATSOff, j.whyUnread(nic.Function), nic.Function)
		default:
			absent = append(absent, nic)
		}
	}
	if j.virtual() {
		j.reportATS(probe.Info, disabled, "This VM sees ATS disabled; only its host knows for sure.")
		return
	}
	j.reportATS(probe.Warn, disabled, "ATS is offered and disabled, beside a GPU that is passed through.")
	j.reportATS(probe.Info, absent, "ATS is not offered, beside a GPU that is passed through.")
}

func (j *judge) reportATS(severity probe.Severity, nics []*topo.Device, evidence string) {
	if len(nics) == 0 {
		return
	}
	finding := rules.PCIeATSOff.Finding(severity,
		fmt.Sprintf("Without ATS on %s, a VM's GPUDirect traffic detours through the host's CPU.", labels(nics)), addresses(nics)...)
	finding.Evidence = []string{evidence}
	finding.Fix = []string{"# On the host, enable ATS in the machine's firmware and the NIC's, and reboot."}
	const mellanox = 0x15b3
	for _, nic := range nics {
		if nic.Vendor == mellanox && !j.virtual() && j.Tree.Card(nic.Function) == nic.Function {
			finding.Fix = append(finding.Fix, fmt.Sprintf("mlxconfig -d %s set ATS_ENABLED=1", nic.Address))
		}
	}
	finding.Fix = append(finding.Fix, "# Keep ACS on, and set its DirectTrans bit on the switch port above each NIC.")
	j.add(finding)
}
