package bindcheck

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/launcher"
)

// The rule about busy threads.
var (
	Oversubscribed = check.Define(check.Rule{
		Name:  "bind.oversubscribed",
		Title: "busy threads are piled on too few CPUs",
		Checks: "Warns if, for 0.2 s or more, the threads confined to a set of CPUs together wanted at least 1.4 times as many, " +
			"counting time run and time queued. An unbound job is exempt, and one that fills a cpuset of several cores is a remark. " +
			"`env --launch` forecasts it from OMP_NUM_THREADS and the launcher's binding.",
		Why: "Threads and forked workers inherit their creator's mask. " +
			"One that was meant for a single thread leaves the rest of the node idle.",
		Fix: "Give each rank as many CPUs as it has busy threads, " +
			"or stop the library that pinned the thread that they inherited from.",
	})
	_ = Job.Add(check.Check[*View]{Rules: check.Rules{Oversubscribed}, Order: 90, Run: (*View).oversubscribed})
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

func (v *View) oversubscribed() {
	var workers []worker
	var masks []affinity.Set
	for _, m := range v.members {
		m.eachThread(func(_ *history.Process, t *history.Thread, _ bool) {
			if t.Busy() && !t.Mask().IsZero() && !v.isWhole(t.Mask(), v.Topology.Online) {
				workers, masks = append(workers, worker{t, m}), lists.AddNew(masks, t.Mask())
			}
		})
	}
	// The tightest pile is the one to tell. A wider set that holds it would only repeat it.
	slices.SortStableFunc(masks, func(a, b affinity.Set) int { return a.Len() - b.Len() })
	for _, mask := range masks {
		inside := func(w worker) bool { return w.Mask().SubsetOf(mask) }
		pile, demand := peak(lists.Filter(workers, inside))
		if len(pile) > mask.Len() && demand >= crowded*float64(mask.Len()) {
			v.blamePile(mask, pile, demand)
			workers = slices.DeleteFunc(workers, inside)
		}
	}
}

// peak returns the most CPUs that the workers must have wanted at once, and which of them did.
// Only totals are known, so each is taken to have done all it could outside the window in question.
func peak(workers []worker) (pile []worker, demand float64) {
	for i := 0; i < len(workers); i += 1 + len(workers)/maxWindows {
		window := workers[i].Lifetime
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

func (v *View) blamePile(mask affinity.Set, pile []worker, demand float64) {
	members := lists.AddNew(nil, lists.Map(pile, func(w worker) *member { return w.member })...)
	if len(members) == len(pile) && !slices.ContainsFunc(members, func(m *member) bool { return !m.overlaps }) {
		return // bind.overlap has said it
	}
	last := pile[len(pile)-1]
	cause := lastChange(last.Thread)
	byJob := cause != nil && cause.Cause == history.ByCall && cause.Time > last.member.Main.Intent.Since

	with := fault(Oversubscribed, probe.Warn, "piled", "Busy threads of {who} are piled on too few CPUs.", widen(members[0], len(pile)))
	switch oneCore := v.Topology.WholeCores(affinity.Of(mask.First())); {
	case byJob:
		who := v.culprit(cause)
		with = fault(Oversubscribed, probe.Warn, "call "+who, who+" piled busy threads of {who} on too few CPUs.", stopPinning(who)...)
	case !members[0].bound && !mask.SubsetOf(oneCore):
		with.Severity, with.Key, with.Summary = probe.Info, "cpuset", "The job has more busy threads than it was given CPUs."
	}
	blamed := v.blame(with, members...).addf("%s of %s wanted %.1f CPUs, and had only %s.",
		prose.Count(len(pile), "busy thread"), names(members), demand, cpus(mask))
	if byJob {
		v.blameChange(with, last.member, cause)
	} else if cause != nil {
		blamed.addf("At %.2f s, %s.", v.seconds(cause.Time), v.describeChange(last.member, cause))
	}
}

// stopPinning is the fix for a call that left many threads on few CPUs.
func stopPinning(name string) []string {
	if strings.HasPrefix(name, "libgomp") || strings.HasPrefix(name, "libomp") || strings.HasPrefix(name, "libiomp") {
		return []string{
			"# OpenMP's binding pins the main thread, and later threads and forked workers inherit that. " +
				"Give each rank CPUs of its own, or turn it off:",
			"unset OMP_PROC_BIND OMP_PLACES GOMP_CPU_AFFINITY KMP_AFFINITY",
		}
	}
	return []string{"# Threads and forked workers inherit their creator's mask. " +
		"Give each CPUs of its own, or stop the binding in " + name + "."}
}

// widen is the fix for a member that was given fewer CPUs than it has busy threads.
func widen(m *member, threads int) string {
	if m.Rank == nil || !m.bound {
		return fmt.Sprintf("# Give the job %d CPUs, or start fewer threads and workers.", threads)
	}
	return moreCPUs(m.group.Launcher, threads)
}

func moreCPUs(family *launcher.Launcher, threads int) string {
	option := map[*launcher.Launcher]string{
		launcher.MPICH:   " (mpiexec -bind-to core:%d)",
		launcher.OpenMPI: " (mpirun --map-by slot:PE=%d, or --bind-to none)",
		launcher.Slurm:   " (srun --cpus-per-task=%d)",
	}[family]
	if option != "" {
		option = fmt.Sprintf(option, threads)
	}
	return fmt.Sprintf("# Give each rank %d CPUs%s, or start fewer threads (OMP_NUM_THREADS).", threads, option)
}
