// Package envcheck holds a job's NCCL and UCX settings against the hardware.
package envcheck

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
)

// Job holds the checks of a job's settings on one node.
var Job = &check.Group[judge]{
	Needs: needs{check.NeedEnv},
	View:  func(pass *check.Pass) judge { return judge{pass, pass.Env} },
	Merge: func(_ judge, same []check.Finding) check.Finding { return same[0] },
}

type (
	judge struct {
		*check.Pass
		*jobenv.Settings
	}
	jobCheck = check.Check[judge]
	needs    = []check.Need
)

// Judge runs the selected checks on each of a job's nodes. What holds alike on several nodes is reported once,
// and names no node if it holds on all.
func Judge(selection check.Selection, nodes []*jobenv.Settings) *check.Result {
	all := &check.Result{}
	var unchecked []probe.Unchecked
	for _, s := range nodes {
		host := s.Node.Title()
		if len(nodes) == 1 {
			host = s.Node.Name
		}
		result := selection.Run(&check.Facts{Node: s.Node, Fabric: s.Fabric, Env: s, AllEnvs: nodes}, Job)
		for i := range result.Findings {
			result.Findings[i].Host = host
		}
		for _, same := range groupUnchecked(result.Unchecked) {
			same[0].Host = host
			unchecked = append(unchecked, same[0])
		}
		all.Append(result)
	}
	all.Unchecked = nil
	for _, same := range groupUnchecked(unchecked) {
		if len(same) > 1 && len(same) == len(nodes) {
			same[0].Host, same = "", same[:1]
		}
		all.Unchecked = append(all.Unchecked, same...)
	}
	return all.Merge(func(same []check.Finding) check.Finding {
		finding, others := same[0], lists.Map(same[1:], func(f check.Finding) string { return f.Host })
		if len(others) > 0 && len(same) == len(nodes) {
			finding.Host = ""
		} else if len(others) > 0 && finding.Host != "" {
			return finding.WithEvidence("The same holds on " + prose.List(others) + ".")
		}
		return finding
	})
}

func groupUnchecked(entries []probe.Unchecked) [][]probe.Unchecked {
	return lists.GroupBy(entries, func(u probe.Unchecked) string { return fmt.Sprint(u.Rule, u.Subjects, u.Reason) })
}

// report adds a finding. Besides its subjects, its key is made of its kind and of the values that it shows and that
// can differ between nodes. A fix shows a setting's origin, and a long list counts only as far as it is shown.
func (j judge) report(finding check.Finding, kind string, values ...any) {
	if j.onOneNode() && finding.Severity != probe.Info && kind != stopsTheJob && betweenNodes(finding.Rule) {
		finding.Severity = probe.Info
		finding = finding.WithEvidence("The job runs on one node, so this matters only when it grows to more.")
	}
	finding.Key = fmt.Sprint(kind, finding.Subjects, values)
	j.Report(finding)
}

// stopsTheJob is the kind of finding that holds on one node too.
const stopsTheJob = "stops"

func (j judge) onOneNode() bool { return j.Job.Shape.Nodes == 1 && len(j.AllEnvs) <= 1 }

func betweenNodes(rule string) bool {
	return check.Rules{HCASelection, GIDIndex, CrossNIC, TrafficClass, PKey, SocketIfname, GDROff}.Has(rule)
}

// when returns the need of a check that applies only to some settings. Unlike Applies, it can come before other needs.
func when(applies func(judge) bool) check.Need {
	return check.Given(func(f *check.Facts) bool { return applies(judge{Settings: f.Env}) })
}

// known returns the need for the values of some variables. If the first is unset, a file that was not read may set it.
func known(names ...string) check.Need {
	return func(f *check.Facts) *check.Gap {
		const reason = "a value depends on something outside the launch line; write it out, or use --pid on a running rank"
		if unknown := f.Env.Unknown(names...); len(unknown) > 0 {
			return &check.Gap{Reason: reason, Subjects: unknown, Apart: true}
		}
		if unread := f.Env.Job.Unread; len(unread) > 0 && !f.Env.Has(names[0]) {
			return &check.Gap{Reason: "a file that may set it could not be read: " + unread[0], Subjects: names[:1]}
		}
		return nil
	}
}

var (
	needRDMA = check.NeedPart(facts.PartRDMA)
	needNCCL = when(func(j judge) bool { return j.Job.MayUseNCCL() })
	// needNCCLPorts leaves out the plugins that pick NICs by rules of their own.
	needNCCLPorts = when(func(j judge) bool { return j.Job.MayUseNCCL() && j.OtherNetwork() == "" })
)

// ucxSeverity allows for an MPI that is told to do without UCX, and for NCCL jobs, which often keep MPI to TCP or one NIC on purpose.
func (j judge) ucxSeverity() probe.Severity {
	if j.Job.Shape.WithoutUCX || j.Job.ShowsNCCL() && !strings.HasPrefix(strings.ToLower(j.Text("NCCL_PLUGIN_P2P")), "ucx") {
		return probe.Info
	}
	return probe.Warn
}

// inFabric leaves out the other ports, which are one finding already.
func (j judge) inFabric(choices []jobenv.Choice) []jobenv.Choice {
	return lists.Filter(choices, func(c jobenv.Choice) bool { return slices.Contains(j.Fabric.Ports, c.Port) })
}

// roceRails returns the RoCE ports of the fabric that NCCL would take.
func (j judge) roceRails() []jobenv.Choice {
	return lists.Filter(j.inFabric(j.NCCLPorts), func(c jobenv.Choice) bool { return c.IsEthernet() && !c.Device.IWARP })
}

func namesOf(choices []jobenv.Choice) []string { return lists.Map(choices, jobenv.Choice.Name) }

func subjects(variable string, ports []jobenv.Choice) []string {
	return append([]string{variable}, namesOf(ports)...)
}

// quote returns NAME=value as the job has it.
func (j judge) quote(name string) string { return name + "=" + j.Text(name) }

// set returns the lines of a fix that give a variable a value, in the place where the job has it.
func (j judge) set(name, value string) []string {
	current, export, passed, replacing := j.Get(name), "export "+name+"="+safetext.Shell(value), name, ""
	if j.Job.Style == jobenv.Hydra {
		passed += " $" + name
	}
	if current.Origin == jobenv.FromLaunch {
		replacing = ", in place of the launch line's own value"
	}
	switch {
	case current.InFile():
		return []string{prose.Advice("In %s, write %s=%s", current.Origin, name, value)}
	case j.Job.Style == jobenv.SlurmList:
		return []string{export, prose.Advice("Pass it on with `srun --export=ALL`%s.", replacing)}
	case j.Job.Style != "":
		return []string{export, prose.Advice("Pass it on with `%s %s`%s.", j.Job.Style, passed, replacing)}
	case current.Origin == jobenv.FromLaunch:
		return []string{export, prose.Advice("Then take the old value out of the launch line.")}
	}
	return []string{export}
}

// unset returns the line of a fix that removes a variable.
func (j judge) unset(name string) string {
	switch current := j.Get(name); {
	case current.InFile():
		return prose.Advice("Remove %s from %s.", name, current.Origin)
	case current.Origin == jobenv.FromLaunch:
		return prose.Advice("Remove %s from the launch line.", name)
	}
	return prose.Command("unset %s", name)
}

// blame starts a finding about what a variable's value does, whose fix is to remove it.
func (j judge) blame(rule check.Rule, severity probe.Severity, name, effect string) check.Finding {
	return rule.Finding(severity, j.quote(name)+" "+effect, name).WithFix(j.unset(name))
}
