package gpucheck

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// The rules about NVLink.
var (
	FabricManager = check.Define(check.Rule{
		Name:  "gpu.fabric-manager",
		Title: "Fabric Manager has not set up the NVSwitches",
		Checks: "Fails if a GPU's registration with the NVLink fabric is unfinished or ended in an error, or if CUDA answers " +
			"\"system not yet initialized\". GPUs without NVSwitches need no Fabric Manager and are spared. In the first 3 minutes " +
			"after boot, an unfinished one only warns.",
		Why: "On an NVSwitch system, every CUDA program fails at its start until Fabric Manager has run.",
		Fix: "Start nvidia-fabricmanager, whose version must be the driver's; in a GB200 rack it runs on the switch trays. " +
			"If it was restarted under running GPUs, reset them or reboot.",
	})
	_          = Cards.Add(gpuCheck{Order: 40, Rules: check.Rules{FabricManager}, Needs: needNVML, Run: (*judge).fabricManager})
	NVLinkDown = check.Define(check.Rule{
		Name:  "gpu.nvlink-down",
		Title: "an NVLink that should be up is down",
		Checks: "Warns if a GPU has fewer active NVLinks than another of its model, if links to NVSwitches are down, or if SXM GPUs " +
			"have none up. Cards without a bridge, lone GPUs and GPUs in MIG mode are spared. Where all GPUs of a VM lack the same " +
			"number, or the node booted under 3 minutes ago, it only remarks.",
		Why: "A collective runs at the pace of its slowest GPU. With no link left, that GPU's traffic falls back to PCIe or fails.",
		Fix: "Look for Xid 74 and SXid errors in the kernel log. Drain the node and reset the GPUs; if the link stays down, the board " +
			"or bridge is faulty.",
	})
	_ = Cards.Add(gpuCheck{Order: 50, Rules: check.Rules{NVLinkDown}, Needs: needNVML, Run: (*judge).nvlinks})
)

// rackScale matches GB200 and its kin, whose NVSwitches are outside the node.
var rackScale = regexp.MustCompile(`\bGB[1-9]00\b`)

func unregistered(gpu *gpuinfo.GPU) bool {
	return gpu.Fabric.Error != "" || gpu.Fabric.State == gpuinfo.FabricNotStarted || gpu.Fabric.State == gpuinfo.FabricInProgress
}

func (j *judge) fabricManager() {
	var addresses, states []string
	for _, gpu := range j.readOn(FabricManager, gpuinfo.TopicFabric) {
		if !unregistered(gpu) {
			continue
		}
		state := fmt.Sprintf("NVML gives the fabric state as %q.", strings.ReplaceAll(string(gpu.Fabric.State), "-", " "))
		if gpu.Fabric.Error != "" {
			state = fmt.Sprintf("The registration ended with %q.", gpu.Fabric.Error)
		}
		addresses, states = append(addresses, gpu.Address), lists.AddNew(states, state)
	}
	failed := slices.ContainsFunc(j.GPUs, func(gpu gpuinfo.GPU) bool { return gpu.Fabric.Error != "" })
	switch {
	case len(addresses) == 0:
	case j.Node.Host.JustBooted() && !failed:
		j.Report(j.tooEarly(j.noFabric(addresses, states...), probe.Warn))
	default:
		j.Report(j.noFabric(addresses, states...))
	}
}

// tooEarly softens a finding about links that may still be on their way up.
func (j *judge) tooEarly(finding check.Finding, severity probe.Severity) check.Finding {
	finding.Severity, finding.Fix = severity, append([]string{"# Look again in a few minutes. If it stays so:"}, finding.Fix...)
	return finding.WithEvidence(fmt.Sprintf("The node booted only %.0f s ago, and NVLinks take a while to train.",
		j.Node.Host.Uptime.Seconds()))
}

