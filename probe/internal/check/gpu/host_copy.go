package gpucheck

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

// The rules about copies between the host and a GPU. CUDA is started for them, which may show the faults of the driver.
var (
	CopySlow = check.Define(check.Rule{
		Name:  "gpu.copy-slow",
		Title: "a GPU copies data well below what its links carry",
		Checks: "`gpu` times copies between pinned host memory and each GPU, and between GPUs joined by NVLink or a PCIe switch. " +
			"Warns under 60% of the path's ceiling, which comes from the links as they run under load. It only remarks where " +
			"a VM's hidden links or memory on another socket could explain the rate.",
		Why: "Loading batches, offloading and checkpoints all wait for these copies, and one slow GPU holds the other ranks back.",
		Fix: "Test again on an idle node. Then look at PCIe replays, ACS, the IOMMU's mode, and whether all memory channels are filled.",
	})
	CopyFailed = check.Define(check.Rule{
		Name:   "gpu.copy-failed",
		Title:  "a copy between the host and a GPU failed or changed the data",
		Checks: "`gpu` sends a pattern to each GPU and back. Fails if a CUDA call returns an error, or a byte differs.",
		Why:    "A job on this GPU crashes, or computes on wrong data without a sign.",
		Fix:    "Drain the node. Look for Xid and IOMMU faults in the kernel log, and for ECC errors in nvidia-smi.",
	})
	_ = Tests.Add(gpuCheck{Order: 10, Rules: check.Rules{CopySlow, CopyFailed, Stuck, Driver, FabricManager}, Run: (*judge).hostCopies})
)

// slowShare lies between what healthy machines reach, 70% and up, and the half that a lost link generation leaves.
const slowShare = 0.6

func (j *judge) hostCopies() {
	var unstarted []string
	var startFault *facts.Fault
	for _, test := range j.GPURun.Host {
		entry := probe.HostCopy{GPU: string(test.GPU), Name: facts.GPULabel(j.tree, test.GPU), Status: probe.CopySkipped}
		switch {
		case test.Skipped != "":
			j.skipCopies(test.Skipped, entry.GPU)
		case gpurun.StopsAll(test.Err):
			unstarted, startFault = append(unstarted, entry.GPU), facts.AsFault(test.Err)
		case test.Err != nil:
			entry.Status = j.hostCopyFailed(entry.GPU, facts.AsFault(test.Err))
		default:
			j.hostCopyMeasured(&entry, test)
		}
		j.Graded.HostCopies = append(j.Graded.HostCopies, entry)
		j.position++
	}
	if startFault != nil {
		j.cudaDidNotStart(unstarted, startFault)
	}
}

func (j *judge) skipCopies(reason string, addresses ...string) {
	j.Skip(CopySlow, reason, addresses...)
	j.Skip(CopyFailed, reason, addresses...)
}

func (j *judge) cudaDidNotStart(addresses []string, fault *facts.Fault) {
	j.skipCopies("CUDA did not start: "+fault.Message, addresses...)
	switch fault.Kind {
	case gpurun.NotReady:
		shownByNVML := func(gpu gpuinfo.GPU) bool {
			return gpu.Failure == "" && gpu.Unread[gpuinfo.TopicFabric] == "" && unregistered(&gpu)
		}
		if !slices.ContainsFunc(j.GPUs, shownByNVML) {
			j.add(j.noFabric(addresses, fault.Message+"."))
		}
	case gpurun.Mismatch:
		j.add(driverMismatch(j.Node, fault.Message, addresses))
	case gpurun.NoStart:
		j.add(Driver.Finding(probe.Fail, "NVML lists the GPUs, but CUDA does not start.", addresses...).WithEvidence(fault.Message+".").
			WithFix("# CUDA also needs the UVM module and /dev/nvidia-uvm, inside a container too. As root:",
				"nvidia-modprobe -u -c 0", kernelLog))
	case facts.FaultStuck:
		finding := stuckFinding(facts.Stuck{Action: fault.Message})
		finding.Subjects = addresses
		j.add(finding)
	}
}

func (j *judge) hostCopyFailed(address string, fault *facts.Fault) probe.CopyStatus {
	switch fault.Kind {
	case facts.FaultStuck, facts.FaultCrashed:
		j.add(stuckFinding(facts.Stuck{Device: address, Action: fault.Message}))
		if fault.Kind == facts.FaultStuck {
			return probe.CopyStuck
		}
	case facts.FaultCallFailed:
		j.addCopyFailed(address, j.name(address)+" fails at the simplest CUDA work.", fault.Message+".")
	default:
		j.skipCopies(fault.Message, address)
		return probe.CopySkipped
	}
	return probe.CopyFailed
}

