// Package pciecheck judges the PCIe tree above GPUs and NICs.
package pciecheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	ACSRedirect = check.Define(check.Rule{
		Name:  "pcie.acs-redirect",
		Title: "ACS sends peer-to-peer traffic through the CPU",
		Checks: "The ACS bits that redirect (ReqRedir, CmpltRedir, EgressCtrl), on the ports between each GPU and " +
			"every other GPU or fabric NIC. Fails for a switch port on such a path. " +
			"Warns for a root port, if the IOMMU translates. " +
			"Passed-through devices and Data Direct layouts need ACS and are spared. Reading ACS takes root.",
		Why: "Traffic that should cross the switch goes up to the CPU and its IOMMU. " +
			"GPUDirect then runs at about half speed, ends in protection errors, or hangs.",
		Fix: "Clear ACS on the named ports with the printed setpci lines, which last until the next boot or reset. " +
			"For good, turn ACS off in the firmware or boot with pci=disable_acs_redir. " +
			"The devices below those ports can then reach each other unchecked, so they cannot go to different VMs.",
	})
	IOMMUTranslating = check.Define(check.Rule{
		Name:  "pcie.iommu-translating",
		Title: "the IOMMU translates the addresses of GPUs or NICs",
		Checks: "The IOMMU domain of each GPU and fabric NIC on bare metal, where a GPU has a peer. Warns if it translates. " +
			"Passed-through devices, Data Direct layouts and Grace systems need translation and are spared.",
		Why: "Peer-to-peer transfers expect bus addresses to be physical ones. Under translation they can hang or fault.",
		Fix: "Boot with iommu=pt (iommu.passthrough=1 on Arm). The IOMMU stays available to VMs, " +
			"but no longer guards host memory against the host's own devices.",
	})
	ATSOff = check.Define(check.Rule{
		Name:  "pcie.ats-off",
		Title: "a NIC that serves a VM's GPUs does not use ATS",
		Checks: "On a host, the NICs that share a switch with a passed-through GPU: warns if ATS is offered and disabled, " +
			"and remarks if it is not offered. In a guest, which may not see the true state, remarks if it shows as disabled.",
		Why: "ACS must stay on for VMs. Without address translation services, " +
			"each GPUDirect packet then detours through the CPU, at about half the speed.",
		Fix: "Enable ATS in the NIC's firmware and the host's, and let translated requests cross the switch (ACS DirectTrans).",
	})
	LinkDegraded = check.Define(check.Rule{
		Name:  "pcie.link-degraded",
		Title: "a PCIe link runs below what both its ends can do",
		Checks: "Every link above a GPU or NIC, against the lower of its two ends' limits. Warns on lost width or speed; " +
			"an idle GPU's low speed does not count, nor does the link between a Grace CPU and its GPU. It is a remark where the link serves no GPU or fabric NIC, " +
			"or where only the card's end can be seen.",
		Why: "Each lost generation, or halving of the width, halves what the link carries. " +
			"A collective runs at the pace of its slowest member.",
		Fix: "Power off, and reseat the card and its riser or cable. If the fault stays with the slot, " +
			"check the firmware's link speed and bifurcation settings.",
	})
	SlotLimited = check.Define(check.Rule{
		Name:   "pcie.slot-limited",
		Title:  "a card could go faster than its slot",
		Checks: "The limit of each GPU and fabric NIC against that of the port above it. Remarks if the port's is lower.",
		Why:    "Nothing is broken, but the card cannot reach the figures on its data sheet.",
		Fix:    "Move the card to a faster or wider slot, if the machine has one.",
	})
	PortsExceedLink = check.Define(check.Rule{
		Name:  "pcie.ports-exceed-link",
		Title: "a NIC's ports are faster than its PCIe link",
		Checks: "The summed rate of each fabric NIC's linked ports against the ceiling between it and host memory. " +
			"Remarks, with the arithmetic, if the ports offer more.",
		Why: "Nothing is broken. One port nearly fills the link, so NCCL leaves the other idle, and using it would add little.",
		Fix: "None is needed. For more bandwidth, fit a second card, or a card and slot of a later generation.",
	})
	SharedUplink = check.Define(check.Rule{
		Name:   "pcie.shared-uplink",
		Title:  "several NICs share a link that cannot carry them all",
		Checks: "Each switch uplink with more than one fabric NIC below it. Remarks if they can move more than it carries.",
		Why: "Traffic to host memory, or to GPUs on other switches, is held to the uplink's rate. " +
			"GPUDirect traffic within the switch is not, so many servers are built this way.",
		Fix: "Pair each NIC with a GPU on its own switch. For host memory, pick NICs on different uplinks.",
	})
	TopologyHidden = check.Define(check.Rule{
		Name:   "pcie.topology-hidden",
		Title:  "a hypervisor hides the PCIe layout",
		Checks: "Remarks if no GPU has a switch above it in a VM, or if GPUs sit on a root bus with no port above them.",
		Why: "NCCL picks NICs and enables GPUDirect by PCIe distance. " +
			"On a flat tree it pairs them blindly, and copies through host memory.",
		Fix: "Point NCCL_TOPO_FILE at the provider's topology file, unless its network plugin does so. " +
			"On your own hypervisor, give the guest the host's switches and NUMA nodes.",
	})
	Errors = check.Define(check.Rule{
		Name:  "pcie.errors",
		Title: "a device has PCIe errors, or has left the bus",
		Checks: "GPUs, fabric NICs and the ports above them. Fails if one no longer answers. Warns on uncorrectable AER errors " +
			"since boot, other than unsupported requests. With --since, warns only on growth: any uncorrectable error, " +
			"or over 10 correctable ones at more than one a minute. Old correctable errors do not count.",
		Why: "Correctable errors cost replays and often precede a lost link. An uncorrectable one loses a transfer, and usually the job.",
		Fix: "Read the kernel log for the error. Reseat the card and its riser; if errors return, replace them.",
	})
)
