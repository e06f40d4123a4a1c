package suite

import (
	"slices"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	paircheck "fabricprobe/probe/internal/check/pair"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/facts/pairrun"
)

// PairLinks judges the record of `pair`. It also returns each rail's share of the result.
func PairLinks(run *pairrun.Run) (*check.Result, map[*pairrun.Trial]pairrun.Grade) {
	links, grades := &check.Result{}, map[*pairrun.Trial]pairrun.Grade{}
	for _, t := range run.Rails() {
		rail := &check.Facts{PairRun: run, Rail: t}
		own, view := paircheck.OnRail.Judge(check.Selection{}, rail)
		links.Append(check.Run(rail, rdmacheck.OnRail), own, check.Run(rail, gpucheck.OnRail))
		for _, f := range refusals(run, t).Findings {
			view.Faults = append(view.Faults, f.LinkFault(true))
		}
		grades[t] = view.Grade
	}
	links.Append(check.Run(&check.Facts{PairRun: run}, paircheck.Whole, pciecheck.AllRails))
	return refusals(run, run.Rails()...).Append(links.Merge(check.MergeLinks)), grades
}

// PairNodes adds the node probe's findings about the ports under test to those of PairLinks.
func PairNodes(run *pairrun.Run, result *check.Result) {
	triedGPUs := slices.ContainsFunc(run.Trials, func(t *pairrun.Trial) bool { return t.GPUs[pairrun.Local] != nil })
	for at, e := range run.Nodes() {
		var forecasts check.Rules // The node probe need not forecast what the test has tried.
		if triedGPUs || run.Memory == probe.HostMemory {
			forecasts = append(forecasts, gpucheck.Direct)
		}
		hitLimit := func(f check.Finding) bool { return f.Rule == rdmacheck.Memlock.Name && f.Host == e.Host }
		if slices.ContainsFunc(result.Findings, hitLimit) {
			forecasts = append(forecasts, rdmacheck.Memlock)
		}
		node := &check.Facts{Node: e.Node, Fabric: run.JudgedFabric(at)}
		result.Append(check.Selection{Without: append(forecasts, OfEarlierJobs...)}.Run(node, Node).OnHost(e.Host))
	}
}

// refusals names the piece that each node lacks for the NICs of those rails to register GPU memory.
func refusals(run *pairrun.Run, rails ...*pairrun.Trial) *check.Result {
	result := &check.Result{}
	for at, e := range run.Ends {
		var failures []gpurun.DirectFailure
		for _, t := range rails {
			if f := t.GPUFailure; f.Of(facts.FaultGPUDirect) && f.At == at {
				failures = append(failures, gpurun.DirectFailure{GPU: t.GPUs[at].Address, Device: t.Sides[at].Device.Name, Fault: f.Fault})
			}
		}
		if len(failures) > 0 {
			node := &check.Facts{Node: e.Node, Fabric: e.Node.FabricOrDefault(nil), DirectFailures: failures}
			result.Append(check.Run(node, gpucheck.Refusals).OnHost(e.Host))
		}
	}
	return result
}
