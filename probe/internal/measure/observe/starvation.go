package observe

import (
	"cmp"
	"os"
	"slices"
	"time"

	"maps"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/read/proc"
)

const (
	// Looks take a hundredth of one CPU at most. At first they are no more than earlyInterval apart, or a short job would be missed.
	lookShare                  = 100
	minInterval, earlyInterval = 200 * time.Millisecond, 500 * time.Millisecond
	early                      = 10 * time.Second
	// Rivals are looked for only while a process waits for a tenth of the time.
	waitingShare = 10
	maxRivals    = 8
)

// Starvation finds what keeps a well-bound process from its work: other processes, a quota, and far memory.
type Starvation struct {
	last, next time.Duration
	processes  map[int]*watched
	use        proc.CPUUse
}

// watched is what is kept of a process from one look to the next.
type watched struct {
	task affinity.Task
	// cpus are those of its threads that may not run everywhere, and queued is how long they waited since the last look.
	cpus   affinity.Set
	queued time.Duration
	waited map[int]time.Duration

	firstQuotas []affinity.Quota

	since, nextPages time.Duration
}

// Look returns what is new, if it is time to look.
func (s *Starvation) Look(h *history.History, last bool) (events []affinity.Event) {
	began := affinity.Now()
	if began < max(s.next, h.Start+minInterval) && !last || !procIsOurs() {
		return nil
	}
	s.readQueues(h, began)
	events = s.rivals(began - cmp.Or(s.last, h.Start))
	quotas := map[string][]affinity.Quota{}
	for _, p := range s.processes {
		events = append(events, p.capped(quotas)...)
	}
	interval := max(lookShare*(affinity.Now()-began), minInterval)
	if began-h.Start < early {
		interval = min(interval, earlyInterval)
	}
	withCPUs := lists.Filter(h.Topology.Nodes, func(n affinity.Node) bool { return !n.CPUs.IsZero() })
	for _, p := range s.processes {
		if !p.cpus.IsZero() && len(withCPUs) > 1 && (began >= p.nextPages || last && p.nextPages-began < early) {
			events = append(events, p.pages(len(s.processes))...)
		}
	}
	s.last, s.next = began, affinity.Now()+interval
	return events
}

func (s *Starvation) readQueues(h *history.History, now time.Duration) {
	before := s.processes
	s.processes = map[int]*watched{}
	earlierWaits := map[int]map[int]time.Duration{}
	for t := range h.Live() {
		if !t.Judged {
			continue
		}
		p := s.processes[t.PID]
		if p == nil {
			p = cmp.Or(before[t.PID], &watched{task: affinity.Task{PID: t.PID, TID: t.TID}, since: now})
			earlierWaits[t.PID], s.processes[t.PID] = p.waited, p
			p.task.TID, p.cpus, p.queued, p.waited = t.TID, affinity.Set{}, 0, map[int]time.Duration{}
		}
		if !h.Online.SubsetOf(t.Mask) {
			_, p.waited[t.TID] = Process(t.PID).Thread(t.TID).CPUTime()
			if queued := p.waited[t.TID] - earlierWaits[t.PID][t.TID]; queued >= 0 {
				p.cpus, p.queued = p.cpus.Union(t.Mask), p.queued+queued
			}
		}
	}
}

// rivals takes two looks in a row at every process, so the first look at a wait tells nothing yet.
func (s *Starvation) rivals(interval time.Duration) (events []affinity.Event) {
	waiting := lists.Filter(slices.Collect(maps.Values(s.processes)), func(p *watched) bool { return p.queued*waitingShare > interval })
	earlier := s.use
	if s.use = nil; len(waiting) == 0 {
		return nil
	}
	var runners []proc.Runner
	if runners, s.use = proc.Runners(os.DirFS("/"), earlier); earlier == nil {
		return nil
	}
	for _, p := range waiting {
		e := affinity.Event{Kind: affinity.Queued, Time: affinity.Now(), Task: p.task, Waited: p.queued}
		for _, runner := range runners {
			if runner.PID != p.task.PID && runner.PID != os.Getpid() && p.cpus.Overlaps(affinity.Of(runner.CPU)) {
				e.Rivals = history.AddRival(e.Rivals, runner.Rival)
			}
		}
		e.Rivals = e.Rivals[:min(len(e.Rivals), maxRivals)]
		events = append(events, e)
	}
	return events
}

// capped reads each cgroup once in a look.
func (p *watched) capped(byCgroup map[string][]affinity.Quota) []affinity.Event {
	cgroup, _ := Process(p.task.PID).CPUCgroup()
	quotas, known := byCgroup[cgroup]
	if !known {
		quotas = Process(p.task.PID).CPUQuotas()
		byCgroup[cgroup] = quotas
	}
	growth := facts.MostThrottled(facts.QuotasSince(quotas, p.firstQuotas))
	if growth != nil && growth.Periods == 0 {
		p.firstQuotas = quotas
	}
	if growth == nil || growth.Throttled == 0 {
		return nil
	}
	return []affinity.Event{{Kind: affinity.Capped, Time: affinity.Now(), Task: p.task, Quota: growth}}
}

// pages reads ever more seldom, since the kernel holds the process's memory map meanwhile.
func (p *watched) pages(processes int) []affinity.Event {
	const longestPause = time.Minute
	began := affinity.Now()
	found := unlessStuck(func() []map[int]int64 { return []map[int]int64{Process(p.task.PID).NodeBytes()} })
	now := affinity.Now()
	p.nextPages = now + min((now-p.since)/2, longestPause)
	if cost := now - began; now-p.since > early || cost > earlyInterval/10 {
		p.nextPages = max(p.nextPages, now+lookShare*cost*time.Duration(processes))
	}
	if len(found) == 0 || len(found[0]) == 0 {
		return nil
	}
	return []affinity.Event{{Kind: affinity.Memory, Time: now, Task: p.task, NodeBytes: found[0]}}
}
