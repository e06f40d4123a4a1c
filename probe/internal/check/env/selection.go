package envcheck

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
)

// The rule about which ports the libraries take. A list that is not known counts as none, so the other rules judge every rail.
var (
	HCASelection = check.Define(check.Rule{
		Name:  "env.hca-selection",
		Title: "the job would take the wrong RDMA ports",
		Checks: "Applies NCCL_IB_HCA and UCX_NET_DEVICES by each library's own matching rules. Fails if UCX is left no device. " +
			"Warns if, on any node, that takes in " +
			"a port outside the fabric or misses an active fabric port, or if RDMA is switched off. Beside NCCL, UCX's list is " +
			"only a remark. So is an unset NCCL_IB_HCA where each GPU has a rail of its own beside it, and the other ports are " +
			"further off.",
		Why: "Without a list NCCL takes every active port, storage and management ones too, and without a leading = its mlx5_1 " +
			"also means mlx5_10. Such ports are slow or cannot reach the rails, and the job hangs or crawls.",
		Fix: "Set NCCL_IB_HCA to the exact list that the finding prints. Where names differ between nodes, put it in each node's " +
			"/etc/nccl.conf.",
	})
	_ = Job.Add(jobCheck{Order: 80, Rules: check.Rules{HCASelection}, Run: judge.ncclSelection,
		Needs: needs{needRDMA, needNCCLPorts, known(hcaVariable, "NCCL_IB_DISABLE", "NCCL_NET")}})

	_ = Job.Add(jobCheck{Order: 150, Rules: check.Rules{HCASelection}, Run: judge.ucxSelection,
		Needs: needs{needRDMA, known(devicesVariable)}})
)

const hcaVariable, devicesVariable = "NCCL_IB_HCA", jobenv.UCXDevices

// portDifference is how a library's choice of ports differs from the rails.
type portDifference struct{ rails, extra, missed []facts.Port }

func (j judge) differenceOf(choices []jobenv.Choice) (d portDifference, differs bool) {
	taken := lists.Map(choices, func(c jobenv.Choice) facts.Port { return c.Port })
	d.rails = j.Rails
	d.extra = lists.Filter(taken, func(p facts.Port) bool { return !slices.Contains(j.Fabric.Ports, p) })
	d.missed = lists.Filter(j.Rails, func(p facts.Port) bool { return !slices.Contains(taken, p) })
	return d, len(d.rails) > 0 && len(d.extra)+len(d.missed) > 0
}

func (d portDifference) summary(library string) string {
	extra := "take " + prose.Count(len(d.extra), "port") + " outside the fabric"
	missed := fmt.Sprintf("leave %d of the %d fabric ports unused", len(d.missed), len(d.rails))
	switch {
	case len(d.missed) == 0:
		return library + " would also " + extra + "."
	case len(d.extra) > 0:
		return library + " would " + extra + ", and " + missed + "."
	case len(d.missed) == len(d.rails):
		return library + " would take no RDMA port, and fall back to TCP."
	}
	return library + " would " + missed + "."
}

// finding follows the evidence given with its own. It also returns the values that it shows.
func (d portDifference) finding(severity probe.Severity, library, variable string, evidence []string) (check.Finding, []any) {
	names := slices.Concat([]string{variable}, facts.PortNames(d.extra), facts.PortNames(d.missed))
	finding, shown := HCASelection.Finding(severity, d.summary(library), names...).WithEvidence(evidence...), []any{len(d.rails)}
	if extra, rails := listPorts(d.extra), listPorts(d.rails); extra != "" {
		finding, shown = finding.WithEvidence("Outside the fabric: "+extra+".", "The fabric: "+rails+"."), append(shown, extra, rails)
	}
	if missed := listPorts(d.missed); missed != "" {
		finding, shown = finding.WithEvidence("Unused: "+missed+"."), append(shown, missed)
	}
	return finding, shown
}

// listPorts names ports with their rate and link layer, those of one kind together.
func listPorts(ports []facts.Port) string {
	kind := func(p facts.Port) string { return fmt.Sprintf(" (%g Gb/s %s)", p.RateGbps, p.LinkLayer) }
	list := func(same []facts.Port) string { return prose.List(facts.PortNames(same)) + kind(same[0]) }
	return strings.Join(lists.Map(lists.GroupBy(ports, kind), list), "; ")
}

// railList names the rails as NCCL_IB_HCA and UCX_NET_DEVICES do.
func (j judge) railList() string { return strings.Join(facts.PortNames(j.AllRails()), ",") }

func (j judge) railNamesDiffer() bool {
	sameName := func(a, b facts.Port) bool { return a.Device.Name == b.Device.Name && a.Number == b.Number }
	return slices.ContainsFunc(j.AllEnvs, func(other *jobenv.Settings) bool {
		return len(other.Rails) > 0 && !slices.EqualFunc(other.AllRails(), j.AllRails(), sameName)
	})
}

