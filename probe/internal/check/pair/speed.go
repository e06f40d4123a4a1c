package paircheck

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rules about speed.
var (
	Slow = check.Define(check.Rule{
		Name:  "pair.slow",
		Title: "a link carries less than it should",
		Checks: "Fails if, after warm-up and in two runs, writes of 64 KiB or more carry under 80% of the path's ceiling, or under " +
			"--min-gbps. Where a PCIe link on the way cannot be read, that is only a warning. A path with no ceiling gets a warning " +
			"under 40% of its sibling rails. So does a rail that loses a fifth of its speed when all run at once, unless a shared " +
			"PCIe link accounts for it. If one QP is slow and several are not, that is a remark. " +
			"A reading taken while the test's own loop was starved of CPU is unchecked.",
		Why: "A collective runs at the pace of its slowest link.",
		Fix: "Run `fabricprobe node` on both ends for a degraded PCIe link or port rate, then check the cable and the switch port.",
	})
	PacketLoss = check.Define(check.Rule{
		Name:  "pair.packet-loss",
		Title: "packets are lost under load",
		Checks: "Warns if either port's sequence-error or time-out counters grow during the tests, by at least 3 and by one for every " +
			"100,000 packets. Fails if the link also misses its ceiling.",
		Why: "RC sends everything after a lost packet again, so a loss of 2% costs most of the speed, and a burst of loss ends the job.",
		Fix: "With damaged packets, replace the cable. Otherwise look for drops on the switches, and on RoCE use the lossless traffic " +
			"class.",
	})
	_         = OnRail.Add(railCheck{Order: 30, Rules: check.Rules{Slow, PacketLoss}, Run: (*rail).speed})
	_         = Whole.Add(runCheck{Order: 30, Rules: check.Rules{Slow}, Run: slowTogether})
	UnevenQPs = check.Define(check.Rule{
		Name:  "pair.uneven-qps",
		Title: "some QPs of a link are much slower than the rest",
		Checks: "With several QPs, notes those that carried under half of the median QP's rate. It is an info, since other traffic can " +
			"cause it.",
		Why: "Switches hash each QP onto one of several equal paths, so a few slow QPs point to one bad or crowded path.",
		Fix: "Repeat the test. If some QPs are always slow, look for errors or congestion on the uplinks between the two leaf " +
			"switches.",
	})
	_ = OnRail.Add(railCheck{Order: 40, Rules: check.Rules{UnevenQPs}, Run: (*rail).unevenQPs})
)

func (j *rail) speed() {
	t := j.Rail
	// slow readings missed their mark twice, or once while packets were lost.
	var slow []*pairrun.Reading
	var starved, unconfirmed, unfair bool
	for _, r := range t.Judged(false) {
		switch mark := j.PairRun.PassMark(t, r).Gbps; {
		case mark == 0 && r.Size >= pairrun.JudgedSize && r.Gbps() < pairrun.CeilingShare*t.Ceiling(r.Memory).Gbps:
			unfair = true
		case r.GbpsWhileUp() >= mark:
		case r.UnstarvedGbps() >= mark:
			starved = true
		case r.Other == nil && !t.Lossy():
			unconfirmed = true
		default:
			slow = append(slow, r)
		}
	}
	severity := probe.Warn
	if slices.ContainsFunc(slow, func(r *pairrun.Reading) bool { return j.PairRun.PassMark(t, r).Certain }) {
		severity = probe.Fail
	}
	j.Slow = len(slow) > 0
	if t.Lossy() && t.Failure == nil {
		j.fault(packetLoss(t, severity))
	} else if j.Slow {
		j.fault(tooSlow(j.PairRun, t, slow, severity))
	}
	if starved {
		j.skipSpeed("the reading is low because the test's own loop was starved of CPU: run it where a core is free")
	}
	if unconfirmed && t.Failure == nil {
		j.skipSpeed("the reading is low, and could not be repeated")
	}
	if unfair {
		j.skipSpeed("the reading is low, but the run was too short or too shallow to judge: it takes 20 ms, with 1 MiB in flight")
	}
	j.Unjudged = cmp.Or(j.Unjudged, whyUnfinished(j.PairRun.Stop, t))
	if judged := t.Judged(false); len(judged) > 0 && j.PairRun.MinGbps == 0 && !slices.ContainsFunc(judged, j.PairRun.Fair) {
		j.Unjudged = cmp.Or(j.Unjudged, "speed is judged only for writes of 64 KiB or more, with 1 MiB in flight, for 20 ms or longer")
	}
	if len(slow) == 0 {
		j.needsSeveralQPs()
	}
}

func (j *rail) needsSeveralQPs() {
	t := j.Rail
	f := Slow.Between(t, probe.Info).Is("one-qp", "one QP does not fill the link, and several do")
	for _, best := range t.Judged(false) {
		one, _ := t.Like(best, false)
		mark := j.PairRun.PassMark(t, best).Gbps
		if len(one.Flows) < len(best.Flows) && one.UnstarvedGbps() < mark && best.GbpsWhileUp() >= mark {
			f.Notef("%s: %s on one QP, and %s on %d.", t.Describe(best), prose.Rate(one.Gbps()), prose.Rate(best.Gbps()), len(best.Flows))
		}
	}
	if len(f.Evidence) > 0 {
		j.Report(f.Advise("That is how some NICs are. Give each connection several QPs:").
			Run("export NCCL_IB_QPS_PER_CONNECTION=4").Finding)
	}
}

