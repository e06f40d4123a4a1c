package envrules

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/rules"
)

// misfit is how a library's choice of ports differs from the fabric.
type misfit struct{ extra, missed []facts.Port }

func (j *judge) misfit(choices []jobenv.Choice) misfit {
	taken := portsOf(choices)
	return misfit{
		extra:  slices.DeleteFunc(slices.Clone(taken), j.isRail),
		missed: slices.DeleteFunc(slices.Clone(j.rails), func(p facts.Port) bool { return holds(taken, p) }),
	}
}

func (m misfit) none() bool { return len(m.extra)+len(m.missed) == 0 }

func (m misfit) subjects(variable string) []string {
	return slices.Concat([]string{variable}, facts.PortNames(m.extra), facts.PortNames(m.missed))
}

func (m misfit) summary(library string, rails int) string {
	extra := "take " + prose.Count(len(m.extra), "port") + " outside the fabric"
	missed := fmt.Sprintf("leave %d of the %d fabric ports unused", len(m.missed), rails)
	switch {
	case len(m.missed) == 0:
		return library + " would also " + extra + "."
	case len(m.extra) > 0:
		return library + " would " + extra + ", and " + missed + "."
	case len(m.missed) == rails:
		return library + " would take no RDMA port, and fall back to TCP."
	}
	return library + " would " + missed + "."
}

func (m misfit) evidence(rails []facts.Port) []string {
	var evidence []string
	if len(m.extra) > 0 {
		evidence = append(evidence, "Outside the fabric: "+describePorts(m.extra)+".", "The fabric: "+describePorts(rails)+".")
	}
	if len(m.missed) > 0 {
		evidence = append(evidence, "Unused: "+describePorts(m.missed)+".")
	}
	return evidence
}

// describePorts names ports with their rate and link layer, those of one kind together.
func describePorts(ports []facts.Port) string {
	var kinds []string
	names := map[string][]string{}
	for _, port := range ports {
		kind := fmt.Sprintf("%g Gb/s %s", port.RateGbps, port.LinkLayer)
		if names[kind] == nil {
			kinds = append(kinds, kind)
		}
		names[kind] = append(names[kind], port.Name())
	}
	for i, kind := range kinds {
		kinds[i] = prose.List(names[kind]) + " (" + kind + ")"
	}
	return strings.Join(kinds, "; ")
}

func (j *judge) railListsDiffer() bool {
	return slices.ContainsFunc(j.all, func(other *judge) bool { return len(other.rails) > 0 && other.railList != j.railList })
}

func (j *judge) ncclSelection() {
	const variable = "NCCL_IB_HCA"
	m := j.misfit(j.nccl)
	if len(j.rails) == 0 || m.none() {
		return
	}
	if off := j.VerbsOff(); off != "" {
		j.add(rules.EnvHCASelection.Finding(probe.Warn, j.quote(off)+" keeps NCCL to TCP, though the node has an RDMA fabric.", off),
			[]string{"Unused: " + describePorts(j.rails) + "."}, j.unset(off))
		return
	}
	evidence := append(j.explainHCAList(m), m.evidence(j.rails)...)
	severity, summary := probe.Warn, m.summary("NCCL", len(j.rails))
	if j.Text(variable) == "" && len(m.missed) == 0 && j.shuns(m.extra) {
		severity, summary = probe.Info, "NCCL would also open "+prose.Count(len(m.extra), "port")+" outside the fabric, but each GPU has a nearer one of its own."
	} else if layer := j.rails[0].LinkLayer; slices.ContainsFunc(m.extra, func(p facts.Port) bool { return p.LinkLayer != layer }) {
		evidence = append(evidence, "NCCL cannot connect an InfiniBand port to an Ethernet one.")
	}
	fix := j.set(variable, "="+j.railList)
	if j.railListsDiffer() {
		fix = append([]string{prose.Advice("The fabric ports' names differ between nodes, so no one list fits. As root on this node:")},
			prose.SetInNCCLConf(variable, "="+j.railList)...)
		if current, set := j.Get(variable); set && current.Origin != jobenv.SystemConf {
			fix = append(fix, j.unset(variable))
		}
	}
	j.add(rules.EnvHCASelection.Finding(severity, summary, m.subjects(variable)...), evidence, fix...)
}

