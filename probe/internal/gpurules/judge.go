// Package gpurules judges NVIDIA GPUs: what NVML says of them, and how their tests went. Every rule is a
// pure function of the facts.
package gpurules

import (
	"fmt"
	"slices"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

// judge is one node under judgement, with the report that its findings go to.
type judge struct {
	*facts.NVIDIA
	node   *facts.Node
	tree   *pcie.Tree
	report *probe.Report
}

func newJudge(report *probe.Report, node *facts.Node) judge {
	return judge{NVIDIA: &node.NVIDIA, node: node, tree: node.Tree(), report: report}
}

// Judge adds the findings that need no test to a report. earlier is the same node at an earlier time, or nil.
func Judge(report *probe.Report, node *facts.Node, fabric facts.Fabric, earlier *facts.Node) {
	JudgeDriver(report, node, fabric)
	j := newJudge(report, node)
	j.directRuledOut(fabric)
	if earlier != nil && earlier.Host.BootID == node.Host.BootID {
		j.replaysSince(earlier)
	}
}

// JudgeDriver is Judge for a caller that goes on to try GPUDirect, and so needs no forecast of it.
func JudgeDriver(report *probe.Report, node *facts.Node, fabric facts.Fabric) {
	j := newJudge(report, node)
	for _, stuck := range j.Stuck {
		j.add(Stuck(stuck))
	}
	if !j.Listed {
		j.unlisted()
		return
	}
	j.missing()
	j.fabricManager()
	j.nvlinks()
	if len(hardwarePorts(fabric)) > 0 {
		j.bar1()
	}
}

func (j judge) add(finding probe.Finding) {
	finding.Host = j.node.Name
	j.report.Findings = append(j.report.Findings, finding)
}

// skip records what a rule could not judge, with the subjects of one reason together.
func (j judge) skip(rule rules.Rule, reason string, subjects ...string) {
	i := slices.IndexFunc(j.report.Unchecked, func(u probe.Unchecked) bool {
		return u.Rule == rule.Name && u.Reason == reason && u.Host == j.node.Name
	})
	if i < 0 {
		i = len(j.report.Unchecked)
		j.report.Unchecked = append(j.report.Unchecked, probe.Unchecked{Rule: rule.Name, Reason: reason, Host: j.node.Name})
	}
	unchecked := &j.report.Unchecked[i]
	for _, subject := range subjects {
		if !slices.Contains(unchecked.Subjects, subject) {
			unchecked.Subjects = append(unchecked.Subjects, subject)
		}
	}
}

// readOn returns the GPUs of which a topic was read, and records the others as unchecked.
func (j judge) readOn(rule rules.Rule, topic gpuinfo.Topic) []*gpuinfo.GPU {
	var read []*gpuinfo.GPU
	for i := range j.GPUs {
		switch gpu := &j.GPUs[i]; {
		case gpu.Failure != "": // gpu.missing has it
		case gpu.Unread[topic] != "":
			j.skip(rule, gpu.Unread[topic], gpu.Address)
		default:
			read = append(read, gpu)
		}
	}
	return read
}

// name returns such as "GPU0 (0000:19:00.0)".
func (j judge) name(address string) string {
	if j.tree.Function(pcie.Address(address)) == nil {
		return "GPU " + address
	}
	return fmt.Sprintf("%s (%s)", facts.GPULabel(j.tree, pcie.Address(address)), address)
}

// names gives the address too of a single GPU.
func (j judge) names(addresses []string) string {
	if len(addresses) == 1 {
		return j.name(addresses[0])
	}
	labels := make([]string, len(addresses))
	for i, address := range addresses {
		labels[i] = facts.GPULabel(j.tree, pcie.Address(address))
	}
	return prose.List(labels)
}

// agree returns GPUs as the subject of a verb, in the form that fits their number.
func (j judge) agree(addresses []string, one, many string) string {
	if len(addresses) == 1 {
		return j.names(addresses) + " " + one
	}
	return j.names(addresses) + " " + many
}

func (j judge) virtual(gpu *gpuinfo.GPU) bool {
	return j.node.Host.Platform == facts.VM || gpu.Virtualization == gpuinfo.PassThrough || gpu.Virtualization == gpuinfo.VGPU
}

// hardwarePorts returns the fabric ports that could reach GPU memory.
func hardwarePorts(fabric facts.Fabric) []facts.Port {
	return slices.DeleteFunc(slices.Clone(fabric.Ports), func(port facts.Port) bool { return port.Device.Parent != "" })
}

const (
	kernelLog  = "journalctl -k --grep 'NVRM|Xid'"
	powerCycle = "# Drain the node and power-cycle it. If this recurs, check the card's seating, power and cooling."
)

// Stuck is the finding for an NVML or CUDA call that hung or crashed.
func Stuck(stuck facts.Stuck) probe.Finding {
	finding := rules.GPUStuck.Finding(probe.Fail, "The NVIDIA driver does not answer.")
	reset := "# Drain the node, then reboot."
	if stuck.Device != "" {
		finding.Summary, finding.Subjects = fmt.Sprintf("The GPU at %s does not answer.", stuck.Device), []string{stuck.Device}
		reset = prose.Advice("Drain the node, then reboot or run: nvidia-smi --gpu-reset -i %s", stuck.Device)
	}
	finding.Evidence, finding.Fix = []string{stuck.Action + "."}, []string{kernelLog, reset}
	return finding
}
