package bindcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/launcher"
)

// The rules about members in each other's way.
var (
	Overlap = check.Define(check.Rule{
		Name:  "bind.overlap",
		Title: "bound ranks share a CPU",
		Checks: "Warns if bound ranks that run at the same time settle on a common CPU. Unbound ranks do not overlap. " +
			"Ranks that share a whole socket or NUMA node with room for them all are a remark.",
		Why: "They take turns on that CPU, and every collective waits for the slower.",
		Fix: "Give each rank CPUs of its own.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{Overlap}, Order: 70, Run: (*View).overlap})

	SharedCore = check.Define(check.Rule{
		Name:  "bind.shared-core",
		Title: "ranks sit on two threads of one core",
		Checks: "Warns if bound ranks have different CPUs of the same core while another of the job's cores is unused. " +
			"With no core to spare it is a remark.",
		Why: "SMT siblings share one core's execution units and caches. Their numbers may be neighbours, " +
			"or half the machine apart.",
		Fix: "Bind to cores and not to hardware threads. lscpu -e shows which CPUs are siblings.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{SharedCore}, Order: 80, Run: (*View).sharedCore})
)

// eachConcurrentPair calls visit for each pair of members that were bound apart and ran at the same time.
func (v *View) eachConcurrentPair(visit func(a, b *member)) {
	// Processes that only inherit one mask are meant to share it.
	bound := lists.Filter(v.members, func(m *member) bool { return m.bound && (m.Rank != nil || m.Main.Intent.By == m.Main.PID) })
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
				visit(v.members[min(a.index, b.index)], v.members[max(a.index, b.index)])
			}
		}
	}
}

// runsBeside reports whether two members compete for CPUs.
func (m *member) runsBeside(other *member) bool {
	if m.group == other.group && m.group.Together {
		return m.Rank.Number != other.Rank.Number
	}
	return m.Start < other.End && other.Start < m.End
}

func (v *View) overlap() {
	var shared []affinity.Set
	sharers := map[affinity.Set]map[*member]bool{}
	v.eachConcurrentPair(func(a, b *member) {
		if !a.settled.Overlaps(b.settled) {
			return
		}
		common := a.settled.Intersect(b.settled)
		if sharers[common] == nil {
			shared, sharers[common] = append(shared, common), map[*member]bool{}
		}
		sharers[common][a], sharers[common][b] = true, true
	})
	for _, common := range shared {
		members := slices.SortedFunc(maps.Keys(sharers[common]), inOrder)
		with := fault(Overlap, probe.Info, "domain", "{who} share whole sockets or NUMA nodes, with a CPU or more for each.")
		if !v.isSharedDomain(common, members) {
			with = fault(Overlap, probe.Warn, "same", "{who} are bound to the same CPUs, and have to take turns.", v.separate(members...))
			for _, m := range members {
				m.overlaps = true
			}
		}
		v.blame(with, members...).addf("%s share %s.", capital(names(members)), cpus(common))
	}
}

// isSharedDomain recognises binding to a socket or a NUMA node, which is Open MPI's default for three ranks or more.
func (v *View) isSharedDomain(common affinity.Set, members []*member) bool {
	if len(members) > common.Len() || slices.ContainsFunc(members, func(m *member) bool { return m.settled != common }) {
		return false
	}
	available := members[0].group.Available
	// Scripts often name only one thread of each core.
	cores := v.Topology.WholeCores(common).Intersect(available).Union(common)
	return slices.ContainsFunc(v.Topology.Nodes, func(n affinity.Node) bool { return n.CPUs.Intersect(available) == cores }) ||
		slices.ContainsFunc(v.Topology.Packages, func(p affinity.Package) bool { return p.CPUs.Intersect(available) == cores })
}

func (v *View) sharedCore() {
	var used affinity.Set
	cores := map[*member]affinity.Set{}
	for _, m := range v.members {
		if m.bound {
			cores[m] = v.Topology.WholeCores(m.settled)
			used = used.Union(cores[m])
		}
	}
	var blamed *sighting // a launch's pairs share one, since there may be a million
	v.eachConcurrentPair(func(a, b *member) {
		if a.settled.Overlaps(b.settled) || !cores[a].Overlaps(b.settled) {
			return
		}
		if blamed == nil || blamed.members[0].group != a.group {
			blamed = v.blameSharedCore(a, b, a.group.Available.Minus(used))
		}
		blamed.members = append(blamed.members, a, b)
		blamed.addf("%s on %s and %s on %s are threads of the same core.",
			capital(a.subject), cpus(a.settled.Intersect(cores[b])), b.subject, cpus(b.settled.Intersect(cores[a])))
	})
}

func (v *View) blameSharedCore(a, b *member, spare affinity.Set) *sighting {
	if spare.IsZero() {
		return v.blame(fault(SharedCore, probe.Info, "full", "{who} share cores through SMT, and no core is left unused."))
	}
	with := fault(SharedCore, probe.Warn, "spare", "{who} share cores through SMT, while other cores are unused.", v.separate(a, b))
	blamed := v.blame(with)
	blamed.remark = "No rank uses the cores of " + cpus(spare) + "."
	return blamed
}

// separate is the fix for members that share CPUs or cores.
func (v *View) separate(members ...*member) string {
	group := members[0].group
	if slices.ContainsFunc(members, func(m *member) bool { return m.explained }) {
		return "# Mend the other finding about the same ranks first, which may be the cause."
	}
	if slices.ContainsFunc(members, func(m *member) bool { return m.group != group }) {
		return "# Each launcher counts CPUs from the first. Give launches that run side by side different CPUs, or a cpuset each."
	}
	if c := lastChange(members[0].Main.Main); c != nil && c.Cause == history.ByCall && c.Time > members[0].Main.Intent.Since {
		return "# " + v.culprit(c) + " picks the same CPUs in each. Have the launcher bind each rank first, or turn that binding off."
	}
	cores := lists.Filter(v.Topology.Cores, group.Available.Overlaps)
	if members[0].Rank != nil && len(cores) > 0 && len(cores) < len(group.Members) {
		return fmt.Sprintf("# The job has %s for %s on this node. Start fewer ranks, or ask for more cores.",
			prose.Count(len(cores), "core"), prose.Count(len(group.Members), "rank"))
	}
	return "# Give each one cores of its own" + map[*launcher.Launcher]string{
		launcher.MPICH:   ", as mpiexec -bind-to core does",
		launcher.OpenMPI: ", as mpirun --map-by core --bind-to core does",
		launcher.Slurm:   ", as srun --cpu-bind=cores --hint=nomultithread does",
	}[group.Launcher] + ". lscpu -e shows which CPUs share a core."
}
