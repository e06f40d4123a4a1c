// Package envrules holds a job's NCCL and UCX settings against the facts of its nodes.
package envrules

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/read/launch"
	"fabricprobe/probe/rules"
)

// judge is one node under judgement.
type judge struct {
	*jobenv.Settings
	// all holds every node of the job, this one among them.
	all       []*judge
	nccl, ucx []jobenv.Choice
	// rails are the fabric ports that the job could take.
	rails []facts.Port
	// railList names them as NCCL_IB_HCA and UCX_NET_DEVICES do.
	railList string
	gpus     int

	findings  []probe.Finding
	unchecked []probe.Unchecked
}

// Judge adds the findings of the env rules for a job's nodes to a report. What holds alike on
// several nodes is reported once.
func Judge(report *probe.Report, nodes []*jobenv.Settings) {
	all := make([]*judge, len(nodes))
	for i, s := range nodes {
		rails := slices.DeleteFunc(s.Fabric().Active(), func(p facts.Port) bool { return !s.Usable(p) })
		all[i] = &judge{Settings: s, all: all, nccl: s.NCCLPorts(), ucx: s.UCXPorts(), rails: rails, gpus: len(s.Fabric().Tree().GPUs())}
		all[i].railList = strings.Join(facts.PortNames(rails), ",")
	}
	for _, j := range all {
		j.run()
	}
	for _, same := range gather(all, func(j *judge) []probe.Finding { return j.findings }) {
		finding := same.item
		finding.Host = same.host(len(all))
		if others := same.hosts[1:]; len(others) > 0 && finding.Host != "" {
			finding.Evidence = append(finding.Evidence, "The same holds on "+prose.List(others)+".")
		}
		report.Findings = append(report.Findings, finding)
	}
	for _, same := range gather(all, func(j *judge) []probe.Unchecked { return j.unchecked }) {
		if len(same.hosts) == len(all) {
			same.hosts = []string{same.host(len(all))}
		}
		for _, same.item.Host = range same.hosts {
			report.Unchecked = append(report.Unchecked, same.item)
		}
	}
}

// shared is something that holds alike on some nodes.
type shared[T any] struct {
	item  T
	hosts []string
}

// host is empty for what holds on all of several nodes.
func (s shared[T]) host(nodes int) string {
	if nodes > 1 && len(s.hosts) == nodes {
		return ""
	}
	return s.hosts[0]
}

func gather[T any](all []*judge, items func(*judge) []T) []shared[T] {
	var groups []shared[T]
	index := map[string]int{}
	for _, j := range all {
		seen := map[string]bool{}
		for _, item := range items(j) {
			key := fmt.Sprintf("%#v", item)
			if _, known := index[key]; !known {
				index[key] = len(groups)
				groups = append(groups, shared[T]{item: item})
			}
			if group := &groups[index[key]]; !seen[key] {
				seen[key], group.hosts = true, append(group.hosts, j.host())
			}
		}
	}
	return groups
}

func (j *judge) host() string {
	if len(j.all) == 1 {
		return j.Node.Name
	}
	return j.Node.Title()
}

func (j *judge) run() {
	j.misspelt()
	j.misread()
	j.notForwarded()
	j.topologyFile()
	j.transports()
	if j.usesNCCL() {
		j.sharedMemory()
	}
	if unread := j.Node.RDMAUnread; unread != "" {
		for _, rule := range []rules.Rule{rules.EnvHCASelection, rules.EnvGIDIndex, rules.EnvCrossNIC, rules.EnvGDROff} {
			j.skip(rule, unread)
		}
		return
	}
	if j.usesNCCL() {
		j.socketInterface()
	}
	if j.usesNCCL() && j.OtherNetwork() == "" {
		// A list that is not known counts as none, so the other rules judge every rail.
		if j.known(rules.EnvHCASelection, "NCCL_IB_HCA", "NCCL_IB_DISABLE", "NCCL_NET") {
			j.ncclSelection()
		}
		j.ncclGIDs()
		j.crossNIC()
		j.trafficClass()
		j.partitionKey()
		j.ncclGPUDirect()
	}
	j.ucxSelection()
	j.ucxGIDs()
	j.ucxGPUDirect()
}

// ncclSigns finds NCCL's name, the launchers of PyTorch jobs, and the programs of nccl-tests.
var ncclSigns = regexp.MustCompile(`(?i)nccl|torchrun|deepspeed|(reduce|gather|scatter|alltoall|broadcast|sendrecv)_perf`)

