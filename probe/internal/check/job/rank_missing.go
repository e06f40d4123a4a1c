package jobcheck

import (
	"maps"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/joblog"
)

// The rule about a rank that the others waited for.
var (
	RankMissing = check.Define(check.Rule{
		Name:  "job.rank-missing",
		Title: "a rank never arrived at a collective",
		Checks: "Fails on a rank that is behind the others and waits for nothing, that does not answer NCCL's RAS, that left while " +
			"the others went on, or that alone says nothing while the others time out.",
		Why: "It is the ranks that wait which report the error. The guilty one is stopped, dead or busy elsewhere, and silent.",
		Fix: "Find what that rank was doing: a branch that only it takes, a data loader, a checkpoint, or a signal.",
	})
	_ = Job.Add(jobCheck{Order: 60, Rules: check.Rules{RankMissing}, Run: (*view).missing})
)

func (v *view) missing() {
	for _, find := range []func() *draft{v.behind, v.unanswering, v.leftEarly, v.silent} {
		if d := find(); d != nil {
			v.claim(d)
			return
		}
	}
}

func absentee(confidence probe.Confidence, all []joblog.Who, format string, args ...any) *draft {
	who := common(lists.Map(all, func(who joblog.Who) *joblog.Event { return &joblog.Event{Who: who} }))
	d := propose(RankMissing, absent, confidence, who, format, append([]any{nameAll(all)}, args...)...)
	d.Subjects = ranksOf(all)
	return d
}

const whatWasItDoing = "Find what it was doing: a branch that only it takes, a data loader or a checkpoint. " +
	"While the job hangs, `fabricprobe why` on its node shows that."

// behind finds the ranks that never called the collective in which others wait. One that waits in another group is a victim.
func (v *view) behind() *draft {
	waiting := map[int]bool{}
	for _, p := range v.Progress {
		waiting[p.Rank] = waiting[p.Rank] || p.Waits()
	}
	for _, group := range lists.GroupBy(v.Progress, func(p joblog.Progress) string { return p.Group }) {
		waiters := lists.Filter(group, joblog.Progress.Waits)
		if len(waiters) == 0 {
			continue
		}
		ahead := slices.MaxFunc(waiters, func(a, b joblog.Progress) int { return a.Completed - b.Completed })
		due := max(ahead.Completed, 0) + 1
		late := lists.Filter(group, func(p joblog.Progress) bool { return !waiting[p.Rank] && p.Enqueued < due })
		if len(late) == 0 {
			continue
		}
		who := lists.Map(late, func(p joblog.Progress) joblog.Who { return p.Who })
		return absentee(probe.Shown, who, "the job hung because %s never called collective %d, in which the others wait.", due).
			notef("%v had called %d, and was in none (%v)", capital(late[0].Who.String()), max(late[0].Enqueued, 0), late[0].Place).
			notef("%v waits in number %d (%v)", capital(ahead.Who.String()), due, ahead.Place).advise(whatWasItDoing)
	}
	// PyTorch tells every rank of a timeout. One that was in no collective then is the one that the others wait for.
	told := lists.Filter(v.of(joblog.TimedOut), func(e *joblog.Event) bool { return e.Rank != joblog.NoRank })
	if len(waiting) == 1 && len(told) > 0 &&
		!waiting[v.Progress[0].Rank] && common(told).Is(v.Progress[0].Who) && v.Size != 1 && len(v.Calls) == 0 {
		return absentee(probe.Likely, whoOf(told[:1]), "the job hung while %s was in no collective, and others timed out in one.").
			cite(told[:1], nil).advise(whatWasItDoing).settle(anyHost(told), lookNow)
	}
	if lagging := v.Of(joblog.Lagging); len(lagging) > 0 && !v.has(joblog.Unanswering) {
		d := absentee(probe.Likely, whoOf(lagging), "the job hangs because %s has not called the collective that the others are in.")
		if !v.failed() {
			d.confidence = probe.Possible
			d.notef("A running job differs so for a moment. It proves a hang only if a second query gives the same counts.")
		}
		return d.cite(lagging, nil).advise(whatWasItDoing).settle(d.Host, lookNow)
	}
	return nil
}

func whoOf(events []*joblog.Event) []joblog.Who {
	return lists.Map(events, func(e *joblog.Event) joblog.Who { return e.Who })
}

