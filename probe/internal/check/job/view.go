package jobcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
)

// view is a job's logs, with what the checks work out from them together.
type view struct {
	*check.Pass
	*joblog.Log
	// seen is nil unless the job was watched while it ran.
	seen   *sighting
	hosts  []string
	byRank map[int]*joblog.Process
	// faults are the events that the job did not survive.
	faults []*joblog.Event
	// spoke holds each process's first event of a failure to communicate. Whatever it says after that is an echo.
	spoke map[joblog.Who]*joblog.Event
	// finished is set if the job is seen to end in good order, or to get on.
	finished bool
	// adopted holds the summaries of the findings that were taken over from other areas.
	adopted []string
	joined  []joinedRule
}

func newView(pass *check.Pass) *view {
	v := &view{Pass: pass, Log: pass.Log, spoke: map[joblog.Who]*joblog.Event{}}
	if pass.Watched != nil {
		v.seen = newSighting(pass.Watched)
		v.Log = v.seen.log(pass.Log)
	}
	v.hosts = v.Hosts()
	v.byRank = map[int]*joblog.Process{}
	for _, p := range v.Processes {
		v.byRank[p.Rank] = p
	}
	delete(v.byRank, joblog.NoRank)
	for _, launch := range v.Launches {
		if len(v.hosts) == 0 {
			v.hosts = launch.Hosts
		}
	}
	ranked := lists.Filter(v.Processes, func(p *joblog.Process) bool { return p.Size > 0 })
	allLeft := len(ranked) > 0 && !slices.ContainsFunc(ranked, func(p *joblog.Process) bool { return p.Stage != joblog.Left })
	tabled := len(v.Benchmarks) > 0 &&
		!slices.ContainsFunc(v.Benchmarks, func(b joblog.Benchmark) bool { return len(b.Rows) == 0 || !b.Finished })
	v.faults = lists.Filter(v.Events, func(e *joblog.Event) bool {
		return !e.Kind.IsSurvivable() && (e.Kind != joblog.PeerClosed || !allLeft)
	})
	if !slices.ContainsFunc(v.faults, func(e *joblog.Event) bool { return !v.mayBeCaught(e, allLeft) }) {
		if len(v.faults) > 0 {
			v.Notef("The job seems to have gone on after an error: %s (%v)", quote(v.faults[0]), v.faults[0].Place)
		}
		v.faults = nil
	}
	v.finished = len(v.faults) == 0 && (allLeft || tabled || v.seen != nil && v.seen.suspicion == nil)
	for _, e := range v.faults {
		if key := identity(e.Who); key != joblog.Nobody && v.spoke[key] == nil && (e.Kind.IsEcho() || e.Kind == joblog.BadCompletion) {
			v.spoke[key] = e
		}
	}
	// Whoever went on after an error, and later complained of another, had caught the first.
	v.faults = lists.Filter(v.faults, func(e *joblog.Event) bool {
		later := v.spoke[identity(e.Who)]
		return !e.WentOn || later == nil || later.Source == e.Source && later.Line < e.Line
	})
	return v
}

// mayBeCaught reports whether the program seems to have dealt with an error: the job went on, long or to its end.
func (v *view) mayBeCaught(e *joblog.Event, allLeft bool) bool {
	const wentOn = 60
	catchable := []joblog.Kind{joblog.Exception, joblog.OutOfGPUMemory, joblog.PortTaken, joblog.PeerClosed}
	byProgram := slices.Contains(catchable, e.Kind) && e.Library != "NCCL"
	if !byProgram || e.WentOn {
		return byProgram
	}
	lastWords := slices.ContainsFunc(v.Processes, func(p *joblog.Process) bool { return p.Is(e.Who) && p.Stage != joblog.Left })
	// A program that leaves in a `finally` prints its traceback after that.
	leftLater := allLeft && (e.Kind == joblog.PeerClosed || !slices.ContainsFunc(v.Processes, func(p *joblog.Process) bool {
		return p.Stage == joblog.Left && (p.Last.Source != e.Source || p.Last.Line < e.Line)
	}))
	return !lastWords && e.Rank == joblog.NoRank && (leftLater || e.Following > wentOn)
}

// identity keeps what tells a process from the others.
func identity(who joblog.Who) joblog.Who {
	switch {
	case who.Rank != joblog.NoRank:
		return joblog.Who{Rank: who.Rank}
	case who.PID != 0:
		return who
	}
	return joblog.Nobody
}

// failed reports whether the job died or stood still.
func (v *view) failed() bool {
	return len(v.faults) > 0 || v.seen.hangs() || v.seen == nil && v.emptyTable() != nil
}

// emptyTable returns a benchmark that started, and never gave a result.
func (v *view) emptyTable() *joblog.Benchmark {
	i := slices.IndexFunc(v.Benchmarks, func(b joblog.Benchmark) bool {
		return b.Tool == joblog.NCCLTests && len(b.Rows) == 0 &&
			!b.Finished
	})
	if i < 0 {
		return nil
	}
	return &v.Benchmarks[i]
}

// of returns the faults of those kinds.
func (v *view) of(kinds ...joblog.Kind) []*joblog.Event {
	return lists.Filter(v.faults, func(e *joblog.Event) bool { return slices.Contains(kinds, e.Kind) })
}

func (v *view) has(kinds ...joblog.Kind) bool {
	return slices.ContainsFunc(v.faults, func(e *joblog.Event) bool { return slices.Contains(kinds, e.Kind) })
}

