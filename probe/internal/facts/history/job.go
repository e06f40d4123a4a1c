package history

import (
	"cmp"
	"slices"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/launcher"
)

// launcherPause is how long a living launcher may be without ranks before its job counts as over.
const launcherPause = time.Second

// Job is what one verdict is about: ranks, or where there are none, processes.
type Job struct {
	Start  time.Duration
	Groups []Group
	// WentOffline holds the CPUs that were switched off during the trace, and were off for some of the job.
	WentOffline affinity.Set
	// LostEvents is set if events were lost while the job ran.
	LostEvents bool
}

// Group is the ranks of one launcher on this node in order of rank, or the processes of a job without ranks.
type Group struct {
	// Launcher is nil for processes.
	Launcher *launcher.Launcher
	// Together is set when the members were started to run side by side, however short their lives were.
	Together bool
	// Available is the CPUs that the members would have had unbound.
	Available affinity.Set
	Members   []Member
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

type idleLauncher struct {
	*Process
	since time.Duration
}

// Finish ends the jobs that are not yet over. Outside a watch, that is one job with everything.
func (h *History) Finish() {
	defer h.handOverJobs()
	h.CutShort = h.lastKind != affinity.End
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
			p.End = max(h.Now, p.Start)
			h.noteIfWithoutRanks(p)
		}
	}
	if h.Mode == Watch {
		for _, parent := range launchers {
			h.endGroup(h.rankGroup(parent))
		}
		for _, top := range tops {
			h.endJobWithoutRanks(top)
		}
		return
	}

	var groups []Group
	if h.Mode == Copies {
		groups = append(groups, h.rankGroup(lists.Filter(launchers, func(p *Process) bool { return p.startsJobs })...))
		launchers = slices.DeleteFunc(launchers, func(p *Process) bool { return p.startsJobs })
	}
	groups = append(groups, lists.Map(launchers, func(parent *Process) Group { return h.rankGroup(parent) })...)
	groups = slices.DeleteFunc(groups, func(g Group) bool { return len(g.Members) == 0 })
	if len(groups) == 0 {
		groups = []Group{h.processGroup(tops...)}
		if members := groups[0].Members; len(members) == 1 && isClient(members[0].Main.Name) {
			h.WithoutRanks = appendBounded(h.WithoutRanks, members[0].Main.Name)
		}
	}
	h.endJob(h.Start, groups...)
}

func (h *History) endJob(start time.Duration, groups ...Group) {
	var offline []int
	for cpu, until := range h.lastOffline {
		if until >= start {
			offline = append(offline, cpu)
		}
	}
	h.done = append(h.done, &Job{start, groups, affinity.Of(offline...), h.Lost > 0 && h.lastLoss >= start})
}

// outsideJobs reports whether p starts jobs without being part of them.
func (h *History) outsideJobs(p *Process) bool {
	if p.startsJobs || h.Mode != Watch {
		return p.startsJobs
	}
	return p.rankRoot() == nil && (p.predatesWatch || p.Intent.By == 0 && (p.isWrapper() || p.isDaemon()) && h.outsideJobs(p.parent))
}

// isTop reports whether p is the first process of a job that has no ranks.
func (h *History) isTop(p *Process) bool {
	return p.rank == nil && !h.outsideJobs(p) && h.outsideJobs(p.parent)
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
		h.endJobWithoutRanks(p)
		h.forgetEnded(p)
	case h.outsideJobs(p):
		h.forgetEnded(p)
	default:
		return false
	}
	return true
}

func (p *Process) hasLiveRanks() bool {
	return p.anyRank(func(rank *Process) bool { return !rank.ended })
}

// awaitMoreRanks notes a launcher that has run out of ranks. One that starts short ranks without
// a pause keeps its place, so that they are reported in batches and do not pile up.
func (h *History) awaitMoreRanks(parent *Process) {
	if !parent.hasLiveRanks() && !slices.ContainsFunc(h.waiting, func(q idleLauncher) bool { return q.Process == parent }) {
		h.waiting = append(h.waiting, idleLauncher{parent, h.Now})
	}
}

func (h *History) closeIdleLaunchers() {
	h.waiting = slices.DeleteFunc(h.waiting, func(q idleLauncher) bool {
		if !q.ended && h.Now-q.since < launcherPause {
			return false
		}
		if q.hasLiveRanks() {
			return true
		}
		h.endGroup(h.rankGroup(q.Process))
		for _, child := range q.sortedChildren() {
			if child.rank != nil {
				child.rank = nil
				h.forgetEnded(child)
			}
		}
		q.keptChildren = 0
		if q.ended && q.rank == nil {
			h.forgetEnded(q.Process)
		}
		return true
	})
}