func (v *view) unanswering() *draft {
	events := v.of(joblog.Unanswering)
	if len(events) == 0 {
		return nil
	}
	d := absentee(probe.Shown, whoOf(events), "the job hung because %s stopped, died or left, and the others waited for it.")
	return d.cite(events, nil).advise("Look at the end of its output, and in its node's kernel log for an OOM kill.")
}

// complainers returns the ranks that said that something was wrong.
func (v *view) complainers() map[int]bool {
	ranks := map[int]bool{}
	for _, e := range v.faults {
		if e.Kind != joblog.Signalled && e.Kind != joblog.Exited {
			ranks[e.Rank] = true
		}
	}
	for _, p := range v.Progress {
		ranks[p.Rank] = ranks[p.Rank] || p.Waits()
	}
	delete(ranks, joblog.NoRank)
	maps.DeleteFunc(ranks, func(_ int, complains bool) bool { return !complains })
	return ranks
}

func (v *view) leftEarly() *draft {
	complains := v.complainers()
	left := lists.Filter(v.Processes, func(p *joblog.Process) bool { return p.Stage == joblog.Left && !complains[p.Rank] })
	if len(left) == 0 || !v.has(joblog.TimedOut, joblog.PeerClosed, joblog.BadCompletion) {
		return nil
	}
	who := lists.Map(left, func(p *joblog.Process) joblog.Who { return p.Who })
	d := absentee(probe.Likely, who, "the job died because %s finished and left while the others were in a collective.")
	d.tier = diedInSilence
	return d.notef("%v destroyed its communicator with no error (%v)", capital(left[0].Who.String()), left[0].Last).
		advise("%s The ranks call different collectives, or have different amounts of data. This makes PyTorch compare their calls:",
			ofTheApplication).
		run("export TORCH_DISTRIBUTED_DEBUG=DETAIL").settle("", "TORCH_DISTRIBUTED_DEBUG=DETAIL fabricprobe why -- THE-LAUNCH-LINE")
}

// silent finds the few ranks that say nothing while the rest complain.
func (v *view) silent() *draft {
	complains, seen := v.complainers(), v.byRank
	size := v.Size
	for rank := range complains {
		size = max(size, min(rank+1, joblog.MaxRanks))
	}

	var quiet []joblog.Who
	unseen := 0
	for rank := range size {
		if p := seen[rank]; !complains[rank] && p != nil {
			quiet = append(quiet, p.Who)
		} else if !complains[rank] {
			quiet, unseen = append(quiet, joblog.Who{Rank: rank}), unseen+1
		}
	}
	oneHost := common(lists.Map(quiet, func(who joblog.Who) *joblog.Event { return &joblog.Event{Who: who} })).Host != "" && unseen == 0
	few := len(quiet) == 1 || 4*len(quiet) <= size || oneHost && 2*len(quiet) <= size
	// With no line of its own, a rank may only be missing from what was given.
	if v.seen != nil || len(quiet) == 0 || len(complains) == 0 || !few || unseen > 0 && len(complains) < 2 {
		return nil
	}
	d := absentee(probe.Likely, quiet, "the job died waiting for %s, which says nothing: it was busy elsewhere, stopped or killed.")
	if p := seen[quiet[0].Rank]; p != nil {
		d.notef("The output of %v ends with no error (%v)", p.Who, p.Last)
	} else {
		d.notef("The input has no error from it, and %d others have one.", len(complains))
	}
	if unseen > 0 && len(complains) < 3 && len(v.Processes) > 0 {
		d.confidence = probe.Possible
	}
	if v.onlyItsPeersFailed(quiet, len(complains)) {
		d.tier = diedInSilence
	}
	return v.askForMore(d.advise("Look in its node's kernel log for an OOM kill or an Xid.").advise(whatWasItDoing)).settle(d.Host,
		probeNode)
}

// onlyItsPeersFailed reports whether all failed connections lead to the silent ranks. Had their port died, they would say so too.
func (v *view) onlyItsPeersFailed(quiet []joblog.Who, complainers int) bool {
	failures := v.pathFailures()
	return len(failures) > 0 && complainers >= 2 && !slices.ContainsFunc(failures, func(e *joblog.Event) bool {
		return !slices.ContainsFunc(quiet, func(who joblog.Who) bool { return who.Host != "" && who.Host == e.Peer })
	})
}
