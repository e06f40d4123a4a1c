package jobcheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	bindcheck "fabricprobe/probe/internal/check/bind"
	envcheck "fabricprobe/probe/internal/check/env"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/joblog"
)

// The other areas' rules judge the nodes and launch lines that came with the logs. Their findings become claims.
var (
	_ = Job.Add(jobCheck{Order: 90, Rules: check.Rules{Stalled}, Run: (*view).nodes})
	_ = Job.Add(jobCheck{Order: 95, Rules: check.Rules{envcheck.CrossNIC, envcheck.GIDIndex, envcheck.HCASelection}, Run: (*view).launches})
)

// Troubles reports whether a node has something that can stop or slow a running job.
func Troubles(node *facts.Node) bool {
	return slices.ContainsFunc(check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil)}, suite.Node).Findings,
		func(f check.Finding) bool {
			return f.Severity == probe.Fail || f.Severity == probe.Warn && f.Rule == gpucheck.Throttled.Name
		})
}

func (v *view) noLog() bool {
	return len(v.Processes)+len(v.Events)+len(v.Benchmarks)+len(v.Launches) == 0
}

// judgedNodes bounds the nodes that launch lines are held against.
const judgedNodes = 16

func (v *view) adopt(f check.Finding, c claim) {
	c.who = onHost(f.Host)
	f.Key, f.Detail = "", &c
	v.Report(f)
}

func (v *view) nodes() {
	noLog := v.noLog()
	for _, node := range v.LogNodes {
		result := check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil)}, suite.Node)
		v.Ran(result.Ran)
		for _, f := range result.Findings {
			if slices.Contains(v.joined, joinedRule{node, f.Rule}) {
				continue
			}
			switch {
			case f.Severity == probe.Info && noLog:
				v.Report(f)
			case f.Severity == probe.Info:
			case !v.LiveNodes || f.Rule == gpucheck.Throttled.Name || f.Severity == probe.Fail && !v.finished:
				v.adoptOfNode(f, node, noLog)
			}
		}
		for _, u := range result.Unchecked {
			if noLog && (node.Origin != facts.Pasted || u.Rule == pciecheck.ACSRedirect.Name) {
				v.SkipApart(u)
			}
		}
	}
}

func (v *view) adoptOfNode(f check.Finding, node *facts.Node, noLog bool) {
	c := claim{tier: hardware, confidence: probe.Possible, next: []string{probeNode}, nextOn: f.Host}
	// A listing of ports does not show which of them are cabled for jobs.
	if node.Origin == facts.Pasted && f.Rule == rdmacheck.PortDown.Name {
		f.Severity = probe.Warn
	}
	blamed := slices.ContainsFunc(v.pathFailures(),
		func(e *joblog.Event) bool { return f.Host != "" && (e.Host == f.Host || e.Peer == f.Host) })
	switch {
	case blamed && f.Rule == rdmacheck.PortDown.Name:
		c.tier, c.confidence, f.Severity = joined, probe.Likely, probe.Fail
	case v.LiveNodes:
		c.tier = ofLiveNode
	case f.Severity != probe.Fail && v.failed():
		c.tier = degraded
	case f.Severity != probe.Fail:
	case noLog:
		c.confidence, c.next = probe.Shown, nil
	default:
		c.confidence = probe.Likely
	}
	v.adopt(f, c)
}

func (v *view) launches() {
	version := jobenv.Version{Minor: jobenv.NewestMinor}
	if len(v.Versions) > 0 {
		version.Minor = v.Versions[0][1]
	}
	nodes := v.LogNodes[:min(len(v.LogNodes), judgedNodes)]
	if len(nodes) == 0 {
		nodes = []*facts.Node{v.nodeOf("")}
	}
	for _, launch := range v.Launches {
		settings := lists.Map(nodes, func(node *facts.Node) *jobenv.Settings {
			s := launch.Job.On(node, node.Fabric(nil), version, nil)
			s.Mistakes = launch.Job.Mistakes
			return s
		})
		result := envcheck.Judge(check.Selection{}, settings).
			Append(check.Run(&check.Facts{Node: nodes[0], Env: settings[0]}, bindcheck.Launch))
		v.Ran(result.Ran)
		for _, f := range lists.Filter(result.Findings, func(f check.Finding) bool {
			if v.seen != nil { // It has started, and may see other interfaces than its host does.
				return f.Severity == probe.Fail && f.Rule != envcheck.SocketIfname.Name
			}
			return f.Severity != probe.Info
		}) {
			c := claim{tier: degraded, confidence: probe.Possible, next: []string{probeSettings}}
			if f.Severity == probe.Fail && !v.finished {
				c.tier, c.confidence = hardware, probe.Likely
			}
			if f.Rule == bindcheck.Oversubscribed.Name {
				c.next = []string{"sudo fabricprobe bind -- THE-LAUNCH-LINE"}
			}
			if !slices.Contains(v.adopted, f.Summary) {
				v.adopted = append(v.adopted, f.Summary)
				v.adopt(f.WithEvidence(fmt.Sprintf("The settings are from %v.", launch.Place)), c)
			}
		}
		if !v.finished && !nodes[0].Has(facts.PartRDMA) && launch.Job.Shape.Nodes > 1 {
			v.suspectSettings(launch, settings[0])
		}
	}
}

// suspectSettings names those that hang a job on some fabrics, for want of the facts that would say whether this is one.
func (v *view) suspectSettings(launch joblog.Launch, s *jobenv.Settings) {
	var suspects []*draft
	suspect := func(rule check.Rule, variable, summary string) *draft {
		d := propose(rule, suspected, probe.Possible, joblog.Nobody, "%s", summary).about(variable).notef("The settings are from %v.",
			launch.Place)
		if !v.failed() || len(suspects) > 0 {
			d.Severity = probe.Warn
		}
		suspects = append(suspects, d)
		return d
	}
	if s.Link().CrossNIC == 1 {
		suspect(envcheck.CrossNIC, "NCCL_CROSS_NIC",
			"NCCL_CROSS_NIC=1 hangs a job if the rails have no route to each other.").run("export NCCL_CROSS_NIC=0")
	}
	if s.Int(gidVariable, -1) >= 0 {
		suspect(envcheck.GIDIndex, gidVariable, gidVariable+"="+s.Text(gidVariable)+" holds for every port, and may be wrong on some.").
			advise("From NCCL 2.21, leave it unset.")
	}
	if len(suspects) == 0 {
		return
	}
	if !s.Has("NCCL_IB_HCA") {
		suspect(envcheck.HCASelection, "NCCL_IB_HCA", "NCCL_IB_HCA is not set, so NCCL takes management and storage ports too.").
			advise("Name the fabric's ports in it. `fabricprobe pair` prints the list.")
	}
	for _, d := range suspects {
		v.claim(v.testFabric(d).settle(d.nextOn, v.compareNodes()...))
	}
}

// compareNodes returns the commands that set the job's first two nodes side by side.
func (v *view) compareNodes() []string {
	other := "OTHER-NODE"
	if len(v.hosts) > 1 && safeName.In(v.hosts[1]) {
		other = v.hosts[1]
	}
	return []string{
		"fabricprobe node --save here.json",
		prose.Command("ssh %s 'fabricprobe node --save .node.json >/dev/null; cat .node.json' | fabricprobe diff here.json -", other),
	}
}
