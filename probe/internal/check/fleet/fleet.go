// Package fleetcheck judges the record of a fleet test.
package fleetcheck

import (
	"cmp"
	"fmt"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	paircheck "fabricprobe/probe/internal/check/pair"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
)

// linesShown bounds a finding's examples.
const linesShown = 8

// The checks of what the rounds showed, and of who took part.
var (
	rounds = &check.Group[judge]{Needs: []check.Need{check.NeedRounds}, View: newJudge}
	ranks  = &check.Group[judge]{Needs: []check.Need{check.NeedFleet}, View: newJudge}
)

type (
	judge struct {
		*check.Pass
		*fleetrun.Run
	}
	fleetCheck = check.Check[judge]
)

func newJudge(pass *check.Pass) judge { return judge{pass, pass.Fleet} }

// Judge judges a run, and folds in what its pair tests, its node probes and the comparison of its nodes found.
// A finding's Nodes are those that it blames. failures lists for each node's name the rules that make it bad.
func Judge(run *fleetrun.Run, differences *check.Result) (result *check.Result, failures map[string][]string) {
	known, failures := &check.Facts{Fleet: run}, map[string][]string{}
	result = check.Run(known, rounds).
		Append(foldPairTests(run).InPods(known), foldFlows(run).InPods(known)).
		Append(check.Run(known, ranks), foldNodeProbes(run), foldDiff(run, differences))
	for _, f := range result.Findings {
		if f.Severity == probe.Fail && !run.Accepts(f.Rule, f.Subjects...) {
			for _, name := range f.Nodes {
				failures[name] = lists.AddNew(failures[name], f.Rule)
			}
		}
	}
	return result, failures
}

// most reports whether so many nodes are the rule in a fleet of that size, and not the exception.
func most(count, of int) bool { return count > 1 && 2*count > of }

// blaming returns the finding as one about that node.
func blaming(n *fleetrun.Node, f check.Finding) check.Finding {
	f.Host, f.Nodes = n.Name, fleetrun.Names(n)
	return f
}

// name returns such as "n1 mlx5_0:1".
func (j judge) name(p blame.Port) string { return j.Nodes[p.Node].Name + " " + j.Port(p).PortName() }

func (j judge) portsIn(node int, state blame.State) (ports []blame.Port) {
	for index, standing := range j.Verdict.Ports[node] {
		if standing.State == state {
			ports = append(ports, blame.Port{Node: node, Index: index})
		}
	}
	return ports
}

func (j judge) portNames(ports ...blame.Port) []string {
	return lists.AddNew(nil, lists.Map(ports, func(p blame.Port) string { return j.Port(p).PortName() })...)
}

// symptoms end the sentence "the port ...".
var symptoms = map[string]string{
	paircheck.Slow.Name: "is slow", paircheck.Unreachable.Name: "carries nothing", paircheck.PacketLoss.Name: "loses packets",
	paircheck.Corrupt.Name: "damages data", paircheck.MTUBlackhole.Name: "drops full-sized packets",
	paircheck.LinkLost.Name: "stops under load", paircheck.BadRoute.Name: "has a bad route among its many (pair.bad-route)",
}

func symptom(cause blame.Cause) string {
	if cause.GPUOnly {
		return symptom(blame.Cause{Rule: cause.Rule}) + " in GPU memory"
	}
	return cmp.Or(symptoms[cause.Rule], "fails ("+cause.Rule+")")
}

// outcome words one failure.
func (j judge) outcome(r *blame.Result) string {
	switch {
	case r.Outcome != blame.Slow || r.Gbps == 0 || r.Cause.GPUOnly || r.Cause.Rule == paircheck.BadRoute.Name:
		return "the link " + symptom(r.Cause)
	case r.CeilingGbps > 0:
		return fmt.Sprintf("%s, of a ceiling of %s", prose.Rate(r.Gbps), prose.Rate(r.CeilingGbps))
	}
	return fmt.Sprintf("%s, where %s is usual", prose.Rate(r.Gbps), prose.Rate(j.Verdict.UsualGbps))
}

func (j judge) between(r *blame.Result) string {
	return fmt.Sprintf("Between %s and %s: %s", j.name(r.Ends[0]), j.name(r.Ends[1]), j.outcome(r))
}

// ruleFix is this build's own fix for a rule that a peer has raised.
func ruleFix(name string) (advice string, known bool) {
	rule, known := lists.Find(check.All(), func(rule check.Rule) bool { return rule.Name == name })
	return prose.Advice("%s", cmp.Or(rule.Fix, "A newer fabricprobe found this. There, `fabricprobe explain` has the fix.")), known
}

const repeatAdvice = "On %s, this repeats the test and says more of the cause:"

// repeat returns the lines of a fix that run one link's test again, from its port p.
func (j judge) repeat(r *blame.Result, p blame.Port) []string {
	other := r.Other(p)
	devices := prose.Command(" -d %s --remote-device %s", j.Port(p).PortName(), j.Port(other).PortName())
	return []string{prose.Advice(repeatAdvice, j.Nodes[p.Node].Name), pairCommand(j.Run, other.Node) + devices}
}

// wholePairCommand tests every rail.
func wholePairCommand(run *fleetrun.Run, far int) string {
	if len(run.Settings.Fabric) == 0 {
		return pairCommand(run, far)
	}
	return pairCommand(run, far) + prose.Command(" --fabric %s", strings.Join(run.Settings.Fabric, ","))
}

func pairCommand(run *fleetrun.Run, far int) string {
	command, s := "fabricprobe pair --ssh "+safetext.Shell(cmp.Or(run.Nodes[far].Host, "HOST")), run.Settings
	flag := func(name string, given bool, value any) {
		if given {
			command += " " + name + " " + safetext.Shell(fmt.Sprint(value))
		}
	}
	flag("--gid-index", s.GIDIndex != nil, *cmp.Or(s.GIDIndex, new(0)))
	flag("--remote-gid-index", s.GIDIndex != nil, *cmp.Or(s.GIDIndex, new(0)))
	flag("--pkey-index", s.PKeyIndex != nil, *cmp.Or(s.PKeyIndex, new(0)))
	flag("--sl", s.SL != 0, s.SL)
	flag("--tclass", s.TrafficClass != 0, s.TrafficClass)
	flag("--qps", s.QPs != 0, s.QPs)
	flag("--memory", s.Memory != "", s.Memory)
	flag("--min-gbps", s.MinGbps != 0, s.MinGbps)
	flag("--test", len(s.Tests) > 0, strings.Join(s.Tests, ","))
	flag("--op", s.Op != "", s.Op)
	flag("--size", s.Size != 0, s.Size)
	flag("--mtu", s.MTU != 0, s.MTU)
	flag("--tx-depth", s.TxDepth != 0, s.TxDepth)
	flag("--gpu", s.GPU != "", s.GPU)
	if s.Direction == probe.Both {
		command += " --bidirectional"
	}
	if s.FromEnv {
		command += " --from-env"
	}
	flag("--launch", s.Launch != "", s.Launch)
	return command
}
