package gpurules

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/rules"
)

const (
	// slowShare lies between what healthy machines reach, 70% and up, and the half that a lost link generation leaves.
	slowShare = 0.6
	// Beyond this share of the PCIe ceiling, the data took another way, such as Grace's C2C link.
	impossibleShare = 1.15
	// No slot that holds a GPU is as slow as Gen2.
	slowestSlot = 3
)

// HostTest is the outcome of copying between the host and one GPU.
type HostTest struct {
	GPU pcie.Address
	gpuwork.HostCopies
	// Skipped says why the test was not run, and Err why it did not finish.
	Skipped string
	Err     error
}

// Sound reports whether the GPU moved data without fault, so that other tests can rely on it.
func (t HostTest) Sound() bool {
	return t.Skipped == "" && t.Err == nil && t.ToGPU.Wrong+t.FromGPU.Wrong == 0
}

// JudgeHostCopies adds the tests and their findings to a report.
func JudgeHostCopies(report *probe.Report, node *facts.Node, tests []HostTest) {
	j := newJudge(report, node)
	var unstarted []string
	var startFault *facts.Fault
	for _, test := range tests {
		entry := probe.HostCopy{GPU: string(test.GPU), Name: facts.GPULabel(j.tree, test.GPU), Status: probe.CopySkipped}
		switch {
		case test.Skipped != "":
			j.skipCopies(test.Skipped, entry.GPU)
		case StopsAll(test.Err):
			unstarted, startFault = append(unstarted, entry.GPU), facts.AsFault(test.Err)
		case test.Err != nil:
			entry.Status = j.hostCopyFailed(entry.GPU, facts.AsFault(test.Err))
		default:
			j.hostCopyMeasured(&entry, test, fastest(tests))
		}
		report.HostCopies = append(report.HostCopies, entry)
	}
	if startFault != nil {
		j.cudaDidNotStart(unstarted, startFault)
	}
}

// StopsAll reports whether an error means that CUDA does not start, so that no GPU can be tested.
func StopsAll(err error) bool {
	if err == nil {
		return false
	}
	fault := facts.AsFault(err)
	return fault.Call == "cuInit" || fault.Kind == facts.FaultNoLibrary
}

func (j judge) skipCopies(reason string, addresses ...string) {
	j.skip(rules.GPUCopySlow, reason, addresses...)
	j.skip(rules.GPUCopyFailed, reason, addresses...)
}

func (j judge) cudaDidNotStart(addresses []string, fault *facts.Fault) {
	j.skipCopies("CUDA did not start: "+fault.Message, addresses...)
	switch fault.Kind {
	case gpuwork.NotReady:
		if !slices.ContainsFunc(j.report.Findings, func(f probe.Finding) bool { return f.Rule == rules.GPUFabricManager.Name }) {
			j.add(j.noFabric(addresses, fault.Message+"."))
		}
	case gpuwork.Mismatch:
		j.add(driverMismatch(j.node, fault.Message, addresses))
	case gpuwork.NoStart:
		finding := rules.GPUDriver.Finding(probe.Fail, "NVML lists the GPUs, but CUDA does not start.", addresses...)
		finding.Evidence = []string{fault.Message + "."}
		finding.Fix = []string{"# CUDA also needs the UVM module and /dev/nvidia-uvm, inside a container too. As root:", "nvidia-modprobe -u -c 0", kernelLog}
		j.add(finding)
	case facts.FaultStuck:
		finding := Stuck(facts.Stuck{Action: fault.Message})
		finding.Subjects = addresses
		j.add(finding)
	}
}

