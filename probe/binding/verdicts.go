package binding

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/bind/judge"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/read/trace"
	"fabricprobe/probe/rules"
)

// A watch's total holds the latest jobs of each verdict, so that healthy ones cannot push out a failure.
const jobsKeptPerVerdict = 100

// verdicts turns events into reports. It reads nothing else, so a replay gives what the live audit gave.
type verdicts struct {
	header   trace.Header
	history  *history.History
	jobEnded func(*probe.Report, func() *probe.Report)

	now      time.Duration
	launches int
	dropped  int
	kept     []*probe.Report
	// blinded is set if the tracer failed on the way, and complete if the trace has its end.
	blinded, complete bool
}

func newVerdicts(header trace.Header, jobEnded func(*probe.Report, func() *probe.Report)) *verdicts {
	return &verdicts{header: header, history: history.New(header), jobEnded: jobEnded, now: header.Start}
}

func (v *verdicts) apply(e *affinity.Event) {
	v.now = max(v.now, e.Time)
	v.blinded = v.blinded || e.Kind == affinity.Blind
	v.complete = e.Kind == affinity.End
	for _, job := range v.history.Apply(e) {
		v.judge(job)
	}
}

func (v *verdicts) finish() *probe.Report {
	for _, job := range v.history.Finish() {
		v.judge(job)
	}
	report := v.total()
	if !v.complete {
		v.leaveUnchecked(report, "The trace stops short of its end, so the job may have changed after it.")
	}
	report.Settle()
	return report
}

func (v *verdicts) judge(job history.Job) {
	blind := v.header.NoCalls != "" || v.blinded || job.Lossy
	report := v.newReport(job.Lossy)
	report.Findings, report.Ranks = judge.Job(job, judge.Facts{Topology: v.header.Topology, Expect: v.header.Expect, Blind: blind})
	for i := range report.Ranks {
		report.Ranks[i].Job += v.launches
		if len(job.Groups) == 1 && v.header.Mode != trace.Watch {
			report.Ranks[i].Job = 0
		}
	}
	v.launches += len(job.Groups)
	report.Trace.Jobs = len(job.Groups)
	report.Settle()
	v.keep(report)
	if v.header.Mode == trace.Watch && v.jobEnded != nil {
		// The caller may change its report, so it gets its own.
		own := *report
		own.Findings, own.Unchecked = slices.Clone(report.Findings), slices.Clone(report.Unchecked)
		v.jobEnded(&own, v.total)
	}
}

func (v *verdicts) keep(report *probe.Report) {
	v.kept = append(v.kept, report)
	alike := func(r *probe.Report) bool { return r.Verdict == report.Verdict }
	if n := len(v.kept) - len(slices.DeleteFunc(slices.Clone(v.kept), alike)); n > jobsKeptPerVerdict {
		oldest := slices.IndexFunc(v.kept, alike)
		v.kept = slices.Delete(v.kept, oldest, oldest+1)
		v.dropped++
	}
}

// total is the report of every job so far.
func (v *verdicts) total() *probe.Report {
	report := v.newReport(v.history.Lost > 0)
	report.Trace.Jobs = v.launches
	for _, job := range v.kept {
		report.Ranks = append(report.Ranks, job.Ranks...)
		for _, f := range job.Findings {
			if v.header.Mode == trace.Watch {
				first := job.Ranks[0]
				f.Evidence = append(slices.Clip(f.Evidence), fmt.Sprintf("This was job %d, %s.", first.Job, first.Name))
			}
			report.Findings = append(report.Findings, f)
		}
	}
	v.noteMissingRanks(report)
	if v.header.Mode == trace.Watch {
		report.Notes = append(report.Notes, fmt.Sprintf("Watched for %.1f s, and judged %s.", (v.now-v.header.Start).Seconds(), prose.Count(v.launches, "job")))
	}
	if v.header.Mode == trace.Watch && v.header.OwnOnly {
		report.Notes = append(report.Notes, "With --sudo only your own jobs are seen. Run fabricprobe itself as root to watch every user's.")
	}
	if v.dropped > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("Only the last %d jobs of each verdict are listed.", jobsKeptPerVerdict))
	}
	report.Settle()
	return report
}

func (v *verdicts) newReport(lossy bool) *probe.Report {
	report := probe.NewReport("bind", v.header.Host)
	report.Time = v.header.Time.Add(v.now - v.header.Start).Truncate(time.Second)
	report.Ranks = []probe.Rank{}
	report.Trace = &probe.TraceStats{Tracer: "bpf", CPUs: v.header.Topology.Online.String(), Calls: v.history.Calls, Lost: v.history.Lost}
	switch {
	case v.header.NoCalls != "":
		report.Trace.Tracer = "proc"
		v.leaveUnchecked(report, v.header.NoCalls+". Masks were polled from /proc instead, which shows no call and misses short-lived ranks.")
	case v.blinded:
		v.leaveUnchecked(report, "The tracer ended before the job did. From then on masks were polled from /proc, which shows no call.")
	case lossy:
		v.leaveUnchecked(report, fmt.Sprintf("The kernel dropped %s, as it does in a flood of them or when it preempts the tracer.", prose.Count(v.history.Lost, "event")))
	}
	return report
}

// leaveUnchecked marks the rules that need every call to have been seen.
func (v *verdicts) leaveUnchecked(report *probe.Report, reason string) {
	for _, rule := range []rules.Rule{rules.BindCallFailed, rules.BindNarrowed, rules.BindOverridden, rules.BindOutsideChange} {
		report.Unchecked = append(report.Unchecked, rule.Unchecked(reason))
	}
}

func (v *verdicts) noteMissingRanks(report *probe.Report) {
	miss := func(format string, args ...any) {
		for _, rule := range []rules.Rule{rules.BindOverridden, rules.BindUnbound, rules.BindOverlap} {
			report.Unchecked = append(report.Unchecked, rule.Unchecked(fmt.Sprintf(format, args...)))
		}
	}
	h := v.history
	if len(h.Barren) > 0 {
		miss("No rank was seen under %s: its ranks ran on other nodes, or as the children of a daemon such as slurmd or containerd. "+
			"Put the audit after the launcher, as in \"srun fabricprobe bind --sudo -o %%h.txt -- app\", or run \"fabricprobe bind --watch\" on the node.",
			strings.Join(h.Barren, " or "))
	} else if len(report.Ranks) == 0 && v.header.Mode != trace.Watch {
		miss("No process of the job was seen.")
	}
	if h.Hosts < v.header.Copies {
		miss("Only %d of the %d ranks on this node joined the audit.", h.Hosts, v.header.Copies)
	}
	if h.LeftOut > 0 {
		miss("The job started more threads and processes than are kept, and %d were left out.", h.LeftOut)
	}
	if len(v.header.Topology.Cores) == 0 && len(report.Ranks) > 1 {
		report.Unchecked = append(report.Unchecked, rules.BindSharedCore.Unchecked("sysfs does not say which CPUs share a core."))
	}
}
