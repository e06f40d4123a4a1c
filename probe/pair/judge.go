package pair

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/rules"
)

// judgement applies the pair rules. They read only what the session recorded.
type judgement struct {
	*session
	report *probe.Report
	causes []cause
	// faults and unjudged are each rail's own share of the findings, and of what is unchecked.
	faults   map[*trial][]probe.LinkFault
	unjudged map[*trial]string
}

func (s *session) judge(report *probe.Report) *judgement {
	j := &judgement{session: s, report: report, causes: s.unpaired(), faults: map[*trial][]probe.LinkFault{}, unjudged: map[*trial]string{}}
	if s.matched {
		j.links()
	}
	report.Findings = append(report.Findings, findings(j.causes)...)
	j.ending()
	return j
}

// fault adds a cause that broke or slowed the rail.
func (j *judgement) fault(t *trial, c cause) {
	j.causes = append(j.causes, c)
	j.faults[t] = append(j.faults[t], linkFault(findings([]cause{c})[0], c.gpuOnly))
}

// leaveSpeed skips the rail's own speed, and not just its speed beside the others.
func (j *judgement) leaveSpeed(t *trial, reason string) {
	j.unjudged[t] = cmp.Or(j.unjudged[t], reason)
	j.skip(rules.PairSlow, t, reason)
}

func (j *judgement) skip(rule rules.Rule, t *trial, reason string) {
	j.report.Unchecked = append(j.report.Unchecked, rule.Unchecked(reason, t.portNames()...))
}

func (j *judgement) links() {
	rails := railsOf(j.trials)
	for _, t := range rails {
		j.rail(t)
	}
	j.gpuDirect(rails)
	crossings := j.crossings()
	for _, t := range crossings.broken {
		j.causes = append(j.causes, t.explain(t.failure))
	}
	if len(crossings.isolated) > 0 {
		j.report.Findings = append(j.report.Findings, j.railsIsolated(crossings.isolated))
	}
	for _, memory := range j.memories() {
		for _, c := range j.crowded(rails, memory) {
			switch {
			case c.together.unstarvedGbps() >= ceilingShare*min(c.alone.gbps(), c.trial.ceiling(memory).gbps) || c.together.Oversubscribed:
				j.skip(rules.PairSlow, c.trial, "with all rails at once, the test's own loops were short of CPU: give it a core for each rail")
			case c.together.other != nil:
				j.causes = append(j.causes, c.cause())
			default:
				j.skip(rules.PairSlow, c.trial, "the reading with all rails at once is low, and could not be repeated")
			}
		}
	}
}

func (j *judgement) rail(t *trial) {
	if t.failure != nil || !t.reached {
		c := t.explain(t.failure)
		if !t.reached && j.strays(t) {
			c.what = "nothing gets through, and the job would use these ports outside the fabric"
			c.fix = []string{prose.Advice("Leave them out with NCCL_IB_HCA. They need not reach each other.")}
		}
		j.fault(t, c)
	}
	if t.carries && j.loads() && j.spares(t) {
		j.busy(t)
	}
	if t.failure == nil && t.gpuFailure == nil {
		j.causes = append(j.causes, t.survived()...)
	}
	j.speed(t)
	j.gpuMemory(t)
	j.placement(t)
}

func (j *judgement) speed(t *trial) {
	found := j.slowness(t)
	switch {
	case t.lossy() && t.failure == nil:
		c := t.packetLoss()
		if len(found.slow) > 0 {
			c.severity = j.slowCause(t, found.slow).severity
		}
		j.fault(t, c)
	case len(found.slow) > 0:
		j.fault(t, j.slowCause(t, found.slow))
	}
	if len(found.starved) > 0 {
		j.leaveSpeed(t, "the reading is low because the test's own loop was starved of CPU: run it where a core is free")
	}
	if len(found.unconfirmed) > 0 && t.failure == nil {
		j.leaveSpeed(t, "the reading is low, and could not be repeated")
	}
	if len(found.unfair) > 0 {
		j.leaveSpeed(t, "the reading is low, but the run was too short or too shallow to judge: it takes 20 ms, with 1 MiB in flight")
	}
	if c, uneven := t.unevenQPs(); uneven {
		j.causes = append(j.causes, c)
	}
}

