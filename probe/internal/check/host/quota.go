package hostcheck

import (
	"fmt"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// The rule about a cgroup's limit on CPU time.
var (
	CPUQuota = check.Define(check.Rule{
		Name:  "host.cpu-quota",
		Title: "a cgroup's CPU quota throttles the job",
		Checks: "Warns if the job's cgroup, or one above it, used its quota up in a fifth or more of the periods in which it ran: " +
			"while `bind` watched, or for `node --pid` since the cgroup was made. A quota that is not reached is fine.",
		Why: "Every thread of the cgroup then stops until the next period, often for most of 100 ms, however many CPUs are idle. " +
			"The other ranks wait for it in each collective.",
		Fix: "Raise or remove the limit, or start fewer threads. Libraries count the node's CPUs, and not the quota.",
	})
	_ = Jobs.Add(check.Check[*check.Pass]{Rules: check.Rules{CPUQuota}, Run: jobsQuota})
)

// Jobs holds the checks of the process that --pid names.
var Jobs = &check.Group[*check.Pass]{
	Needs: []check.Need{check.Given(func(f *check.Facts) bool { return f.Node != nil && f.Node.Job() != nil })},
	View:  check.Plain, NamesHost: true,
}

// Throttles reports whether a quota, which may be nil, has held its cgroup back enough to matter.
func Throttles(quota *affinity.Quota) bool {
	const fewestPeriods, share = 5, 5
	return quota != nil && quota.Throttled >= fewestPeriods && quota.Throttled*share >= quota.Periods
}

// DescribeQuota returns the evidence of host.cpu-quota.
func DescribeQuota(quota *affinity.Quota) string {
	return fmt.Sprintf("The cgroup %s may use %.3g CPUs. It was stopped in %d of %d periods (%.0f%%), for %.1f s in all.", quota.Cgroup,
		quota.CPUs, quota.Throttled, quota.Periods, 100*float64(quota.Throttled)/float64(max(quota.Periods, 1)),
		quota.ThrottledFor.Seconds())
}

// QuotaFix is the fix of host.cpu-quota, whatever showed it.
func QuotaFix() []string {
	return []string{
		"# Raise or remove the limit: resources.limits.cpu in Kubernetes, --cpus in Docker, CPUQuota= in systemd.",
		"# Or start fewer threads: set OMP_NUM_THREADS and the data loader's workers to fit it.",
	}
}

func jobsQuota(p *check.Pass) {
	if job := p.Node.Job(); Throttles(job.Quota) {
		p.Report(CPUQuota.Finding(probe.Warn, fmt.Sprintf("A CPU quota throttles the job (process %d).", job.PID),
			fmt.Sprint("pid ", job.PID)).
			WithEvidence(DescribeQuota(job.Quota)).WithFix(QuotaFix()...))
	}
}