// showsNCCL reports whether the job is known to use NCCL, whose settings may all be in files and scripts.
func showsNCCL(job *jobenv.Job) bool {
	return job.Sets(envnames.NCCL) || ncclSigns.MatchString(job.Options.Launch)
}

// usesNCCL is false for a launch line that tunes only UCX, which is that of a plain MPI job.
func usesNCCL(job *jobenv.Job) bool {
	return showsNCCL(job) || job.Options.Launch == "" || !job.Sets(envnames.UCX)
}

func (j *judge) usesNCCL() bool { return usesNCCL(j.Job) }

// ucxSeverity allows for NCCL jobs, which often keep MPI to TCP or one NIC on purpose.
func (j *judge) ucxSeverity() probe.Severity {
	if showsNCCL(j.Job) && !strings.HasPrefix(strings.ToLower(j.Text("NCCL_PLUGIN_P2P")), "ucx") {
		return probe.Info
	}
	return probe.Warn
}

func (j *judge) add(finding probe.Finding, evidence []string, fix ...string) {
	finding.Evidence, finding.Fix = evidence, fix
	j.findings = append(j.findings, finding)
}

func (j *judge) skip(rule rules.Rule, reason string, subjects ...string) {
	j.unchecked = append(j.unchecked, rule.Unchecked(reason, subjects...))
}

// known reports whether the variables' values are, and records the rule as unchecked if not.
func (j *judge) known(rule rules.Rule, names ...string) bool {
	unknown := j.Unknown(names...)
	if len(unknown) > 0 {
		j.skip(rule, "a value depends on something outside the launch line; write it out, or use --pid on a running rank", unknown...)
	}
	return len(unknown) == 0
}

func (j *judge) isRail(port facts.Port) bool { return holds(j.Fabric().Ports, port) }

func holds(ports []facts.Port, port facts.Port) bool {
	return slices.ContainsFunc(ports, func(p facts.Port) bool { return p.Port == port.Port })
}

func portsOf(choices []jobenv.Choice) []facts.Port {
	ports := make([]facts.Port, len(choices))
	for i, choice := range choices {
		ports[i] = choice.Port
	}
	return ports
}

// onRails keeps to the fabric, since other ports are one finding already.
func (j *judge) onRails(choices []jobenv.Choice) []jobenv.Choice {
	return slices.DeleteFunc(slices.Clone(choices), func(c jobenv.Choice) bool { return !j.isRail(c.Port) })
}

func (j *judge) onRoCERails(choices []jobenv.Choice) []jobenv.Choice {
	return slices.DeleteFunc(j.onRails(choices), func(c jobenv.Choice) bool { return !c.IsEthernet() || c.Device.IWARP })
}

// quote returns NAME=value as the job has it.
func (j *judge) quote(name string) string { return name + "=" + j.Text(name) }

// set returns the lines of a fix that give a variable a value, in the place where the job has it.
func (j *judge) set(name, value string) []string {
	current, _ := j.Get(name)
	word := name + "=" + safetext.Shell(value)
	switch style := j.Job.Style; {
	case current.InFile():
		return []string{prose.Advice("In %s, write %s=%s", current.Origin, name, value)}
	case style != "":
		return []string{"export " + word, prose.Advice("Pass it on with `%s %s`%s.", style, passed(j.Job, name), replacing(current))}
	case current.Origin == jobenv.FromLaunch:
		return []string{"export " + word, prose.Advice("Then take the old value out of the launch line.")}
	}
	return []string{"export " + word}
}

func passed(job *jobenv.Job, name string) string {
	if job.Style == launch.OpenMPI {
		return name
	}
	return name + " $" + name
}

func replacing(current jobenv.Setting) string {
	if current.Origin == jobenv.FromLaunch {
		return ", in place of the launch line's own value"
	}
	return ""
}

// unset returns the line of a fix that removes a variable.
func (j *judge) unset(name string) string {
	switch current, _ := j.Get(name); {
	case current.InFile():
		return prose.Advice("Remove %s from %s.", name, current.Origin)
	case current.Origin == jobenv.FromLaunch:
		return prose.Advice("Remove %s from the launch line.", name)
	}
	return prose.Command("unset %s", name)
}
