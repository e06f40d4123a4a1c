package history

import (
	"slices"
	"time"
)

const (
	// maxKept bounds the ended threads, and the ended children, that one process holds.
	maxKept = 4096
	// recentThreads stay whatever they did, since a call on them may still be in flight.
	recentThreads = 32
	// briefLife is too short for an uneventful process to be the program that a wrapper was for.
	briefLife = 50 * time.Millisecond
)

func (h *History) endThread(t *Thread, now time.Duration) {
	p := t.process
	t.End, t.Ended = max(now, t.Start), true
	delete(p.live, t)
	p.finished = append(p.finished, t)
	if i := len(p.finished) - 1 - recentThreads; i >= 0 {
		old := p.finished[i]
		matters := old.hasChanges() || old.Busy()
		if matters && i >= maxKept {
			h.LeftOut++
		}
		if !matters || i >= maxKept {
			p.finished = slices.Delete(p.finished, i, i+1)
			h.unlistThread(old)
		}
	}
	if len(p.live) == 0 {
		h.endProcess(p, t.End)
	}
}

func (h *History) endProcess(p *Process, now time.Duration) {
	p.End, p.ended = now, true
	h.noteIfWithoutRanks(p)
	if h.Mode == Watch && h.endInWatch(p) {
		return
	}
	if p.startsJobs || p.parent.startsJobs || p.rank != nil || p.alias != nil || p.hasRanks() {
		return
	}
	mayBeMainProgram := p.execed && p.parent.isWrapper() && p.End-p.Start > briefLife && p.parent.keptChildren < recentThreads
	if !mayBeMainProgram && !p.worthJudging() || !h.keep(p) {
		h.forget(p)
	}
}

// keep reports whether p's parent has room for one more ended child.
func (h *History) keep(p *Process) bool {
	if p.parent.keptChildren < maxKept {
		p.parent.keptChildren++
		return true
	}
	if p.rank != nil || p.anyThread((*Thread).hasChanges) {
		h.LeftOut++
	}
	return false
}

func (p *Process) hasRanks() bool { return p.anyRank(func(*Process) bool { return true }) }

// anyRank reports whether a child that is a rank matches.
func (p *Process) anyRank(is func(*Process) bool) bool {
	for child := range p.children {
		if child.rank != nil && is(child) {
			return true
		}
	}
	return false
}

// forget removes one process. Its parent adopts its children.
func (h *History) forget(p *Process) {
	if _, held := p.parent.children[p]; !held {
		return
	}
	delete(p.parent.children, p)
	for _, child := range p.sortedChildren() {
		child.parent, p.parent.children[child] = p.parent, struct{}{}
		if child.ended && child.rank == nil && !child.hasRanks() && !h.keep(child) {
			h.forgetEnded(child)
		}
	}
	clear(p.children)
	if h.processes[p.PID] == p {
		delete(h.processes, p.PID)
	}
	for _, t := range p.Threads() {
		h.unlistThread(t)
	}
}

// forgetEnded removes what has ended of p's family, but for a launcher whose ranks are yet to be reported.
func (h *History) forgetEnded(p *Process) {
	for _, member := range slices.Backward(p.family()) {
		if member.ended && !member.hasRanks() {
			h.forget(member)
		}
	}
}

func (h *History) unlistThread(t *Thread) {
	if h.threads[t.TID] == t {
		delete(h.threads, t.TID)
	}
}