func (h *History) endGroup(group Group) {
	if len(group.Members) == 0 {
		return
	}
	first := slices.MinFunc(group.Members, func(a, b Member) int { return cmp.Compare(a.Start, b.Start) })
	h.endJob(first.Start, group)
}

// endJobWithoutRanks passes over the many commands on a node that nothing ever bound.
func (h *History) endJobWithoutRanks(top *Process) {
	if top.launched || isLauncher(top.Name) {
		return
	}
	group := h.processGroup(top)
	wasBound := func(m Member) bool { return m.Main.anyThread((*Thread).hasChanges) || m.Main.busyInCpuset(h.Online) }
	if slices.ContainsFunc(group.Members, wasBound) {
		h.endGroup(group)
	}
}

func (p *Process) busyInCpuset(online affinity.Set) bool {
	return p.End-p.Start > startupTime && p.anyThread(func(t *Thread) bool { return t.Busy() && !online.SubsetOf(t.Mask()) })
}

func (h *History) settle(processes []*Process) {
	for _, p := range processes {
		if !p.ended {
			p.End = max(h.Now, p.Start)
		}
		for _, t := range p.Threads() {
			t.settle(h.Now)
		}
	}
}

// rankGroup gathers the ranks whose parents are the given processes.
func (h *History) rankGroup(launchers ...*Process) Group {
	var group Group
	for _, parent := range launchers {
		group.Together = h.Mode == Copies && parent.startsJobs || isLauncher(parent.Name)
		for _, p := range parent.sortedChildren() {
			if p.rank == nil || p.launched {
				continue
			}
			family := p.family()
			h.settle(family)
			if main := p.mainProgram(); !isLauncher(main.Name) {
				group.Members = append(group.Members, Member{p.rank, main, family, p.Start, p.End})
				group.Launcher, group.Available = p.startedBy(), group.Available.Union(p.Intent.Available)
			}
		}
	}
	slices.SortStableFunc(group.Members, func(a, b Member) int { return a.Rank.Number - b.Rank.Number })
	if len(group.Members) > 0 && (group.Launcher == launcher.Slurm || h.Mode == Copies && launchers[0].startsJobs) {
		group.Available = h.allocation(group)
	}
	return group
}

// startedBy returns a rank's launcher. Slurm sets the variables of others too.
func (p *Process) startedBy() *launcher.Launcher {
	_, underSlurm := p.variables[launcher.Slurm.Rank]
	if launcher.OfDaemon(p.parent.Name) == launcher.Slurm || underSlurm && p.parent.startsJobs && p.rank.launcher != launcher.OpenMPI {
		return launcher.Slurm
	}
	return p.rank.launcher
}

// allocation guesses the CPUs available to ranks whose launcher's own mask says nothing. Slurm leaves
// ranks unbound by giving each the whole allocation, and may keep bound ones in a cpuset.
func (h *History) allocation(group Group) affinity.Set {
	ranks, cpuset := group.Members, group.Available
	if h.Mode == Copies {
		cpuset = h.Cpuset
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
		if !top.execed && !top.worthJudging() {
			continue // the Go runtime tries out a fork before its first real one
		}
		family := top.family()
		h.settle(family)
		main := top.mainProgram()
		for _, p := range family {
			if p == main || p.worthJudging() && !isLauncher(p.Name) {
				group.Members = append(group.Members, Member{Main: p, Processes: []*Process{p}, Start: p.Start, End: p.End})
				group.Available = group.Available.Union(p.Intent.Available)
			}
		}
	}
	return group
}

func (h *History) noteIfWithoutRanks(p *Process) {
	startedNone := p.execed && !p.startsJobs && !p.launched && launcher.IsCommand(stem(p.Name))
	if h.Mode == Watch || !startedNone || slices.Contains(h.WithoutRanks, p.Name) {
		return
	}
	// mpiexec runs srun to reach the other nodes.
	for above := p.parent; above != h.root; above = above.parent {
		if isLauncher(above.Name) && !above.startsJobs {
			return
		}
	}
	h.WithoutRanks = appendBounded(h.WithoutRanks, p.Name)
}
