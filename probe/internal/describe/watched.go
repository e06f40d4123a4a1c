package describe

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/launcher/hostlist"
)

// WatchedJob says how long a job was watched, and what its ranks did.
func WatchedJob(job *watched.Whole) string {
	if len(job.Parts) == 0 {
		return "No rank of a job was seen."
	}
	ranks := prose.Count(len(job.Ranks), "rank")
	if job.Unseen() > 0 {
		ranks = fmt.Sprintf("%d of %d ranks", len(job.Ranks), job.Size)
	}
	doing := lists.Map(lists.GroupBy(job.Ranks, func(r watched.Rank) watched.Activity { return r.Activity() }),
		func(same []watched.Rank) string {
			if len(same) == 1 {
				return "1 is " + same[0].Doing()
			}
			return fmt.Sprintf("%d are %v", len(same), same[0].Activity())
		})
	traffic := "No traffic of its own was seen."
	if job.Moves() {
		traffic = "Its traffic goes on."
	}
	return fmt.Sprintf("Watched %s for %.1f s, %s on %s: %s. %s", job.Title, job.Parts[0].Node.For.Seconds(), ranks,
		prose.Count(len(job.Parts), "node"), prose.List(doing), traffic)
}

// WatchedGaps says what could not be seen, and where.
func WatchedGaps(nodes []*watched.Node) (notes []string) {
	var gaps []string
	hosts := map[string][]string{}
	for _, node := range nodes {
		for _, gap := range node.Gaps {
			if hosts[gap] = append(hosts[gap], node.Host); len(hosts[gap]) == 1 {
				gaps = append(gaps, gap)
			}
		}
	}
	for _, gap := range gaps[:min(len(gaps), 8)] {
		notes = append(notes, fmt.Sprintf("On %s, %s.", hostlist.Compress(hosts[gap]), gap))
	}
	return notes
}

// WatchedRanks returns what each rank was doing, the one at fault first.
func WatchedRanks(job *watched.Whole, cause *probe.Cause) []probe.Moment {
	moments := lists.Map(job.Ranks, func(r watched.Rank) probe.Moment {
		blamed := cause != nil && cause.Host == r.Host && slices.Contains(cause.Subjects, fmt.Sprint("pid ", r.PID))
		return probe.Moment{Host: r.Host, Rank: ifKnown(r.Rank != joblog.NoRank, r.Rank), Text: r.Doing(),
			Place: fmt.Sprint("pid ", r.PID), First: blamed}
	})
	moments = append(lists.Filter(moments, func(m probe.Moment) bool { return m.First }),
		lists.Filter(moments, func(m probe.Moment) bool { return !m.First })...)
	return moments[:min(len(moments), momentsShown)]
}
