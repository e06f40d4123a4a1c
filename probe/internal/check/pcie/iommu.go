package pciecheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
)

// The rules about address translation.
var (
	IOMMUTranslating = check.Define(check.Rule{
		Name:  "pcie.iommu-translating",
		Title: "the IOMMU translates the addresses of GPUs or NICs",
		Checks: "The IOMMU domain of each GPU and fabric NIC on bare metal, where a GPU has a peer. Warns if it translates. " +
			"Passed-through devices, Data Direct layouts and Grace systems need translation and are spared.",
		Why: "Peer-to-peer transfers expect bus addresses to be physical ones. Under translation they can hang or fault.",
		Fix: "Boot with iommu=pt (iommu.passthrough=1 on Arm). The IOMMU stays available to VMs, " +
			"but no longer guards host memory against the host's own devices.",
	})
	_ = Tree.Add(treeCheck{Order: 30, Rules: check.Rules{IOMMUTranslating}, Applies: (*judge).physical,
		Run: (*judge).iommuTranslating})
	ATSOff = check.Define(check.Rule{
		Name:  "pcie.ats-off",
		Title: "a NIC that serves a VM's GPUs does not use ATS",
		Checks: "On a host, the NICs that share a switch with a passed-through GPU: warns if ATS is offered and disabled, " +
			"and remarks if it is not offered. In a guest, which may not see the true state, remarks if it shows as disabled.",
		Why: "ACS must stay on for VMs. Without address translation services, " +
			"each GPUDirect packet then detours through the CPU, at about half the speed.",
		Fix: "Enable ATS in the NIC's firmware and the host's, and let translated requests cross the switch (ACS DirectTrans).",
	})
	_ = Tree.Add(treeCheck{Order: 40, Rules: check.Rules{ATSOff}, Run: (*judge).atsOff})
)

const iommuUnknown = "the source does not say whether the IOMMU translates; see /sys/kernel/iommu_groups/*/type"

// iommuMode prefers the function's own domain to the machine's default.
func (j *judge) iommuMode(f *pcie.Function) facts.IOMMUMode {
	switch f.IOMMU {
	case pcie.IOMMUIdentity:
		return facts.IOMMUPassthrough
	case pcie.IOMMUTranslating:
		return facts.IOMMUTranslating
	}
	return j.Node.Host.IOMMU
}

func (j *judge) physical() bool { return !j.Virtual() }

func (j *judge) iommuTranslating() {
	paired := map[*topo.Device]bool{}
	for p := range j.pairs {
		if !j.OnGrace(p.gpu.Function) {
			paired[p.gpu], paired[p.peer] = true, true
		}
	}
	inMode := func(mode facts.IOMMUMode) []*topo.Device {
		return lists.Filter(j.inUse, func(d *topo.Device) bool { return paired[d] && j.iommuMode(d.Function) == mode })
	}
	if len(inMode("")) > 0 {
		j.Skip(IOMMUTranslating, iommuUnknown)
	}
	translated := inMode(facts.IOMMUTranslating)
	if len(translated) == 0 {
		return
	}
	summary := "The IOMMU translates the addresses of " + topo.Labels(translated) + ", which can hang or fault peer-to-peer transfers."
	evidence := []string{"Their IOMMU domains are of type DMA, where GPUDirect expects identity."}
	if j.Node.Host.Platform == "" {
		evidence = append(evidence, assumedBareMetal)
	}
	j.Report(IOMMUTranslating.Finding(probe.Warn, summary, topo.Addresses(translated)...).WithEvidence(evidence...).WithFix(
		"# Add iommu=pt (on Arm, iommu.passthrough=1) to the kernel command line, and reboot.",
		"# The cost: the IOMMU no longer guards host memory against the host's own devices. VMs stay isolated."))
}

func (j *judge) atsOff() {
	var disabled, absent []*topo.Device
	for _, nic := range j.FabricNICs() {
		serves := func(gpu *topo.Device) bool {
			return j.Virtual() || gpu.PassedThrough() && j.Tree.Distance(gpu.Function, nic.Function) <= pcie.PXB
		}
		switch {
		case !nic.IsNIC() || !slices.ContainsFunc(j.GPUs, serves):
		case nic.ATS != nil && !*nic.ATS:
			disabled = append(disabled, nic)
		case nic.ATS != nil:
		case j.Virtual(): // hypervisors hide the capability
			j.skip(ATSOff, j.WhyUnplaced(nic.Function), nic.Function)
		case nic.Extent != pcie.Full:
			j.skip(ATSOff, j.whyUnread(nic.Function), nic.Function)
		default:
			absent = append(absent, nic)
		}
	}
	if j.Virtual() {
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
	summary := "Without ATS on " + topo.Labels(nics) + ", a VM's GPUDirect traffic detours through the host's CPU."
	finding := ATSOff.Finding(severity, summary, topo.Addresses(nics)...).WithEvidence(evidence).
		WithFix("# On the host, enable ATS in the machine's firmware and the NIC's, and reboot.")
	const mellanox = 0x15b3
	for _, nic := range nics {
		if nic.Vendor == mellanox && !j.Virtual() && j.Tree.Card(nic.Function) == nic.Function {
			finding = finding.WithFix(fmt.Sprintf("mlxconfig -d %s set ATS_ENABLED=1", nic.Address))
		}
	}
	j.Report(finding.WithFix("# Keep ACS on, and set its DirectTrans bit on the switch port above each NIC."))
}
