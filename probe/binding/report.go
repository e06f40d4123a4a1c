package binding

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	bindcheck "fabricprobe/probe/internal/check/bind"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/measure/audit"
)

// A watch's total holds the latest jobs of each verdict, so that healthy ones cannot push out a failure.
const jobsKeptPerVerdict = 100

// reporter turns a history into reports. It reads nothing else, so a replay gives what the live audit gave.
type reporter struct {
	Options
	kept    []*probe.Report
	dropped bool
}

func (r *reporter) auditOptions() audit.Options {
	return audit.Options{Expect: r.Expect, Save: r.Save, Elevate: r.Elevate, Started: r.Started, JobEnded: r.judge}
}

func (r *reporter) judge(h *history.History, job *history.Job) {
	facts, report := &check.Facts{Trace: h, TracedJob: job}, newReport(h, len(job.Groups))
	result, view := bindcheck.Job.Judge(check.Selection{}, facts)
	result.Append(check.Run(facts, bindcheck.Gaps)).AddTo(report)
	report.Ranks = append(report.Ranks, view.Ranks()...)
	report.Settle()

	r.kept = append(r.kept, report)
	alike := func(other *probe.Report) bool { return other.Verdict == report.Verdict }
	if len(lists.Filter(r.kept, alike)) > jobsKeptPerVerdict {
		oldest := slices.IndexFunc(r.kept, alike)
		r.kept, r.dropped = slices.Delete(r.kept, oldest, oldest+1), true
	}
	if h.Mode == history.Watch && r.JobEnded != nil {
		// The caller may change its report, so it gets its own.
		own := *report
		own.Findings, own.Unchecked = slices.Clone(report.Findings), slices.Clone(report.Unchecked)
		r.JobEnded(&own, func() *probe.Report { return r.total(h) })
	}
}

// total is the report of every job so far, or nil if there was no audit.
func (r *reporter) total(h *history.History) *probe.Report {
	if h == nil {
		return nil
	}
	report := newReport(h, h.Launches)
	for _, job := range r.kept {
		report.Ranks = append(report.Ranks, job.Ranks...)
		for _, f := range job.Findings {
			if h.Mode == history.Watch {
				f.Evidence = append(slices.Clip(f.Evidence), fmt.Sprintf("This was job %d, %s.", job.Ranks[0].Job, job.Ranks[0].Name))
			}
			report.Findings = append(report.Findings, f)
		}
	}
	check.Run(&check.Facts{Trace: h}, bindcheck.Gaps).AddTo(report)
	note := func(applies bool, format string, args ...any) {
		if applies && h.Mode == history.Watch {
			report.Notes = append(report.Notes, fmt.Sprintf(format, args...))
		}
	}
	note(true, "Watched for %.1f s, and judged %s.", (h.Now - h.Start).Seconds(), prose.Count(h.Launches, "job"))
	note(h.OwnOnly, "With --sudo only your own jobs are seen. Run fabricprobe itself as root to watch every user's.")
	note(r.dropped, "Only the last %d jobs of each verdict are listed.", jobsKeptPerVerdict)
	report.Settle()
	return report
}

func newReport(h *history.History, jobs int) *probe.Report {
	report := probe.NewReport("bind", h.Host)
	report.Time, report.Ranks = h.Time.Add(h.Now-h.Start).Truncate(time.Second), []probe.Rank{}
	report.Trace = &probe.TraceStats{Tracer: "bpf", CPUs: h.Topology.Online.String(), Calls: h.Calls, Lost: h.Lost, Jobs: jobs}
	if h.NoCalls != "" {
		report.Trace.Tracer = "proc"
	}
	return report
}