func (j judge) ncclSelection() {
	if name := "NCCL_IB_DISABLE"; j.Int(name, 0) != 0 && j.HasNetPlugin() && len(j.Rails) > 0 {
		finding := j.blame(HCASelection, probe.Info, name, "turns off NCCL's own verbs code, and leaves the fabric to its network plugin.")
		j.report(finding, "plugin", j.Get(name))
	}
	d, differs := j.differenceOf(j.NCCLPorts)
	if !differs {
		return
	}
	if off, rails := j.VerbsOff(), listPorts(j.Rails); off != "" {
		finding := j.blame(HCASelection, probe.Warn, off, "keeps NCCL to TCP, though the node has an RDMA fabric.")
		j.report(finding.WithEvidence("Unused: "+rails+"."), "off", j.Get(off), rails)
		return
	}
	evidence, unmatched := j.explainHCAList(d)
	finding, shown := d.finding(probe.Warn, "NCCL", hcaVariable, evidence)
	if j.Text(hcaVariable) == "" && len(d.missed) == 0 && j.prefersRailsTo(d.extra) {
		const summary = "NCCL would also open %s outside the fabric, but each GPU has a nearer one of its own."
		finding.Severity, finding.Summary = probe.Info, fmt.Sprintf(summary, prose.Count(len(d.extra), "port"))
	} else if slices.ContainsFunc(d.extra, func(p facts.Port) bool { return p.LinkLayer != j.Rails[0].LinkLayer }) {
		finding = finding.WithEvidence("NCCL cannot connect an InfiniBand port to an Ethernet one.")
	}
	finding.Fix = j.set(hcaVariable, "="+j.railList())
	if j.railNamesDiffer() {
		advice := prose.Advice("The fabric ports' names differ between nodes, so no one list fits. As root on this node:")
		finding.Fix = append([]string{advice}, prose.SetInNCCLConf(hcaVariable, "="+j.railList())...)
		if j.Job.Shape.OwnEtc || len(j.Node.Host.HiddenNCCLConf) > 0 {
			finding = finding.WithFix(mountConf)
		}
		if j.Has(hcaVariable) && j.Get(hcaVariable).Origin != jobenv.SystemConf {
			finding = finding.WithFix(j.unset(hcaVariable))
		}
	}
	j.report(finding, "list", j.Get(hcaVariable), shown, unmatched, j.railList())
}

// prefersRailsTo reports whether NCCL's search for the shortest paths has no use for some ports: there is
// a rail for each GPU, beside it, and they are beside none.
func (j judge) prefersRailsTo(ports []facts.Port) bool {
	for _, gpu := range j.GPUs {
		beside := func(port facts.Port) bool { return facts.Beside(j.Distance(port, gpu)) }
		if !slices.ContainsFunc(j.Rails, beside) || slices.ContainsFunc(ports, beside) {
			return false
		}
	}
	return len(j.GPUs) > 0 && len(j.Rails) >= len(j.GPUs)
}

// explainHCAList also returns the list's entries that match no port.
func (j judge) explainHCAList(d portDifference) (evidence, unmatched []string) {
	if slices.ContainsFunc(j.Lost, func(s jobenv.Setting) bool { return s.Name == hcaVariable }) {
		return []string{"NCCL_IB_HCA does not reach the ranks, so NCCL takes every active port."}, nil
	}
	if j.Text(hcaVariable) == "" {
		return []string{"NCCL_IB_HCA is not set, so NCCL takes every active port."}, nil
	}
	evidence = []string{"The job has " + j.quote(hcaVariable) + "."}
	list, surprises := jobenv.ParseNameList(j.Text(hcaVariable)), d.extra
	if list.Exclude {
		surprises = d.missed
	}
	for _, entry := range list.Entries {
		matches := func(p facts.Port) bool { return list.Matches(entry, p.Device.Name, p.Number) }
		longer := facts.PortNames(lists.Filter(surprises, func(p facts.Port) bool { return matches(p) && p.Device.Name != entry.Name }))
		if len(longer) > 0 {
			evidence = append(evidence, "Without a leading =, "+entry.Name+" is a prefix, and so matches "+prose.List(longer)+".")
		}
		if !slices.ContainsFunc(j.Ports, matches) {
			unmatched = append(unmatched, entry.Name)
		}
	}
	if len(unmatched) > 0 {
		evidence = append(evidence, "No port here matches "+prose.List(unmatched)+".")
	}
	if strings.ContainsAny(strings.Join(unmatched, ""), "^=*[") {
		evidence = append(evidence, "The list has no patterns, and ^ and = count only at its very start, in that order.")
	}
	return evidence, unmatched
}

// ucxSelection is silent without a list, since UCX then prefers the fast and near ports by itself.
func (j judge) ucxSelection() {
	d, differs := j.differenceOf(j.UCXPorts)
	if !differs || len(j.Devices().Names) == 0 || !j.HasTransport("ib") || j.killsUCX(devicesVariable) {
		return
	}
	severity, evidence := j.ucxSeverity(), []string{"The job has " + j.quote(devicesVariable) + "."}
	if j.Job.Options.PID != 0 && len(j.UCXPorts) == 1 && len(d.extra) == 0 {
		severity, evidence = probe.Info, append(evidence, "That is fine if each rank is given a port of its own.")
	}
	if len(d.missed) > 0 {
		evidence = append(evidence, j.explainDevices()[1:]...)
	}
	finding, shown := d.finding(severity, "UCX", devicesVariable, evidence)
	j.report(finding.WithFix(j.deviceFix()...), "list", j.Get(devicesVariable), shown)
}

func (j judge) deviceFix() []string {
	if j.railNamesDiffer() {
		advice := prose.Advice("The fabric ports' names differ between nodes, and UCX finds the fast ones by itself.")
		return []string{j.unset(devicesVariable), advice}
	}
	return j.set(devicesVariable, j.railList())
}
