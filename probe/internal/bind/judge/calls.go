package judge

// This file has the rules that blame one change to one thread.

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/rules"
)

func (j *judge) callFailed(m *member) {
	m.eachThread(func(_ *history.Process, t *history.Thread, _ bool) {
		for _, c := range t.Failed {
			if c.Foreign {
				continue // that is the other process's trouble
			}
			if j.Blind && c.Asked.Len() == 1 && c.Time > m.Main.Intent.Since {
				continue // it may be part of a sweep whose end was lost
			}
			m.explained = true
			why, fix := j.whyFailed(c)
			summary := fmt.Sprintf("%s could not bind {who}: %s.", j.culprit(c), why)
			j.blameChange(fault{rules.BindCallFailed, probe.Fail, summary, fix}, m, c)
		}
	})
}

func (j *judge) whyFailed(c *history.Change) (why string, fix []string) {
	switch {
	case c.Errno == unix.EINVAL && c.Asked.IsZero():
		return "it asked for an empty set of CPUs", []string{"# Check how " + j.culprit(c) + " works out its CPUs. It may assume a larger node."}
	case c.Errno == unix.EINVAL:
		why, fix = j.whyDenied(c.Asked, c)
		return "the CPUs it asked for are " + why, fix
	case c.Errno == unix.ESRCH:
		return "the thread it named does not exist",
			[]string{"# The thread has ended, or its ID is from another pid namespace. Bind a thread as it is created, with pthread_attr_setaffinity_np."}
	case c.Errno == unix.EPERM:
		return "it was not permitted", []string{"# Bind as the user that owns the process, or with CAP_SYS_NICE."}
	}
	return "the kernel answered " + errnoName(c.Errno), []string{"# See sched_setaffinity(2) for this error."}
}

// whyDenied says why the kernel withheld those CPUs.
func (j *judge) whyDenied(denied affinity.Set, c *history.Change) (why string, fix []string) {
	online := j.Topology.Online.Minus(j.WentOffline)
	switch {
	case denied.Overlaps(online):
		advice := "# Ask only for CPUs inside the job's cpuset"
		if !c.WasBound {
			advice += " (it started on " + c.From.String() + ")"
		}
		return "outside the job's cpuset", []string{advice + ", or ask the scheduler or the container runtime for more."}
	case denied.Overlaps(j.Topology.Offline.Union(j.WentOffline)):
		return "offline", []string{"# Ask only for the online " + cpus(online) + ", or bring the others back with chcpu -e."}
	}
	return "not on this node", []string{"# Ask only for this node's " + cpus(online) + "."}
}

func (j *judge) narrowed(m *member) {
	m.eachThread(func(p *history.Process, t *history.Thread, matters bool) {
		c := t.Narrowed
		if c == nil || c.To != t.Mask() && c.To != p.Intent.Mask {
			return
		}
		severity := probe.Info
		if (matters || c.Time <= m.Main.Intent.Since) && !j.asksForNodes(c) {
			severity, m.explained = probe.Warn, true
		}
		why, fix := j.whyDenied(c.Asked.Minus(c.To), c)
		summary := fmt.Sprintf("{who} silently got fewer CPUs than %s asked for: the rest are %s.", j.culprit(c), why)
		j.blameChange(fault{rules.BindNarrowed, severity, summary, fix}, m, c)
	})
}

// asksForNodes recognises numactl --cpunodebind, which means whatever is allowed on those NUMA nodes.
func (j *judge) asksForNodes(c *history.Change) bool {
	// Where the caller could not be named, the program's name has to do.
	return (strings.HasPrefix(c.Library, "libnuma.") || c.By.Name == "numactl") && len(j.Topology.Nodes) > 0 &&
		c.Asked.SubsetOf(j.Topology.Online) &&
		!slices.ContainsFunc(j.Topology.Nodes, func(n affinity.Node) bool { return n.CPUs.Overlaps(c.Asked) && !n.CPUs.SubsetOf(c.Asked) })
}

