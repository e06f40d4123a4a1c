// Package suite says which groups of checks judge a node, and in which order.
package suite

import (
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	hostcheck "fabricprobe/probe/internal/check/host"
	nodecheck "fabricprobe/probe/internal/check/node"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	verbscheck "fabricprobe/probe/internal/check/verbs"
)

// Tree is what the PCIe tree alone can show.
var Tree = check.Suite{pciecheck.Tree, gpucheck.Placement}

// Node is every check of one node. Its facts may be this machine's, a file's or a peer's.
var Node = check.Suite{
	Tree, nodecheck.Reads, verbscheck.Survey, rdmacheck.Ports, gpucheck.Cards, pciecheck.Replays, pciecheck.Widths,
	rdmacheck.Growth,
	rdmacheck.Health, pciecheck.Logged, hostcheck.Events, hostcheck.Jobs, gpucheck.Listed,
}

// GPUTests judges the record of `gpu`, and returns each test with its status.
func GPUTests(facts *check.Facts) (*check.Result, probe.GPUTests) {
	// GPUDirect has been tried, so it needs no forecast.
	result := check.Selection{Without: check.Rules{gpucheck.Direct}}.Run(facts, gpucheck.Cards)
	tests, view := gpucheck.Tests.Judge(check.Selection{}, facts)
	byGPU := check.Run(facts, pciecheck.UnderLoad).Append(tests, check.Run(facts, pciecheck.Replays)).Merge(nil)
	return result.Append(check.Run(facts, gpucheck.Untested), byGPU, check.Run(facts, gpucheck.Refusals)), view.Graded
}

// OfEarlierJobs are the rules of Node that say nothing of a node's fitness, and so have no place in a test of the fabric.
var OfEarlierJobs = check.Rules{hostcheck.OOMKill}