// shuns reports whether NCCL's search for the shortest paths has no use for some ports: there is
// a rail for each GPU, beside it, and they are beside none.
func (j *judge) shuns(ports []facts.Port) bool {
	for _, gpu := range j.Fabric().Tree().GPUs() {
		beside := func(port facts.Port) bool { return facts.Beside(j.Distance(port, gpu)) }
		if !slices.ContainsFunc(j.rails, beside) || slices.ContainsFunc(ports, beside) {
			return false
		}
	}
	return j.gpus > 0 && len(j.rails) >= j.gpus
}

func (j *judge) explainHCAList(m misfit) []string {
	list := jobenv.ParseNameList(j.Text("NCCL_IB_HCA"))
	if j.Text("NCCL_IB_HCA") == "" {
		return []string{"NCCL_IB_HCA is not set, so NCCL takes every active port."}
	}
	var evidence, unmatched []string
	ports, surprises := j.Node.Ports(j.Fabric().Tree()), m.extra
	if list.Exclude {
		surprises = m.missed
	}
	for _, entry := range list.Entries {
		matches := func(p facts.Port) bool { return list.Matches(entry, p.Device.Name, p.Number) }
		longer := slices.DeleteFunc(slices.Clone(surprises), func(p facts.Port) bool { return !matches(p) || p.Device.Name == entry.Name })
		if len(longer) > 0 {
			evidence = append(evidence, fmt.Sprintf("Without a leading =, %s is a prefix, and so matches %s.", entry.Name, prose.List(facts.PortNames(longer))))
		}
		if !slices.ContainsFunc(ports, matches) {
			unmatched = append(unmatched, entry.Name)
		}
	}
	if len(unmatched) > 0 {
		evidence = append(evidence, "No port here matches "+prose.List(unmatched)+".")
	}
	if slices.ContainsFunc(unmatched, func(name string) bool { return strings.ContainsAny(name, "^=*[") }) {
		evidence = append(evidence, "The list has no patterns, and ^ and = count only at its very start, in that order.")
	}
	return append([]string{"The job has " + j.quote("NCCL_IB_HCA") + "."}, evidence...)
}

// ucxSelection is silent without a list, since UCX then prefers the fast and near ports by itself.
func (j *judge) ucxSelection() {
	const variable = "UCX_NET_DEVICES"
	m, list := j.misfit(j.ucx), j.Devices()
	j.barePorts(list)
	if !j.known(rules.EnvHCASelection, variable) || len(list.Names) == 0 || len(j.rails) == 0 || m.none() || !j.HasTransport("ib") {
		return
	}
	severity, evidence := j.ucxSeverity(), []string{"The job has " + j.quote(variable) + "."}
	if j.Job.Options.PID != 0 && len(j.ucx) == 1 && len(m.extra) == 0 {
		severity, evidence = probe.Info, append(evidence, "That is fine if each rank is given a port of its own.")
	}
	evidence = append(evidence, m.evidence(j.rails)...)
	fix := j.set(variable, j.railList)
	if j.railListsDiffer() {
		fix = []string{j.unset(variable), prose.Advice("The fabric ports' names differ between nodes, and UCX finds the fast ones by itself.")}
	}
	j.add(rules.EnvHCASelection.Finding(severity, m.summary("UCX", len(j.rails)), m.subjects(variable)...), evidence, fix...)
}

// barePorts remarks on device names without a port, whose fate depends on a version that is not known.
func (j *judge) barePorts(list jobenv.AllowList) {
	var bare []string
	names := slices.Clone(list.Names)
	for _, choice := range j.ucx {
		if i := slices.Index(names, choice.Device.Name); i >= 0 && !list.Exclude {
			bare, names[i] = append(bare, choice.Device.Name), choice.Name()
		}
	}
	if len(bare) > 0 {
		summary := "Before 1.21, UCX ignores a device that is named without its port."
		j.add(rules.EnvHCASelection.Finding(probe.Info, summary, "UCX_NET_DEVICES"),
			[]string{"UCX_NET_DEVICES has " + prose.List(bare) + "."}, j.set("UCX_NET_DEVICES", strings.Join(names, ","))...)
	}
}
