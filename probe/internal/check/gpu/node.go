// Package gpucheck judges NVIDIA GPUs: their place, what NVML says of them, and how their tests went.
package gpucheck

import (
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// Cards holds the checks that need no test.
var Cards = &check.Group[*judge]{Needs: []check.Need{check.NeedNode}, View: newJudge, NamesHost: true}

// Tests holds the checks of the record of `gpu`. Its view also has the report's tables of the tests.
var Tests = &check.Group[*judge]{Needs: []check.Need{check.NeedGPURun}, View: newJudge, NamesHost: true}

type gpuCheck = check.Check[*judge]

// judge is one node's GPUs.
type judge struct {
	*check.Pass
	*facts.NVIDIA
	tree *pcie.Tree
	// Graded holds each test with its status.
	Graded probe.GPUTests
	// position is the index of the host copy that is being judged, and past the last after them.
	position int
}

func newJudge(pass *check.Pass) *judge {
	return &judge{Pass: pass, NVIDIA: &pass.Node.NVIDIA, tree: pass.Fabric.Tree()}
}

func (j *judge) add(finding check.Finding) {
	finding.Position = j.position
	j.Report(finding)
}

// readOn returns the GPUs of which a topic was read, and records the others as unchecked.
func (j *judge) readOn(rule check.Rule, topic gpuinfo.Topic) (read []*gpuinfo.GPU) {
	for i := range j.GPUs {
		switch gpu := &j.GPUs[i]; {
		case gpu.Failure != "": // gpu.missing has it
		case gpu.Unread[topic] != "":
			j.Skip(rule, gpu.Unread[topic], gpu.Address)
		default:
			read = append(read, gpu)
		}
	}
	return read
}

func (j *judge) name(address string) string { return facts.GPUName(j.tree, address) }

// names gives the address too of a single GPU.
func (j *judge) names(addresses []string) string {
	if len(addresses) == 1 {
		return j.name(addresses[0])
	}
	return prose.List(lists.Map(addresses, func(address string) string {
		if j.tree.Function(pcie.Address(address)) == nil { // Pasted output may come with no listing of the bus.
			return j.name(address)
		}
		return facts.GPULabel(j.tree, pcie.Address(address))
	}))
}

// agree returns GPUs as the subject of a verb, in the form that fits their number.
func (j *judge) agree(addresses []string, one, many string) string {
	if len(addresses) == 1 {
		return j.names(addresses) + " " + one
	}
	return j.names(addresses) + " " + many
}

func (j *judge) virtual(gpu *gpuinfo.GPU) bool {
	return j.Node.Host.Platform == facts.VM || gpu.Virtualization == gpuinfo.PassThrough || gpu.Virtualization == gpuinfo.VGPU
}

// hardwarePorts returns the fabric ports that could reach GPU memory.
func hardwarePorts(fabric facts.Fabric) []facts.Port {
	return lists.Filter(fabric.Ports, func(port facts.Port) bool { return port.Device.Parent == "" })
}

const kernelLog = "journalctl -k --grep 'NVRM|Xid'"
