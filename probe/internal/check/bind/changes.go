package bindcheck

import (
	"slices"
	"strings"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
)

// The rules about changes that took a thread from where it was put.
var (
	Overridden = check.Define(check.Rule{
		Name:  "bind.overridden",
		Title: "a later call undid a binding",
		Checks: "Fails if a main or busy thread ends up outside the mask that its rank started with, " +
			"and names the library that put it there. " +
			"An idle helper thread that does so, or an excursion of over a second, is a remark.",
		Why: "A mask is no fence: the last call wins. The rank then competes with others for their CPUs and drifts away " +
			"from its memory.",
		Fix: "Turn off the binding in the library or wrapper that is named. " +
			"A cpuset for each rank confines even one that cannot be changed.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{Overridden}, Order: 20, Run: eachMember((*View).overridden)})

	OutsideChange = check.Define(check.Rule{
		Name:  "bind.outside-change",
		Title: "something outside the job changed its CPUs",
		Checks: "Warns if a mask changes in mid-run through a cpuset edit, a move to another cgroup, a CPU going offline, " +
			"or a call from another process. Hotplug under an unbound job is a remark.",
		Why: "The job is not told. Before Linux 6.2 any change of cpuset also wipes every binding inside it.",
		Fix: "Find what manages cpusets or CPUs on the node (systemd, the kubelet, tuned), and keep it off running jobs.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{OutsideChange}, Order: 40, Run: eachMember((*View).outsideChange)})
)

func (v *View) overridden(m *member) {
	m.eachThread(func(p *history.Process, t *history.Thread, matters bool) {
		c := v.escape(p, t)
		switch {
		case c == nil:
			for _, away := range t.LongExcursions {
				if who := v.culprit(away.Change); away.Time > p.Intent.Since && !away.To.SubsetOf(p.Intent.Mask) && !away.Foreign {
					v.blame(fault(Overridden, probe.Info, "excursion "+who, who+" took {who} outside the binding for a while."), m).
						addf("%s, for %.1f s.", v.describeWithTime(m, away.Change), away.Length.Seconds())
				}
			}
		case matters:
			m.explained = true
			summary := v.culprit(c) + " undid the binding of {who}."
			if c.Cause != history.ByCall {
				summary = capital(summary)
			}
			blamed := v.blameChange(fault(Overridden, probe.Fail, "undone "+v.culprit(c), summary, v.stopCulprit(c)...), m, c)
			if hitEndedThread(c) && v.Topology.Online.SubsetOf(c.Asked) {
				blamed.remark = "The call was probably meant for a thread that the caller had just created and that had already ended. " +
					"pthread_setaffinity_np then binds the caller instead, and reports success."
			}
		case c.Target.TID != m.Main.PID:
			summary := v.culprit(c) + " let idle helper threads of {who} leave the binding. That is harmless while they stay idle."
			v.blameChange(fault(Overridden, probe.Info, "idle "+v.culprit(c), summary), m, c)
		}
	})
}

// escape returns the call that took the thread outside its process's CPUs for good, if one did.
func (v *View) escape(p *history.Process, t *history.Thread) *history.Change {
	if t.Undone != nil && t.Undone.To == t.Mask() {
		return t.Undone
	}
	if t.Mask().SubsetOf(p.Intent.Mask) {
		return nil
	}
	var first *history.Change
	for _, c := range slices.Backward(t.AllSteps()) {
		if c.Time <= p.Intent.Since || c.To.SubsetOf(p.Intent.Mask) {
			break
		}
		first = c
	}
	if first == nil || first.Cause == history.ByCall || first.Cause == history.Unexplained && v.callsUnseen && !v.isHotplug(first) {
		return first
	}
	return nil
}

// hitEndedThread allows for the kernel telling libc of a thread's end a little before it tells us.
func hitEndedThread(c *history.Change) bool {
	t := c.JustCreated
	return t != nil && t.Ended && t.End < c.Time+100*time.Millisecond && c.Time-t.Start < 5*time.Second
}

// knownFixes holds the settings that stop a library or a tool from binding, by the stems of its files' names.
var knownFixes = map[string][]string{
	"libgomp": {
		"# GOMP_CPU_AFFINITY names the same CPUs for every rank. OMP_PLACES keeps inside each rank's own:",
		"unset GOMP_CPU_AFFINITY", "export OMP_PLACES=cores OMP_PROC_BIND=close",
	},
	"libomp libiomp5": {
		"# Let the OpenMP runtime respect the rank's mask:",
		"unset KMP_AFFINITY GOMP_CPU_AFFINITY", "export OMP_PLACES=cores OMP_PROC_BIND=close",
	},
	"libhsa": {
		"# Stop ROCm from giving its threads every CPU, or move to ROCm 6.1.2 or later:", "export HSA_OVERRIDE_CPU_AFFINITY_DEBUG=0",
	},
	"libopenblas libopenblasp libopenblas64_p": {"export OPENBLAS_MAIN_FREE=1"},

	"libamdhip64":     {"export AMD_CPU_AFFINITY=0"},
	"libnccl librccl": {"# Keep NCCL inside the rank's mask:", "unset NCCL_IGNORE_CPU_AFFINITY NCCL_PROXY_CPUSET"},
	"libucs":          {"export UCX_VFS_THREAD_AFFINITY=y"},
	"libnvidia": {"# The program calls nvmlDeviceSetCpuAffinity or nvmlDeviceClearCpuAffinity. " +
		"Drop that call, or the launcher's binding."},
	"numactl libnuma": {"# Bind in one place only. To place memory and leave the CPUs alone, use numactl --membind without --cpunodebind."},
	"taskset":         {"# Bind in one place only: drop taskset, or the launcher's binding."},
}

// stopCulprit is the fix for a call that took a thread outside its rank's CPUs.
func (v *View) stopCulprit(c *history.Change) []string {
	if c.Cause != history.ByCall {
		return []string{"# Run the audit with --sudo to see which library made the call."}
	}
	stem, _, _ := strings.Cut(strings.ReplaceAll(v.culprit(c), "-", "."), ".")
	for stems, fix := range knownFixes {
		if slices.Contains(strings.Fields(stems), stem) {
			return fix
		}
	}
	first := "# Turn off the CPU binding in " + v.culprit(c) + ", or make it keep inside the mask that sched_getaffinity returns."
	if hitEndedThread(c) {
		first = "# In " + v.culprit(c) + ", set a new thread's mask with pthread_attr_setaffinity_np before it starts."
	}
	return []string{first, "# Until then, bind the rank again once that code has run, or confine each rank with a cpuset."}
}

func (v *View) outsideChange(m *member) {
	// One edit changes every thread, and is told once.
	type move struct{ from, to affinity.Set }
	told := map[move]bool{}
	tell := func(t *history.Thread) {
		for _, c := range t.Outside {
			if told[move{c.From, c.To}] || c.Cause == history.Unexplained && v.callsUnseen && !v.isHotplug(c) {
				continue
			}
			told[move{c.From, c.To}] = true
			with := v.outsideFault(c)
			if v.isHotplug(c) && !m.bound && v.isWhole(m.Main.Intent.Mask, m.group.Available) {
				with.Severity, with.Fix = probe.Info, nil
			}
			m.explained = true
			v.blameChange(with, m, c)
		}
	}
	tell(m.Main.Main)
	m.eachThread(func(_ *history.Process, t *history.Thread, matters bool) {
		if matters {
			tell(t)
		}
	})
}

func (v *View) outsideFault(c *history.Change) check.Finding {
	warn := func(key, summary, advice string) check.Finding {
		return fault(OutsideChange, probe.Warn, key, summary, advice)
	}
	const afterHotplug = "# See the kernel log for why. Then restart the job: not every kernel restores a binding when the CPU returns."
	switch {
	case c.Cause == history.ByCall:
		return warn("call "+c.By.Name, c.By.Name+", which is no part of the job, changed the CPUs of {who}.",
			"# Find out what runs "+c.By.Name+" on this node, and keep it off running jobs.")
	case c.Cause == history.ByMove:
		return warn("move", "A move to another cgroup changed the CPUs of {who}.",
			"# Put the job into its cgroup before it is bound. Before Linux 6.2 a move wipes the binding.")
	case v.isHotplug(c) && v.WentOffline.IsZero():
		return warn("hotplug", "CPU hotplug changed the CPUs of {who} in mid-run.", afterHotplug)
	case v.isHotplug(c):
		return warn("offline", cpus(v.WentOffline)+" went offline under {who}.", afterHotplug)
	}
	return warn("cpuset", "The CPUs of {who} changed in mid-run with no call, as they do when a cpuset is edited.",
		"# Find what writes the job's cpuset.cpus (systemd, the kubelet's CPU manager, tuned), and keep it off running jobs.")
}
