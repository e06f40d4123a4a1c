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
)

// The rules about NVIDIA's driver.
var (
	Stuck = check.Define(check.Rule{
		Name:  "gpu.stuck",
		Title: "an NVML or CUDA call never returned, or crashed",
		Checks: "These calls run in a worker process that reports each call as it enters it. Fails if the worker dies, or stays " +
			"in one call past the deadline. The finding names the call and the GPU.",
		Why: "nvidia-smi and jobs hang in the same call, often where they cannot be killed.",
		Fix: "Look for Xid errors in the kernel log, such as 119 (GSP time-out). Drain the node, then reset the GPU or reboot.",
	})
	_      = Cards.Add(gpuCheck{Order: 10, Rules: check.Rules{Stuck}, Run: (*judge).stuckCalls})
	Driver = check.Define(check.Rule{
		Name:  "gpu.driver",
		Title: "the NVIDIA driver does not work",
		Checks: "Fails if NVML or CUDA cannot start on a node with NVIDIA GPUs: the kernel module is not loaded, or its version is not " +
			"the libraries'. A missing library, as in a container, leaves the GPUs unchecked instead. " +
			"Without NVML's word, warns if the kernel log shows a program with libraries of another version.",
		Why: "No CUDA program starts. A version mismatch follows a driver upgrade without a reboot, while jobs that were running go on.",
		Fix: "Load the module, or reboot after an upgrade. After a kernel upgrade, build the module again.",
	})
	_       = Cards.Add(gpuCheck{Order: 20, Rules: check.Rules{Driver}, Run: (*judge).unlisted})
	Missing = check.Define(check.Rule{
		Name:  "gpu.missing",
		Title: "the PCI bus and the driver disagree on which GPUs there are",
		Checks: "Fails if an NVIDIA GPU on the bus is absent from NVML, or NVML cannot reach it. GPUs that are passed to a VM are " +
			"spared, and those that a container or cgroup withholds are listed as unchecked. Remarks on a GPU that only NVML shows.",
		Why: "Jobs find fewer GPUs than they were given, and the numbers of the others shift.",
		Fix: "Look for Xid 79 (fallen off the bus) and RmInitAdapter in the kernel log. Drain the node and power-cycle it.",
	})
	_ = Cards.Add(gpuCheck{Order: 30, Rules: nvmlRules, Needs: needNVML, Run: (*judge).missing})
)

// nvmlRules are those that have nothing to go on without NVML.
var nvmlRules = check.Rules{Missing, FabricManager, NVLinkDown, BAR1}

var needNVML = []check.Need{func(f *check.Facts) *check.Gap {
	switch onBus := facts.NVIDIAOnBus(f.Fabric.Tree()); {
	case f.Node.NVIDIA.Listed:
		return nil
	case len(onBus) == 0:
		return &check.Gap{}
	default:
		return &check.Gap{Reason: whyUnlisted(f.Node), Subjects: facts.Addresses(onBus)}
	}
}}

func (j *judge) skipNVML(reason string, addresses ...string) {
	for _, rule := range nvmlRules {
		j.Skip(rule, reason, addresses...)
	}
}

func (j *judge) stuckCalls() {
	for _, stuck := range j.Stuck {
		j.Report(stuckFinding(stuck))
	}
}

// stuckFinding is the finding for an NVML or CUDA call that hung or crashed.
func stuckFinding(stuck facts.Stuck) check.Finding {
	finding := Stuck.Finding(probe.Fail, "The NVIDIA driver does not answer.")
	reset := "# Drain the node, then reboot."
	if stuck.Device != "" {
		finding.Summary, finding.Subjects = fmt.Sprintf("The GPU at %s does not answer.", stuck.Device), []string{stuck.Device}
		reset = prose.Advice("Drain the node, then reboot or run: nvidia-smi --gpu-reset -i %s", stuck.Device)
	}
	return finding.WithEvidence(stuck.Action+".").WithFix(kernelLog, reset)
}

// unlisted accounts for the GPUs on the bus when NVML listed none.
func (j *judge) unlisted() {
	onBus := facts.Addresses(facts.NVIDIAOnBus(j.tree))
	switch {
	case j.Listed:
	case j.Trouble == facts.DriverMismatch:
		j.Report(driverMismatch(j.Node, j.TroubleDetail, onBus))
	case len(onBus) == 0:
		// Images often carry the libraries to nodes that have no GPU.
	case j.Trouble == facts.DriverNotLoaded && j.Node.Host.Versions["nvidia"] == "":
		summary := j.agree(onBus, "has", "have") + " no driver: the nvidia module is not loaded."
		j.Report(Driver.Finding(probe.Fail, summary, onBus...).WithFix("modprobe nvidia",
			"# If that fails, build the module for the running kernel, and check that nouveau is not loaded:", "dkms status"))
	case j.Trouble == facts.DriverFailed:
		j.Report(Driver.Finding(probe.Fail, "NVML does not start, so neither will a CUDA program.", onBus...).
			WithEvidence(j.TroubleDetail+".").WithFix(kernelLog, "# Drain the node and reboot."))
	}
}

