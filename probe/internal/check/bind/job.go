// Package bindcheck judges the history of a job's CPU masks. It goes by each thread's settled mask: an excursion
// that comes back to where it began, such as hwloc's sweep, counts for nothing.
package bindcheck

import (
	"fmt"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
)

// Job holds the checks of one job. Their order matters: a member whose place one of them has explained is not blamed again.
var Job = &check.Group[*View]{Needs: []check.Need{check.NeedTracedJob}, View: newView, Merge: (*View).merge}

// View is a job, with what the checks work out about its members.
type View struct {
	*check.Pass
	*history.Job
	Topology affinity.Topology
	// callsUnseen is set when calls may have gone unseen, so that a change without one proves nothing.
	callsUnseen bool
	members     []*member
	// pids holds their processes, once a check has asked.
	pids map[int]bool
	// position has the findings about single members go by member, and the rest after those.
	position int
}

// member is a rank or a process.
type member struct {
	history.Member
	group *history.Group
	// subject names it as findings do.
	subject string
	// launch counts the job's groups from 0, and index its members.
	launch, index               int
	intended, settled, expected affinity.Set
	devices                     []affinity.Device
	bound                       bool
	// explained is set once a finding says why the member is not where it should be.
	explained bool
	// overlaps is set once it has been warned about for sharing CPUs, and faulty for any warning or failure.
	overlaps, faulty bool
	blamed           []*history.Change
}

func newView(pass *check.Pass) *View {
	v := &View{Pass: pass, Job: pass.TracedJob, Topology: pass.Trace.Topology, callsUnseen: whyCallsUnseen(pass.Facts) != ""}
	for launch := range v.Groups {
		v.members = append(v.members, v.newMembers(launch)...)
	}
	v.position = len(v.members)
	return v
}

func (v *View) newMembers(launch int) (members []*member) {
	group, anyBound := &v.Groups[launch], false
	for i, from := range group.Members {
		m := &member{Member: from, group: group, subject: fmt.Sprint("process ", from.Main.PID), launch: launch, index: len(v.members) + i}
		if m.Rank != nil {
			m.subject = fmt.Sprint("rank ", m.Rank.Number)
		}
		for _, p := range m.Processes {
			m.devices = lists.AddNew(m.devices, p.Devices...)
		}
		m.settled, m.intended = settledMask(m.Main), m.intendedMask()
		m.bound = !v.isWhole(m.settled, group.Available) && !m.followsCpuset()
		members, anyBound = append(members, m), anyBound || m.bound
	}
	for i, m := range members {
		// Beside bound ranks, one that was expressly given every CPU is bound too.
		m.bound = m.bound || m.Rank != nil && m.Rank.Called && anyBound && m.settled == m.Main.Intent.Mask
		if expect := v.Trace.Expect; len(expect) > 0 && (m.Rank != nil || i == 0) {
			m.expected = expect[i%len(expect)]
			m.intended = m.expected
		}
	}
	return members
}

// eachMember makes a check of a function that judges one member.
func eachMember(judge func(*View, *member)) func(*View) {
	return func(v *View) {
		for _, m := range v.members {
			v.position = m.index
			judge(v, m)
		}
		v.position = len(v.members)
	}
}

// isWhole reports whether mask covers all that is left of the available CPUs.
func (v *View) isWhole(mask, available affinity.Set) bool {
	return available.Minus(v.WentOffline).SubsetOf(mask)
}

// followsCpuset reports whether the member was never bound, and has only been squeezed from outside.
func (m *member) followsCpuset() bool {
	steps := m.Main.Main.Steps()
	if len(steps) == 0 {
		return false
	}
	last := steps[len(steps)-1]
	return last.Cause != history.ByCall && !last.WasBound && m.group.Available.SubsetOf(steps[0].From) && last.To == m.settled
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
func (m *member) intendedMask() affinity.Set {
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

// eachThread visits the member's threads. One matters if it is the main thread or a busy one.
func (m *member) eachThread(visit func(p *history.Process, t *history.Thread, matters bool)) {
	for _, p := range m.Processes {
		for _, t := range p.Threads() {
			visit(p, t, t == m.Main.Main || t.Busy())
		}
	}
}

func inOrder(a, b *member) int { return a.index - b.index }

// isHotplug reports whether the change took away CPUs that went offline, or gave them back.
func (v *View) isHotplug(c *history.Change) bool {
	lost, gained := c.From.Minus(c.To), c.To.Minus(c.From)
	cameOnline := !gained.IsZero() && !gained.Overlaps(v.Topology.Online.Minus(v.WentOffline))
	wentOffline := !lost.IsZero() && lost.SubsetOf(v.WentOffline)
	return c.Cause == history.Unexplained && (wentOffline || cameOnline || c.To.SubsetOf(v.WentOffline))
}

func lastChange(t *history.Thread) *history.Change {
	if steps := t.AllSteps(); len(steps) > 0 {
		return steps[len(steps)-1]
	}
	return nil
}
