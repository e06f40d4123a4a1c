package jobcheck

import (
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/joblog"
)

// The rule about two ranks on one GPU, and the check of all else that a library names as its own reason not to start.
var (
	DuplicateGPU = check.Define(check.Rule{
		Name:   "job.duplicate-gpu",
		Title:  "two ranks took the same GPU",
		Checks: "Fails if NCCL finds two ranks of one communicator on one GPU.",
		Why:    "NCCL refuses to start. The program did not pick its GPU by its local rank, or the node has more ranks than GPUs.",
		Fix:    "Select the device by LOCAL_RANK before the first collective, and start no more ranks on a node than it shows GPUs.",
	})
	_ = Job.Add(jobCheck{Order: 10, Run: (*view).setUp,
		Rules: lists.AddNew(nil, lists.Map(slices.Concat(reasons, lastResorts), func(r reason) check.Rule { return r.rule })...)})
)

func (r reason) draft(t tier, events []*joblog.Event) *draft {
	d := blame(r.rule, t, r.confidence, events, r.summary).about(r.subject).run(r.fix...)
	if r.next != "" {
		d.settle(anyHost(events), r.next)
	}
	return d
}

func (v *view) setUp() {
	early := outlived
	if v.seen != nil || v.has(joblog.TimedOut, joblog.WatchdogStuck) { // Its ranks did start.
		early = suspected
	}
	for _, r := range lastResorts {
		if events := v.Of(r.kind); len(events) > 0 && v.failed() {
			v.claim(r.draft(early, v.placed(events)))
		}
	}
	for _, r := range reasons {
		events := v.of(r.kind)
		if r.kind.IsSurvivable() {
			events = v.Of(r.kind)
		}
		if len(events) == 0 {
			continue
		}
		d := r.draft(setUp, v.placed(events))
		// What a job can live with is the cause only if it then finds no way to its peers.
		if r.kind.IsSurvivable() && !v.has(joblog.NoTransport) {
			d.tier, d.Severity = degraded, probe.Warn
		}
		v.claim(d)
	}
}

// placed gives the events that name no host the job's only one.
func (v *view) placed(events []*joblog.Event) []*joblog.Event {
	return lists.Map(events, func(e *joblog.Event) *joblog.Event {
		if e.Host != "" || len(v.hosts) != 1 {
			return e
		}
		copied := *e
		copied.Host = v.hosts[0]
		return &copied
	})
}
