package judge

import (
	"slices"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/rules"
)

const (
	// crowded is the demand for each CPU at which a set is oversubscribed. Three threads on two CPUs reach it.
	crowded       = 1.4
	shortestCrowd = 200 * time.Millisecond
	// maxWindows bounds the stretches of time that are tried for one set of CPUs.
	maxWindows = 64
)

type worker struct {
	*history.Thread
	member *member
}

func (j *judge) oversubscribed() {
	var workers []worker
	var masks []affinity.Set
	for _, m := range j.members {
		m.eachThread(func(_ *history.Process, t *history.Thread, _ bool) {
			if t.Busy() && !t.Mask().IsZero() && !j.isWhole(t.Mask(), j.Topology.Online) {
				workers = append(workers, worker{t, m})
				if !slices.Contains(masks, t.Mask()) {
					masks = append(masks, t.Mask())
				}
			}
		})
	}
	// The tightest pile is the one to tell. A wider set that holds it would only repeat it.
	slices.SortStableFunc(masks, func(a, b affinity.Set) int { return a.Len() - b.Len() })
	for _, mask := range masks {
		inside := func(w worker) bool { return w.Mask().SubsetOf(mask) }
		pile, demand := peak(slices.DeleteFunc(slices.Clone(workers), func(w worker) bool { return !inside(w) }))
		if len(pile) > mask.Len() && demand >= crowded*float64(mask.Len()) {
			j.blamePile(mask, pile, demand)
			workers = slices.DeleteFunc(workers, inside)
		}
	}
}

// peak returns the most CPUs that the workers must have wanted at once, and which of them did.
// Only totals are known, so each is taken to have done all it could outside the window in question.
func peak(workers []worker) (pile []worker, demand float64) {
	for i := 0; i < len(workers); i += 1 + len(workers)/maxWindows {
		window := workers[i].Life
		length := window.End - window.Start
		if length < shortestCrowd {
			continue
		}
		var present []worker
		var wanted time.Duration
		for _, w := range workers {
			inside := min(w.End, window.End) - max(w.Start, window.Start)
			if least := min(w.Ran+w.Waited-(w.End-w.Start-inside), inside); least > 0 {
				present, wanted = append(present, w), wanted+least
			}
		}
		if load := float64(wanted) / float64(length); load > demand {
			pile, demand = present, load
		}
	}
	return pile, demand
}

func (j *judge) blamePile(mask affinity.Set, pile []worker, demand float64) {
	var members []*member
	for _, w := range pile {
		if !slices.Contains(members, w.member) {
			members = append(members, w.member)
		}
	}
	if len(members) == len(pile) && !slices.ContainsFunc(members, func(m *member) bool { return !m.overlaps }) {
		return // bind.overlap has said it
	}
	last := pile[len(pile)-1]
	cause := lastChange(last.Thread)
	byJob := cause != nil && cause.Cause == history.ByCall && cause.Time > last.member.Main.Intent.Since

	with := fault{rules.BindOversubscribed, probe.Warn, "Busy threads of {who} are piled on too few CPUs.", widen(members[0], len(pile))}
	switch oneCore := j.Topology.WholeCores(affinity.Of(mask.First())); {
	case byJob:
		with.summary = j.culprit(cause) + " piled busy threads of {who} on too few CPUs."
		with.fix = j.stopPinning(cause)
	case !members[0].bound && !mask.SubsetOf(oneCore):
		with.severity, with.summary = probe.Info, "The job has more busy threads than it was given CPUs."
	}
	f := j.blame(with, members...).addf("%s of %s wanted %.1f CPUs, and had only %s.", prose.Count(len(pile), "busy thread"), names(members), demand, cpus(mask))
	if byJob {
		j.blameChange(with, last.member, cause)
	} else if cause != nil {
		f.addf("At %.2f s, %s.", j.seconds(cause.Time), j.describeChange(last.member, cause))
	}
}
