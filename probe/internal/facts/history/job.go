package history

import (
	"cmp"
	"slices"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/read/trace"
)

// launcherPause is how long a living launcher may be without ranks before its job counts as over.
const launcherPause = time.Second

// Job is what one verdict is about: ranks, or where there are none, processes.
type Job struct {
	Start  time.Duration
	Groups []Group
	// WentOffline holds the CPUs that were switched off during the trace, and were off for some of the job.
	WentOffline affinity.Set
	// Lossy is set if events were lost while the job ran.
	Lossy bool
}

// Group is the ranks of one launcher on this node in order of rank, or the processes of a job without ranks.
type Group struct {
	// Launcher is nil for processes.
	Launcher *launcher.Launcher
	// Together is set when the members were started to run side by side, however short their lives were.
	Together bool
	// Pool is the CPUs that the members would have had unbound.
	Pool    affinity.Set
	Members []Member
}

// Member is a rank with all the processes that it started, or one process.
type Member struct {
	// Rank is nil for a process.
	Rank *Rank
	// Main is the program proper, which a wrapper script may have started.
	Main       *Process
	Processes  []*Process
	Start, End time.Duration
}

type quietLauncher struct {
	*Process
	since time.Duration
}

// Finish returns the jobs that Apply has not returned. Outside a watch, that is one job with everything.
func (h *History) Finish() []Job {
	var launchers, tops []*Process
	for queue := []*Process{h.root}; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		queue = append(queue, p.sortedChildren()...)
		if p.hasRanks() {
			launchers = append(launchers, p)
		}
		if p != h.root && h.isTop(p) {
			tops = append(tops, p)
		}
		if p != h.root && !p.ended {
			p.End = max(h.now, p.Start)
			h.noteIfBarren(p)
		}
	}
	if h.mode == trace.Watch {
		for _, parent := range launchers {
			h.report(h.rankGroup(parent))
		}
		for _, top := range tops {
			h.reportProcesses(top)
		}
		return h.done
	}

	var groups []Group
	if h.mode == trace.Copies {
		groups = append(groups, h.rankGroup(slices.DeleteFunc(slices.Clone(launchers), func(p *Process) bool { return !p.host })...))
		launchers = slices.DeleteFunc(launchers, func(p *Process) bool { return p.host })
	}
	for _, parent := range launchers {
		groups = append(groups, h.rankGroup(parent))
	}
	if groups = slices.DeleteFunc(groups, func(g Group) bool { return len(g.Members) == 0 }); len(groups) == 0 {
		groups = []Group{h.processGroup(tops...)}
		if members := groups[0].Members; len(members) == 1 && isClient(members[0].Main.Name) {
			h.Barren = remark(h.Barren, members[0].Main.Name)
		}
	}
	return []Job{h.newJob(h.start, groups...)}
}

func (h *History) newJob(start time.Duration, groups ...Group) Job {
	var offline []int
	for cpu, until := range h.lastOffline {
		if until >= start {
			offline = append(offline, cpu)
		}
	}
	return Job{Start: start, Groups: groups, WentOffline: affinity.Of(offline...), Lossy: h.Lost > 0 && h.lastLoss >= start}
}

// standsBy reports whether p starts jobs without being part of them.
func (h *History) standsBy(p *Process) bool {
	if p.host || h.mode != trace.Watch {
		return p.host
	}
	return p.rankRoot() == nil && (p.old || p.Intent.By == 0 && (p.isWrapper() || p.isDaemon()) && h.standsBy(p.parent))
}

// isTop reports whether p is the first process of a job that has no ranks.
func (h *History) isTop(p *Process) bool {
	return p.rank == nil && !h.standsBy(p) && h.standsBy(p.parent)
}

// endInWatch reports the job that p's end completes. It returns false if p is part of a job that goes on.
func (h *History) endInWatch(p *Process) bool {
	switch {
	case p.rank != nil:
		if !h.keep(p) {
			p.rank = nil
			h.forgetEnded(p)
		}
		h.awaitMoreRanks(p.parent)
	case p.hasRanks():
		h.awaitMoreRanks(p)
	case h.isTop(p):
		h.reportProcesses(p)
		h.forgetEnded(p)
	case h.standsBy(p):
		h.forgetEnded(p)
	default:
		return false
	}
	return true
}

func (p *Process) hasLiveRanks() bool {
	for child := range p.children {
		if child.rank != nil && !child.ended {
			return true
		}
	}
	return false
}

// awaitMoreRanks notes a launcher that has run out of ranks. One that starts short ranks without
// a pause keeps its place, so that they are reported in batches and do not pile up.
func (h *History) awaitMoreRanks(parent *Process) {
	if !parent.hasLiveRanks() && !slices.ContainsFunc(h.waiting, func(q quietLauncher) bool { return q.Process == parent }) {
		h.waiting = append(h.waiting, quietLauncher{parent, h.now})
	}
}

