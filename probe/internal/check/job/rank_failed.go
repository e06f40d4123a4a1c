package jobcheck

import (
	"cmp"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	envcheck "fabricprobe/probe/internal/check/env"
	hostcheck "fabricprobe/probe/internal/check/host"
	"fabricprobe/probe/internal/facts/joblog"
)

// The rule about a rank that ended by itself, or was ended.
var (
	RankFailed = check.Define(check.Rule{
		Name:  "job.rank-failed",
		Title: "a rank failed of its own error, or was killed",
		Checks: "Fails on a rank's exception, CUDA error or fatal signal, unless its communication had failed before. " +
			"Also on a job that its scheduler ended, and on a node that left the job.",
		Why: "The other ranks then report timeouts and closed connections, which look like faults of the network.",
		Fix: "Mend that rank's error. Unless the finding says so, the node and the fabric are not at fault.",
	})
	_ = Job.Add(jobCheck{Order: 30, Rules: check.Rules{RankFailed}, Run: (*view).ownErrors})
	_ = Job.Add(jobCheck{Order: 31, Rules: check.Rules{RankFailed, envcheck.Shm}, Run: (*view).signals})
	_ = Job.Add(jobCheck{Order: 20, Rules: check.Rules{RankFailed, hostcheck.OOMKill}, Run: (*view).scheduler})
)

const ofTheApplication = "The fault is the application's: the node and the fabric need nothing."

// ofTheGPU finds the errors of CUDA that a sound program on a sound GPU never gets.
var ofTheGPU = pattern.New(`(?i)ECC|NVLink|unspecified launch failure|unknown error|busy or unavailable|no CUDA-capable|hardware|` +
	`GPU is lost|GPU Hang`)

func (v *view) ownErrors() {
	errors := withoutSurvived(v.firstHand(joblog.Exception, joblog.OutOfGPUMemory, joblog.CUDAFailed))
	if len(errors) == 0 {
		return
	}
	if last := lists.Filter(errors, func(e *joblog.Event) bool { return !e.WentOn }); len(last) > 0 {
		errors = last
	}
	// Of a process's several errors, one that CUDA gave explains the rest. Otherwise the earliest leads.
	lead := slices.MinFunc(errors, func(a, b *joblog.Event) int {
		if a.Is(b.Who) || a.Who == b.Who {
			return cmp.Compare(isPlain(a), isPlain(b))
		}
		since, _ := a.Since(b)
		return cmp.Compare(since, 0)
	})
	same := lists.Filter(errors, func(e *joblog.Event) bool { return e.Kind == lead.Kind && gist(e) == gist(lead) })
	d := ownErrorOf(v.withWriter(same), lead)
	if lead.WentOn {
		d.tier, d.confidence = outlived, probe.Likely
		if d.who.Rank == joblog.NoRank {
			d.tier = unreached
		}
		d.notef("Steps are logged after it, so it may have been caught.")
	}
	v.claim(d)
}

// ofStorage finds the errors that a file system gives a sound program.
var ofStorage = pattern.New(`Input/output error|Stale file handle|No space left|quota exceeded|Transport endpoint|Read-only file`)

// ofHostMemory finds the errors that only pass on a kill: of a data loader's worker, or by Ray.
var ofHostMemory = pattern.New(`is killed by signal: Killed|node running low on memory`)

func ownErrorOf(same []*joblog.Event, lead *joblog.Event) *draft {
	switch {
	case lead.Kind == joblog.OutOfGPUMemory:
		return blame(RankFailed, ownError, probe.Shown, same, "the job died because %s ran out of GPU memory.").
			advise("%s", ofTheApplication).advise("Use a smaller batch or model, and see that no other process holds memory on that GPU.")
	case lead.Kind == joblog.Exception && ofHostMemory.In(lead.Text):
		return blame(RankFailed, ownError, probe.Likely, same,
			"the job died because a worker of %s was killed, as for want of host memory.").
			run(hostcheck.OOMFix(true)...).settle(anyHost(same), probeNode)
	case lead.Kind == joblog.CUDAFailed && ofTheGPU.In(lead.Detail):
		return blame(RankFailed, ownError, probe.Likely, same, "the job died because %s got a CUDA error: %s.", lead.Detail).
			advise("This error may be the GPU's own. Its node's kernel log says, by an Xid.").settle(anyHost(same), probeNode, probeGPUs)
	case lead.Kind == joblog.CUDAFailed:
		return blame(RankFailed, ownError, probe.Likely, same, "the job died because %s got a CUDA error: %s.", lead.Detail).
			advise("Such an error is nearly always the application's or its build's. This makes it show where it happens:").
			run("export CUDA_LAUNCH_BLOCKING=1").settle(anyHost(same), probeGPUs)
	}
	d := blame(RankFailed, ownError, probe.Shown, same, "the job died because %s raised %s.", gist(lead))
	if ofStorage.In(lead.Detail) {
		return d.advise("The error is a file system's. Look at its space, its quota and its mount on that node; the fabric needs nothing.")
	}
	return d.advise("%s", ofTheApplication)
}

