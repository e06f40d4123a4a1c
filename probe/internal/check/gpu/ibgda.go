package gpucheck

import (
	"slices"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/envnames"
)

// The rule about NVSHMEM's GPU-initiated transport.
var (
	IBGDA = check.Define(check.Rule{
		Name:  "gpu.ibgda",
		Title: "the NVIDIA driver lacks what NVSHMEM's IBGDA needs",
		Checks: "Only where a job asks for it with NVSHMEM_IB_ENABLE_IBGDA, or its log says that IBGDA did not start. Warns if the " +
			"driver was loaded without PeerMappingOverride=1; with gdrdrv loaded, which serves NVSHMEM's fallback through the CPU, " +
			"it only remarks. Warns if no NIC is an mlx5, or if the GPUs have neither dma-buf nor a peer-memory module.",
		Why: "With IBGDA the GPU rings the NIC's doorbell itself. Where it cannot map that, NVSHMEM skips the NIC and DeepEP " +
			"fails at its start, though NCCL works.",
		Fix: "Set NVreg_EnableStreamMemOPs=1 and NVreg_RegistryDwords=\"PeerMappingOverride=1;\" in modprobe.d, and reboot. " +
			"From NVSHMEM 3.0.6, loading gdrdrv serves too, at a small cost.",
	})
	_ = Cards.Add(gpuCheck{Order: 200, Rules: check.Rules{IBGDA}, Applies: (*judge).asksForIBGDA, Run: (*judge).ibgda})
)

// IBGDAFix is the fix of gpu.ibgda for a driver that lacks its options, whatever showed it.
func IBGDAFix() []string {
	return []string{
		`echo 'options nvidia NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords="PeerMappingOverride=1;"' > /etc/modprobe.d/ibgda.conf`,
		"# Add to any RegistryDwords that are set already. Build the initramfs again (update-initramfs -u, or dracut -f), and reboot.",
		"# Or, from NVSHMEM 3.0.6, install GDRCopy and load gdrdrv: the CPU then rings the NIC, a little more slowly.",
	}
}

func (j *judge) asksForIBGDA() bool {
	asks := slices.ContainsFunc(j.Node.Processes, func(p facts.Process) bool { return p.IBGDA })
	if j.Env != nil {
		asks = envnames.NVSHMEMTrue(j.Env.Text(envnames.EnableIBGDA))
	}
	return asks && (j.Node.Host.NVIDIAOptions.Known || !j.Node.HasNoGPU(j.tree))
}

func (j *judge) ibgda() {
	host := j.Node.Host
	warn := func(summary string) check.Finding { return IBGDA.Finding(probe.Warn, summary, envnames.EnableIBGDA) }
	switch ports := hardwarePorts(j.Fabric); {
	case len(ports) > 0 && !slices.ContainsFunc(ports, func(p facts.Port) bool { return p.Device.IsMLX5() }):
		j.Report(warn("The job asks for IBGDA, which works only with mlx5 NICs, and this node has none on the fabric.").
			WithFix("unset " + envnames.EnableIBGDA))
	case !host.NVIDIAOptions.Known:
		j.Skip(IBGDA, "the source has no /proc/driver/nvidia/params")
	case j.Flavour == facts.ProprietaryModule && host.PeerMemory.Known && len(host.PeerMemory.List) == 0:
		j.Report(warn("The job asks for IBGDA, and no NIC can reach GPU memory: there is neither dma-buf nor a peer-memory module.").
			WithFix("modprobe nvidia_peermem"))
	case !host.NVIDIAOptions.PeerMappingOverride:
		finding := warn("The job asks for IBGDA, and the NVIDIA driver does not let a GPU map a NIC's doorbell.").
			WithEvidence("RegistryDwords in /proc/driver/nvidia/params lacks PeerMappingOverride=1.").WithFix(IBGDAFix()...)
		if !host.NVIDIAOptions.StreamMemOps {
			finding = finding.WithEvidence("EnableStreamMemOPs, which DeepEP also asks for, is 0.")
		}
		if host.GDRCopy {
			finding.Severity = probe.Info
			finding = finding.WithEvidence("gdrdrv is loaded, so NVSHMEM 3.0.6 and later have the CPU ring it instead.")
		}
		j.Report(finding)
	}
}
