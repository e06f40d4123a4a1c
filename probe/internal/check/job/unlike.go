package jobcheck

import (
	"cmp"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
)

// The checks of nodes that NCCL set up differently, and of ports that come and go. Neither gives an error of its own.
var (
	_ = Job.Add(jobCheck{Order: 87, Rules: check.Rules{MixedTransports, gpucheck.Direct}, Run: (*view).unlikeNodes})
	_ = Job.Add(jobCheck{Order: 88, Rules: check.Rules{rdmacheck.LinkFlap}, Run: (*view).flaps})
)

// oddOnes groups nodes by a trait, which is "" where the log does not show it. It returns the smallest group and the largest.
func (v *view) oddOnes(trait func(onNode []*joblog.Process) string) (odd, usual []*joblog.Process, oddTrait, usualTrait string) {
	nodes := lists.Filter(lists.GroupBy(v.Processes, func(p *joblog.Process) string { return p.Host }),
		func(onNode []*joblog.Process) bool { return trait(onNode) != "" })
	groups := lists.GroupBy(nodes, trait)
	if len(groups) < 2 {
		return nil, nil, "", ""
	}
	// Of two groups of one size, the odd one is that which has less.
	slices.SortFunc(groups, func(a, b [][]*joblog.Process) int {
		return cmp.Or(len(a)-len(b), rdma.CompareNames(trait(a[0]), trait(b[0])))
	})
	first := func(onNode []*joblog.Process) *joblog.Process { return onNode[0] }
	last := groups[len(groups)-1]
	return lists.Map(groups[0], first), lists.Map(last, first), trait(groups[0][0]), trait(last[0])
}

func pluginOf(onNode []*joblog.Process) string {
	if network := onNode[0].Network; network != "Socket" && network != "" {
		return "the network " + network
	}
	return ""
}

func nicCountOf(onNode []*joblog.Process) string {
	fewest := 0
	for _, p := range onNode {
		if len(p.NICs) > 0 {
			fewest = min(cmp.Or(fewest, len(p.NICs)), len(p.NICs))
		}
	}
	if fewest == 0 {
		return ""
	}
	return prose.Count(fewest, "RDMA port")
}

func gpuDirectOf(onNode []*joblog.Process) string {
	switch {
	case slices.ContainsFunc(onNode, func(p *joblog.Process) bool { return p.Direct }):
		return "uses GPUDirect RDMA"
	case slices.ContainsFunc(onNode, func(p *joblog.Process) bool { return p.Used != 0 && p.Network != "Socket" }):
		return "stages its data through host memory"
	}
	return ""
}

func (v *view) unlikeNodes() {
	differs := func(rule check.Rule, trait func([]*joblog.Process) string, format string) *draft {
		odd, usual, oddTrait, usualTrait := v.oddOnes(trait)
		if odd == nil {
			return nil
		}
		who := onHost(odd[0].Host)
		if len(odd) > 1 {
			who = joblog.Nobody
		}
		return propose(rule, degraded, probe.Possible, who, format, odd[0].Host, oddTrait, usual[0].Host, usualTrait).severity(probe.Warn).
			about(lists.Map(odd, func(p *joblog.Process) string { return p.Host })...).notef("See %v and %v.", odd[0].Place, usual[0].Place)
	}
	for _, trait := range []func([]*joblog.Process) string{pluginOf, nicCountOf} {
		d := differs(MixedTransports, trait, "NCCL on %s has %s, and on %s %s. Nodes that differ so can hang.")
		if d != nil && !v.finished {
			v.claim(d.advise("Give every node the same plugin, and the same ports in NCCL_IB_HCA.").
				settle(d.Host, probeNode, probeSettings))
			break
		}
	}
	if d := differs(gpucheck.Direct, gpuDirectOf, "%s %s, while %s %s."); d != nil {
		v.claim(d.advise("Where it is not used, load nvidia-peermem, or see whether the NIC is far from the GPU.").
			settle(d.Host, probeGPUs))
	}
}

func (v *view) flaps() {
	if down := v.Of(joblog.PortWentDown); len(down) > 0 && !v.failed() {
		e := down[0]
		v.claim(propose(rdmacheck.LinkFlap, degraded, probe.Likely, onHost(e.Host),
			"%s lost its link while the job ran.", portName(e.Host, e.Device)).
			severity(probe.Warn).about(portSubject(e.Device)).cite(down, nil).
			advise("A longer outage hangs or ends the job. Check the cable, and the switch port's log.").settle(e.Host, probeNode))
	}
}