// withWriter gives a traceback that has no prefix the one rank that its launcher saw fail.
func (v *view) withWriter(errors []*joblog.Event) []*joblog.Event {
	exits := lists.Filter(v.of(joblog.Exited), func(e *joblog.Event) bool { return e.Number > 0 && e.Library == "PyTorch" })
	who := common(exits)
	if len(errors) > 1 || identity(errors[0].Who) != joblog.Nobody || who.Rank == joblog.NoRank {
		return errors
	}
	named := *errors[0]
	named.Who = who
	return []*joblog.Event{&named}
}

// withoutSurvived drops the errors that a process caught, as it shows by raising another much later.
func withoutSurvived(errors []*joblog.Event) []*joblog.Event {
	const longestTraceback = 300
	type writer struct {
		joblog.Who
		source string
	}
	last := map[writer]int{}
	for _, e := range errors {
		last[writer{e.Who, e.Source}] = e.Line
	}
	return lists.Filter(errors, func(e *joblog.Event) bool {
		return e.Kind == joblog.CUDAFailed || last[writer{e.Who, e.Source}]-e.Line <= longestTraceback
	})
}

func isPlain(e *joblog.Event) int {
	if e.Kind == joblog.Exception {
		return 1
	}
	return 0
}

// gist is what ranks with one error have in common.
func gist(e *joblog.Event) string {
	if e.Kind != joblog.Exception {
		return e.Detail
	}
	kind, _, _ := strings.Cut(e.Detail, ":")
	return kind[strings.LastIndexByte(kind, '.')+1:]
}

// The signals, by their numbers on Linux.
const sigIll, sigAbort, sigBus, sigFloat, sigKill, sigSegv, sigTerm = 4, 6, 7, 8, 9, 11, 15

var signalNames = map[int]string{sigIll: "SIGILL", sigAbort: "SIGABRT", sigBus: "SIGBUS", sigFloat: "SIGFPE", sigSegv: "SIGSEGV"}

func (v *view) signals() {
	with := func(numbers ...int) []*joblog.Event {
		return lists.Filter(v.firstHand(joblog.Signalled), func(e *joblog.Event) bool { return slices.Contains(numbers, e.Number) })
	}
	if bus := with(sigBus); len(bus) > 0 {
		v.claim(v.busError(bus))
	}
	crashed, completions := slices.Concat(with(sigSegv, sigIll, sigFloat), v.firstHand(joblog.HeapDamaged)), v.of(joblog.BadCompletion)
	crashed = slices.DeleteFunc(crashed, func(crash *joblog.Event) bool { return v.afterPathFailed(crash, completions) })
	if len(crashed) > 0 {
		how := cmp.Or(signalNames[crashed[0].Number], "a damaged heap")
		v.claim(blame(RankFailed, ownError, probe.Shown, crashed, "the job died because %s crashed with %s.", how).
			advise("The fault is in the program or a library that it loads. Its backtrace or core dump says which."))
	}
	if killed := lists.Filter(with(sigKill), v.killedFirst); len(killed) > 0 {
		v.claim(blame(RankFailed, ownError, probe.Likely, killed, "the job died because %s got SIGKILL from outside.").
			advise("That is most often the kernel, when the node or the job's cgroup runs out of memory. Its log says so.").
			settle(anyHost(killed), probeNode))
	}
	// A watchdog aborts its own process, and a launcher terminates the rest.
	if left := slices.Concat(with(sigAbort), v.firstHand(joblog.Exited)); len(left) > 0 && !v.has(joblog.TimedOut) {
		v.claim(v.askForMore(blame(RankFailed, ended, probe.Possible, left[:1],
			"the job died when %s ended with an error, and the log lacks its reason.").
			advise("Look at that rank's own output.")))
	}
}

