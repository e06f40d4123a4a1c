package bindcheck

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
)

const (
	maxEvidence = 6
	maxTimeline = 10
)

// fault starts a finding. Members with the same fault share one, so that 128 ranks with the same library
// make one and not 128. The summary has {who} where their names go.
func fault(rule check.Rule, severity probe.Severity, key, summary string, fix ...string) check.Finding {
	f := rule.Finding(severity, summary)
	f.Key, f.Fix = key, fix
	return f
}

// sighting is one case of a fault.
type sighting struct {
	members  []*member
	evidence []string
	// remark follows the evidence of all cases, however long that is.
	remark string
}

func (s *sighting) addf(format string, args ...any) *sighting {
	s.evidence = append(s.evidence, fmt.Sprintf(format, args...))
	return s
}

// blame reports the fault of some members. The caller adds the evidence.
func (v *View) blame(with check.Finding, members ...*member) *sighting {
	s := &sighting{members: members}
	with.Position, with.Detail = v.position, s
	v.Report(with)
	return s
}

// blameChange reports the fault of a member, with a change as the evidence.
func (v *View) blameChange(with check.Finding, m *member, c *history.Change) *sighting {
	m.blamed = lists.AddNew(m.blamed, c)
	return v.blame(with, m).addf("%s.", v.describeWithTime(m, c))
}

func (v *View) merge(same []check.Finding) check.Finding {
	f := same[0]
	var members []*member
	var remarks []string
	for _, one := range same {
		s, _ := one.Detail.(*sighting)
		members = append(members, s.members...)
		for _, line := range s.evidence {
			if !slices.Contains(f.Evidence[:min(len(f.Evidence), maxEvidence)], line) {
				f.Evidence = append(f.Evidence, line)
			}
		}
		if s.remark != "" {
			remarks = lists.AddNew(remarks, s.remark)
		}
	}
	if n := len(f.Evidence); n > maxEvidence {
		f.Evidence = append(f.Evidence[:maxEvidence-1], fmt.Sprintf("%d more like these.", n-maxEvidence+1))
	}
	members = slices.Compact(slices.SortedFunc(slices.Values(members), inOrder))
	for _, m := range members {
		m.faulty = m.faulty || f.Severity != probe.Info
	}
	who := names(members)
	if strings.HasPrefix(f.Summary, "{who}") {
		who = capital(who)
	}
	f.Summary, f.Subjects = strings.Replace(f.Summary, "{who}", who, 1), subjects(members)
	// A library's name could hold a line break, and so end the comment that it stands in.
	f.Fix = lists.Map(f.Fix, safetext.Terminal)
	return f.WithEvidence(remarks...)
}

// subjects names the members. Those of different launches may have one name.
func subjects(members []*member) []string {
	byName := lists.GroupBy(members, func(m *member) string { return m.subject })
	return lists.Map(byName, func(same []*member) string { return same[0].subject })
}

// names returns "rank 3", "ranks 0 and 1" or "12 ranks".
func names(members []*member) string {
	all, one, many := subjects(members), "rank ", "ranks"
	if members[0].Rank == nil {
		one, many = "process ", "processes"
	}
	switch {
	case len(all) == 1 && len(members) > 1:
		return fmt.Sprintf("the %d instances of %s", len(members), all[0])
	case len(all) == 1:
		return all[0]
	case len(all) <= 4:
		return many + " " + strings.ReplaceAll(prose.List(all), one, "")
	}
	return fmt.Sprint(len(members), " ", many)
}

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func (v *View) seconds(t time.Duration) float64 {
	return math.Round(max(t-v.Start, 0).Seconds()*1e4) / 1e4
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
func (v *View) culprit(c *history.Change) string {
	switch {
	case c.Cause == history.ByMove:
		return "a cgroup move"
	case c.Cause == history.ByCall:
		return cmp.Or(c.Via, c.Library, c.By.Name, "an unknown caller")
	case v.isHotplug(c):
		return "CPU hotplug"
	case v.callsUnseen:
		return "an unseen caller"
	}
	return "a cpuset edit"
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

func (v *View) describeWithTime(m *member, c *history.Change) string {
	return fmt.Sprintf("%s, at %.2f s: %s", capital(m.subject), v.seconds(c.Time), v.describeChange(m, c))
}

// describeChange returns, for one, "libfoo.so set the main thread from 0-15 to 0-255".
func (v *View) describeChange(m *member, c *history.Change) string {
	thread := m.threadName(c.Target)
	switch {
	case c.Cause == history.ByMove:
		return fmt.Sprintf("%s moved %s into cgroup %s, from %s to %s", cmp.Or(c.By.Name, "something"), thread, c.Cgroup, c.From, c.To)
	case c.Cause == history.Unexplained:
		return fmt.Sprintf("%s took %s from %s to %s", v.culprit(c), thread, c.From, c.To)
	case c.Missing != 0:
		return fmt.Sprintf("%s asked for %s for thread %d, which does not exist (ESRCH)", caller(c), cpus(c.Asked), c.Missing)
	case c.Errno != 0:
		return fmt.Sprintf("%s asked for %s and got %s, so %s stayed on %s",
			caller(c), cpus(c.Asked), errnoName(c.Errno), thread, c.From)
	case !c.Asked.SubsetOf(c.To) && !v.Topology.Online.SubsetOf(c.Asked):
		return fmt.Sprintf("%s asked for %s for %s, and got only %s", caller(c), cpus(c.Asked), thread, c.To)
	}
	return fmt.Sprintf("%s set %s from %s to %s", caller(c), thread, c.From, c.To)
}

func errnoName(errno unix.Errno) string {
	return cmp.Or(unix.ErrnoName(errno), fmt.Sprintf("error %d", uint(errno)))
}

// Ranks returns the report's table of the job's members. It has a timeline for those that the checks blamed.
func (v *View) Ranks() []probe.Rank { return lists.Map(v.members, v.describeMember) }

func (v *View) describeMember(m *member) probe.Rank {
	rank := probe.Rank{
		PID: m.Main.PID, Name: m.Main.Name, Intended: m.intended.String(), Settled: m.settled.String(), Bound: m.bound,
		Devices: lists.Map(m.devices, func(d affinity.Device) string { return d.Name }),
	}
	if len(v.Groups) > 1 || v.Trace.Mode == history.Watch {
		rank.Job = v.Trace.Launches - len(v.Groups) + m.launch + 1
	}
	if m.Rank != nil {
		rank.Rank = new(m.Rank.Number)
	}
	if c := lastChange(m.Main.Main); c != nil {
		rank.SetBy = v.culprit(c)
	}
	if m.faulty {
		rank.Timeline = v.timeline(m)
	}
	return rank
}

// timeline holds the start, the changes that findings blame, and the main thread's lasting changes.
func (v *View) timeline(m *member) []probe.MaskChange {
	changes := slices.Clone(m.blamed[:min(len(m.blamed), maxTimeline/2)])
	for _, c := range slices.Backward(m.Main.Main.AllSteps()) {
		if len(changes) < maxTimeline {
			changes = lists.AddNew(changes, c)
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
			TID: c.Target.TID, From: c.From.String(), To: c.To.String(), Library: c.Library, Text: v.describeChange(m, c),
		}})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return lists.Map(steps, func(s step) probe.MaskChange {
		s.Seconds = v.seconds(s.at)
		return s.MaskChange
	})
}
