package judge

// This file has the rules about where members ended up, whatever took them there.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/rules"
)

func (j *judge) unexpected(m *member) {
	started := m.Main.Intent.Mask
	if m.expected.IsZero() || m.settled == m.expected || started == m.expected && m.settled.SubsetOf(m.expected) {
		return
	}
	with := fault{rules.BindUnexpected, probe.Fail, "{who} did not end up on the expected CPUs.", []string{
		"# Check the launcher's binding options. --expect takes the kernel's CPU numbers, as lscpu -e prints them.",
	}}
	why := ""
	switch absent := m.expected.Minus(j.Topology.Online); {
	case m.explained:
		with.fix = []string{"# Mend the other finding about the same rank, which has the cause."}
	case !absent.IsZero():
		why = fmt.Sprintf(" This node has only %s online.", cpus(j.Topology.Online))
	case m.Rank != nil && !m.Rank.Called && !m.bound && !j.Blind:
		why = " No call bound it."
	}
	m.explained = true
	j.blame(with, m).addf("%s was expected on %s, and settled on %s.%s", capital(m.subject()), m.expected, m.settled, why)
}

func (j *judge) onlyMainBound(m *member) {
	p := m.Main
	if j.isWhole(p.Main.Mask(), m.group.Pool) {
		return
	}
	var loose []*history.Thread
	for _, t := range p.Threads()[1:] {
		if t.Busy() && !t.Called && j.isWhole(t.Mask(), m.group.Pool) && j.escape(p, t) == nil {
			loose = append(loose, t)
		}
	}
	if len(loose) == 0 {
		return
	}
	m.explained = true
	with := fault{rules.BindUnbound, probe.Warn, "Only the main thread of {who} is bound.", []string{
		"# Binding a process ID leaves the threads that already exist as they are. Bind before they start, or bind each, as taskset -a -p does.",
	}}
	if c := lastChange(p.Main); c != nil {
		j.blameChange(with, m, c)
	}
	j.blame(with, m).addf("%s has its main thread on %s, and %s on %s.",
		capital(m.subject()), p.Main.Mask(), prose.Count(len(loose), "busy thread"), loose[0].Mask())
}

func (j *judge) partlyBound(group []*member) {
	if len(group) == 0 || group[0].Rank == nil {
		return
	}
	bound := slices.DeleteFunc(slices.Clone(group), func(m *member) bool { return !m.bound })
	if len(bound) == 0 {
		j.noneBound(group)
		return
	}
	for _, m := range group {
		// A miss of --expect says where the rank is, but not that the others differ.
		if m.bound || m.explained && m.expected.IsZero() || len(m.blamed) > 0 || m.settled == m.expected {
			continue
		}
		if j.Blind && m.followsCpuset() {
			continue // what narrowed it may have been a call
		}
		with := fault{rules.BindUnbound, probe.Warn, "The launcher left {who} unbound, while other ranks are bound.", []string{
			"# Check that the binding has an entry for every rank on the node, and names only " + cpus(m.group.Pool) + ".",
		}}
		if m.group.Launcher == launcher.MPICH {
			with.fix = append(with.fix, "# MPICH skips a rank whose CPUs do not exist, and says nothing.")
		}
		j.blame(with, m).addf("%s may run on all of %s, while %s is bound to %s.", capital(m.subject()), m.settled, bound[0].subject(), bound[0].settled)
	}
}

func (j *judge) noneBound(group []*member) {
	pool := group[0].group.Pool
	if pool.Len() == 1 && len(group) == 1 ||
		slices.ContainsFunc(group, func(m *member) bool { return m.explained || !m.expected.IsZero() }) {
		return
	}
	summary := fmt.Sprintf("No rank is bound: each may run on %s, as the launcher may.", cpus(pool))
	f := j.blame(fault{rules.BindUnbound, probe.Info, summary, nil}, group...)
	if c := lastChange(group[0].Main.Main); c != nil && c.Target.PID != group[0].Main.PID {
		f.addf("They inherit that: at %.2f s, %s.", j.seconds(c.Time), j.describeChange(group[0], c))
	}
}

// rivals calls visit for each pair of members that were bound apart and ran at the same time.
func (j *judge) rivals(visit func(a, b *member)) {
	// Processes that only inherit one mask are meant to share it.
	bound := slices.DeleteFunc(slices.Clone(j.members), func(m *member) bool {
		return !m.bound || m.Rank == nil && m.Main.Intent.By != m.Main.PID
	})
	lastEnd := map[*history.Group]time.Duration{}
	for _, m := range bound {
		lastEnd[m.group] = max(lastEnd[m.group], m.End)
	}
	slices.SortStableFunc(bound, func(a, b *member) int { return cmp.Compare(a.Start, b.Start) })
	for i, a := range bound {
		for _, b := range bound[i+1:] {
			if b.Start > lastEnd[a.group] {
				break // a script may launch thousands of times
			}
			if a.runsBeside(b) && (a.Rank != nil || a.Main.Main.Busy() && b.Main.Main.Busy()) {
				pair := []*member{a, b}
				slices.SortFunc(pair, inOrder)
				visit(pair[0], pair[1])
			}
		}
	}
}

