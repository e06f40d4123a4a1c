// Package bindcheck judges the history of a job's CPU masks. It goes by each thread's settled mask: an excursion
// that comes back to where it began, such as hwloc's sweep, counts for nothing.
package bindcheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	CallFailed = check.Define(check.Rule{
		Name:  "bind.call-failed",
		Title: "a request to bind failed, and nothing made it good",
		Checks: "Fails if sched_setaffinity returned an error for a thread of the job and no later call made up for it. " +
			"Errors inside a sweep over all CPUs do not count.",
		Why: "Launchers often ignore the error. The rank then keeps the mask that it inherited, usually on top of other ranks.",
		Fix: "Ask only for CPUs that are online and inside the job's cpuset, or ask the scheduler for more CPUs.",
	})
	Narrowed = check.Define(check.Rule{
		Name:  "bind.narrowed",
		Title: "the kernel gave fewer CPUs than were asked for",
		Checks: "Warns if a lasting call on a main or busy thread succeeded with only part of its request. " +
			"A request for every CPU is exempt, since it means whatever is allowed. One for whole NUMA nodes through numactl or libnuma is a remark.",
		Why: "The kernel drops CPUs that are offline or outside the cpuset, and reports success. The threads crowd onto what is left.",
		Fix: "Ask only for CPUs inside the job's cpuset, or ask the scheduler for more CPUs.",
	})
	Overridden = check.Define(check.Rule{
		Name:  "bind.overridden",
		Title: "a later call undid a binding",
		Checks: "Fails if a main or busy thread ends up outside the mask that its rank started with, and names the library that put it there. " +
			"An idle helper thread that does so, or an excursion of over a second, is a remark.",
		Why: "A mask is no fence: the last call wins. The rank then competes with others for their CPUs and drifts away from its memory.",
		Fix: "Turn off the binding in the library or wrapper that is named. A cpuset for each rank confines even one that cannot be changed.",
	})
	Unbound = check.Define(check.Rule{
		Name:  "bind.unbound",
		Title: "only part of the job is bound",
		Checks: "Warns if some of a launcher's ranks are bound and others are not, or if a main thread is bound and its busy threads are not. " +
			"A job with no rank bound is a remark.",
		Why: "MPICH makes no call, and says nothing, for a CPU that does not exist. Binding a process ID binds its main thread alone. " +
			"What is left unbound runs on the CPUs of what is bound.",
		Fix: "Give the launcher a valid entry for every rank on the node. Bind before the program starts its threads, or use taskset -a.",
	})
	Unexpected = check.Define(check.Rule{
		Name:  "bind.unexpected",
		Title: "a rank is not where --expect says",
		Checks: "Fails unless each rank settled on its list, or started on it and stayed inside. " +
			"The lists go to a launcher's ranks on the node in order of rank, and repeat if there are more ranks than lists.",
		Why: "A launcher that makes no call leaves no trace of what it was asked for, so only the user can say.",
		Fix: "Check the launcher's options. CPU numbers here are the kernel's, as lscpu prints them, and not hwloc's logical ones.",
	})
	Overlap = check.Define(check.Rule{
		Name:  "bind.overlap",
		Title: "bound ranks share a CPU",
		Checks: "Warns if bound ranks that run at the same time settle on a common CPU. Unbound ranks do not overlap. " +
			"Ranks that share a whole socket or NUMA node with room for them all are a remark.",
		Why: "They take turns on that CPU, and every collective waits for the slower.",
		Fix: "Give each rank CPUs of its own.",
	})
	SharedCore = check.Define(check.Rule{
		Name:   "bind.shared-core",
		Title:  "ranks sit on two threads of one core",
		Checks: "Warns if bound ranks have different CPUs of the same core while another of the job's cores is unused. With no core to spare it is a remark.",
		Why:    "SMT siblings share one core's execution units and caches. Their numbers may be neighbours, or half the machine apart.",
		Fix:    "Bind to cores and not to hardware threads. lscpu -e shows which CPUs are siblings.",
	})
	Oversubscribed = check.Define(check.Rule{
		Name:  "bind.oversubscribed",
		Title: "busy threads are piled on too few CPUs",
		Checks: "Warns if, for 0.2 s or more, the threads confined to a set of CPUs together wanted at least 1.4 times as many, " +
			"counting time run and time queued. An unbound job is exempt, and one that fills a cpuset of several cores is a remark.",
		Why: "Threads and forked workers inherit their creator's mask. One that was meant for a single thread leaves the rest of the node idle.",
		Fix: "Give each rank as many CPUs as it has busy threads, or stop the library that pinned the thread that they inherited from.",
	})
	OutsideChange = check.Define(check.Rule{
		Name:  "bind.outside-change",
		Title: "something outside the job changed its CPUs",
		Checks: "Warns if a mask changes in mid-run through a cpuset edit, a move to another cgroup, a CPU going offline, " +
			"or a call from another process. Hotplug under an unbound job is a remark.",
		Why: "The job is not told. Before Linux 6.2 any change of cpuset also wipes every binding inside it.",
		Fix: "Find what manages cpusets or CPUs on the node (systemd, the kubelet, tuned), and keep it off running jobs.",
	})
	FarDevice = check.Define(check.Rule{
		Name:  "bind.far-device",
		Title: "a rank is bound far from all its GPUs and NICs",
		Checks: "Warns if every GPU and NIC that a bound rank holds open is on another NUMA node than its CPUs. " +
			"It is a remark if they share a socket, or if ranks that belong there fill the near CPUs.",
		Why: "Every doorbell, completion and host buffer then crosses the link between the sockets, which can halve the bandwidth.",
		Fix: "Bind the rank to the CPUs next to its device, or give it a device next to its CPUs.",
	})
)
