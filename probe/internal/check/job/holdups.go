package jobcheck

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
)

// Each of these finds one way in which a watched job is held up, or returns nil.

const lookLonger = "fabricprobe why --duration 30"

func nameRank(r watched.Rank) string {
	if r.Rank == joblog.NoRank {
		return fmt.Sprintf("pid %d on %s", r.PID, r.Host)
	}
	return r.String()
}

// suspect starts a claim against some ranks. The format's first verb takes their name.
func suspect(rule check.Rule, t tier, confidence probe.Confidence, ranks []watched.Rank, format string, args ...any) *draft {
	all := lists.Map(ranks, func(r watched.Rank) joblog.Who { return r.Who })
	who, name := common(lists.Map(all, func(who joblog.Who) *joblog.Event { return &joblog.Event{Who: who} })), nameAll(all)
	if len(ranks) == 1 {
		name = nameRank(ranks[0])
	}
	d := propose(rule, t, confidence, who, format, append([]any{name}, args...)...)
	if d.Subjects = ranksOf(all); who.Host != "" {
		d.Subjects = append(d.Subjects, lists.Map(all, func(who joblog.Who) string { return fmt.Sprint("pid ", who.PID) })...)
	}
	return d
}

// heldUpBy blames some ranks, and says what they and the others do.
func (s *sighting) heldUpBy(t tier, confidence probe.Confidence, ranks []watched.Rank) *draft {
	verb := "is"
	if len(ranks) > 1 {
		verb = "are"
	}
	d := suspect(RankMissing, t, confidence, ranks, "the job hangs because %s %s %v.", verb, ranks[0].Activity())
	for _, r := range ranks[:min(len(ranks), citedEvents)] {
		d.notef("%s is process %d (%s), and is %s.", capital(nameRank(r)), r.PID, r.Command, r.Doing())
	}
	return d
}

func (s *sighting) silentNode() *draft {
	if len(s.Silent) == 0 || s.Size > 0 && s.Unseen() == 0 {
		return nil
	}
	hosts, who := lists.Map(s.Silent, func(n *watched.Node) string { return n.Host }), joblog.Nobody
	if len(hosts) == 1 {
		if who = onHost(hosts[0]); s.Unseen() == 1 {
			who.Rank = s.unseenRanks()[0].Rank
		}
	}
	named := prose.List(hosts)
	if len(hosts) > citedEvents {
		named = prose.Count(len(hosts), "node")
	}
	d := propose(RankMissing, observed, probe.Likely, who, "the job hangs because %s does not answer.", named).about(hosts...)
	if len(s.Parts) == 0 || s.GetsOn() {
		d.Summary, d.confidence, d.Severity = fmt.Sprintf("There is no answer from %s.", named), probe.Possible, probe.Warn
	}
	for _, n := range s.Silent[:min(len(s.Silent), citedEvents)] {
		d.notef("%s: %s.", n.Host, n.Silence)
	}
	d.advise("The node may be frozen, out of memory or cut off. Look at its console. If it is only slow to start programs, raise " +
		"--join-wait.")
	return d.settle(hosts[0], probeNode)
}

func (s *sighting) unseenRanks() (unseen []joblog.Who) {
	seen := map[int]bool{}
	for _, r := range s.Ranks {
		seen[r.Rank] = true
	}
	for rank := range s.Size {
		if !seen[rank] {
			unseen = append(unseen, joblog.Who{Rank: rank})
		}
	}
	return unseen
}

func (s *sighting) stopped() *draft {
	stopped := s.Doing(watched.Stopped)
	if len(stopped) == 0 {
		return nil
	}
	if len(stopped) == len(s.Ranks) && len(stopped) > 1 && s.Unseen() == 0 {
		return propose(Stalled, observed, probe.Shown, joblog.Nobody, "the job stands still because all its ranks are stopped.").
			advise("It was suspended, by its scheduler or with Ctrl-Z. It goes on when it is resumed.")
	}
	return s.heldUpBy(observed, probe.Shown, stopped).
		advise("A signal or a debugger stopped it. Leave the debugger, or on %s:",
			stopped[0].Host).run(fmt.Sprint("kill -CONT ", stopped[0].PID))
}

// gone finds the ranks that a launcher started on a node, and that are no longer there.
func (s *sighting) gone() *draft {
	var gone []joblog.Who
	for _, part := range s.Parts {
		if len(part.Ranks) >= part.LocalSize || s.Unseen() == 0 {
			continue
		}
		first := part.Ranks[0].Rank - part.Ranks[0].LocalRank
		inOrder := !slices.ContainsFunc(part.Ranks, func(r watched.Rank) bool { return r.Rank-r.LocalRank != first })
		for local := range part.LocalSize {
			if !slices.ContainsFunc(part.Ranks, func(r watched.Rank) bool { return r.LocalRank == local }) {
				who := onHost(part.Node.Host)
				if inOrder {
					who.Rank = first + local
				}
				gone = append(gone, who)
			}
		}
	}
	// A node with no job is one of this job's only if it accounts for the ranks that are missing.
	if len(gone) == 0 && len(s.Empty) == 1 && s.Unseen() > 0 && s.Unseen() <= len(s.Parts[0].Ranks) {
		gone = lists.Map(s.unseenRanks(), func(who joblog.Who) joblog.Who { return joblog.Who{Host: s.Empty[0].Host, Rank: who.Rank} })
	}
	if len(gone) == 0 || len(s.Doing(watched.Spinning, watched.Waiting, watched.Running)) == 0 {
		return nil
	}
	d := absentee(probe.Likely, gone, "the job hangs because %s has gone, and the others wait.")
	d.tier = diedInSilence
	return d.notef("There is no process for it.").advise("Look at the end of its output, and in its node's kernel log for an OOM "+
		"kill.").settle(d.Host, probeNode)
}