func (j *judge) overridden(m *member) {
	m.eachThread(func(p *history.Process, t *history.Thread, matters bool) {
		c := j.escape(p, t)
		switch {
		case c == nil:
			j.longExcursions(m, p, t)
		case matters:
			m.explained = true
			summary := j.culprit(c) + " undid the binding of {who}."
			if c.Cause != history.ByCall {
				summary = capital(summary)
			}
			f := j.blameChange(fault{rules.BindOverridden, probe.Fail, summary, j.stopCulprit(c)}, m, c)
			if hitEndedThread(c) && j.Topology.Online.SubsetOf(c.Asked) {
				f.remark("The call was probably meant for a thread that the caller had just created and that had already ended. " +
					"pthread_setaffinity_np then binds the caller instead, and reports success.")
			}
		case c.Target.TID != m.Main.PID:
			summary := j.culprit(c) + " let idle helper threads of {who} leave the binding. That is harmless while they stay idle."
			j.blameChange(fault{rules.BindOverridden, probe.Info, summary, nil}, m, c)
		}
	})
}

// escape returns the call that took the thread outside its process's CPUs for good, if one did.
func (j *judge) escape(p *history.Process, t *history.Thread) *history.Change {
	if t.Undone != nil && t.Undone.To == t.Mask() {
		return t.Undone
	}
	if t.Mask().SubsetOf(p.Intent.Mask) {
		return nil
	}
	var first *history.Change
	for _, c := range slices.Backward(t.Lineage()) {
		if c.Time <= p.Intent.Since || c.To.SubsetOf(p.Intent.Mask) {
			break
		}
		first = c
	}
	if first == nil || first.Cause == history.ByCall || first.Cause == history.Unexplained && j.Blind && !j.isHotplug(first) {
		return first
	}
	return nil
}

// hitEndedThread allows for the kernel telling libc of a thread's end a little before it tells us.
func hitEndedThread(c *history.Change) bool {
	return c.Sibling != nil && c.Sibling.Ended && c.Sibling.End < c.Time+100*time.Millisecond && c.Time-c.Sibling.Start < 5*time.Second
}

func (j *judge) longExcursions(m *member, p *history.Process, t *history.Thread) {
	for _, stay := range t.Stays {
		if stay.Time > p.Intent.Since && !stay.To.SubsetOf(p.Intent.Mask) && !stay.Foreign {
			summary := j.culprit(stay.Change) + " took {who} outside the binding for a while."
			j.blame(fault{rules.BindOverridden, probe.Info, summary, nil}, m).addf("%s, at %.2f s: %s, for %.1f s.",
				capital(m.subject()), j.seconds(stay.Time), j.describeChange(m, stay.Change), stay.Length.Seconds())
		}
	}
}

func (j *judge) outsideChange(m *member) {
	// One edit changes every thread, and is told once.
	type move struct{ from, to affinity.Set }
	told := map[move]bool{}
	tell := func(t *history.Thread) {
		for _, c := range t.Outside {
			if told[move{c.From, c.To}] || c.Cause == history.Unexplained && j.Blind && !j.isHotplug(c) {
				continue
			}
			told[move{c.From, c.To}] = true
			with := j.outsideFault(c)
			if j.isHotplug(c) && !m.bound && j.isWhole(m.Main.Intent.Mask, m.group.Pool) {
				with.severity, with.fix = probe.Info, nil
			}
			m.explained = true
			j.blameChange(with, m, c)
		}
	}
	tell(m.Main.Main)
	m.eachThread(func(_ *history.Process, t *history.Thread, matters bool) {
		if matters {
			tell(t)
		}
	})
}

func (j *judge) outsideFault(c *history.Change) fault {
	with := fault{rule: rules.BindOutsideChange, severity: probe.Warn}
	switch {
	case c.Cause == history.ByCall:
		with.summary = c.By.Name + ", which is no part of the job, changed the CPUs of {who}."
		with.fix = []string{"# Find out what runs " + c.By.Name + " on this node, and keep it off running jobs."}
	case c.Cause == history.ByMove:
		with.summary = "A move to another cgroup changed the CPUs of {who}."
		with.fix = []string{"# Put the job into its cgroup before it is bound. Before Linux 6.2 a move wipes the binding."}
	case j.isHotplug(c):
		with.summary = "CPU hotplug changed the CPUs of {who} in mid-run."
		if !j.WentOffline.IsZero() {
			with.summary = capital(cpus(j.WentOffline)) + " went offline under {who}."
		}
		with.fix = []string{"# See the kernel log for why. Then restart the job: not every kernel restores a binding when the CPU returns."}
	default:
		with.summary = "The CPUs of {who} changed in mid-run with no call, as they do when a cpuset is edited."
		with.fix = []string{"# Find what writes the job's cpuset.cpus (systemd, the kubelet's CPU manager, tuned), and keep it off running jobs."}
	}
	return with
}
