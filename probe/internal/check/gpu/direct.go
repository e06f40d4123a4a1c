package gpucheck

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

// The rule about GPUDirect RDMA. Cards forecasts it, and Refusals says why a registration that was tried has failed.
var (
	Refusals = &check.Group[*judge]{Needs: []check.Need{check.NeedNode}, View: newJudge, NamesHost: true, Merge: (*judge).mergeRefusals}

	Direct = check.Define(check.Rule{
		Name:  "gpu.direct",
		Title: "GPU memory cannot be registered with a NIC",
		Checks: "`gpu` and `pair` register real GPU memory, first as a dma-buf and then through a peer-memory module. They fail if " +
			"neither works, and name the missing piece; for a GeForce card, which has neither, they warn. `node` warns if no such " +
			"module is loaded and a version rules dma-buf out. Either route is enough.",
		Why: "Without GPUDirect RDMA, NCCL and UCX copy each message through host memory and say so only in their debug logs. " +
			"perftest stops with \"Couldn't allocate MR\".",
		Fix: "For dma-buf: NVIDIA's open kernel modules 515 or later, a Turing or newer GPU, Linux 5.12 and rdma-core 34. " +
			"For peer memory: DOCA-OFED or MLNX_OFED, and `modprobe nvidia-peermem`.",
	})
	_ = Cards.Add(gpuCheck{Order: 70, Rules: check.Rules{Direct}, Run: (*judge).directRuledOut})
	_ = Refusals.Add(gpuCheck{Rules: check.Rules{Direct}, Run: (*judge).refusals})
	_ = Tests.Add(gpuCheck{Order: 30, Rules: check.Rules{Direct}, Run: (*judge).registrations})

	// OnRail holds the checks of one rail of a pair test.
	OnRail = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedPairRail}, View: check.Plain}
	_      = OnRail.Add(check.Check[*check.Pass]{Rules: check.Rules{Direct}, Run: leftAlone})
)

func leftAlone(p *check.Pass) {
	for at, side := range p.Rail.Sides {
		if why := p.Rail.GPUSkipped[at]; why != "" {
			p.SkipApart(probe.Unchecked{Rule: Direct.Name, Reason: why, Host: side.End.Host, Subjects: []string{side.Name()}})
		}
	}
}

func (j *judge) registrations() {
	for _, test := range j.GPURun.Registrations {
		gpu := string(test.GPU)
		entry := probe.Registration{GPU: gpu, Device: test.Device, Route: test.Route}
		if test.Distance < pcie.Unplaced {
			entry.Class = test.Distance.String()
		}
		switch {
		case test.Skipped != "":
			j.Skip(Direct, test.Skipped, gpu)
			continue
		case test.Err == nil || test.Refused(): // Refusals has that
		case facts.Hung(test.Err):
			summary := "Registering the memory of " + j.name(gpu) + " with " + test.Device + " hangs or crashes."
			j.add(Direct.Finding(probe.Fail, summary, gpu, test.Device).WithEvidence(test.Err.Error()+".").
				WithFix("journalctl -k -n 50", "# Drain the node and reboot."))
		default: // The attempt never came as far as GPU memory.
			j.Skip(Direct, test.Device+": "+test.Err.Error(), gpu)
			continue
		}
		j.Graded.Registrations = append(j.Graded.Registrations, entry)
	}
}

func (j *judge) refusals() {
	for _, failure := range j.DirectFailures {
		causes, evidence := j.explain(failure)
		severity := probe.Fail
		if causes[0].key == geForce.key { // Nothing is broken.
			severity = probe.Warn
		}
		finding := directFinding(severity, "", []string{string(failure.GPU), failure.Device}, causes, evidence)
		finding.Key = strings.Join(lists.Map(causes, func(c cause) string { return c.key }), "; ")
		j.Report(finding)
	}
}

// mergeRefusals names all the GPUs and devices that lack the same pieces.
func (j *judge) mergeRefusals(same []check.Finding) check.Finding {
	var gpus, devices []string
	for _, f := range same {
		gpus, devices = lists.AddNew(gpus, f.Subjects[0]), lists.AddNew(devices, f.Subjects[1])
	}
	finding := same[0]
	finding.Subjects = slices.Concat(gpus, devices)
	finding.Summary = fmt.Sprintf("The memory of %s cannot be registered with %s.", j.names(gpus), prose.List(devices)) + finding.Summary
	return finding
}

func directFinding(severity probe.Severity, summary string, subjects []string, causes []cause, evidence []string) check.Finding {
	finding := Direct.Finding(severity, summary, subjects...).WithEvidence(evidence...)
	if len(causes) > 1 {
		finding.Fix = []string{"# One route is enough, and dma-buf needs no OFED."}
	}
	for _, c := range causes {
		finding.Summary += " " + c.missing + "."
		finding.Fix = lists.AddNew(finding.Fix, c.fix...)
	}
	return finding
}

// explain returns a cause for each route, or a single one that stops both.
func (j *judge) explain(failure gpurun.DirectFailure) (causes []cause, evidence []string) {
	s := j.setting(failure.GPU, failure.Device)
	if len(failure.Fault.Routes) == 0 {
		return []cause{noGPUMemory}, []string{failure.Fault.Message + "."}
	}
	for _, route := range failure.Fault.Routes {
		evidence = append(evidence, fmt.Sprintf("%s: %s.", route.Route, describeFailure(route)))
		if route.Route == facts.RouteDMABuf {
			causes = append(causes, s.whyNoDMABuf(route))
		} else {
			causes = append(causes, s.whyNoPeerMemory(route))
		}
	}
	if common, found := s.stopsBoth(failure.Fault.Routes); found {
		causes = []cause{common}
	}
	return causes, append(evidence, s.software()...)
}

// directRuledOut warns where the facts alone show that neither route can work.
func (j *judge) directRuledOut() {
	// EFA reaches GPU memory through a hook of its own.
	ports := slices.DeleteFunc(hardwarePorts(j.Fabric), func(port facts.Port) bool { return port.Device.Driver == "efa" })
	peerMemory := j.Node.Host.PeerMemory
	if len(ports) == 0 && (j.Node.RDMAUnread == "" || len(j.tree.NICs()) == 0) || len(peerMemory.List) > 0 {
		return
	}
	var ruledOut []string
	var blocker cause
	var s setting
	for _, function := range facts.NVIDIAOnBus(j.tree) {
		s = j.setting(function.Address, "")
		switch obstacles := slices.Concat(s.exportObstacles(), s.importObstacles()); {
		case s.isGeForce(): // Nothing can be done about it.
		case len(obstacles) > 0 && peerMemory.Known:
			ruledOut, blocker = append(ruledOut, string(function.Address)), joinCauses(obstacles)
		case j.Flavour == "" || !peerMemory.Known:
			j.Skip(Direct, "the source does not say which NVIDIA modules are loaded; `fabricprobe gpu` tries both routes",
				string(function.Address))
		}
	}
	if len(ruledOut) > 0 {
		summary := j.agree(ruledOut, "has", "have") + " no route for GPUDirect RDMA, so jobs copy through host memory."
		j.Report(directFinding(probe.Warn, summary, ruledOut, []cause{blocker, noPeerModule},
			append(s.software(), "This is judged from versions; `fabricprobe gpu` tries both routes.")))
	}
}