// firstHand leaves out what a process said after its communication had failed.
func (v *view) firstHand(kinds ...joblog.Kind) []*joblog.Event {
	return lists.Filter(v.of(kinds...), func(e *joblog.Event) bool {
		before := v.spoke[identity(e.Who)]
		return before == nil || before.Source == e.Source && before.Line >= e.Line || before.Kind == joblog.LibraryFailed &&
			e.Library == "NCCL"
	})
}

// common returns the rank or host that all the events share.
func common(events []*joblog.Event) joblog.Who {
	known := lists.Filter(events, func(e *joblog.Event) bool { return e.Who != joblog.Nobody })
	if len(known) == 0 {
		return joblog.Nobody
	}
	who := known[0].Who
	for _, e := range known {
		if who.Host = cmp.Or(who.Host, e.Host); e.Host != "" && e.Host != who.Host {
			return joblog.Nobody
		}
		if e.Rank != who.Rank || e.Rank == joblog.NoRank && e.PID != who.PID {
			who.Rank, who.PID = joblog.NoRank, 0
		}
	}
	return who
}

// name words the processes that some events are of.
func name(events []*joblog.Event) string {
	return nameAll(lists.Map(events, func(e *joblog.Event) joblog.Who { return e.Who }))
}

func nameAll(all []joblog.Who) string {
	all = lists.Filter(all, func(who joblog.Who) bool { return identity(who) != joblog.Nobody || len(all) == 1 || who.Host != "" })
	// A line that gives only its host is of a process that another line names there.
	named := map[string]bool{}
	for _, who := range all {
		named[who.Host] = named[who.Host] || identity(who) != joblog.Nobody
	}
	all = lists.Filter(all, func(who joblog.Who) bool { return identity(who) != joblog.Nobody || !named[who.Host] })
	distinct := lists.GroupBy(all, func(who joblog.Who) joblog.Who { return cmp.Or(identity(who), who) })
	hosts := slices.DeleteFunc(lists.Map(lists.GroupBy(all, func(who joblog.Who) string { return who.Host }),
		func(same []joblog.Who) string { return same[0].Host }), func(host string) bool { return host == "" })
	switch {
	case len(distinct) == 0:
		return "a rank"
	case len(distinct) == 1 && len(hosts) <= 1:
		return distinct[0][0].String()
	case len(hosts) == 0:
		return prose.Count(len(distinct), "rank")
	case len(hosts) <= 2:
		return prose.Count(max(len(distinct), len(hosts)), "rank") + " on " + prose.List(hosts)
	}
	return prose.Count(max(len(distinct), len(hosts)), "rank") + " on " + prose.Count(len(hosts), "node")
}

func ranksOf(all []joblog.Who) []string {
	ranks := slices.Compact(slices.Sorted(slices.Values(lists.Map(all, func(who joblog.Who) int { return who.Rank }))))
	return lists.Map(slices.DeleteFunc(ranks, func(rank int) bool { return rank == joblog.NoRank }), func(rank int) string {
		return fmt.Sprint("rank ", rank)
	})
}

// blame starts a claim against whoever some events are of. The format's first verb takes their name.
func blame(rule check.Rule, t tier, confidence probe.Confidence, events []*joblog.Event, format string, args ...any) *draft {
	d := propose(rule, t, confidence, common(events), format, append([]any{name(events)}, args...)...)
	d.Subjects = ranksOf(lists.Map(events, func(e *joblog.Event) joblog.Who { return e.Who }))
	return d.cite(events, nil)
}

// anyHost returns the host of the first event that has one.
func anyHost(events []*joblog.Event) string {
	e, found := lists.Find(events, func(e *joblog.Event) bool { return e.Host != "" })
	if !found {
		return ""
	}
	return e.Host
}

// processOn returns one that the host has, or an empty one.
func (v *view) processOn(host string) *joblog.Process {
	found, _ := lists.Find(v.Processes, func(p *joblog.Process) bool { return p.Host == host && (p.Address != "" || p.Network != "") })
	return cmp.Or(found, &joblog.Process{Who: onHost(host)})
}

// nodeOf returns a host's facts, or those that came with no name.
func (v *view) nodeOf(host string) *facts.Node {
	named, _ := lists.Find(v.LogNodes, func(n *facts.Node) bool { return host != "" && strings.Split(n.Name, ".")[0] == host })
	unnamed, _ := lists.Find(v.LogNodes, func(n *facts.Node) bool { return n.Name == "" || host == "" })
	return cmp.Or(named, unnamed, (&facts.Node{}).Only(0))
}

// setting returns a variable as a host's ranks read it, or else as a launch line sets it.
func (v *view) setting(host, variable string) (value string, set bool) {
	for _, p := range v.Processes {
		if value, set = p.Settings[variable]; set && (host == "" || p.Host == host) {
			return value, true
		}
	}
	for _, launch := range v.Launches {
		if setting, set := launch.Job.Vars[variable]; set {
			return setting.Value, true
		}
	}
	return "", false
}

// oneNode reports whether the job is known to have a single node.
func (v *view) oneNode() bool {
	onNetwork := slices.ContainsFunc(v.Processes, func(p *joblog.Process) bool { return p.Used != 0 })
	whole := v.Size > 0 && len(lists.Filter(v.Processes, func(p *joblog.Process) bool { return p.Size > 0 })) >= v.Size
	return len(v.hosts) <= 1 && !onNetwork &&
		(whole || slices.ContainsFunc(v.Benchmarks, func(b joblog.Benchmark) bool { return len(b.GPUs) > 1 }) ||
			slices.ContainsFunc(v.Launches, func(l joblog.Launch) bool { return l.Job.Shape.Nodes == 1 }))
}
