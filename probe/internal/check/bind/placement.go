package bindcheck

import (
	"fmt"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/launcher"
)

// The rules about where each member ended up, whatever took it there.
var (
	Unexpected = check.Define(check.Rule{
		Name:  "bind.unexpected",
		Title: "a rank is not where --expect says",
		Checks: "Fails unless each rank settled on its list, or started on it and stayed inside. " +
			"The lists go to a launcher's ranks on the node in order of rank, and repeat if there are more ranks than lists.",
		Why: "A launcher that makes no call leaves no trace of what it was asked for, so only the user can say.",
		Fix: "Check the launcher's options. CPU numbers here are the kernel's, as lscpu prints them, and not hwloc's logical ones.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{Unexpected}, Order: 50, Run: eachMember((*View).unexpected)})

	Unbound = check.Define(check.Rule{
		Name:  "bind.unbound",
		Title: "only part of the job is bound",
		Checks: "Warns if some of a launcher's ranks are bound and others are not, " +
			"or if a main thread is bound and its busy threads are not. A job with no rank bound is a remark.",
		Why: "MPICH makes no call, and says nothing, for a CPU that does not exist. " +
			"Binding a process ID binds its main thread alone. " +
			"What is left unbound runs on the CPUs of what is bound.",
		Fix: "Give the launcher a valid entry for every rank on the node. Bind before the program starts its threads, " +
			"or use taskset -a.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{Unbound}, Order: 60, Run: (*View).unbound})

	FarDevice = check.Define(check.Rule{
		Name:  "bind.far-device",
		Title: "a rank is bound far from all its GPUs and NICs",
		Checks: "Warns if every GPU and NIC that a bound rank holds open is on another NUMA node than its CPUs. " +
			"It is a remark if they share a socket, or if ranks that belong there fill the near CPUs.",
		Why: "Every doorbell, completion and host buffer then crosses the link between the sockets, which can halve the bandwidth.",
		Fix: "Bind the rank to the CPUs next to its device, or give it a device next to its CPUs.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{FarDevice}, Order: 100, Run: (*View).farDevice})
)

func (v *View) unexpected(m *member) {
	started := m.Main.Intent.Mask
	if m.expected.IsZero() || m.settled == m.expected || started == m.expected && m.settled.SubsetOf(m.expected) {
		return
	}
	with := fault(Unexpected, probe.Fail, "unexpected", "{who} did not end up on the expected CPUs.",
		"# Check the launcher's binding options. --expect takes the kernel's CPU numbers, as lscpu -e prints them.")
	why := ""
	switch absent := m.expected.Minus(v.Topology.Online); {
	case m.explained:
		with.Fix = []string{"# Mend the other finding about the same rank, which has the cause."}
	case !absent.IsZero():
		why = fmt.Sprintf(" This node has only %s online.", cpus(v.Topology.Online))
	case m.Rank != nil && !m.Rank.Called && !m.bound && !v.callsUnseen:
		why = " No call bound it."
	}
	m.explained = true
	v.blame(with, m).addf("%s was expected on %s, and settled on %s.%s", capital(m.subject), m.expected, m.settled, why)
}

func (v *View) unbound() {
	eachMember((*View).onlyMainBound)(v)
	for _, group := range lists.GroupBy(v.members, func(m *member) int { return m.launch }) {
		if group[0].Rank != nil {
			v.partlyBound(group)
		}
	}
}

func (v *View) onlyMainBound(m *member) {
	p := m.Main
	if v.isWhole(p.Main.Mask(), m.group.Available) {
		return
	}
	loose := lists.Filter(p.Threads()[1:], func(t *history.Thread) bool {
		return t.Busy() && !t.Called && v.isWhole(t.Mask(), m.group.Available) && v.escape(p, t) == nil
	})
	if len(loose) == 0 {
		return
	}
	m.explained = true
	with := fault(Unbound, probe.Warn, "main-only", "Only the main thread of {who} is bound.",
		"# Binding a process ID leaves the threads that already exist as they are. "+
			"Bind before they start, or bind each, as taskset -a -p does.")
	if c := lastChange(p.Main); c != nil {
		v.blameChange(with, m, c)
	}
	v.blame(with, m).addf("%s has its main thread on %s, and %s on %s.",
		capital(m.subject), p.Main.Mask(), prose.Count(len(loose), "busy thread"), loose[0].Mask())
}

func (v *View) partlyBound(group []*member) {
	bound := lists.Filter(group, func(m *member) bool { return m.bound })
	if len(bound) == 0 {
		v.noneBound(group)
		return
	}
	for _, m := range group {
		// A miss of --expect says where the rank is, but not that the others differ.
		if m.bound || m.explained && m.expected.IsZero() || len(m.blamed) > 0 || m.settled == m.expected {
			continue
		}
		if v.callsUnseen && m.followsCpuset() {
			continue // what narrowed it may have been a call
		}
		with := fault(Unbound, probe.Warn, "some", "The launcher left {who} unbound, while other ranks are bound.",
			"# Check that the binding has an entry for every rank on the node, and names only "+cpus(m.group.Available)+".")
		if m.group.Launcher == launcher.MPICH {
			with.Fix = append(with.Fix, "# MPICH skips a rank whose CPUs do not exist, and says nothing.")
		}
		v.blame(with, m).addf("%s may run on all of %s, while %s is bound to %s.",
			capital(m.subject), m.settled, bound[0].subject, bound[0].settled)
	}
}

func (v *View) noneBound(group []*member) {
	available := group[0].group.Available
	if available.Len() == 1 && len(group) == 1 ||
		slices.ContainsFunc(group, func(m *member) bool { return m.explained || !m.expected.IsZero() }) {
		return
	}
	summary := fmt.Sprintf("No rank is bound: each may run on %s, as the launcher may.", cpus(available))
	blamed := v.blame(fault(Unbound, probe.Info, "none "+available.String(), summary), group...)
	if c := lastChange(group[0].Main.Main); c != nil && c.Target.PID != group[0].Main.PID {
		blamed.addf("They inherit that: at %.2f s, %s.", v.seconds(c.Time), v.describeChange(group[0], c))
	}
}

// isFar reports whether the member has devices, and none of them is near. One whose place is unknown may be.
func (m *member) isFar() bool {
	mayBeNear := func(d affinity.Device) bool { return d.Near.IsZero() || d.Near.Overlaps(m.settled) }
	return len(m.devices) > 0 && !slices.ContainsFunc(m.devices, mayBeNear)
}

func (v *View) farDevice() {
	var rightlyTaken affinity.Set
	for _, m := range v.members {
		if m.bound && !m.isFar() {
			rightlyTaken = rightlyTaken.Union(v.Topology.WholeCores(m.settled))
		}
	}
	for _, m := range lists.Filter(v.members, (*member).isFar) {
		var near affinity.Set
		for _, device := range m.devices {
			near = near.Union(device.Near)
		}
		with := fault(FarDevice, probe.Warn, "socket", "Every GPU and NIC that {who} opened is on another socket.",
			"# Bind each rank to the CPUs next to its device, or give it a device next to its CPUs. This shows which those are:",
			"fabricprobe topo")
		hasBoth := func(p affinity.Package) bool { return p.CPUs.Overlaps(near) && p.CPUs.Overlaps(m.settled) }
		switch {
		case slices.ContainsFunc(v.Topology.Packages, hasBoth):
			with = fault(FarDevice, probe.Info, "node", "The GPUs and NICs of {who} are on another NUMA node of the same socket.")
		case near.Intersect(v.Topology.Online).SubsetOf(rightlyTaken):
			with = fault(FarDevice, probe.Info, "filled", "The GPUs and NICs of {who} are on another socket, which other ranks fill.")
		}
		for _, device := range m.devices {
			v.blame(with, m).addf("%s runs on %s, and %s (%s) is next to %s.",
				capital(m.subject), m.settled, device.Name, device.Address, device.Near)
		}
	}
}
