package why

import (
	"math"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	jobcheck "fabricprobe/probe/internal/check/job"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/evidence"
)

func judge(found *evidence.Evidence) *probe.Report {
	report := probe.NewReport("why", "")
	report.Next = []string{}
	unread, read := found.Log.Unread, found.Log.Read
	if len(found.Watched) == 0 {
		known := &check.Facts{Log: found.Log, LogNodes: found.Nodes, LiveNodes: found.Live}
		verdict := jobcheck.Judge(known)
		addVerdict(report, known, verdict)
		if report.Timeline = describe.Timeline(found.Log, verdict.Cause, verdict.First); len(found.Nodes) == 1 && verdict.Cause == nil {
			report.Notes = append(report.Notes, describe.ListingNotes(found.Nodes[0])...)
		}
	} else {
		read = slices.Concat(read, addWatched(report, found))
	}
	for _, reason := range unread {
		report.Unchecked = append(report.Unchecked, jobcheck.Stalled.Unchecked(reason))
	}
	const skippedShown = 3
	for _, reason := range found.Skipped[:min(len(found.Skipped), skippedShown)] {
		report.Notes = append(report.Notes, "Skipped "+reason+".")
	}
	if more := len(found.Skipped) - skippedShown; more > 0 {
		report.Notes = append(report.Notes, "Skipped "+prose.Count(more, "more file")+".")
	}
	report.Read = lists.Map(read, func(r joblog.Reading) probe.Reading { return probe.Reading(r) })
	report.Settle()
	return report
}

// addVerdict makes the first that is added the report's cause.
func addVerdict(report *probe.Report, known *check.Facts, verdict jobcheck.Verdict) {
	if verdict.AddTo(report); report.Cause != nil {
		return
	}
	report.Cause, report.NextHost = verdict.Cause, verdict.NextOn
	report.Next = lists.AddNew(report.Next, known.NextInPods(verdict.Next)...)
	if report.Cause != nil && report.Cause.Subjects == nil {
		report.Cause.Subjects = []string{}
	}
}

// judged is a running job, and its verdict.
type judged struct {
	*check.Facts
	jobcheck.Verdict
}

// judgeEach returns the jobs that were watched, the worst off first.
func judgeEach(found *evidence.Evidence) []judged {
	all := lists.Map(watched.Wholes(found.Watched, found.SlurmJob), func(job *watched.Whole) judged {
		job.StillFor = found.StillFor
		own := lists.Filter(found.Nodes, func(n *facts.Node) bool {
			return n.Origin != facts.Live || slices.ContainsFunc(job.Parts, func(p watched.Part) bool { return p.Node.Host == n.Name })
		})
		known := &check.Facts{Log: joblog.Join(job.Log, found.Log), LogNodes: own, LiveNodes: true, Watched: job}
		return judged{known, jobcheck.Judge(known)}
	})
	order := func(j judged) int {
		if j.Cause == nil {
			return math.MaxInt8
		}
		return slices.Index([]probe.Severity{probe.Fail, probe.Warn, probe.Info}, j.Findings[0].Severity)
	}
	slices.SortStableFunc(all, func(a, b judged) int { return order(a) - order(b) })
	return all
}

func addWatched(report *probe.Report, found *evidence.Evidence) (read []joblog.Reading) {
	const jobsShown = 16
	jobs := judgeEach(found)
	for i, job := range jobs {
		if len(jobs) > 1 && job.Cause != nil {
			job.Findings[0] = job.Findings[0].WithEvidence("This is " + job.Watched.Title + ".")
		}
		if addVerdict(report, job.Facts, job.Verdict); i < jobsShown {
			report.Notes = append(report.Notes, describe.WatchedJob(job.Watched))
		}
		for _, reason := range job.Watched.Log.Unread {
			report.Notes = append(report.Notes, "Not read: "+reason+".")
		}
		read = append(read, job.Watched.Log.Read...)
		for _, part := range job.Watched.Parts {
			read = append(read, joblog.Reading{Source: part.Node.Host, Kind: "running job"})
		}
	}
	if len(jobs) == 0 {
		report.Unchecked = append(report.Unchecked,
			jobcheck.Stalled.Unchecked("no running job was found; for one that has ended, give its log"))
		report.Next = []string{"fabricprobe why THE-JOBS-LOG"}
	} else {
		report.Timeline = describe.WatchedRanks(jobs[0].Watched, report.Cause)
	}
	for _, node := range lists.Filter(found.Watched, func(n *watched.Node) bool { return n.Unasked != "" }) {
		report.Unchecked = append(report.Unchecked, jobcheck.RankMissing.Unchecked(node.Host+" was not watched: "+node.Unasked))
	}
	report.Notes = append(report.Notes, describe.WatchedGaps(found.Watched)...)
	return read
}