func (j *judge) noFabric(addresses []string, evidence ...string) check.Finding {
	summary := j.agree(addresses, "has", "have") + " not joined the NVLink fabric, so CUDA cannot start."
	finding := FabricManager.Finding(probe.Fail, summary, addresses...).WithEvidence(evidence...)
	if gpu := j.GPU(pcie.Address(addresses[0])); gpu != nil && rackScale.MatchString(gpu.Model) {
		return finding.WithFix("# In an NVLink rack, Fabric Manager runs on the switch trays and not on this node. "+
			"Check it there, then reset the GPUs or reboot.", kernelLog)
	}
	finding = finding.WithFix("systemctl enable --now nvidia-fabricmanager", "journalctl -u nvidia-fabricmanager -n 20", prose.Advice(
		"Its version must be the driver's (%s). If it was restarted under running GPUs, reset them or reboot.", j.Driver.Version))
	if j.Node.Host.Platform == facts.VM {
		finding.Fix = append(finding.Fix, "# If this VM was not given the NVSwitches, Fabric Manager runs on its host.")
	}
	return finding
}

func (j *judge) nvlinks() {
	gpus := slices.DeleteFunc(j.readOn(NVLinkDown, gpuinfo.TopicNVLinks), func(gpu *gpuinfo.GPU) bool {
		// MIG turns NVLink off, and links are trained only once Fabric Manager has run.
		return facts.InMIGMode(gpu) || unregistered(gpu)
	})
	for _, severity := range []probe.Severity{probe.Warn, probe.Info} {
		if down := lists.Filter(gpus, func(gpu *gpuinfo.GPU) bool { return j.lacksLinks(gpu, gpus) == severity }); len(down) > 0 {
			j.Report(j.linksDown(severity, down))
		}
	}
}

// lacksLinks says how much a GPU's inactive links matter, if at all. Cards leave links unused by
// design: all without a bridge, and 6 of an H100 PCIe's 18 with one.
func (j *judge) lacksLinks(gpu *gpuinfo.GPU, all []*gpuinfo.GPU) probe.Severity {
	twins := lists.Filter(all, func(other *gpuinfo.GPU) bool { return other != gpu && other.Model == gpu.Model })
	up, most, switched := facts.NVLinksUp(gpu), 0, facts.NVLinksToSwitch(gpu) > 0
	for _, twin := range twins {
		most, switched = max(most, facts.NVLinksUp(twin)), switched || facts.NVLinksToSwitch(twin) > 0
	}
	function := j.tree.Function(pcie.Address(gpu.Address))
	onBoard := switched || strings.Contains(gpu.Model, "SXM") || function != nil && strings.Contains(function.Model(), "SXM")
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

func (j *judge) linksDown(severity probe.Severity, gpus []*gpuinfo.GPU) check.Finding {
	var addresses, evidence []string
	for _, gpu := range gpus {
		down := lists.Filter(gpu.NVLinks, func(link gpuinfo.NVLink) bool { return !link.Up })
		line := fmt.Sprintf("%s has %d of %d links up", j.name(gpu.Address), facts.NVLinksUp(gpu), len(gpu.NVLinks))
		if facts.NVLinksUp(gpu) > 0 {
			line += "; down: " + strings.Join(lists.Map(down, func(link gpuinfo.NVLink) string { return strconv.Itoa(link.Number) }), ", ")
		}
		addresses, evidence = append(addresses, gpu.Address), append(evidence, line+".")
	}
	finding := NVLinkDown.Finding(severity, j.agree(addresses, "has", "have")+" NVLinks down.", addresses...).WithEvidence(evidence...)
	if j.Node.Host.JustBooted() {
		return j.tooEarly(finding.WithFix("systemctl status nvidia-fabricmanager"), probe.Info)
	}
	if severity == probe.Info {
		return finding.WithFix("# A VM that holds only some of a board's GPUs loses the links to the others. " +
			"If it holds them all, check on the host.")
	}
	if !slices.ContainsFunc(gpus, func(gpu *gpuinfo.GPU) bool { return facts.NVLinksUp(gpu) > 0 }) {
		finding = finding.WithFix("# On a board with NVSwitches, links come up only once Fabric Manager has run:",
			"systemctl status nvidia-fabricmanager")
	}
	return finding.WithFix(kernelLog,
		"# Drain the node and reset all its GPUs, or reboot. A link that stays down is a fault of the board or the bridge.")
}
