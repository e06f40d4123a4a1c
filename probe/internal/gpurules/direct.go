package gpurules

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

// DirectFailure is a GPU whose memory could not be used with an RDMA device.
type DirectFailure struct {
	GPU    pcie.Address
	Device string
	// Fault is of the kind facts.FaultGPUDirect.
	Fault *facts.Fault
}

// Direct returns the gpu.direct findings for failures on one node: one for each set of missing pieces.
// node may be nil, in which case the errors alone must tell.
func Direct(node *facts.Node, failures ...DirectFailure) []probe.Finding {
	j := newJudge(&probe.Report{}, cmp.Or(node, &facts.Node{}))
	type group struct {
		causes                  []cause
		gpus, devices, evidence []string
	}
	var groups []*group
	for _, failure := range failures {
		causes, evidence := j.explain(failure)
		i := slices.IndexFunc(groups, func(g *group) bool {
			return slices.EqualFunc(g.causes, causes, func(a, b cause) bool { return a.missing == b.missing })
		})
		if i < 0 {
			i, groups = len(groups), append(groups, &group{causes: causes, evidence: evidence})
		}
		g := groups[i]
		g.gpus, g.devices = lists.AddNew(g.gpus, string(failure.GPU)), lists.AddNew(g.devices, failure.Device)
	}
	for _, g := range groups {
		summary := fmt.Sprintf("The memory of %s cannot be registered with %s.", j.names(g.gpus), prose.List(g.devices))
		severity := probe.Fail
		if g.causes[0].missing == geForce.missing { // Nothing is broken.
			severity = probe.Warn
		}
		j.add(directFinding(severity, summary, slices.Concat(g.gpus, g.devices), g.causes, g.evidence))
	}
	return j.report.Findings
}

func directFinding(severity probe.Severity, summary string, subjects []string, causes []cause, evidence []string) probe.Finding {
	finding := rules.GPUDirect.Finding(severity, summary, subjects...)
	finding.Evidence = evidence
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
func (j judge) explain(failure DirectFailure) (causes []cause, evidence []string) {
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
func (j judge) directRuledOut(fabric facts.Fabric) {
	// EFA reaches GPU memory through a hook of its own.
	ports := slices.DeleteFunc(hardwarePorts(fabric), func(port facts.Port) bool { return port.Device.Driver == "efa" })
	peerMemory := j.node.Host.PeerMemory
	if len(ports) == 0 && (j.node.RDMAUnread == "" || len(j.tree.NICs()) == 0) || len(peerMemory.List) > 0 {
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
			j.skip(rules.GPUDirect, "the source does not say which NVIDIA modules are loaded; `fabricprobe gpu` tries both routes", string(function.Address))
		}
	}
	if len(ruledOut) > 0 {
		summary := j.agree(ruledOut, "has", "have") + " no route for GPUDirect RDMA, so jobs copy through host memory."
		j.add(directFinding(probe.Warn, summary, ruledOut, []cause{blocker, noPeerModule},
			append(s.software(), "This is judged from versions; `fabricprobe gpu` tries both routes.")))
	}
}