func packetLoss(t *trial, severity probe.Severity) *finding {
	from, to := t.Sides[local], t.Sides[remote]
	f := PacketLoss.Between(t, severity).Is("lost", "packets are lost and sent again").NoteCounters(t)
	for _, r := range t.Judged(false) {
		f.Notef("%s: %s.", t.Describe(r), prose.Rate(r.Gbps()))
	}
	switch {
	case t.Grew(rdma.Damaged) > 0:
		return f.Advise("Packets arrive damaged. Clean and reseat the cable of the port that counted the errors, then replace it.")
	case from.IsInfiniBand():
		return f.Advise("A link between switches is dropping packets. This lists the ports with errors:").Run("ibqueryerrors")
	}
	f.Advise("If this flood from %s loses packets too, a cable or port between the switches is bad. If not, the queue of traffic "+
		"class %d overflows: turn on PFC or ECN for it, or test the lossless class with --tclass.", from.End.Host, t.TrafficClass)
	return f.Run(prose.Command("ping -f -c 1000 -I %s %s", from.GID.Address.String(), to.GID.Address.String()))
}

func tooSlow(run *pairrun.Run, t *trial, slow []*pairrun.Reading, severity probe.Severity) *finding {
	f := Slow.Between(t, severity).Is("slow", "the link is slower than it should be")
	for _, r := range slow {
		rates := prose.Rate(r.Gbps())
		if len(r.Flows) > 1 {
			rates += fmt.Sprintf(" on %d QPs", len(r.Flows))
		}
		if r.Other != nil {
			rates += ", and " + prose.Rate(*r.Other) + " in another run"
		}
		f.Notef("%s: %s, against %s.", t.Describe(r), rates, run.PassMark(t, r).Basis)
	}
	f.NoteCounters(t)
	lowInHostMemory := func(r *pairrun.Reading) bool {
		return r.Memory == probe.HostMemory && r.Gbps() < run.PassMark(t, r).Gbps
	}
	ceiling, sender := t.Ceiling(slow[0].Memory), slow[0].Sender
	switch {
	case ceiling.Gbps > 0 && run.MinGbps > ceiling.Gbps:
		return f.Advise("The hardware cannot reach --min-gbps: %s allows %s.", ceiling.By, prose.Rate(ceiling.Gbps))
	case testedHostMemory(t) && !slices.ContainsFunc(t.Judged(false), lowInHostMemory):
		return blameGPUPath(f, t).Is("gpu-path", "only GPU memory is slow, so the fabric is not at fault")
	case t.Grew(rdma.Congestion) > 0:
		return f.Is("congested", "the link is slow because the fabric signals congestion").
			Advise("Other traffic crowds a link on the path, or ECN marks too early. Test again while the fabric is quiet; " +
				"if it stays slow, raise the switches' ECN thresholds.")
	}
	if blind := slices.IndexFunc(t.After[:], func(s pairrun.PortState) bool { return len(s.Counters) == 0 }); blind >= 0 {
		f.Advise("The counters of %v could not be read, as in a pod, so errors and congestion are not ruled out. "+
			"Run `fabricprobe traffic` on its host during the test. Other causes:", t.Sides[blind])
	} else {
		f.Advise("No error or congestion was counted. These causes remain:")
	}
	f.Advise("One NIC, its cable, or a rate limit on its port: test %v and %v each against a third node.",
		t.Sides[sender], t.Sides[1-sender])
	f.Advise("One slow path between the switches: with --qps 16, only some QPs are slow.")
	if ceiling.Unread != nil {
		f.Advise("A narrow PCIe link, which could not be read on %s: run `fabricprobe node` as root on its host.", ceiling.Unread.Host)
	}
	return f
}

func slowTogether(p *check.Pass) {
	for _, s := range p.PairRun.Slowdowns(p.PairRun.Memories()...) {
		skip := func(reason string) { p.SkipApart(Slow.Unchecked(reason, s.Rail.PortNames()...)) }
		switch {
		case s.ShortOfCPU:
			skip("with all rails at once, the test's own loops were short of CPU: give it a core for each rail")
		case s.Together.Other == nil:
			skip("the reading with all rails at once is low, and could not be repeated")
		case s.Uplink == nil: // Otherwise pcie.shared-uplink has it.
			f := Slow.Between(s.Rail, probe.Warn).Is("together", "the link is fast alone, and slow when all rails run at once").
				Notef("%v.", s)
			p.Report(f.Advise("The rails share something that no PCIe link accounts for: an oversubscribed uplink between the switches, " +
				"or a node's memory bandwidth. Two nodes on one leaf switch tell these apart.").Finding)
		}
	}
}

// unevenQPs looks only at runs long enough for every QP to have had its share.
func (j *rail) unevenQPs() {
	const fewestWrites = 256
	f := UnevenQPs.Between(j.Rail, probe.Info).Is("uneven", "some QPs carry under half of what the others do")
	for _, r := range j.Rail.Judged(false) {
		var slow []string
		rates := r.PerQPGbps()
		for qp, gbps := range rates {
			if gbps < pairrun.Median(rates)/2 && r.Size >= pairrun.JudgedSize && r.Writes() >= fewestWrites*uint64(len(rates)) {
				slow = append(slow, strconv.Itoa(qp))
			}
		}
		if len(slow) > 0 {
			f.Notef("%s: QP %s fell as low as %s, against a median of %s.",
				j.Rail.Describe(r), prose.List(slow), prose.Rate(slices.Min(rates)), prose.Rate(pairrun.Median(rates)))
		}
	}
	if len(f.Evidence) > 0 {
		j.Report(f.Advise("Each QP is hashed onto one of several paths. If some are slow in every run, " +
			"look for errors or congestion on the uplinks between the two leaf switches.").Finding)
	}
}
