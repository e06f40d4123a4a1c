// Package judge holds the bind rules. Each is a pure function of a job's history.
package judge

import (
	"fmt"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/history"
)

// Facts are what the rules need to know besides the job.
type Facts struct {
	Topology affinity.Topology
	Expect   []affinity.Set
	// Blind is set when calls may have gone unseen, so that a change without one proves nothing.
	Blind bool
}

// member is a rank or a process, with what the rules have worked out about it.
type member struct {
	history.Member
	group *history.Group
	// launch counts the job's groups from 0, and index its members.
	launch, index     int
	intended, settled affinity.Set
	expected          affinity.Set
	bound             bool
	// explained is set once a finding says why the member is not where it should be.
	explained bool
	// overlaps is set once it has been warned about for sharing CPUs.
	overlaps bool
	faulty   bool
	blamed   []*history.Change
}

type judge struct {
	Facts
	history.Job
	members  []*member
	findings []*finding
}

// Job applies every rule. Its ranks' Job fields count the launches from 1.
func Job(job history.Job, facts Facts) ([]probe.Finding, []probe.Rank) {
	j := &judge{Facts: facts, Job: job}
	groups := make([][]*member, len(job.Groups))
	for i := range job.Groups {
		groups[i] = j.admit(&job.Groups[i], i)
		j.members = append(j.members, groups[i]...)
	}
	for _, m := range j.members {
		j.callFailed(m)
		j.overridden(m)
		j.narrowed(m)
		j.outsideChange(m)
		j.unexpected(m)
		j.onlyMainBound(m)
	}
	for _, group := range groups {
		j.partlyBound(group)
	}
	j.overlap()
	j.sharedCore()
	j.oversubscribed()
	j.farDevice()

	var findings []probe.Finding
	for _, f := range j.findings {
		findings = append(findings, f.finish())
	}
	ranks := make([]probe.Rank, len(j.members))
	for i, m := range j.members {
		ranks[i] = j.describeMember(m)
	}
	return findings, ranks
}

func (j *judge) admit(group *history.Group, launch int) []*member {
	members := make([]*member, len(group.Members))
	anyBound := false
	for i, from := range group.Members {
		m := &member{Member: from, group: group, launch: launch, index: len(j.members) + i}
		m.settled, m.intended = settledMask(m.Main), j.intendedMask(m)
		m.bound = !j.isWhole(m.settled, group.Pool) && !m.followsCpuset()
		anyBound = anyBound || m.bound
		members[i] = m
	}
	for i, m := range members {
		// Beside bound ranks, one that was expressly given every CPU is bound too.
		if m.Rank != nil && m.Rank.Called && anyBound && m.settled == m.Main.Intent.Mask {
			m.bound = true
		}
		if len(j.Expect) > 0 && (m.Rank != nil || i == 0) {
			m.expected = j.Expect[i%len(j.Expect)]
			m.intended = m.expected
		}
	}
	return members
}

// isWhole reports whether mask covers all that is left of the pool.
func (j *judge) isWhole(mask, pool affinity.Set) bool {
	return pool.Minus(j.WentOffline).SubsetOf(mask)
}

// followsCpuset reports whether the member was never bound, and has only been squeezed from outside.
func (m *member) followsCpuset() bool {
	steps := m.Main.Main.Steps()
	if len(steps) == 0 {
		return false
	}
	last := steps[len(steps)-1]
	return last.Cause != history.ByCall && !last.WasBound && m.group.Pool.SubsetOf(steps[0].From) && last.To == m.settled
}

// settledMask leaves out idle helpers, unless they were given a place among the process's own CPUs.
func settledMask(p *history.Process) affinity.Set {
	mask := p.Main.Mask()
	for _, t := range p.Threads() {
		placed := len(t.Steps()) > 0 && t.Mask().Union(p.Main.Mask()).SubsetOf(p.Intent.Mask) && !p.Main.Mask().SubsetOf(t.Mask())
		if placed || t.Busy() {
			mask = mask.Union(t.Mask())
		}
	}
	return mask
}

// intendedMask is what the launcher asked for, which is not always what it got.
func (j *judge) intendedMask(m *member) affinity.Set {
	intent := m.Main.Intent
	for _, p := range []*history.Process{m.Main, m.Processes[0]} {
		for _, failed := range slices.Backward(p.Main.Failed) {
			if failed.Time <= intent.Since && !failed.Asked.IsZero() && failed.To == intent.Mask {
				return failed.Asked
			}
		}
		if c := p.Main.Narrowed; c != nil && c.Time <= intent.Since && c.To == intent.Mask {
			return c.Asked
		}
	}
	if undone := m.Main.Main.Undone; undone != nil && undone.To == m.Main.Main.Mask() {
		return undone.From
	}
	return intent.Mask
}

// subject names the member as findings do.
func (m *member) subject() string {
	if m.Rank == nil {
		return fmt.Sprintf("process %d", m.Main.PID)
	}
	return fmt.Sprintf("rank %d", m.Rank.Number)
}

// eachThread visits the member's threads. One matters if it is the main thread or a busy one.
func (m *member) eachThread(visit func(p *history.Process, t *history.Thread, matters bool)) {
	for _, p := range m.Processes {
		for _, t := range p.Threads() {
			visit(p, t, t == m.Main.Main || t.Busy())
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

func inOrder(a, b *member) int { return a.index - b.index }
