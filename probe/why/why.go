// Package why names the one cause of a job that died, hangs or is slow.
package why

import (
	"context"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	jobcheck "fabricprobe/probe/internal/check/job"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/read/evidence"
	"fabricprobe/probe/internal/read/source"
)

// Options says what Explain reads.
type Options struct {
	// Sources are logs, dumps, pasted output, snapshots, folders and tar archives. "-" is standard input.
	Sources []string
}

// Explain reads the evidence and judges it. An error means that nothing in it was recognised.
func Explain(ctx context.Context, options Options) (*probe.Report, error) {
	if err := source.CheckStdinOnce(options.Sources...); err != nil {
		return nil, err
	}
	found, err := evidence.Read(ctx, options.Sources)
	if err != nil {
		return nil, err
	}
	return judge(found), nil
}

func judge(found *evidence.Evidence) *probe.Report {
	const skippedShown = 3
	known := &check.Facts{Log: found.Log, LogNodes: found.Nodes}
	verdict := jobcheck.Judge(known)
	report := probe.NewReport("why", "")
	verdict.AddTo(report)
	for _, reason := range found.Log.Unread {
		report.Unchecked = append(report.Unchecked, jobcheck.Stalled.Unchecked(reason))
	}
	for _, reason := range found.Skipped[:min(len(found.Skipped), skippedShown)] {
		report.Notes = append(report.Notes, "Skipped "+reason+".")
	}
	if more := len(found.Skipped) - skippedShown; more > 0 {
		report.Notes = append(report.Notes, "Skipped "+prose.Count(more, "more file")+".")
	}
	if len(found.Nodes) == 1 && verdict.Cause == nil {
		report.Notes = append(report.Notes, describe.ListingNotes(found.Nodes[0])...)
	}
	report.Diagnosis = probe.Diagnosis{
		Cause: verdict.Cause, Next: append([]string{}, known.NextInPods(verdict.Next)...), NextHost: verdict.NextOn,
		Read:     lists.Map(found.Log.Read, func(r joblog.Reading) probe.Reading { return probe.Reading(r) }),
		Timeline: describe.Timeline(found.Log, verdict.Cause, verdict.First),
	}
	if report.Cause != nil && report.Cause.Subjects == nil {
		report.Cause.Subjects = []string{}
	}
	report.Settle()
	return report
}
