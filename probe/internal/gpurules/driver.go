package gpurules

import (
	"fmt"
	"slices"
	"strconv"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

// nvmlRules are those that have nothing to go on without NVML.
var nvmlRules = []rules.Rule{rules.GPUMissing, rules.GPUFabricManager, rules.GPUNVLinkDown, rules.GPUBAR1}

func (j judge) skipNVML(reason string, addresses ...string) {
	for _, rule := range nvmlRules {
		j.skip(rule, reason, addresses...)
	}
}

func addressesOf(functions []*pcie.Function) []string {
	addresses := make([]string, len(functions))
	for i, function := range functions {
		addresses[i] = string(function.Address)
	}
	return addresses
}

// unlisted accounts for the GPUs on the bus when NVML listed none.
func (j judge) unlisted() {
	onBus := addressesOf(facts.NVIDIAOnBus(j.tree))
	switch {
	case j.Trouble == facts.DriverMismatch:
		j.add(driverMismatch(j.node, j.TroubleDetail, onBus))
	case len(onBus) == 0:
		return // Images often carry the libraries to nodes that have no GPU.
	case j.Trouble == facts.DriverNotLoaded && j.node.Host.Versions["nvidia"] == "":
		finding := rules.GPUDriver.Finding(probe.Fail, j.agree(onBus, "has", "have")+" no driver: the nvidia module is not loaded.", onBus...)
		finding.Fix = []string{"modprobe nvidia", "# If that fails, build the module for the running kernel, and check that nouveau is not loaded:", "dkms status"}
		j.add(finding)
	case j.Trouble == facts.DriverFailed:
		finding := rules.GPUDriver.Finding(probe.Fail, "NVML does not start, so neither will a CUDA program.", onBus...)
		finding.Evidence, finding.Fix = []string{j.TroubleDetail + "."}, []string{kernelLog, "# Drain the node and reboot."}
		j.add(finding)
	}
	if len(onBus) > 0 {
		j.skipNVML(WhyUnlisted(j.node), onBus...)
	}
}

// WhyUnlisted says why the facts hold no list of GPUs from NVML.
func WhyUnlisted(node *facts.Node) string {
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

func driverMismatch(node *facts.Node, detail string, subjects []string) probe.Finding {
	finding := rules.GPUDriver.Finding(probe.Fail, "The NVIDIA libraries and the loaded kernel module differ in version, so no CUDA program starts.", subjects...)
	finding.Evidence = []string{"The driver says: " + detail + "."}
	if version := node.Host.Versions["nvidia"]; version != "" {
		finding.Evidence = append(finding.Evidence, "The loaded module is version "+version+".")
	}
	finding.Fix = []string{"# Reboot, so that the upgraded module is loaded. In a container, use the host's driver libraries and not the image's."}
	return finding
}

func (j judge) missing() {
	var unplaced []string // what NVML said of GPUs that it could not even name
	for _, gpu := range j.GPUs {
		switch {
		case gpu.Failure != "" && gpu.Address == "":
			unplaced = append(unplaced, fmt.Sprintf("For its GPU %d, NVML says: %s.", gpu.Index, gpu.Failure))
		case gpu.Failure != "":
			j.addMissing(j.name(gpu.Address)+" has been lost by the driver.", []string{gpu.Failure + "."}, gpu.Address)
		}
	}
	absent := j.absentFromNVML()
	switch {
	case len(absent) > 0 && len(j.Stuck) > 0:
		j.skipNVML("NVML does not answer", addressesOf(absent)...)
	case len(absent) > 0:
		evidence := unplaced
		for _, function := range absent {
			if function.Driver != "nvidia" {
				evidence = append(evidence, fmt.Sprintf("%s is bound to %s.", function.Address, driverName(function)))
			}
		}
		addresses := addressesOf(absent)
		j.addMissing(j.agree(addresses, "is", "are")+" on the PCI bus, but not among the driver's GPUs.", evidence, addresses...)
	case len(unplaced) > 0:
		j.addMissing("The driver cannot reach "+prose.Count(len(unplaced), "GPU")+" that it knows of.", unplaced)
	}
	j.absentFromBus()
}

func driverName(function *pcie.Function) string {
	if function.Driver == "" {
		return "no driver"
	}
	return strconv.Quote(function.Driver)
}

func (j judge) addMissing(summary string, evidence []string, subjects ...string) {
	finding := rules.GPUMissing.Finding(probe.Fail, summary, subjects...)
	finding.Evidence, finding.Fix = evidence, []string{kernelLog, powerCycle}
	j.add(finding)
}

func (j judge) absentFromNVML() (absent []*pcie.Function) {
	for _, function := range facts.NVIDIAOnBus(j.tree) {
		switch {
		case j.GPU(function.Address) != nil:
		case slices.Contains(j.Withheld, function.Address):
			j.skipNVML("a container, a cgroup or the driver's settings keep these GPUs from this process", string(function.Address))
		default:
			absent = append(absent, function)
		}
	}
	return absent
}

func (j judge) absentFromBus() {
	var absent []string
	for _, address := range j.OffBus {
		absent = append(absent, string(address))
	}
	switch {
	case len(absent) == 0:
	case j.node.PCIUnread != "":
		j.skip(rules.GPUMissing, j.node.PCIUnread, absent...)
	default:
		finding := rules.GPUMissing.Finding(probe.Info, j.agree(absent, "is", "are")+" known to the driver, but not on the PCI bus as seen from here.", absent...)
		finding.Evidence = []string{"A sandbox such as gVisor or WSL hides the bus, and with it the PCIe paths to the NICs."}
		finding.Fix = []string{"# Run fabricprobe on the host to have those paths judged."}
		j.add(finding)
	}
}
