package gpucheck

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

// The rule about copies between GPUs.
var (
	PeerCopy = check.Define(check.Rule{
		Name:  "gpu.peer-copy",
		Title: "a copy between two GPUs hung, failed or changed the data",
		Checks: "`gpu` has each GPU write a pattern to every other that the driver lets it reach. Fails if the copy does not end in " +
			"time, returns an error or delivers a wrong byte. The finding names the pair, and any port between them whose ACS redirects.",
		Why: "NCCL uses the same route, and hangs in its first collective or gives wrong sums.",
		Fix: "Clear ACS on the ports named, or put the IOMMU in pass-through mode. NCCL_P2P_DISABLE=1 lets jobs run meanwhile, more " +
			"slowly.",
	})
	_ = Tests.Add(gpuCheck{Order: 20, Rules: check.Rules{PeerCopy, CopySlow}, Run: (*judge).peerCopies})
)

// route is the way that a peer copy takes.
type route struct {
	name    string
	nvlinks int
	// path is empty over NVLink, and where the tree does not place the two.
	path    pcie.Path
	ceiling float64
}

// judged reports whether the route's links set its rate. Through a CPU, a healthy rate can be a small share of theirs.
func (r route) judged() bool { return r.ceiling > 0 && (r.nvlinks > 0 || r.path.Distance <= pcie.PXB) }

// reachable allows for the pause between two copies, which on NVLink 5 is a third of a copy's own time.
func (r route) reachable() float64 {
	const bits, pause = 8 * gpurun.CopySize, 15 * time.Microsecond
	return bits / (bits/r.ceiling + float64(pause.Nanoseconds()))
}

func (j *judge) routeOf(test gpurun.PeerTest) (r route) {
	if links := j.NVLinks(test.From, test.To); links > 0 {
		return route{name: fmt.Sprintf("NV%d", links), nvlinks: links, ceiling: j.NVLinkGbps(test.From, test.To)}
	}
	from, to := j.tree.Function(test.From), j.tree.Function(test.To)
	if from == nil || to == nil || j.tree.Distance(from, to) == pcie.Unplaced {
		return r
	}
	r.path = j.tree.Path(from, to)
	r.name = r.path.Distance.String()
	if j.Node.Host.Platform != facts.VM {
		r.ceiling, _ = r.path.Ceiling()
	}
	return r
}

// trouble gathers the pairs that went wrong in one way.
type trouble struct {
	gpus, evidence []string
	routes         []route
}

func (j *judge) peerCopies() {
	troubles := map[probe.CopyStatus]trouble{}
	for _, test := range j.GPURun.Peer {
		r := j.routeOf(test)
		entry := probe.PeerCopy{From: string(test.From), To: string(test.To), Route: r.name}
		if r.ceiling > 0 {
			entry.CeilingGbps = new(prose.Tenths(r.ceiling))
		}
		if test.Flow != nil {
			entry.Gbps = prose.Tenths(test.Flow.Gbps)
		}
		var evidence string
		entry.Status, evidence = j.gradePeerCopy(test, r)
		if evidence != "" {
			t := troubles[entry.Status]
			troubles[entry.Status] = trouble{lists.AddNew(t.gpus, entry.From, entry.To), append(t.evidence, evidence), append(t.routes, r)}
		}
		j.Graded.PeerCopies = append(j.Graded.PeerCopies, entry)
	}
	for _, status := range []probe.CopyStatus{probe.CopyStuck, probe.CopyCorrupt, probe.CopyFailed, probe.CopySlow} {
		if t, found := troubles[status]; found {
			j.add(j.peerFinding(status, t))
		}
	}
}

// gradePeerCopy gives evidence only for a copy that went wrong.
func (j *judge) gradePeerCopy(test gpurun.PeerTest, r route) (_ probe.CopyStatus, evidence string) {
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
		return probe.CopySlow, fmt.Sprintf("%s, %s of a possible %s.", way, prose.CopyRate(test.Flow.Gbps), prose.CopyRate(r.ceiling))
	default:
		return probe.CopyOK, ""
	}
	j.Skip(PeerCopy, skipped, string(test.From), string(test.To))
	return probe.CopySkipped, ""
}

func (j *judge) peerFinding(status probe.CopyStatus, t trouble) check.Finding {
	outcome := map[probe.CopyStatus]string{
		probe.CopyStuck: "hang, as a job's would", probe.CopyCorrupt: "change the data",
		probe.CopyFailed: "fail", probe.CopySlow: "run well below what the links carry",
	}[status]
	slices.Sort(t.gpus)
	finding := PeerCopy.Finding(probe.Fail, "Copies between "+j.names(t.gpus)+" "+outcome+".", t.gpus...)
	const shown = 8
	finding = finding.WithEvidence(t.evidence[:min(len(t.evidence), shown)]...)
	if len(t.evidence) > shown {
		finding = finding.WithEvidence("The same goes for " + prose.Count(len(t.evidence)-shown, "other") + ".")
	}
	finding = j.blameRoutes(finding, t.routes)
	if status == probe.CopySlow {
		finding.Rule, finding.Severity = CopySlow.Name, probe.Warn
		return finding
	}
	return finding.WithFix("# Until then, jobs can run more slowly with:", "export NCCL_P2P_DISABLE=1")
}

// blameRoutes adds what is known to be wrong on the routes, and how to cure it.
func (j *judge) blameRoutes(finding check.Finding, routes []route) check.Finding {
	overPCIe := lists.Filter(routes, func(r route) bool { return r.nvlinks == 0 })
	var redirecting []*pcie.Function
	for _, r := range overPCIe {
		redirecting = lists.AddNew(redirecting, r.path.Redirecting()...)
	}
	switch ports := facts.Addresses(redirecting); {
	case len(overPCIe) > 0 && j.Node.Host.Platform == facts.VM:
		return finding.WithEvidence("A VM cannot see the real ports between them.").
			WithFix("# On the host, look at ACS and the IOMMU:", "sudo fabricprobe topo")
	case len(ports) > 0:
		finding.Subjects = append(finding.Subjects, ports...)
		finding = finding.WithEvidence("ACS on " + prose.List(ports) + " redirects their traffic through the CPU.").
			WithFix("# As root, with no job running; `fabricprobe topo` says how to make this last:").
			WithFix(lists.Map(redirecting, (*pcie.Function).ClearACSCommand)...)
	case slices.ContainsFunc(overPCIe, func(r route) bool { return r.name == "" || r.path.ACS() == pcie.ACSUnknown }):
		finding = finding.WithEvidence("ACS on the ports between them, the usual cause, could not be read.").
			WithFix("sudo fabricprobe topo")
	}
	if len(overPCIe) > 0 && j.Node.Host.IOMMU == facts.IOMMUTranslating {
		return finding.WithEvidence("The IOMMU translates their traffic.").
			WithFix("# Boot with iommu=pt, or turn the IOMMU off in the firmware.")
	}
	if len(finding.Fix) == 0 {
		return finding.WithFix(kernelLog, "# Drain the node and reset its GPUs, or reboot.")
	}
	return finding
}