// asleep finds the few ranks that are elsewhere while the rest wait for them.
func (s *sighting) asleep() *draft {
	waiting, confidence := s.Doing(watched.Spinning, watched.Running), probe.Likely
	away := s.Doing(watched.Blocked)
	if len(away) == 0 {
		away = s.Doing(watched.Sleeping)
	}
	switch {
	case len(waiting) == 0:
		waiting = s.Doing(watched.Waiting)
		if len(away) > 0 && !away[0].Blocked {
			confidence = probe.Possible
		}
	case len(away) == 0:
		away = s.Doing(watched.Waiting)
	}
	alone := len(away) == len(s.Ranks) && s.Unseen() > 0 && len(away) > 0 && away[0].Blocked
	if len(away) == 0 || !alone && (len(waiting) == 0 || len(away) > max(len(waiting), s.Unseen())) {
		return nil
	}
	d := s.heldUpBy(absent, confidence, away)
	// Where the job's traffic is not seen, a rank that keeps waking may be taking part in it.
	if hidden := s.Unseen() == 0 && len(s.Parts) == 1 && away[0].GPU == nil; hidden && away[0].Wakeups > 0 && s.StillFor == 0 ||
		len(waiting) > 0 && waiting[0].Activity() == watched.Running {
		d.confidence = probe.Possible
	}
	if away[0].Blocked {
		d.advise("Look at that file system and its server, or at the driver that it waits in.")
	} else {
		d.advise("Find what it waits for: a branch that only it takes, a data loader or a lock. py-spy or gdb shows its stack.")
	}
	return d.settle(d.Host, lookLonger)
}

// idleGPU finds a rank that is busy on its CPU alone, while the others' GPUs wait for its own. One that writes a checkpoint is not.
func (s *sighting) idleGPU() *draft {
	idle := lists.Filter(s.Ranks, func(r watched.Rank) bool { return !r.GPU.Spins() })
	if len(idle) != 1 || len(s.Ranks) < 2 || !idle[0].GPU.Idles() || idle[0].Activity() != watched.Computing {
		return nil
	}
	return suspect(RankMissing, absent, probe.Possible, idle, "the job waits for %s, whose GPU alone is idle.").
		notef("It is process %d (%s), and computes on its CPU.", idle[0].PID, idle[0].Command).
		advise("If that is a long step of its own, the job will go on. py-spy or gdb shows its stack.").settle(idle[0].Host, lookLonger)
}

// nobody is for a job in which nothing moves, and no rank stands out.
func (s *sighting) nobody() *draft {
	spinning := s.Doing(watched.Spinning)
	onGPU := slices.ContainsFunc(s.Ranks, func(r watched.Rank) bool { return r.GPU.Spins() })
	// Ranks that pass data through memory leave their library's loop now and then, unless they seldom have a CPU at the same time.
	copying := slices.ContainsFunc(spinning, func(r watched.Rank) bool {
		p := r.Profile
		return p.Own > 0 || r.IOBytes > 0 || r.Queued > 0.25 || p.InKernel > 0.25 || 4*p.Communicating < 3*p.Samples
	})
	d := propose(Stalled, stalled, probe.Possible, joblog.Nobody, "the job stands still, and no rank stands out.")
	switch {
	case len(s.Ranks) == 0:
		return nil
	case len(s.Doing(watched.Running)) > 0:
		s.unsure = "the ranks are busy and send nothing, and it could not be seen whether they compute or spin; root may see that"
		return nil
	case s.StillFor > 0:
		d.notef("It has written and sent nothing for %v.", s.StillFor.Round(time.Second))
	case len(s.Doing(watched.Sleeping)) > 0, s.Size < 2 && len(spinning)+len(s.Doing(watched.Blocked)) == 0:
		return nil // between two steps, or a server with nothing to do
	case s.Unseen() > 0:
		d.Summary = fmt.Sprintf("The ranks that were seen only wait, and the cause may be among the other %d.", s.Unseen())
		return d.severity(probe.Info).settle("", s.overAllNodes())
	case len(s.Parts) == 1 && !onGPU && copying:
		s.unsure = "the ranks are inside their library, and may be passing data through shared memory, which cannot be watched"
		return nil
	}
	d.advise("The ranks may be in different collectives, or a message was lost in a GPU or the network. py-spy or gdb shows their stacks.")
	if s.Unseen() > 0 {
		d.settle("", s.overAllNodes())
	}
	return d.settle("", lookLonger, probeNode)
}

func (s *sighting) overAllNodes() string {
	if s.SlurmJob == "" {
		return "fabricprobe why --ssh ITS-NODES"
	}
	return prose.Command("FABRICPROBE_TOKEN=$(openssl rand -hex 24) srun --overlap --jobid %s --ntasks-per-node=1 --wait=0 "+
		"fabricprobe why", s.SlurmJob)
}
