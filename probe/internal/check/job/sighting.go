package jobcheck

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	bindcheck "fabricprobe/probe/internal/check/bind"
	hostcheck "fabricprobe/probe/internal/check/host"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
)

// The checks of a job that was watched while it ran.
var _ = Job.Add(jobCheck{
	Order: 1, Rules: check.Rules{RankMissing, Stalled, hostcheck.CPUQuota, bindcheck.Contended},
	Applies: func(v *view) bool { return v.seen != nil }, Run: (*view).sightings,
})

// sighting is what watching a job shows by itself.
type sighting struct {
	*watched.Whole
	// suspicion is the rank or node that holds it up, or else that it stands still.
	suspicion   *draft
	undelivered []*joblog.Event
	// unsure says why it cannot be told whether the job gets on.
	unsure string
}

func newSighting(job *watched.Whole) *sighting {
	s := &sighting{Whole: job}
	finders := []func() *draft{s.silentNode, s.stopped}
	if !job.GetsOn() {
		finders = append(finders, s.gone, s.asleep, s.nobody)
	} else if !job.Moves() {
		finders = append(finders, s.idleGPU)
	}
	for _, find := range finders {
		if s.suspicion = find(); s.suspicion != nil {
			break
		}
	}
	s.undelivered = undelivered(job)
	return s
}

// hangs is false for a job that was not watched.
func (s *sighting) hangs() bool {
	return s != nil && (len(s.undelivered) > 0 || s.suspicion != nil && s.suspicion.Severity == probe.Fail)
}

// StandsStill reports whether a job makes no progress, and is not just resting.
func StandsStill(job *watched.Whole) bool { return !job.Moves() && newSighting(job).hangs() }

// log returns the job's, with what was seen in it. A job that gets on has lived through whatever its output says.
func (s *sighting) log(written *joblog.Log) *joblog.Log {
	log := &joblog.Log{Events: written.Of(joblog.Lagging, joblog.Unanswering), Versions: written.Versions}
	if s.suspicion != nil || s.hangs() {
		log = joblog.Join(written, &joblog.Log{Events: s.undelivered, Size: s.Size})
	}
	// Settings do not explain one rank that stands out.
	if s.suspicion != nil && s.suspicion.Rule != Stalled.Name && len(s.undelivered) == 0 {
		log.Launches = nil
	}
	byRank, logged := map[int]joblog.Who{}, map[joblog.Who]bool{}
	for _, p := range log.Processes {
		logged[identity(p.Who)] = true
	}
	for _, r := range s.Ranks {
		if byRank[r.Rank] = r.Who; !logged[identity(r.Who)] {
			p := &joblog.Process{Who: r.Who, Size: s.Size, Stage: joblog.Running}
			if log.Processes = append(log.Processes, p); r.GPU != nil && !r.GPU.Shared {
				p.GPU = r.GPU.Address
			}
		}
	}
	log.Events = lists.Map(log.Events, func(e *joblog.Event) *joblog.Event {
		copied := *e
		if who, known := byRank[e.Rank]; known && e.Rank != joblog.NoRank {
			copied.Who = who
		}
		return &copied
	})
	return log
}

func (v *view) sightings() {
	s := v.seen
	if s.suspicion != nil {
		v.claim(v.withRAS(s.suspicion))
	} else if s.unsure != "" && !s.hangs() {
		v.Skip(Stalled, s.unsure)
	}
	v.starved()
}

// withRAS takes NCCL's word for a suspect, or else offers to ask for it.
func (v *view) withRAS(d *draft) *draft {
	said := lists.Filter(v.Of(joblog.Lagging, joblog.Unanswering), func(e *joblog.Event) bool { return e.Is(d.who) })
	asked := slices.ContainsFunc(v.Pass.Log.Read, func(r joblog.Reading) bool { return r.Source == "RAS" })
	switch {
	case len(said) > 0:
		d.confidence, d.Severity, d.next = probe.Shown, probe.Fail, nil
		return d.cite(said, nil)
	case asked || !v.seen.RAS || d.confidence == probe.Shown:
		return d
	}
	version := cmp.Or(append([]joblog.Version{v.seen.NCCL}, v.Versions...)...)
	return d.advise("With --ras, NCCL itself names a rank that lags. The query runs inside the job: %s.", riskOfRAS(version)).
		settle(d.nextOn, "fabricprobe why --ras")
}

// riskOfRAS has its sources in the row of bugs.
func riskOfRAS(version joblog.Version) string {
	switch {
	case version == joblog.Version{}:
		return "its NCCL release is not known, and in those before 2.29.2 that can crash it"
	case version.Before(joblog.Version{2, 27, 3}):
		return fmt.Sprintf("in NCCL %v that can crash it, above all while it starts up", version)
	case version.Before(joblog.Version{2, 29, 2}):
		return fmt.Sprintf("in NCCL %v that can crash it, if a rank is missing and it has several communicators", version)
	}
	return fmt.Sprintf("NCCL %v has the fixes for the known crashes, but one more is reported of a job that was starting up", version)
}

// starved names the ranks that get less of their CPUs than they want.
func (v *view) starved() {
	if capped := lists.Filter(v.seen.Ranks, func(r watched.Rank) bool { return hostcheck.Throttles(r.Quota) }); len(capped) > 0 {
		v.claim(suspect(hostcheck.CPUQuota, degraded, probe.Shown, capped, "a CPU quota throttles %s.").severity(probe.Warn).
			notef("%s", hostcheck.DescribeQuota(capped[0].Quota)).run(hostcheck.QuotaFix()...))
		return
	}
	robbed := lists.Filter(v.seen.Ranks, func(r watched.Rank) bool {
		var taken time.Duration
		for _, rival := range r.Rivals {
			taken += rival.Ran
		}
		return r.Queued >= bindcheck.ContendedShare && taken.Seconds() >= bindcheck.ContendedShare*v.seen.Parts[0].Node.For.Seconds()
	})
	if len(robbed) > 0 {
		v.claim(suspect(bindcheck.Contended, degraded, probe.Shown, robbed,
			"Another process takes the CPU time of %s.").severity(probe.Warn).
			notef("%s lost %.0f%% of its time, to %s.", capital(nameRank(robbed[0])), 100*robbed[0].Queued,
				bindcheck.DescribeRival(robbed[0].Rivals[0])).
			run(bindcheck.ContendedFix()...))
	}
}
