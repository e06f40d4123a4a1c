package envcheck

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
)

// The rules about the way from a GPU to a NIC.
var (
	GDROff = check.Define(check.Rule{
		Name:  "env.gdr-off",
		Title: "the settings keep GPUDirect RDMA from being used",
		Checks: "Warns if NCCL_NET_GDR_LEVEL rules out ports that the default allows, if dma-buf is off with no peer-memory module " +
			"loaded, or if UCX_IB_GPU_DIRECT_RDMA is off. Ports beyond the level in any case are a remark. Distances follow " +
			"NCCL_TOPO_FILE.",
		Why: "Every message is then staged through host memory. Such settings are often left over from working around ACS.",
		Fix: "Remove the setting. If the job then hangs, `fabricprobe node` shows the ACS or IOMMU fault that it was hiding.",
	})
	_ = Job.Add(jobCheck{Order: 130, Rules: check.Rules{GDROff}, Run: judge.ncclGPUDirect,
		Needs: needs{needRDMA, needNCCLPorts, when(judge.hasGPUsAndRails), known(gdrLevelVariable, dmabufVariable)}})
	_        = Job.Add(jobCheck{Order: 170, Rules: check.Rules{GDROff}, Run: judge.ucxGPUDirect, Needs: needs{needRDMA}})
	TopoFile = check.Define(check.Rule{
		Name:   "env.topo-file",
		Title:  "NCCL_TOPO_FILE cannot be used, or is for another machine",
		Checks: "Warns if the job's user cannot read the file, if it is not an NCCL topology, or if it lists none of the node's GPUs.",
		Why: "NCCL goes on without a missing file. In a virtual machine it then sees a flat PCI tree, pairs GPUs with far NICs " +
			"and turns GPUDirect RDMA off.",
		Fix: "Mount the vendor's file for this machine type into the container, at the path that the variable names.",
	})
	_ = Job.Add(jobCheck{Order: 40, Rules: check.Rules{TopoFile}, Run: judge.topologyFile, Needs: needs{known("NCCL_TOPO_FILE")}})
)

const gdrLevelVariable, dmabufVariable = "NCCL_NET_GDR_LEVEL", "NCCL_DMABUF_ENABLE"

var ifItThenHangs = prose.Advice("If the job then hangs, `sudo fabricprobe node` shows the ACS or IOMMU fault behind it.")

var namedLevels = map[string]pcie.Distance{
	"LOC": 0, "NVL": 0, "NVB": 0, "C2C": 0,
	"PIX": pcie.PIX, "PXB": pcie.PXB, "P2C": pcie.PXB, "PXN": pcie.PXB, "PHB": pcie.PHB, "SYS": pcie.SYS,
}

// parseLevel returns the farthest PCIe path that a level allows, or 0 for none. NCCL ignores a name that it does not know.
func parseLevel(text string) (farthest pcie.Distance, known bool) {
	if level, named := namedLevels[text]; named {
		return level, true
	}
	if text == "" || text[0] < '0' || text[0] > '9' {
		return pcie.PXB, false
	}
	numbered := []pcie.Distance{0, pcie.PIX, pcie.PXB, pcie.PHB, pcie.SYS}
	n, _, _ := jobenv.ParseInt(text)
	return numbered[min(n, len(numbered)-1)], true
}

func (j judge) hasGPUsAndRails() bool { return len(j.GPUs) > 0 && len(j.inFabric(j.NCCLPorts)) > 0 }

func (j judge) ncclGPUDirect() {
	j.gdrLevel()
	switch modules := j.Node.Host.PeerMemory; {
	case j.Int(dmabufVariable, 1) != 0 || len(modules.List) > 0:
	case modules.Known:
		j.report(j.blame(GDROff, probe.Warn, dmabufVariable, "turns off the only way that this node has to GPUDirect RDMA.").
			WithEvidence("No peer-memory module is loaded.").WithFix(prose.Advice("Or load one: modprobe nvidia-peermem")),
			"off", j.Get(dmabufVariable))
	default:
		j.Skip(GDROff, "the source has no list of kernel modules", dmabufVariable)
	}
	if name := "NCCL_NET_GDR_READ"; j.Int(name, 1) == 0 {
		j.report(j.blame(GDROff, probe.Info, name, "stages everything that is sent through host memory."), "off", j.Get(name))
	}
}

