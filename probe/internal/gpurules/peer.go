package gpurules

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/rules"
)

// PeerTest is the outcome of one GPU writing to another.
type PeerTest struct {
	From, To pcie.Address
	// Flow is nil if the test did not finish, or the driver offers no direct route.
	Flow    *gpuwork.Flow
	Skipped string
	Err     error
}

// route is the way that a peer copy takes.
type route struct {
	name    string
	nvlinks int
	// path is empty over NVLink, and where the tree does not place the two.
	path    pcie.Path
	ceiling float64
}

// judged reports whether the route's links set its rate. Through a CPU, a healthy rate can be a small share of theirs.
func (r route) judged() bool {
	return r.ceiling > 0 && (r.nvlinks > 0 || r.path.Distance <= pcie.PXB)
}

// reachable allows for the pause between two copies, which on NVLink 5 is a third of a copy's own time.
func (r route) reachable() float64 {
	const bits, pause = 8 * gpuwork.CopySize, 15 * time.Microsecond
	return bits / (bits/r.ceiling + float64(pause.Nanoseconds()))
}

func (j judge) routeOf(test PeerTest) (r route) {
	if r.nvlinks = j.NVLinks(test.From, test.To); r.nvlinks > 0 {
		r.name, r.ceiling = fmt.Sprintf("NV%d", r.nvlinks), j.NVLinkGbps(test.From, test.To)
		return r
	}
	from, to := j.tree.Function(test.From), j.tree.Function(test.To)
	if from == nil || to == nil || j.tree.Distance(from, to) == pcie.Unplaced {
		return r
	}
	r.path = j.tree.Path(from, to)
	r.name = r.path.Distance.String()
	if j.node.Host.Platform != facts.VM {
		r.ceiling, _ = r.path.Ceiling()
	}
	return r
}

// trouble gathers the pairs that went wrong in one way.
type trouble struct {
	gpus, evidence []string
	routes         []route
}

// JudgePeerCopies adds the tests and their findings to a report.
func JudgePeerCopies(report *probe.Report, node *facts.Node, tests []PeerTest) {
	j := newJudge(report, node)
	troubles := map[probe.CopyStatus]*trouble{}
	for _, test := range tests {
		r := j.routeOf(test)
		entry := probe.PeerCopy{From: string(test.From), To: string(test.To), Route: r.name}
		if r.ceiling > 0 {
			entry.CeilingGbps = new(tenths(r.ceiling))
		}
		if test.Flow != nil {
			entry.Gbps = tenths(test.Flow.Gbps)
		}
		var evidence string
		if entry.Status, evidence = j.gradePeerCopy(test, r); evidence != "" {
			if troubles[entry.Status] == nil {
				troubles[entry.Status] = &trouble{}
			}
			t := troubles[entry.Status]
			t.gpus, t.evidence, t.routes = lists.AddNew(t.gpus, entry.From, entry.To), append(t.evidence, evidence), append(t.routes, r)
		}
		report.PeerCopies = append(report.PeerCopies, entry)
	}
	for _, status := range []probe.CopyStatus{probe.CopyStuck, probe.CopyCorrupt, probe.CopyFailed, probe.CopySlow} {
		if t := troubles[status]; t != nil {
			j.add(j.peerFinding(status, t))
		}
	}
}