func (j *judge) addCopyFailed(address, summary string, evidence ...string) {
	j.add(CopyFailed.Finding(probe.Fail, summary, address).WithEvidence(evidence...).WithFix("# Drain the node, and look for the cause:",
		"journalctl -k --grep 'NVRM|Xid|DMAR|AMD-Vi'", prose.Command("nvidia-smi -i %s -q -d ECC", address)))
}

func describeDamage(way string, flow gpurun.Flow) string {
	return fmt.Sprintf("%s, %s of %s came out wrong, the first at offset %d.", way, prose.Count(flow.Wrong, "byte"),
		prose.Bytes(gpurun.CopySize), flow.FirstWrong)
}

// slowerWay returns the rate of the slower direction.
func slowerWay(t gpurun.HostTest) float64 { return min(t.ToGPU.Gbps, t.FromGPU.Gbps) }

func (j *judge) hostCopyMeasured(entry *probe.HostCopy, test gpurun.HostTest) {
	entry.Status, entry.Size, entry.CPUs = probe.CopyOK, gpurun.CopySize, test.CPUs.String()
	entry.ToGPUGbps, entry.FromGPUGbps = prose.Tenths(test.ToGPU.Gbps), prose.Tenths(test.FromGPU.Gbps)
	if loaded := gpurun.LinkMode(test.Link.Gen, test.Link.Width); loaded.Known() {
		entry.Link = loaded.String()
	}
	if function := j.tree.Function(test.GPU); function != nil && j.tree.OverC2C(function) {
		entry.Link = "C2C"
	}
	if ceiling, limit, whyUnknown := test.Ceiling(j.tree); whyUnknown != "" {
		j.Skip(CopySlow, whyUnknown, entry.GPU)
	} else {
		entry.CeilingGbps, entry.LimitedBy = new(prose.Tenths(ceiling)), string(limit)
		if slowerWay(test) < slowShare*ceiling {
			entry.Status = probe.CopySlow
			j.add(j.slowHostCopy(*entry, test))
		}
	}

	var damage []string
	if test.ToGPU.Wrong > 0 {
		damage = append(damage, describeDamage("On the way to the GPU", test.ToGPU))
	}
	if test.FromGPU.Wrong > 0 {
		damage = append(damage, describeDamage("On the way from the GPU", test.FromGPU))
	}
	if len(damage) > 0 {
		entry.Status = probe.CopyCorrupt
		j.addCopyFailed(entry.GPU, "Copies between the host and "+j.name(entry.GPU)+" change the data.", damage...)
	}
}

func (j *judge) slowHostCopy(entry probe.HostCopy, test gpurun.HostTest) check.Finding {
	ceiling := *entry.CeilingGbps
	finding := CopySlow.Finding(probe.Warn, fmt.Sprintf("%s takes %s from the host and gives %s back, though its path carries %s.",
		j.name(entry.GPU), prose.CopyRate(entry.ToGPUGbps), prose.CopyRate(entry.FromGPUGbps), prose.CopyRate(ceiling)), entry.GPU)
	finding.Evidence = []string{fmt.Sprintf("That is %.0f%% at worst, and the mark is %.0f%%.",
		100*min(entry.ToGPUGbps, entry.FromGPUGbps)/ceiling, 100*slowShare)}
	finding.Fix = []string{"# Test again while nothing else runs on the node. " +
		"If it stays slow, check that every memory channel is filled, and reseat the card."}
	gpu := cmp.Or(j.GPU(test.GPU), &gpuinfo.GPU{})
	if why := facts.InUse(gpu); why != "" {
		finding.Evidence = append(finding.Evidence, "The GPU "+why+".")
	}
	// A stretch of the path that cannot be seen explains a low rate, down to that of the oldest hosts.
	hidden, least := false, min(ceiling, gpurun.LinkMode(gpurun.SlowestSlot, 16).Gbps(0))
	if j.virtual(gpu) {
		fastestGPU := slices.Max(lists.Map(j.GPURun.Host, slowerWay))
		hidden, least = true, max(least, min(fastestGPU, ceiling))
		finding = finding.WithEvidence("The links above the GPU are hidden in a VM, and may be slower or shared with other guests.")
	} else if j.Node.Host.IOMMU == facts.IOMMUTranslating {
		finding = finding.WithEvidence("The IOMMU translates the GPU's accesses.").WithFix("# Boot with iommu=pt.")
	}
	if function := j.tree.Function(test.GPU); function != nil && function.CPUs != "" && test.CPUs.IsZero() {
		hidden = true
		finding = finding.WithEvidence("This process may use no CPU next to the GPU, so the host memory may be on another socket.")
		finding.Fix = []string{prose.Command("taskset -c %s fabricprobe gpu --gpu %s", function.CPUs, entry.GPU)}
	} else if hidden {
		finding.Fix = []string{"# Compare with another VM of this type. If that is faster, give this one back to its provider."}
	}
	if hidden && slowerWay(test) >= slowShare*least {
		finding.Severity = probe.Info
	}
	return finding
}
