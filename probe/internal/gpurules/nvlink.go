package gpurules

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

// rackScale matches GB200 and its kin, whose NVSwitches are outside the node.
var rackScale = regexp.MustCompile(`\bGB[1-9]00\b`)

func unregistered(gpu *gpuinfo.GPU) bool {
	return gpu.Fabric.Error != "" || gpu.Fabric.State == gpuinfo.FabricNotStarted || gpu.Fabric.State == gpuinfo.FabricInProgress
}

func (j judge) fabricManager() {
	var addresses, states []string
	for _, gpu := range j.readOn(rules.GPUFabricManager, gpuinfo.TopicFabric) {
		if !unregistered(gpu) {
			continue
		}
		state := fmt.Sprintf("NVML gives the fabric state as %q.", strings.ReplaceAll(string(gpu.Fabric.State), "-", " "))
		if gpu.Fabric.Error != "" {
			state = fmt.Sprintf("The registration ended with %q.", gpu.Fabric.Error)
		}
		if addresses = append(addresses, gpu.Address); !slices.Contains(states, state) {
			states = append(states, state)
		}
	}
	if len(addresses) > 0 {
		j.add(j.noFabric(addresses, states...))
	}
}

func (j judge) noFabric(addresses []string, evidence ...string) probe.Finding {
	finding := rules.GPUFabricManager.Finding(probe.Fail, j.agree(addresses, "has", "have")+" not joined the NVLink fabric, so CUDA cannot start.", addresses...)
	finding.Evidence = evidence
	if gpu := j.GPU(pcie.Address(addresses[0])); gpu != nil && rackScale.MatchString(gpu.Model) {
		finding.Fix = []string{"# In an NVLink rack, Fabric Manager runs on the switch trays and not on this node. Check it there, then reset the GPUs or reboot.", kernelLog}
		return finding
	}
	finding.Fix = []string{
		"systemctl enable --now nvidia-fabricmanager",
		"journalctl -u nvidia-fabricmanager -n 20",
		prose.Advice("Its version must be the driver's (%s). If it was restarted under running GPUs, reset them or reboot.", j.Driver.Version),
	}
	if j.node.Host.Platform == facts.VM {
		finding.Fix = append(finding.Fix, "# If this VM was not given the NVSwitches, Fabric Manager runs on its host.")
	}
	return finding
}

func (j judge) nvlinks() {
	gpus := slices.DeleteFunc(j.readOn(rules.GPUNVLinkDown, gpuinfo.TopicNVLinks), func(gpu *gpuinfo.GPU) bool {
		// MIG turns NVLink off, and links are trained only once Fabric Manager has run.
		return facts.InMIGMode(gpu) || unregistered(gpu)
	})
	down := map[probe.Severity][]*gpuinfo.GPU{}
	for _, gpu := range gpus {
		twins := slices.DeleteFunc(slices.Clone(gpus), func(other *gpuinfo.GPU) bool { return other == gpu || other.Model != gpu.Model })
		if severity := j.lacksLinks(gpu, twins); severity != "" {
			down[severity] = append(down[severity], gpu)
		}
	}
	for _, severity := range []probe.Severity{probe.Warn, probe.Info} {
		if len(down[severity]) > 0 {
			j.add(j.linksDown(severity, down[severity]))
		}
	}
}

// lacksLinks says how much a GPU's inactive links matter, if at all. Cards leave links unused by
// design: all without a bridge, and 6 of an H100 PCIe's 18 with one.
func (j judge) lacksLinks(gpu *gpuinfo.GPU, twins []*gpuinfo.GPU) probe.Severity {
	up, most, switched := facts.NVLinksUp(gpu), 0, facts.NVLinksToSwitch(gpu) > 0
	for _, twin := range twins {
		most, switched = max(most, facts.NVLinksUp(twin)), switched || facts.NVLinksToSwitch(twin) > 0
	}
	onBoard := switched || j.isSXM(gpu)
	// A800 and H800 are sold with links turned off, and a VM loses the links to GPUs outside it.
	expectsAll := switched && !strings.Contains(gpu.Model, "800") || onBoard && up == 0
	switch {
	case up == len(gpu.NVLinks) || len(twins) == 0 && !switched:
		return ""
	case up < most && (switched || !j.virtual(gpu) && (up > 0 || onBoard)):
		return probe.Warn
	case up < most && (up > 0 || onBoard), expectsAll && j.virtual(gpu):
		return probe.Info
	case expectsAll:
		return probe.Warn
	}
	return ""
}

func (j judge) isSXM(gpu *gpuinfo.GPU) bool {
	function := j.tree.Function(pcie.Address(gpu.Address))
	return strings.Contains(gpu.Model, "SXM") || function != nil && strings.Contains(function.Model(), "SXM")
}

func (j judge) linksDown(severity probe.Severity, gpus []*gpuinfo.GPU) probe.Finding {
	var addresses, evidence []string
	for _, gpu := range gpus {
		var numbers []string
		for _, link := range gpu.NVLinks {
			if !link.Up {
				numbers = append(numbers, strconv.Itoa(link.Number))
			}
		}
		line := fmt.Sprintf("%s has %d of %d links up", j.name(gpu.Address), facts.NVLinksUp(gpu), len(gpu.NVLinks))
		if facts.NVLinksUp(gpu) > 0 {
			line += "; down: " + strings.Join(numbers, ", ")
		}
		addresses, evidence = append(addresses, gpu.Address), append(evidence, line+".")
	}
	finding := rules.GPUNVLinkDown.Finding(severity, j.agree(addresses, "has", "have")+" NVLinks down.", addresses...)
	finding.Evidence = evidence
	if severity == probe.Info {
		finding.Fix = []string{"# A VM that holds only some of a board's GPUs loses the links to the others. If it holds them all, check on the host."}
		return finding
	}
	if !slices.ContainsFunc(gpus, func(gpu *gpuinfo.GPU) bool { return facts.NVLinksUp(gpu) > 0 }) {
		finding.Fix = []string{"# On a board with NVSwitches, links come up only once Fabric Manager has run:", "systemctl status nvidia-fabricmanager"}
	}
	finding.Fix = append(finding.Fix, kernelLog, "# Drain the node and reset all its GPUs, or reboot. A link that stays down is a fault of the board or the bridge.")
	return finding
}
