package bindcheck

import (
	"fmt"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	hostcheck "fabricprobe/probe/internal/check/host"
	"fabricprobe/probe/internal/facts/history"
)

// The rules about members that are where they should be, and still do not get what they need there.
var (
	Contended = check.Define(check.Rule{
		Name:  "bind.contended",
		Title: "another process takes a bound rank's CPU time",
		Checks: "Warns if a confined rank's busy threads were queued for a quarter or more of the time that they wanted a CPU, and " +
			"for half a second each, while processes outside the job ran on its CPUs. It names those. Where they cannot be " +
			"seen, as from a container, it remarks.",
		Why: "Binding keeps a rank on its CPUs, and keeps nobody else off them. It cannot move to an idle one, and every other " +
			"rank waits for it.",
		Fix: "End or move the other process. Have the scheduler give each job CPUs of its own, through cpusets.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{Contended, hostcheck.CPUQuota}, Order: 110, Run: eachMember((*View).starved)})

	FarMemory = check.Define(check.Rule{
		Name:  "bind.far-memory",
		Title: "a bound rank's memory is on a far NUMA node",
		Checks: "Warns if half or more of a rank's own memory, and at least 16 MiB, is on another socket than its CPUs. Another node " +
			"of the same socket is a remark. Files, interleaved memory and nodes without CPUs, such as a GPU's, do not count.",
		Why: "Every access, and every copy to a GPU or NIC, crosses the link between the sockets.",
		Fix: "Bind before the program allocates, drop any --membind that names another node, and free the near node's memory.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{FarMemory}, Order: 120, Run: eachMember((*View).farMemory)})
)

const (
	// ContendedShare is the part of its time that a rank must lose.
	ContendedShare = 0.25
	leastQueued    = 500 * time.Millisecond
	rivalsShown    = 3
)

func (v *View) starved(m *member) {
	var ran, waited, used time.Duration
	busy := 0
	m.eachThread(func(_ *history.Process, t *history.Thread, _ bool) {
		if used += t.Ran; t.Busy() {
			ran, waited, busy = ran+t.Ran, waited+t.Waited, busy+1
		}
	})
	lost := float64(waited) / float64(max(ran+waited, 1))
	// Some kernels count throttled time as queued, and on the others a throttled thread may not look busy.
	if capped, found := lists.Find(m.Processes, func(p *history.Process) bool { return hostcheck.Throttles(p.Quota) }); found {
		const usualPeriod = 100 * time.Millisecond
		fairShare := capped.Quota.CPUs * float64(capped.Quota.Throttled) * float64(usualPeriod) / float64(len(v.members))
		if busy > 0 || float64(used) >= fairShare/4 {
			with := fault(hostcheck.CPUQuota, probe.Warn, "quota", "A CPU quota throttles {who}.", hostcheck.QuotaFix()...)
			v.blame(with, m).addf("%s", hostcheck.DescribeQuota(capped.Quota))
		}
		return
	}
	if lost >= ContendedShare && waited >= leastQueued*time.Duration(busy) {
		v.contended(m, lost, busy)
	}
}

func (v *View) contended(m *member, lost float64, busy int) {
	var strangers []affinity.Rival
	var queued, taken, shared time.Duration
	for _, p := range m.Processes {
		queued += p.Queued
		for _, rival := range p.Rivals {
			if v.isOwn(rival.PID) {
				shared += rival.Ran
			} else {
				strangers, taken = history.AddRival(strangers, rival), taken+rival.Ran
			}
		}
	}
	// Threads that are piled up queue behind each other, and each is queued for all of a stranger's time.
	each := queued / time.Duration(max(busy/max(m.settled.Len(), 1), 1))
	with := fault(Contended, probe.Warn, "stranger", "Other processes take the CPU time of {who}.", ContendedFix()...)
	opening := fmt.Sprintf("%s lost %.0f%% of its time on %s", capital(m.subject), 100*lost, cpus(m.settled))
	switch {
	case queued == 0 || shared > taken:
	case taken >= each/2:
		names := lists.Map(strangers[:min(len(strangers), rivalsShown)], DescribeRival)
		v.blame(with, m).addf("%s, to %s.", opening, prose.List(names))
	case busy <= m.settled.Len() && shared == 0 && !m.overlaps && queued >= leastQueued:
		with.Severity, with.Summary = probe.Info, "Something that cannot be seen from here takes the CPU time of {who}."
		with.Fix = []string{"# It may be in another container, or many short processes. On the host, look with: ps -eLo psr,pcpu,pid,comm"}
		v.blame(with, m).addf("%s.", opening)
	}
}

// DescribeRival names the process, and its cgroup.
func DescribeRival(rival affinity.Rival) string {
	text := fmt.Sprintf("process %d (%s)", rival.PID, rival.Name)
	if rival.Cgroup != "" && rival.Cgroup != "/" {
		text += " of " + rival.Cgroup
	}
	return text
}

// isOwn reports whether a process is one of the job's.
func (v *View) isOwn(pid int) bool {
	if v.pids == nil {
		v.pids = map[int]bool{}
		for _, m := range v.members {
			for _, p := range m.Processes {
				v.pids[p.PID] = true
			}
		}
	}
	return v.pids[pid]
}

func (v *View) farMemory(m *member) {
	var own affinity.Set
	for _, socket := range v.Topology.Packages {
		if socket.CPUs.Overlaps(m.settled) {
			own = own.Union(socket.CPUs)
		}
	}
	var total, far, abroad int64
	var places []string
	for _, node := range v.Topology.Nodes {
		var bytes int64
		for _, p := range m.Processes {
			bytes += p.NodeBytes[node.ID]
		}
		if node.CPUs.IsZero() || bytes <= 0 {
			continue
		}
		if total += bytes; !node.CPUs.Overlaps(m.settled) {
			far, places = far+bytes, append(places, fmt.Sprintf("%s on node %d", prose.Bytes(bytes), node.ID))
		}
		if !node.CPUs.Overlaps(own.Union(m.settled)) {
			abroad += bytes
		}
	}
	// A rank that has been moved left its memory behind, and that finding has the cause.
	if far < history.LeastMemory || 2*far < total || m.explained {
		return
	}
	with := fault(FarMemory, probe.Warn, "socket", "Most of the memory of {who} is on another socket than its CPUs.",
		"# Bind before the program allocates, and drop any --membind that names another node. If the near node is full, see why:",
		"numastat -m")
	if 2*abroad < total {
		with = fault(FarMemory, probe.Info, "node", "Most of the memory of {who} is on another NUMA node of the same socket.")
	}
	v.blame(with, m).addf("%s runs on %s, and has %.0f%% of its memory elsewhere: %s.",
		capital(m.subject), cpus(m.settled), 100*float64(far)/float64(total), prose.List(places))
}

// ContendedFix is the fix of bind.contended, whatever showed it.
func ContendedFix() []string {
	return []string{
		"# End the other process, or move it to other CPUs with taskset -a -p.",
		"# To keep jobs apart, have the scheduler use cpusets: ConstrainCores=yes in Slurm, the static CPU manager in Kubernetes.",
	}
}