func (j *judgement) busy(t *trial) {
	for at, side := range t.sides {
		if !t.busy(at) {
			continue
		}
		c := side.on(rules.PairPortBusy, probe.Info, "a job is at work, so only the reach test ran")
		for _, holder := range t.usage[at].Holders {
			who := fmt.Sprintf("Process %d (%s)", holder.PID, holder.Command)
			if holder.PID == 0 {
				who = "A process of another container"
			}
			c.notef("%s has %s on %v.", who, prose.Count(holder.QPs, "connected QP"), side.port)
		}
		if gbps := t.usage[at].Gbps; gbps != nil {
			c.notef("%v carries %s.", side.port, prose.Rate(*gbps))
		}
		c.fix = []string{prose.Advice("Test again when the job has ended, or add --force to load the port anyway.")}
		j.causes = append(j.causes, c)
	}
	j.leaveSpeed(t, "a job is using the port")
}

func (j *judgement) placement(t *trial) {
	for at, pinning := range t.pinning {
		c := t.sides[at].on(rules.PairPlacement, probe.Info, "the test's loop did not run where it meant to, so readings may be low")
		if pinning.Unpinned != "" {
			c.notef("For %v, %s.", t.sides[at].port, pinning.Unpinned)
		}
		if pinning.Far {
			c.notef("For %v it ran on CPU %v, and the NIC is next to %s.", t.sides[at].port, pinning.CPUs, t.sides[at].device.LocalCPUs)
		}
		if c.fix = []string{prose.Advice("Give fabricprobe the CPUs next to the NIC: under Slurm, salloc --exclusive and then srun --cpu-bind=none.")}; len(c.evidence) > 0 {
			j.causes = append(j.causes, c)
		}
	}
}

// ending accounts for a session that had nothing to test, or did not get to the end.
func (j *judgement) ending() {
	if len(j.trials) == 0 && len(j.causes) == 0 {
		f := rules.PairUnreachable.Finding(probe.Fail, "No port that was to be tested is active and can be opened.", lists.AddNew(slices.Clone(j.ends[local].chosen), j.ends[remote].chosen...)...)
		f.Fix = []string{prose.Advice("Mend what the other findings name, then test again.")}
		j.report.Findings = append(j.report.Findings, f)
	}
	if j.cutShort == nil {
		return
	}
	reason := "the test was stopped early: " + j.cutShort.Error()
	if _, lost := errors.AsType[*wire.LostError](j.cutShort); lost {
		reason = "the far end was lost"
		j.report.Findings = append(j.report.Findings, j.peerLost())
	}
	rule := rules.PairSlow
	if !j.matched {
		rule = rules.PairUnreachable
	}
	unfinished := rule.Unchecked(reason)
	for _, t := range railsOf(j.trials) {
		if !t.finished && t.failure == nil {
			j.unjudged[t] = cmp.Or(j.unjudged[t], reason)
			unfinished.Subjects = lists.AddNew(unfinished.Subjects, t.portNames()...)
		}
	}
	j.report.Unchecked = append(j.report.Unchecked, unfinished)
}

func (j *judgement) peerLost() probe.Finding {
	host := j.ends[remote].host()
	f := rules.PairPeerLost.Finding(probe.Fail, fmt.Sprintf("The far end on %s went away in the middle of the test.", host))
	f.Host = host
	f.Fix = []string{prose.Advice("It was killed, or its node or the management network failed. On %s, look for the OOM killer or a time limit:", host), "dmesg | tail -n 30"}
	if errors.Is(j.cutShort, wire.ErrSilent) {
		f.Summary = fmt.Sprintf("The far end on %s stopped answering in the middle of the test.", host)
		f.Fix = []string{
			prose.Advice("It was stopped, its node hangs, or the management network is down. If %s takes a login, state T is stopped and D is stuck in the kernel:", host),
			"ps -o pid,stat,wchan,args -C fabricprobe",
		}
	}
	f.Evidence = []string{fmt.Sprintf("Control connection: %v.", j.cutShort), "The step was: " + j.doing + "."}
	if t := j.loading; t != nil {
		f.Subjects = []string{t.sides[remote].name()}
	}
	return f
}