// farthestGDR returns the longest path over which NCCL would use GPUDirect RDMA.
func (j judge) farthestGDR() pcie.Distance {
	text, tree := j.Text(gdrLevelVariable), j.Fabric.Tree()
	level, known := parseLevel(text)
	byDefault := 0
	if j.Version.Minor >= jobenv.C2CSince {
		byDefault = 1
	}
	// A Grace CPU's own NICs count as near.
	if (!known || text == "P2C") && j.Int("NCCL_NET_GDR_C2C", byDefault) != 0 && slices.ContainsFunc(j.GPUs, tree.OverC2C) {
		return pcie.PHB
	}
	return level
}

func (j judge) gdrLevel() {
	level, farthest := j.farthestGDR(), pcie.Distance(0)
	var lost, far []jobenv.Choice
	for _, choice := range j.inFabric(j.NCCLPorts) {
		switch distance := j.GPUDistance(choice.Port); {
		case level == 0 || distance > level && distance <= pcie.PXB:
			lost = append(lost, choice)
		case distance > level && distance != pcie.Unplaced:
			far, farthest = append(far, choice), max(farthest, distance)
		}
	}
	if len(lost) > 0 {
		finding := j.blame(GDROff, probe.Warn, gdrLevelVariable, "turns GPUDirect RDMA off on "+prose.Count(len(lost), "fabric port")+".")
		finding.Subjects = subjects(gdrLevelVariable, lost)
		finding.Evidence = []string{"Their traffic is staged through host memory."}
		j.report(finding.WithFix(ifItThenHangs), "off", j.Get(gdrLevelVariable))
	}
	if len(far) == 0 {
		return
	}
	const summary = "NCCL would not use GPUDirect RDMA on %s, whose path to any GPU leads through a CPU."
	finding := GDROff.Finding(probe.Info, fmt.Sprintf(summary, prose.Count(len(far), "fabric port")), subjects(gdrLevelVariable, far)...).
		WithEvidence(fmt.Sprintf("The path is %s, and the level is %s.", farthest, level))
	if j.Node.Host.Platform == facts.VM && j.Topology == nil {
		fix := prose.Advice("A virtual machine hides the real switches. Set NCCL_TOPO_FILE to the vendor's file for this machine type.")
		j.report(finding.WithFix(fix), "far-in-vm", farthest, level)
		return
	}
	finding = finding.WithFix(prose.Advice("Whether it helps depends on the CPU, so measure the job with and without:"))
	j.report(finding.WithFix(j.set(gdrLevelVariable, farthest.String())...), "far", farthest, level, j.Get(gdrLevelVariable).Origin)
}

// isOff knows UCX's words for no.
func isOff(value string) bool {
	return slices.Contains([]string{"n", "no", "0", "off"}, strings.ToLower(value))
}

func (j judge) ucxGPUDirect() {
	for _, name := range []string{"UCX_IB_GPU_DIRECT_RDMA", "UCX_GPU_DIRECT_RDMA"} {
		if len(j.GPUs) > 0 && len(j.UCXPorts) > 0 && isOff(j.Text(name)) {
			j.report(j.blame(GDROff, j.ucxSeverity(), name, "makes UCX stage GPU buffers through host memory."), "off", j.Get(name))
		}
	}
}

func (j judge) topologyFile() {
	const variable = "NCCL_TOPO_FILE"
	listed := func(gpu *pcie.Function) bool { return j.Topology.Lists(gpu.Address) }
	switch file, err := j.Topology, j.TopologyError; {
	case errors.Is(err, jobenv.ErrNotHere):
		j.Skip(TopoFile, err.Error()+", so distances are as sysfs gives them", variable)
	case err != nil:
		fix := prose.Advice("Make the file readable at that path where the ranks run, or remove %s.", variable)
		finding := TopoFile.Finding(probe.Warn, "NCCL cannot use its topology file.", variable)
		j.report(finding.WithEvidence(err.Error()+".").WithFix(fix), "unusable", j.Text(variable))
	case file != nil && len(j.GPUs) > 0 && len(file.GPUs) > 0 && !slices.ContainsFunc(j.GPUs, listed):
		const evidence = "It lists none of this node's GPUs: its first is at %s, and the node's is at %s."
		j.report(TopoFile.Finding(probe.Warn, file.Path+" is the topology of another kind of machine.", variable).
			WithEvidence(fmt.Sprintf(evidence, file.GPUs[0], j.GPUs[0].Address)).
			WithFix(j.unset(variable), prose.Advice("In a virtual machine, use the vendor's file for this machine type instead.")),
			"other-machine", j.Get(variable), j.GPUs[0].Address)
	}
}
