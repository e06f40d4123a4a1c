package envcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
)

// A setting with which UCX cannot connect is reported under the rule for its variable.
var _ = Job.Add(jobCheck{
	Order: 45, Rules: check.Rules{UCXTLS, HCASelection, GIDIndex}, Needs: needs{needRDMA.OrSilent()}, Run: judge.ucxDies,
})

// killsUCX reports whether ucxDies speaks for a variable.
func (j judge) killsUCX(variable string) bool {
	unread := slices.ContainsFunc(j.Ports, func(p facts.Port) bool { return p.State == "" })
	keptLocal := j.UCX.Death == jobenv.OnlyLocal && j.Job.Shape.Nodes < 2 && len(j.AllEnvs) < 2
	certain := j.UCX.Death == jobenv.BadList || j.Node.Has(facts.PartRDMA) && !unread && !keptLocal && !j.onOneNode()
	return j.UCX.Outcome == jobenv.Dies && j.UCX.Cause == variable && certain
}

func (j judge) ucxDies() {
	variable := j.UCX.Cause
	if !j.killsUCX(variable) {
		return
	}
	severity, effect := probe.Fail, "leaves UCX no way to another node, so the job dies as it starts."
	if j.UCX.Before > 0 {
		severity, effect = probe.Warn, fmt.Sprintf("leaves UCX before 1.%d no way to another node.", j.UCX.Before)
	}
	switch shape := j.Job.Shape; {
	case shape.WithoutUCX || j.ucxSeverity() == probe.Info && !shape.MPI:
		severity, effect = probe.Info, "leaves UCX no way to another node, which matters only if the job uses it."
	case j.ucxSeverity() == probe.Info:
		severity = probe.Warn
	}
	rule := map[string]check.Rule{jobenv.UCXTLS: UCXTLS, jobenv.UCXDevices: HCASelection, jobenv.UCXGID: GIDIndex}[variable]
	evidence := j.whyUCXDies()
	finding := j.blame(rule, severity, variable, effect).WithEvidence(evidence...)
	if variable == jobenv.UCXDevices && len(j.Rails) > 0 && j.HasTransport("ib") {
		finding.Fix = j.deviceFix()
	}
	j.report(finding, stopsTheJob, j.Get(variable), evidence, finding.Fix)
}

func (j judge) whyUCXDies() []string {
	switch j.UCX.Death {
	case jobenv.BadList:
		return []string{`UCX takes neither an empty list, nor "all" beside anything else.`}
	case jobenv.NoAuxiliary:
		return []string{`It says "no auxiliary transport": RC connections are set up over ud, which the list leaves out.`}
	case jobenv.OnlyLocal:
		return []string{"None of those transports leaves the node."}
	}
	switch j.UCX.Cause {
	case jobenv.UCXGID:
		return []string{"That slot of the GID table is empty, so UCX passes over every port."}
	case jobenv.UCXDevices:
		return j.explainDevices()
	}
	if unknown := j.unknownTransports(); unknown != "" {
		return []string{unknown}
	}
	if len(j.Rails) == 0 {
		return []string{"The node has no active RDMA port, and the list leaves out tcp."}
	}
	return []string{"The node's NICs have no such transport: rc_x, ud_x and dc are for mlx5 alone."}
}

func (j judge) explainDevices() []string {
	if !j.HasTransport("ib") {
		return []string{j.quote(jobenv.UCXTLS) + " takes an interface, and the list names none that the node has."}
	}
	evidence := []string{"Names must match exactly. The active ports are " + cmp.Or(prose.List(facts.PortNames(j.Rails)), "none") + "."}
	loose := func(name string) bool { return strings.ContainsAny(name, "^[") || !strings.Contains(name, ":") }
	if j.UCXMayPredate(jobenv.LooseNamesSince) && slices.ContainsFunc(j.Devices().Names, loose) {
		evidence = append(evidence, "UCX takes ^ and names without a port from 1.21, and ranges from 1.22. --ucx-version names the job's.")
	}
	return evidence
}

func (j judge) unknownTransports() string {
	if unknown := slices.DeleteFunc(j.Transports().Names, jobenv.IsTransport); len(unknown) > 0 {
		return "UCX has no transport called " + prose.List(unknown) + "."
	}
	return ""
}