func (j judge) hostCopyFailed(address string, fault *facts.Fault) probe.CopyStatus {
	switch fault.Kind {
	case facts.FaultStuck, facts.FaultCrashed:
		j.add(Stuck(facts.Stuck{Device: address, Action: fault.Message}))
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

func (j judge) addCopyFailed(address, summary string, evidence ...string) {
	finding := rules.GPUCopyFailed.Finding(probe.Fail, summary, address)
	finding.Evidence = evidence
	finding.Fix = []string{"# Drain the node, and look for the cause:", "journalctl -k --grep 'NVRM|Xid|DMAR|AMD-Vi'", prose.Command("nvidia-smi -i %s -q -d ECC", address)}
	j.add(finding)
}

func describeDamage(way string, flow gpuwork.Flow) string {
	return fmt.Sprintf("%s, %s of %s came out wrong, the first at offset %d.", way, prose.Count(flow.Wrong, "byte"), prose.Bytes(gpuwork.CopySize), flow.FirstWrong)
}

// worse returns the rate of the slower direction.
func (t HostTest) worse() float64 { return min(t.ToGPU.Gbps, t.FromGPU.Gbps) }

func fastest(tests []HostTest) (gbps float64) {
	for _, test := range tests {
		gbps = max(gbps, test.worse())
	}
	return gbps
}

// hostCopyMeasured takes the rate of the node's fastest GPU as best.
func (j judge) hostCopyMeasured(entry *probe.HostCopy, test HostTest, best float64) {
	entry.Status, entry.Size, entry.CPUs = probe.CopyOK, gpuwork.CopySize, test.CPUs.String()
	entry.ToGPUGbps, entry.FromGPUGbps = tenths(test.ToGPU.Gbps), tenths(test.FromGPU.Gbps)
	loaded := modeOf(test.Link.Gen, test.Link.Width)
	if loaded.Known() {
		entry.Link = loaded.String()
	}
	function := j.tree.Function(test.GPU)
	switch ceiling, limit := j.hostCeiling(test.GPU, loaded); {
	case function != nil && j.tree.OverC2C(function):
		entry.Link = "C2C"
		j.skip(rules.GPUCopySlow, "the speed of a Grace CPU's C2C link is unknown", entry.GPU)
	case ceiling == 0:
		j.skip(rules.GPUCopySlow, "the speed of the GPU's link is unknown", entry.GPU)
	case max(test.ToGPU.Gbps, test.FromGPU.Gbps) > impossibleShare*ceiling:
		j.skip(rules.GPUCopySlow, "the copies outran PCIe, so they take a link whose speed is unknown", entry.GPU)
	default:
		entry.CeilingGbps, entry.LimitedBy = new(tenths(ceiling)), string(limit)
		j.linkUnderLoad(test.GPU, test.Link)
		if test.worse() < slowShare*ceiling {
			entry.Status = probe.CopySlow
			j.add(j.slowHostCopy(*entry, test, best))
		}
	}
	j.replays(entry.GPU, test.Replays, "during the test")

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

func tenths(x float64) float64 { return math.Round(x*10) / 10 }

// rate gives Gb/s in the unit that people know GPU copies by.
func rate(gbps float64) string { return fmt.Sprintf("%.1f GB/s", gbps/8) }

func modeOf(gen, width int) pcie.Mode {
	return pcie.Mode{Speed: pcie.Gen(max(min(gen, math.MaxUint8), 0)), Width: width}
}

// hostCeiling takes the GPU's own link as it ran under load, and the links above it from the tree.
func (j judge) hostCeiling(address pcie.Address, loaded pcie.Mode) (gbps float64, limit pcie.Address) {
	function := j.tree.Function(address)
	if function == nil {
		return loaded.Gbps(0), address
	}
	path := j.tree.HostPath(function)
	if !loaded.Known() {
		loaded = facts.OwnLink(j.tree, function)
	}
	gbps, limit = loaded.Gbps(path.Payload), address
	for _, hop := range path.Hops[min(len(path.Hops), 1):] {
		if above := hop.Gbps(path.Payload); above > 0 && above < gbps {
			gbps, limit = above, hop.Device.Address
		}
	}
	return gbps, limit
}

// linkUnderLoad makes the check that an idle GPU rules out: whether its link speeds up.
func (j judge) linkUnderLoad(address pcie.Address, link gpuinfo.Link) {
	loaded, capable, slotKnown := modeOf(link.Gen, link.Width), modeOf(link.MaxGen, link.MaxWidth), false
	if function := j.tree.Function(address); function != nil && j.node.Host.Platform != facts.VM {
		if hops := j.tree.HostPath(function).Hops; len(hops) > 0 && hops[0].Capable().Known() {
			capable, slotKnown = hops[0].Capable(), true
		}
	}
	if !loaded.Below(capable) {
		return
	}
	finding := rules.PCIeLinkDegraded.Finding(probe.Warn, fmt.Sprintf("Under load, the link of %s runs at %s, though it can do %s: %s instead of %s.",
		j.name(string(address)), loaded, capable, rate(loaded.Gbps(0)), rate(capable.Gbps(0))), string(address))
	finding.Fix = []string{"# Set the slot's link speed to Auto in the firmware. If it already is, drain the node and reseat the card and its riser."}
	if !slotKnown && (loaded.Speed >= slowestSlot || loaded.Speed >= capable.Speed) {
		finding.Severity, finding.Evidence = probe.Info, []string{"Its slot cannot be seen, so this is either the slot's limit or a fault."}
		finding.Fix = []string{"# Run fabricprobe on the physical machine to tell which."}
	}
	j.add(finding)
}

func (j judge) slowHostCopy(entry probe.HostCopy, test HostTest, best float64) probe.Finding {
	ceiling := *entry.CeilingGbps
	finding := rules.GPUCopySlow.Finding(probe.Warn, fmt.Sprintf("%s takes %s from the host and gives %s back, though its path carries %s.",
		j.name(entry.GPU), rate(entry.ToGPUGbps), rate(entry.FromGPUGbps), rate(ceiling)), entry.GPU)
	finding.Evidence = []string{fmt.Sprintf("That is %.0f%% at worst, and the mark is %.0f%%.", 100*min(entry.ToGPUGbps, entry.FromGPUGbps)/ceiling, 100*slowShare)}
	finding.Fix = []string{"# Test again while nothing else runs on the node. If it stays slow, check that every memory channel is filled, and reseat the card."}
	gpu := cmp.Or(j.GPU(test.GPU), &gpuinfo.GPU{})
	if why := facts.InUse(gpu); why != "" {
		finding.Evidence = append(finding.Evidence, "The GPU "+why+".")
	}
	// A stretch of the path that cannot be seen explains a low rate, down to that of the oldest hosts.
	hidden, least := false, min(ceiling, modeOf(slowestSlot, 16).Gbps(0))
	if j.virtual(gpu) {
		hidden, least = true, max(least, min(best, ceiling))
		finding.Evidence = append(finding.Evidence, "The links above the GPU are hidden in a VM, and may be slower or shared with other guests.")
	} else if j.node.Host.IOMMU == facts.IOMMUTranslating {
		finding.Evidence = append(finding.Evidence, "The IOMMU translates the GPU's accesses.")
		finding.Fix = append(finding.Fix, "# Boot with iommu=pt.")
	}
	if function := j.tree.Function(test.GPU); function != nil && function.CPUs != "" && test.CPUs.IsZero() {
		hidden = true
		finding.Evidence = append(finding.Evidence, "This process may use no CPU next to the GPU, so the host memory may be on another socket.")
		finding.Fix = []string{prose.Command("taskset -c %s fabricprobe gpu --gpu %s", function.CPUs, entry.GPU)}
	} else if hidden {
		finding.Fix = []string{"# Compare with another VM of this type. If that is faster, give this one back to its provider."}
	}
	if hidden && test.worse() >= slowShare*least {
		finding.Severity = probe.Info
	}
	return finding
}