func (h *History) closeQuietLaunchers() {
	h.waiting = slices.DeleteFunc(h.waiting, func(q quietLauncher) bool {
		if !q.ended && h.now-q.since < launcherPause {
			return false
		}
		if q.hasLiveRanks() {
			return true
		}
		h.report(h.rankGroup(q.Process))
		for _, child := range q.sortedChildren() {
			if child.rank != nil {
				child.rank = nil
				h.forgetEnded(child)
			}
		}
		if q.keptChildren = 0; q.ended && q.rank == nil {
			h.forgetEnded(q.Process)
		}
		return true
	})
}

func (h *History) report(group Group) {
	if len(group.Members) == 0 {
		return
	}
	first := slices.MinFunc(group.Members, func(a, b Member) int { return cmp.Compare(a.Start, b.Start) })
	h.done = append(h.done, h.newJob(first.Start, group))
}

// reportProcesses passes over the many commands on a node that nothing ever bound.
func (h *History) reportProcesses(top *Process) {
	if top.launched || isLauncher(top.Name) {
		return
	}
	group := h.processGroup(top)
	if slices.ContainsFunc(group.Members, func(m Member) bool { return m.Main.anyThread((*Thread).eventful) || m.Main.busyInCpuset(h.Online) }) {
		h.report(group)
	}
}

func (p *Process) busyInCpuset(online affinity.Set) bool {
	return p.End-p.Start > longStay && p.anyThread(func(t *Thread) bool { return t.Busy() && !online.SubsetOf(t.Mask()) })
}

func (h *History) settle(processes []*Process) {
	for _, p := range processes {
		if !p.ended {
			p.End = max(h.now, p.Start)
		}
		for _, t := range p.Threads() {
			t.settle(h.now)
		}
	}
}

// rankGroup gathers the ranks whose parents are the given processes.
func (h *History) rankGroup(launchers ...*Process) Group {
	var group Group
	for _, parent := range launchers {
		group.Together = h.mode == trace.Copies && parent.host || isLauncher(parent.Name)
		for _, p := range parent.sortedChildren() {
			if p.rank == nil || p.launched {
				continue
			}
			family := p.family()
			h.settle(family)
			if main := p.principal(); !isLauncher(main.Name) {
				group.Members = append(group.Members, Member{Rank: p.rank, Main: main, Processes: family, Start: p.Start, End: p.End})
				group.Launcher, group.Pool = p.rank.launcher, group.Pool.Union(p.Intent.Pool)
				_, underSlurm := p.variables[launcher.Slurm.Rank]
				if launcher.OfDaemon(parent.Name) == launcher.Slurm || underSlurm && parent.host && group.Launcher != launcher.OpenMPI {
					group.Launcher = launcher.Slurm
				}
			}
		}
	}
	slices.SortStableFunc(group.Members, func(a, b Member) int { return a.Rank.Number - b.Rank.Number })
	if len(group.Members) > 0 && (group.Launcher == launcher.Slurm || h.mode == trace.Copies && launchers[0].host) {
		group.Pool = h.allocation(group)
	}
	return group
}

// allocation guesses the pool of ranks whose launcher's own mask says nothing. Slurm leaves
// ranks unbound by giving each the whole allocation, and may keep bound ones in a cpuset.
func (h *History) allocation(group Group) affinity.Set {
	ranks, cpuset := group.Members, group.Pool
	if h.mode == trace.Copies {
		cpuset = h.cpuset
	}
	given := func(m Member) affinity.Set { return m.Processes[0].Intent.Mask }
	shared := given(ranks[0])
	switch {
	case len(ranks) == 1:
	case shared.Len() >= len(ranks) && !slices.ContainsFunc(ranks, func(m Member) bool { return given(m) != shared }):
		return shared
	case !slices.ContainsFunc(ranks, func(m Member) bool { return !given(m).SubsetOf(cpuset) }):
		return cpuset
	}
	return h.Online
}

func (h *History) processGroup(tops ...*Process) Group {
	var group Group
	for _, top := range tops {
		if !top.execed && !top.notable() {
			continue // the Go runtime tries out a fork before its first real one
		}
		family := top.family()
		h.settle(family)
		main := top.principal()
		for _, p := range family {
			if p == main || p.notable() && !isLauncher(p.Name) {
				group.Members = append(group.Members, Member{Main: p, Processes: []*Process{p}, Start: p.Start, End: p.End})
				group.Pool = group.Pool.Union(p.Intent.Pool)
			}
		}
	}
	return group
}

func (h *History) noteIfBarren(p *Process) {
	if h.mode == trace.Watch || p.host || !p.execed || p.launched || !launcher.IsCommand(stem(p.Name)) || slices.Contains(h.Barren, p.Name) {
		return
	}
	// mpiexec runs srun to reach the other nodes.
	for above := p.parent; above != h.root; above = above.parent {
		if isLauncher(above.Name) && !above.host {
			return
		}
	}
	h.Barren = remark(h.Barren, p.Name)
}
