package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/launcher"
)

// Intent is the mask that a process was meant to keep to. Children inherit it.
type Intent struct {
	Mask affinity.Set
	// Since is when the process was given it. Later changes are the job's own doing.
	Since time.Duration
	// Available is what the process would have had if nothing had bound it.
	Available affinity.Set
	// By is the process that was bound, if a tool such as taskset did it.
	By int
}

// Rank is what a launcher said of a process, and gave it.
type Rank struct {
	Number   int
	launcher *launcher.Launcher
	// Called is set when the launcher made a successful call for it, even one that changed nothing.
	Called bool
}

// Process is a process and its threads. Those of its ended threads and children that
// cannot matter to a verdict are left out.
type Process struct {
	PID        int
	Name       string
	Start, End time.Duration
	Main       *Thread
	Intent     Intent
	Devices    []affinity.Device
	Starvation
	// Found is set if the process's start was not seen.
	Found bool

	serial   int
	program  string
	parent   *Process
	children map[*Process]struct{}
	live     map[*Thread]struct{}
	finished []*Thread
	// keptChildren counts the ended children that are still held.
	keptChildren int

	variables map[string]int
	rank      *Rank
	// alias is set when a wrapper passed its own rank on under another variable.
	alias    *Rank
	lastMove *Change

	startsJobs, predatesWatch, execed, ended bool
	// launched is set when a rank has started below the process.
	launched bool
}

// Threads returns the process's threads, the main one first.
func (p *Process) Threads() []*Thread {
	threads := slices.AppendSeq(slices.Clone(p.finished), maps.Keys(p.live))
	threads = slices.DeleteFunc(threads, func(t *Thread) bool { return t == p.Main })
	slices.SortFunc(threads, func(a, b *Thread) int { return cmp.Or(cmp.Compare(a.Start, b.Start), a.TID-b.TID) })
	return append([]*Thread{p.Main}, threads...)
}

func (p *Process) sortedChildren() []*Process {
	return slices.SortedFunc(maps.Keys(p.children), func(a, b *Process) int { return a.serial - b.serial })
}

// family returns p and its descendants, less the ranks below it.
func (p *Process) family() []*Process {
	family := []*Process{p}
	for i := 0; i < len(family); i++ {
		family = append(family, lists.Filter(family[i].sortedChildren(), func(child *Process) bool { return child.rank == nil })...)
	}
	return family
}

// rankRoot returns the process that began the rank that p belongs to, if it belongs to one.
func (p *Process) rankRoot() *Process {
	for p != nil && p.rank == nil {
		p = p.parent
	}
	return p
}

func (p *Process) descendsFrom(ancestor *Process) bool {
	for p != nil && p != ancestor {
		p = p.parent
	}
	return p != nil
}

func (p *Process) anyThread(is func(*Thread) bool) bool { return slices.ContainsFunc(p.Threads(), is) }

// worthJudging reports whether the process has anything that a rule could judge.
func (p *Process) worthJudging() bool {
	return len(p.Devices) > 0 || p.Bytes() >= LeastMemory || p.anyThread((*Thread).hasChanges) || p.anyThread((*Thread).Busy)
}

// confine follows an unbound process into the cpuset that it was started in.
func (p *Process) confine(move *Change) {
	if p.Intent.Mask == move.From {
		p.Intent = Intent{Mask: move.To, Since: move.Time, Available: move.To}
	}
}

// exec takes note of a new program, which may begin a rank or follow a binding.
func (p *Process) exec(e *affinity.Event) {
	last, wasForked := p.Main.exec(e.Time), !p.execed
	rank := newRank(p.variables, e.Ranks)
	p.Name, p.program, p.variables, p.execed = e.Name, e.Program, e.Ranks, true

	if rank != nil {
		rank.Called = p.Main.Called
		if p.becomeRank(rank) {
			p.Intent = Intent{Mask: p.Main.Mask(), Since: e.Time, Available: p.Main.base}
			p.Main.Outside = slices.DeleteFunc(p.Main.Outside, func(c *Change) bool { return !c.WasBound || c.Cause == ByCall })
			return
		}
	}
	// A tool or a parent binds the program that it is about to start. It may narrow an earlier
	// binding of the same rank or process, but to widen one is to override it.
	if last == nil || last.Cause != ByCall || !wasForked && !isBindingTool(last.By.Name) {
		return
	}
	if last.To.SubsetOf(p.Intent.Mask) || p.rankRoot() == nil && p.Intent.By != p.PID {
		p.Intent = Intent{Mask: last.To, Since: e.Time, Available: p.Intent.Available.Union(last.To), By: p.PID}
	}
}

// newRank returns the rank that the new variables give, unless they were only inherited.
// A batch script, for one, hands SLURM_PROCID=0 to all that it runs.
func newRank(old, now map[string]int) *Rank {
	for name, l := range launcher.RankVariables {
		number, isSet := now[name]
		if before, wasSet := old[name]; !isSet || wasSet && before == number {
			continue
		}
		if global, ok := now[l.Rank]; ok && name == l.LocalRank {
			number = global
		}
		return &Rank{Number: number, launcher: l}
	}
	return nil
}

// becomeRank reports whether p begins a rank. It does not if it only renames the one that it is in.
func (p *Process) becomeRank(rank *Rank) bool {
	outer := p.rankRoot()
	switch {
	case outer == p:
		p.rank.Number = rank.Number
		return false
	case outer != nil && outer.rank.Number == rank.Number && p.parent.isWrapper() && !p.parent.launched:
		p.alias = rank
		return false
	}
	p.rank = rank
	if outer != nil && !p.parent.launched {
		// The wrapper turns out to be a launcher, so its first child was a rank as well.
		for sibling := range p.parent.children {
			if sibling.alias != nil {
				sibling.rank, sibling.Intent.Available = sibling.alias, sibling.Main.base
			}
		}
	}
	for above := p.parent; above != nil && !above.launched; above = above.parent {
		above.launched = true
	}
	return true
}

// mainProgram looks through shells and other wrappers for the program that they run.
func (p *Process) mainProgram() *Process {
	for p.isWrapper() {
		var best *Process
		for _, child := range p.sortedChildren() {
			if child.rank == nil && (child.execed || len(child.children) > 0) && (best == nil || child.weight() > best.weight()) {
				best = child
			}
		}
		if best == nil {
			break
		}
		p = best
	}
	return p
}

// weight favours the program that worked hardest, and among idle ones the longest-lived.
func (p *Process) weight() time.Duration {
	weight := (p.End - p.Start) / 10
	for _, member := range p.family() {
		for _, t := range member.Threads() {
			weight += t.Ran
		}
	}
	return weight
}