// whyUnlisted says why the facts hold no list of GPUs from NVML.
func whyUnlisted(node *facts.Node) string {
	switch nvidia := node.NVIDIA; {
	case nvidia.Trouble == facts.DriverNotLoaded && node.Host.Versions["nvidia"] != "":
		return "the NVIDIA driver is loaded, but its files in /dev are out of this process's reach"
	case nvidia.TroubleDetail != "":
		return nvidia.TroubleDetail
	case len(nvidia.Stuck) > 0:
		return "NVML does not answer"
	}
	return "the source has nothing from NVML; a snapshot from `fabricprobe node --save` does"
}

func driverMismatch(node *facts.Node, detail string, subjects []string) check.Finding {
	const summary = "The NVIDIA libraries and the loaded kernel module differ in version, so no CUDA program starts."
	finding := Driver.Finding(probe.Fail, summary, subjects...).WithEvidence("The driver says: " + detail + ".")
	if version := node.Host.Versions["nvidia"]; version != "" {
		finding = finding.WithEvidence("The loaded module is version " + version + ".")
	}
	return finding.WithFix(matchVersions)
}

const matchVersions = "# Reboot, so that the upgraded module is loaded. " +
	"In a container, use the host's driver libraries and not the image's."

func (j *judge) missing() {
	var unplaced []string // what NVML said of GPUs that it could not even name
	for _, gpu := range j.GPUs {
		switch {
		case gpu.Failure != "" && gpu.Health.Recovery != "": // gpu.needs-reset has it
		case gpu.Failure != "" && gpu.Address == "":
			unplaced = append(unplaced, fmt.Sprintf("For its GPU %d, NVML says: %s.", gpu.Index, gpu.Failure))
		case gpu.Failure != "":
			j.addMissing(j.name(gpu.Address)+" has been lost by the driver.", []string{gpu.Failure + "."}, gpu.Address)
		}
	}
	absent := j.absentFromNVML()
	switch addresses := facts.Addresses(absent); {
	case len(absent) > 0 && len(j.Stuck) > 0:
		j.skipNVML("NVML does not answer", addresses...)
	case len(absent) > 0:
		evidence := unplaced
		for _, function := range absent {
			if function.Driver == "" {
				evidence = append(evidence, fmt.Sprintf("%s is bound to no driver.", function.Address))
			} else if function.Driver != "nvidia" {
				evidence = append(evidence, fmt.Sprintf("%s is bound to %q.", function.Address, function.Driver))
			}
		}
		j.addMissing(j.agree(addresses, "is", "are")+" on the PCI bus, but not among the driver's GPUs.", evidence, addresses...)
	case len(unplaced) > 0:
		j.addMissing("The driver cannot reach "+prose.Count(len(unplaced), "GPU")+" that it knows of.", unplaced)
	}
	j.absentFromBus()
}

func (j *judge) addMissing(summary string, evidence []string, subjects ...string) {
	j.Report(Missing.Finding(probe.Fail, summary, subjects...).WithEvidence(evidence...).
		WithFix(kernelLog, "# Drain the node and power-cycle it. If this recurs, check the card's seating, power and cooling."))
}

func (j *judge) absentFromNVML() (absent []*pcie.Function) {
	for _, function := range facts.NVIDIAOnBus(j.tree) {
		switch {
		case j.GPU(function.Address) != nil:
		case j.Partial:
			j.skipNVML("the output of nvidia-smi leaves these GPUs out", string(function.Address))
		case slices.Contains(j.Withheld, function.Address):
			j.skipNVML("a container, a cgroup or the driver's settings keep these GPUs from this process", string(function.Address))
		default:
			absent = append(absent, function)
		}
	}
	return absent
}

func (j *judge) absentFromBus() {
	absent := lists.Map(j.OffBus, func(address pcie.Address) string { return string(address) })
	switch {
	case len(absent) == 0:
	case j.Node.PCIUnread != "":
		j.Skip(Missing, j.Node.PCIUnread, absent...)
	default:
		summary := j.agree(absent, "is", "are") + " known to the driver, but not on the PCI bus as seen from here."
		j.Report(Missing.Finding(probe.Info, summary, absent...).
			WithEvidence("A sandbox such as gVisor or WSL hides the bus, and with it the PCIe paths to the NICs.").
			WithFix("# Run fabricprobe on the host to have those paths judged."))
	}
}
