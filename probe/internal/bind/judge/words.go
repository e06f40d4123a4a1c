package judge

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/history"
)

const maxTimeline = 10

func (j *judge) seconds(t time.Duration) float64 {
	return math.Round(max(t-j.Start, 0).Seconds()*1e4) / 1e4
}

// cpus returns "CPU 3" or "CPUs 0-3".
func cpus(set affinity.Set) string {
	switch set.Len() {
	case 0:
		return "no CPU"
	case 1:
		return "CPU " + set.String()
	}
	return "CPUs " + set.String()
}

// culprit is the shortest name for whoever made a change.
func (j *judge) culprit(c *history.Change) string {
	switch {
	case c.Cause == history.ByMove:
		return "a cgroup move"
	case c.Cause == history.ByCall:
		return cmp.Or(c.Via, c.Library, c.By.Name, "an unknown caller")
	case j.isHotplug(c):
		return "CPU hotplug"
	case j.Blind:
		return "an unseen caller"
	}
	return "a cpuset edit"
}

// isHotplug reports whether the change took away CPUs that went offline, or gave them back.
func (j *judge) isHotplug(c *history.Change) bool {
	lost, gained := c.From.Minus(c.To), c.To.Minus(c.From)
	cameOnline := !gained.IsZero() && !gained.Overlaps(j.Topology.Online.Minus(j.WentOffline))
	return c.Cause == history.Unexplained && (!lost.IsZero() && lost.SubsetOf(j.WentOffline) || cameOnline || c.To.SubsetOf(j.WentOffline))
}

func caller(c *history.Change) string {
	name := cmp.Or(c.Library, c.By.Name, "an unknown caller")
	if c.Via != "" {
		name += " (probably for " + c.Via + ")"
	}
	if c.Foreign && c.By.PID != 0 {
		name += fmt.Sprintf(" in process %d", c.By.PID)
	}
	return name
}

func (m *member) threadName(t affinity.Task) string {
	switch t.TID {
	case m.Main.PID:
		return "the main thread"
	case t.PID:
		return fmt.Sprintf("process %d (%s)", t.PID, t.Name)
	}
	return fmt.Sprintf("thread %d", t.TID)
}

// describeChange returns, for one, "libfoo.so set the main thread from 0-15 to 0-255".
func (j *judge) describeChange(m *member, c *history.Change) string {
	thread := m.threadName(c.Target)
	switch {
	case c.Cause == history.ByMove:
		return fmt.Sprintf("%s moved %s into cgroup %s, from %s to %s", cmp.Or(c.By.Name, "something"), thread, c.Cgroup, c.From, c.To)
	case c.Cause == history.Unexplained:
		return fmt.Sprintf("%s took %s from %s to %s", j.culprit(c), thread, c.From, c.To)
	case c.Missing != 0:
		return fmt.Sprintf("%s asked for %s for thread %d, which does not exist (ESRCH)", caller(c), cpus(c.Asked), c.Missing)
	case c.Errno != 0:
		return fmt.Sprintf("%s asked for %s and got %s, so %s stayed on %s", caller(c), cpus(c.Asked), errnoName(c.Errno), thread, c.From)
	case !c.Asked.SubsetOf(c.To) && !j.Topology.Online.SubsetOf(c.Asked):
		return fmt.Sprintf("%s asked for %s for %s, and got only %s", caller(c), cpus(c.Asked), thread, c.To)
	}
	return fmt.Sprintf("%s set %s from %s to %s", caller(c), thread, c.From, c.To)
}

func errnoName(errno unix.Errno) string {
	return cmp.Or(unix.ErrnoName(errno), fmt.Sprintf("error %d", uint(errno)))
}

func lastChange(t *history.Thread) *history.Change {
	if lineage := t.Lineage(); len(lineage) > 0 {
		return lineage[len(lineage)-1]
	}
	return nil
}

func (j *judge) describeMember(m *member) probe.Rank {
	rank := probe.Rank{
		PID: m.Main.PID, Name: m.Main.Name, Job: m.launch + 1,
		Intended: m.intended.String(), Settled: m.settled.String(), Bound: m.bound,
	}
	if m.Rank != nil {
		rank.Rank = new(m.Rank.Number)
	}
	if c := lastChange(m.Main.Main); c != nil {
		rank.SetBy = j.culprit(c)
	}
	for _, device := range m.devices() {
		rank.Devices = append(rank.Devices, device.Name)
	}
	if m.faulty {
		rank.Timeline = j.timeline(m)
	}
	return rank
}

// timeline holds the start, the changes that findings blame, and the main thread's lasting changes.
func (j *judge) timeline(m *member) []probe.MaskChange {
	changes := slices.Clone(m.blamed[:min(len(m.blamed), maxTimeline/2)])
	for _, c := range slices.Backward(m.Main.Main.Lineage()) {
		if len(changes) < maxTimeline && !slices.Contains(changes, c) {
			changes = append(changes, c)
		}
	}
	intent := m.Main.Intent
	type step struct {
		at time.Duration
		probe.MaskChange
	}
	began := "started on "
	if m.Main.Found {
		began = "was first seen on "
	}
	steps := []step{{intent.Since, probe.MaskChange{TID: m.Main.PID, To: intent.Mask.String(), Text: began + intent.Mask.String()}}}
	for _, c := range changes {
		steps = append(steps, step{c.Time, probe.MaskChange{
			TID: c.Target.TID, From: c.From.String(), To: c.To.String(), Library: c.Library, Text: j.describeChange(m, c),
		}})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	timeline := make([]probe.MaskChange, len(steps))
	for i, s := range steps {
		timeline[i] = s.MaskChange
		timeline[i].Seconds = j.seconds(s.at)
	}
	return timeline
}