func (v *view) busError(events []*joblog.Event) *draft {
	const small = 256 << 20
	d := blame(RankFailed, ownError, probe.Likely, events, "the job died because %s got SIGBUS, most often a sign of a full /dev/shm.")
	if listed := v.Of(joblog.SmallShm); len(listed) > 0 || slices.ContainsFunc(v.Launches, func(l joblog.Launch) bool {
		return l.Job.Shape.ShmBytes > 0 && l.Job.Shape.ShmBytes <= small
	}) {
		d = blame(envcheck.Shm, ownError, probe.Likely, events, "the job died because %s got SIGBUS, and /dev/shm is small.").
			about("/dev/shm").cite(listed, nil)
	}
	return d.advise(moreShm).settle(anyHost(events), probeSettings)
}

// afterPathFailed reports whether, by the time of a crash, connections to some other host had failed. Ranks crash as they give up.
func (v *view) afterPathFailed(crash *joblog.Event, completions []*joblog.Event) bool {
	return crash.Host != "" && slices.ContainsFunc(completions, func(e *joblog.Event) bool {
		return e.Number == joblog.RetriesExceeded && e.Source == crash.Source && e.Line < crash.Line &&
			e.Peer != crash.Host && slices.Contains(v.hosts, e.Peer)
	})
}

// killedFirst tells a kill that began the failure from a launcher's that cleared up after it.
func (v *view) killedFirst(kill *joblog.Event) bool {
	if v.has(joblog.TimedOut, joblog.TimeLimit, joblog.Cancelled) {
		return false
	}
	return !slices.ContainsFunc(v.faults, func(e *joblog.Event) bool {
		elsewhere := e.Kind == joblog.BadCompletion && e.Number == joblog.RetriesExceeded && e.Peer != kill.Host
		exitedBefore := e.Kind == joblog.Exited && e.Number > 0 && e.Source == kill.Source && e.Line < kill.Line
		return elsewhere && (e.Source != kill.Source || e.Line < kill.Line) || exitedBefore &&
			!v.has(joblog.PeerClosed, joblog.BadCompletion)
	})
}

func (v *view) scheduler() {
	if killed := v.of(joblog.OutOfHostMemory); len(killed) > 0 {
		v.claim(blame(hostcheck.OOMKill, scheduler, probe.Shown, killed,
			"the job died because %s went over the job's limit on host memory.").
			run(hostcheck.OOMFix(true)...))
	}
	if lost := v.of(joblog.NodeLost); len(lost) > 0 {
		host := anyHost(lost)
		v.claim(propose(RankFailed, scheduler, probe.Likely, onHost(host), "the job died because %s stopped answering its launcher.",
			cmp.Or(host, "a node")).about(host).cite(lost, nil).
			advise("The node crashed or hung, or its management network failed. Its kernel log says which.").settle(host, probeNode))
	}
	if limit := v.of(joblog.TimeLimit); len(limit) > 0 {
		v.claim(propose(RankFailed, ended, probe.Shown, joblog.Nobody, "the scheduler ended the job at its time limit.").
			cite(limit[:1], nil).
			advise("If it was still at work, ask for more time. If it had stood still, run `fabricprobe why` on its nodes next time."))
	}
	if cancelled := v.of(joblog.Cancelled); len(cancelled) > 0 && (cancelled[0].Detail != "" || !v.failedBefore(cancelled[0])) {
		when, how := ended, "cancelled from outside"
		if cancelled[0].Detail != "" {
			when, how = scheduler, "preempted or requeued by Slurm"
		}
		v.claim(propose(RankFailed, when, probe.Shown, joblog.Nobody, "the job was %s.", how).cite(cancelled[:1], nil).
			advise("Nothing in the job or on its nodes caused that."))
	}
}

// failedBefore reports whether the job had failed by a line. Slurm cancels a step then, in the words that it has for scancel.
func (v *view) failedBefore(line *joblog.Event) bool {
	return slices.ContainsFunc(v.faults, func(e *joblog.Event) bool { return e.Source == line.Source && e.Line < line.Line })
}