func (j *judge) overlap() {
	var shared []affinity.Set
	sharers := map[affinity.Set][]*member{}
	j.rivals(func(a, b *member) {
		if !a.settled.Overlaps(b.settled) {
			return
		}
		common := a.settled.Intersect(b.settled)
		if sharers[common] == nil {
			shared = append(shared, common)
		}
		for _, m := range []*member{a, b} {
			if !slices.Contains(sharers[common], m) {
				sharers[common] = append(sharers[common], m)
			}
		}
	})
	for _, common := range shared {
		members := slices.SortedFunc(slices.Values(sharers[common]), inOrder)
		if j.isRoomyDomain(common, members) {
			with := fault{rules.BindOverlap, probe.Info, "{who} share whole sockets or NUMA nodes, with a CPU or more for each.", nil}
			j.blame(with, members...).addf("%s share %s.", capital(names(members)), cpus(common))
			continue
		}
		with := fault{rules.BindOverlap, probe.Warn, "{who} are bound to the same CPUs, and have to take turns.", j.separate(members)}
		j.blame(with, members...).addf("%s share %s.", capital(names(members)), cpus(common))
		for _, m := range members {
			m.overlaps = true
		}
	}
}

// isRoomyDomain recognises binding to a socket or a NUMA node, which is Open MPI's default for three ranks or more.
func (j *judge) isRoomyDomain(common affinity.Set, members []*member) bool {
	if len(members) > common.Len() || slices.ContainsFunc(members, func(m *member) bool { return m.settled != common }) {
		return false
	}
	pool := members[0].group.Pool
	// Scripts often name only one thread of each core.
	cores := j.Topology.WholeCores(common).Intersect(pool).Union(common)
	return slices.ContainsFunc(j.Topology.Nodes, func(n affinity.Node) bool { return n.CPUs.Intersect(pool) == cores }) ||
		slices.ContainsFunc(j.Topology.Packages, func(p affinity.Package) bool { return p.CPUs.Intersect(pool) == cores })
}

func (j *judge) sharedCore() {
	var used affinity.Set
	cores := map[*member]affinity.Set{}
	for _, m := range j.members {
		if m.bound {
			cores[m] = j.Topology.WholeCores(m.settled)
			used = used.Union(cores[m])
		}
	}
	j.rivals(func(a, b *member) {
		if a.settled.Overlaps(b.settled) || !cores[a].Overlaps(b.settled) {
			return
		}
		with := fault{rules.BindSharedCore, probe.Info, "{who} share cores through SMT, and no core is left unused.", nil}
		spare := a.group.Pool.Minus(used)
		if !spare.IsZero() {
			with = fault{rules.BindSharedCore, probe.Warn, "{who} share cores through SMT, while other cores are unused.", j.separate([]*member{a, b})}
		}
		f := j.blame(with, a, b).addf("%s on %s and %s on %s are threads of the same core.",
			capital(a.subject()), cpus(a.settled.Intersect(cores[b])), b.subject(), cpus(b.settled.Intersect(cores[a])))
		if !spare.IsZero() {
			f.remark(fmt.Sprintf("No rank uses the cores of %s.", cpus(spare)))
		}
	})
}

func (m *member) devices() []affinity.Device {
	var devices []affinity.Device
	for _, p := range m.Processes {
		for _, device := range p.Devices {
			if !slices.Contains(devices, device) {
				devices = append(devices, device)
			}
		}
	}
	return devices
}

// isFar reports whether the member has devices, and none of them is near. One whose place is unknown may be.
func (m *member) isFar() bool {
	devices := m.devices()
	return len(devices) > 0 && !slices.ContainsFunc(devices, func(d affinity.Device) bool { return d.Near.IsZero() || d.Near.Overlaps(m.settled) })
}

func (j *judge) farDevice() {
	var rightlyTaken affinity.Set
	for _, m := range j.members {
		if m.bound && !m.isFar() {
			rightlyTaken = rightlyTaken.Union(j.Topology.WholeCores(m.settled))
		}
	}
	for _, m := range j.members {
		if !m.isFar() {
			continue
		}
		var near affinity.Set
		for _, device := range m.devices() {
			near = near.Union(device.Near)
		}
		with := fault{rules.BindFarDevice, probe.Warn, "Every GPU and NIC that {who} opened is on another socket.", []string{
			"# Bind each rank to the CPUs next to its device, or give it a device next to its CPUs. This shows which those are:",
			"fabricprobe topo",
		}}
		switch {
		case slices.ContainsFunc(j.Topology.Packages, func(p affinity.Package) bool { return p.CPUs.Overlaps(near) && p.CPUs.Overlaps(m.settled) }):
			with = fault{rules.BindFarDevice, probe.Info, "The GPUs and NICs of {who} are on another NUMA node of the same socket.", nil}
		case near.Intersect(j.Topology.Online).SubsetOf(rightlyTaken):
			with = fault{rules.BindFarDevice, probe.Info, "The GPUs and NICs of {who} are on another socket, which other ranks fill.", nil}
		}
		for _, device := range m.devices() {
			j.blame(with, m).addf("%s runs on %s, and %s (%s) is next to %s.", capital(m.subject()), m.settled, device.Name, device.Address, device.Near)
		}
	}
}