// gradePeerCopy gives evidence only for a copy that went wrong.
func (j judge) gradePeerCopy(test PeerTest, r route) (_ probe.CopyStatus, evidence string) {
	way := "From " + j.name(string(test.From)) + " to " + j.name(string(test.To))
	if r.name != "" {
		way += " by " + r.name
	}
	skipped := test.Skipped
	switch {
	case skipped != "":
	case facts.IsFault(test.Err, facts.FaultStuck):
		return probe.CopyStuck, fmt.Sprintf("%s, %v.", way, test.Err)
	case facts.IsFault(test.Err, facts.FaultCrashed) || facts.IsFault(test.Err, facts.FaultCallFailed):
		return probe.CopyFailed, fmt.Sprintf("%s, %v.", way, test.Err)
	case test.Err != nil:
		skipped = test.Err.Error()
	case test.Flow == nil && r.nvlinks > 0:
		return probe.CopyFailed, way + ", the driver offers no direct route."
	case test.Flow == nil:
		return probe.CopyUnsupported, ""
	case test.Flow.Wrong > 0:
		return probe.CopyCorrupt, describeDamage(way, *test.Flow)
	case r.judged() && test.Flow.Gbps < slowShare*r.reachable():
		return probe.CopySlow, fmt.Sprintf("%s, %s of a possible %s.", way, rate(test.Flow.Gbps), rate(r.ceiling))
	default:
		return probe.CopyOK, ""
	}
	j.skip(rules.GPUPeerCopy, skipped, string(test.From), string(test.To))
	return probe.CopySkipped, ""
}

func (j judge) peerFinding(status probe.CopyStatus, t *trouble) probe.Finding {
	outcome := map[probe.CopyStatus]string{
		probe.CopyStuck: "hang, as a job's would", probe.CopyCorrupt: "change the data",
		probe.CopyFailed: "fail", probe.CopySlow: "run well below what the links carry",
	}[status]
	slices.Sort(t.gpus)
	finding := rules.GPUPeerCopy.Finding(probe.Fail, "Copies between "+j.names(t.gpus)+" "+outcome+".", t.gpus...)
	if status == probe.CopySlow {
		finding.Rule, finding.Severity = rules.GPUCopySlow.Name, probe.Warn
	}
	const shown = 8
	if finding.Evidence = t.evidence; len(t.evidence) > shown {
		finding.Evidence = slices.Concat(t.evidence[:shown], []string{"The same goes for " + prose.Count(len(t.evidence)-shown, "other") + "."})
	}
	j.blameRoutes(&finding, t.routes)
	if status != probe.CopySlow {
		finding.Fix = append(finding.Fix, "# Until then, jobs can run more slowly with:", "export NCCL_P2P_DISABLE=1")
	}
	return finding
}

// blameRoutes adds what is known to be wrong on the routes, and how to cure it.
func (j judge) blameRoutes(finding *probe.Finding, routes []route) {
	var ports, commands []string
	overPCIe, acsUnknown := false, false
	for _, r := range routes {
		if r.nvlinks > 0 {
			continue
		}
		overPCIe, acsUnknown = true, acsUnknown || r.name == "" || r.path.ACS() == pcie.ACSUnknown
		for _, port := range r.path.Redirecting() {
			ports, commands = lists.AddNew(ports, string(port.Address)), lists.AddNew(commands, port.ClearACSCommand())
		}
	}
	switch {
	case overPCIe && j.node.Host.Platform == facts.VM:
		finding.Evidence = append(finding.Evidence, "A VM cannot see the real ports between them.")
		finding.Fix = []string{"# On the host, look at ACS and the IOMMU:", "sudo fabricprobe topo"}
		return
	case len(ports) > 0:
		finding.Subjects = append(finding.Subjects, ports...)
		finding.Evidence = append(finding.Evidence, "ACS on "+prose.List(ports)+" redirects their traffic through the CPU.")
		finding.Fix = append([]string{"# As root, with no job running; `fabricprobe topo` says how to make this last:"}, commands...)
	case acsUnknown:
		finding.Evidence = append(finding.Evidence, "ACS on the ports between them, the usual cause, could not be read.")
		finding.Fix = []string{"sudo fabricprobe topo"}
	}
	if overPCIe && j.node.Host.IOMMU == facts.IOMMUTranslating {
		finding.Evidence = append(finding.Evidence, "The IOMMU translates their traffic.")
		finding.Fix = append(finding.Fix, "# Boot with iommu=pt, or turn the IOMMU off in the firmware.")
	}
	if len(finding.Fix) == 0 {
		finding.Fix = []string{kernelLog, "# Drain the node and reset its GPUs, or reboot."}
	}
}
