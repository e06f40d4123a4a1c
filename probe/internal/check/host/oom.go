package hostcheck

import (
	"fmt"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/kernlog"
)

// The rule about the kernel's OOM killer.
var (
	OOMKill = check.Define(check.Rule{
		Name:  "host.oom-kill",
		Title: "the kernel killed a process for want of memory",
		Checks: "Reads the kernel log. A kill at a cgroup's limit is that job's own matter, and a remark. Warns if the whole node " +
			"ran out within the last hour, or at a time that the log does not tell. `why` fails the job whose rank was killed.",
		Why: "The rank ends with signal 9 and prints nothing. The others then report lost connections and timeouts, which look " +
			"like a fault of the network.",
		Fix: "Ask for more host memory (--mem, or the pod's limit), or use less: fewer data loader workers, and no whole " +
			"checkpoint in each rank. The node is not faulty.",
	})
	_ = Events.Add(check.Check[*check.Pass]{Rules: check.Rules{OOMKill}, Run: oomKills})
)

// OOMFix is the fix of host.oom-kill, whatever showed it. inCgroup says that the limit was the job's and not the node's.
func OOMFix(inCgroup bool) []string {
	const useLess = "fewer data loader workers, less pinned or prefetched data, and no whole checkpoint in each rank."
	if inCgroup {
		return []string{"# Ask for more host memory: --mem in Slurm, resources.limits.memory in Kubernetes, --memory in Docker.",
			"# Or use less: " + useLess}
	}
	return []string{"# Use less host memory: " + useLess, "# See what else holds it, /dev/shm included:",
		"free -h; ps -eo rss,pid,comm --sort=-rss | head"}
}

// DescribeKill returns the evidence of one process's end.
func DescribeKill(victim kernlog.Process) string {
	words := "killed " + victim.String()
	if victim.ResidentBytes > 0 {
		words += ", which held " + prose.Bytes(victim.ResidentBytes)
	}
	if victim.Cgroup != "" {
		words += ", in " + victim.Cgroup
	}
	return victim.At.Cite(words)
}

func oomKills(p *check.Pass) {
	const victimsShown = 4
	log := &p.Node.KernelLog
	for _, event := range log.Of(kernlog.OOMKill, kernlog.CgroupOOMKill) {
		inCgroup := event.Kind == kernlog.CgroupOOMKill
		severity, reason, who := probe.Info, "the node ran out of memory", fmt.Sprint(event.Count, " processes")
		if inCgroup {
			reason = "a cgroup reached its memory limit"
		} else if event.Ended == "" && !log.OlderThan(event, time.Hour) {
			severity = probe.Warn
		}
		latest := event.Processes[max(len(event.Processes)-victimsShown, 0):]
		if event.Count == 1 && len(latest) == 1 {
			who = latest[0].String()
		}
		subjects := lists.Map(latest, func(victim kernlog.Process) string { return fmt.Sprint("pid ", victim.PID) })
		finding := OOMKill.Finding(severity, fmt.Sprintf("The kernel killed %s because %s.", who, reason), subjects...).
			WithEvidence(lists.Map(latest, DescribeKill)...).WithFix(OOMFix(inCgroup)...)
		if event.Ended != "" {
			finding = finding.WithEvidence(event.Ended.Words())
		}
		p.Report(finding)
	}
}
