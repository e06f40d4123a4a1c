package paircheck

import (
	"fmt"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/pairrun"
)

// The rules about what got in the way of the test itself.
var (
	PortBusy = check.Define(check.Rule{
		Name:  "pair.port-busy",
		Title: "a job is using the port, so it was not loaded",
		Checks: "Before a load, looks for other processes that have connected QPs on either port or its device open, " +
			"and for traffic in its counters. A busy port " +
			"gets the reach test only; the finding is an info, and the measurements are unchecked.",
		Why: "A bandwidth test would slow the job down, and would itself read low.",
		Fix: "Test when the job has ended, or pass --force.",
	})
	_         = OnRail.Add(railCheck{Order: 20, Rules: check.Rules{PortBusy, Slow}, Run: (*rail).busy})
	Placement = check.Define(check.Rule{
		Name:  "pair.placement",
		Title: "the test's own loop could not run next to the NIC",
		Checks: "Each loop is pinned to a CPU next to its NIC, and reads its mask back before and after it runs. It is an info if the " +
			"pinning did not hold, or if the process may use no such CPU.",
		Why: "A loop on the far socket reads a higher latency and a lower message rate than the NIC can give.",
		Fix: "Give fabricprobe the whole node: under Slurm, `salloc --exclusive` and then `srun --cpu-bind=none`.",
	})
	_        = OnRail.Add(railCheck{Order: 60, Rules: check.Rules{Placement}, Run: (*rail).placement})
	PeerLost = check.Define(check.Rule{
		Name:  "pair.peer-lost",
		Title: "the far end died or froze during the test",
		Checks: "Fails if the control connection closes, or its heartbeats stop, before the test is over. " +
			"What was measured until then is kept.",
		Why: "The far process was killed, its node hung, or the management network failed.",
		Fix: "Look at the far end's output and kernel log, and at its scheduler's time and memory limits.",
	})
	_ = Whole.Add(runCheck{Order: 40, Rules: check.Rules{PeerLost, Slow, Unreachable}, Run: stoppedEarly})
)

func (j *rail) busy() {
	t := j.Rail
	if !t.Carries || !t.Busy(local) && !t.Busy(remote) {
		return
	}
	for at, side := range t.Sides {
		f := PortBusy.AtPort(side, probe.Info).Is("busy", "a job is at work, so only the reach test ran")
		for _, holder := range t.Usage[at].Holders {
			who := fmt.Sprintf("Process %d (%s)", holder.PID, holder.Command)
			if holder.PID == 0 {
				who = "A process of another container"
			}
			if holder.QPs == 0 {
				f.Notef("%s has the device of %v open, and may have QPs that the kernel does not list.", who, side)
			} else {
				f.Notef("%s has %s on %v.", who, prose.Count(holder.QPs, "connected QP"), side)
			}
		}
		if gbps := t.Usage[at].Gbps; gbps != nil {
			f.Notef("%v carries %s.", side, prose.Rate(*gbps))
		}
		if t.Busy(at) {
			j.Report(f.Advise("Test again when the job has ended, or add --force to load the port anyway.").Finding)
		}
	}
	j.skipSpeed("a job is using the port")
}

func (j *rail) placement() {
	for at, side := range j.Rail.Sides {
		pinning := j.Rail.Pinning[at]
		f := Placement.AtPort(side, probe.Info).Is("misplaced", "the test's loop did not run where it meant to, so readings may be low")
		f.Advise("Give fabricprobe the CPUs next to the NIC: under Slurm, salloc --exclusive and then srun --cpu-bind=none.")
		if pinning.Unpinned != "" {
			f.Notef("For %v, %s.", side, pinning.Unpinned)
		}
		if pinning.Far {
			f.Notef("For %v it ran on CPU %v, and the NIC is next to %s.", side, pinning.CPUs, side.Device.LocalCPUs)
		}
		if len(f.Evidence) > 0 {
			j.Report(f.Finding)
		}
	}
}

// whyUnfinished returns "" unless the run was stopped before it was done with the rail.
func whyUnfinished(stop *pairrun.Stop, t *trial) string {
	if stop == nil || t.Finished || t.Failure != nil {
		return ""
	}
	return whyStopped(stop)
}

func whyStopped(stop *pairrun.Stop) string {
	if stop.PeerLost {
		return "the far end was lost"
	}
	return "the test was stopped early: " + stop.Cause
}

func stoppedEarly(p *check.Pass) {
	run, stop, host := p.PairRun, p.PairRun.Stop, p.PairRun.Ends[remote].Host
	if stop == nil {
		return
	}
	unfinished := Slow.Unchecked(whyStopped(stop))
	if !run.Matched {
		unfinished.Rule = Unreachable.Name
	}
	for _, t := range lists.Filter(run.Rails(), func(t *trial) bool { return whyUnfinished(stop, t) != "" }) {
		unfinished.Subjects = lists.AddNew(unfinished.Subjects, t.PortNames()...)
	}
	p.SkipApart(unfinished)
	if !stop.PeerLost {
		return
	}
	f := PeerLost.Finding(probe.Fail, "The far end on "+host+" went away in the middle of the test.").WithFix(prose.Advice(
		"It was killed, or its node or the management network failed. On %s, look for the OOM killer or a time limit:", host), kernelLog)
	if stop.PeerSilent {
		f = PeerLost.Finding(probe.Fail, "The far end on "+host+" stopped answering in the middle of the test.").WithFix(
			prose.Advice("It was stopped, its node hangs, or the management network is down. "+
				"If %s takes a login, state T is stopped and D is stuck in the kernel:", host), "ps -o pid,stat,wchan,args -C fabricprobe")
	}
	f.Host = host
	if stop.Rail != nil {
		f.Subjects = []string{stop.Rail.Sides[remote].Name()}
	}
	p.Report(f.WithEvidence("Control connection: "+stop.Cause+".", "The step was: "+stop.Step+"."))
}
