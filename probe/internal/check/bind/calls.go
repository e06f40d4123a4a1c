package bindcheck

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
)

// The rules about calls that did not get what they asked for.
var (
	CallFailed = check.Define(check.Rule{
		Name:  "bind.call-failed",
		Title: "a request to bind failed, and nothing made it good",
		Checks: "Fails if sched_setaffinity returned an error for a thread of the job and no later call made up for it. " +
			"Errors inside a sweep over all CPUs do not count.",
		Why: "Launchers often ignore the error. The rank then keeps the mask that it inherited, usually on top of other ranks.",
		Fix: "Ask only for CPUs that are online and inside the job's cpuset, or ask the scheduler for more CPUs.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{CallFailed}, Order: 10, Run: eachMember((*View).callFailed)})

	Narrowed = check.Define(check.Rule{
		Name:  "bind.narrowed",
		Title: "the kernel gave fewer CPUs than were asked for",
		Checks: "Warns if a lasting call on a main or busy thread succeeded with only part of its request. " +
			"A request for every CPU is exempt, since it means whatever is allowed. " +
			"One for whole NUMA nodes through numactl or libnuma is a remark.",
		Why: "The kernel drops CPUs that are offline or outside the cpuset, and reports success. The threads crowd onto what is left.",
		Fix: "Ask only for CPUs inside the job's cpuset, or ask the scheduler for more CPUs.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{Narrowed}, Order: 30, Run: eachMember((*View).narrowed)})
)

// denial is why the kernel did not give CPUs, as a key and in words.
type denial struct{ key, why, advice string }

func (v *View) callFailed(m *member) {
	m.eachThread(func(_ *history.Process, t *history.Thread, _ bool) {
		for _, c := range t.Failed {
			if c.Foreign {
				continue // that is the other process's trouble
			}
			if v.callsUnseen && c.Asked.Len() == 1 && c.Time > m.Main.Intent.Since {
				continue // it may be part of a sweep whose end was lost
			}
			m.explained = true
			denied, who := v.whyFailed(c), v.culprit(c)
			summary := fmt.Sprintf("%s could not bind {who}: %s.", who, denied.why)
			v.blameChange(fault(CallFailed, probe.Fail, denied.key+" "+who, summary, denied.advice), m, c)
		}
	})
}

func (v *View) whyFailed(c *history.Change) denial {
	switch key := errnoName(c.Errno); {
	case c.Errno == unix.EINVAL && c.Asked.IsZero():
		return denial{key, "it asked for an empty set of CPUs",
			"# Check how " + v.culprit(c) + " works out its CPUs. It may assume a larger node."}
	case c.Errno == unix.EINVAL:
		denied := v.whyDenied(c.Asked, c)
		denied.why = "the CPUs it asked for are " + denied.why
		return denied
	case c.Errno == unix.ESRCH:
		return denial{key, "the thread it named does not exist", "# The thread has ended, or its ID is from another pid namespace. " +
			"Bind a thread as it is created, with pthread_attr_setaffinity_np."}
	case c.Errno == unix.EPERM:
		return denial{key, "it was not permitted", "# Bind as the user that owns the process, or with CAP_SYS_NICE."}
	default:
		return denial{key, "the kernel answered " + key, "# See sched_setaffinity(2) for this error."}
	}
}

// whyDenied says why the kernel withheld those CPUs.
func (v *View) whyDenied(denied affinity.Set, c *history.Change) denial {
	online := v.Topology.Online.Minus(v.WentOffline)
	switch {
	case denied.Overlaps(online):
		advice := "# Ask only for CPUs inside the job's cpuset"
		if !c.WasBound {
			advice += " (it started on " + c.From.String() + ")"
		}
		return denial{"cpuset", "outside the job's cpuset", advice + ", or ask the scheduler or the container runtime for more."}
	case denied.Overlaps(v.Topology.Offline.Union(v.WentOffline)):
		return denial{"offline", "offline", "# Ask only for the online " + cpus(online) + ", or bring the others back with chcpu -e."}
	}
	return denial{"absent", "not on this node", "# Ask only for this node's " + cpus(online) + "."}
}

func (v *View) narrowed(m *member) {
	m.eachThread(func(p *history.Process, t *history.Thread, matters bool) {
		c := t.Narrowed
		if c == nil || c.To != t.Mask() && c.To != p.Intent.Mask {
			return
		}
		severity := probe.Info
		if (matters || c.Time <= m.Main.Intent.Since) && !v.asksForNodes(c) {
			severity, m.explained = probe.Warn, true
		}
		denied, who := v.whyDenied(c.Asked.Minus(c.To), c), v.culprit(c)
		summary := fmt.Sprintf("{who} silently got fewer CPUs than %s asked for: the rest are %s.", who, denied.why)
		v.blameChange(fault(Narrowed, severity, denied.key+" "+who, summary, denied.advice), m, c)
	})
}

// asksForNodes recognises numactl --cpunodebind, which means whatever is allowed on those NUMA nodes.
func (v *View) asksForNodes(c *history.Change) bool {
	split := func(n affinity.Node) bool { return n.CPUs.Overlaps(c.Asked) && !n.CPUs.SubsetOf(c.Asked) }
	// Where the caller could not be named, the program's name has to do.
	return (strings.HasPrefix(c.Library, "libnuma.") || c.By.Name == "numactl") && len(v.Topology.Nodes) > 0 &&
		c.Asked.SubsetOf(v.Topology.Online) && !slices.ContainsFunc(v.Topology.Nodes, split)
}
