package pair

import (
	"fmt"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/rules"
)

// fewestErrors tells a fault from a stray event.
const fewestErrors = 3

// grew returns the most that a counter of those kinds grew at either end.
func (t *trial) grew(kinds rdma.CounterKind) uint64 {
	return max(t.growth(local).Largest(kinds), t.growth(remote).Largest(kinds))
}

// packets returns how many the timed writes took.
func (t *trial) packets() (total uint64) {
	for _, r := range t.readings {
		total += r.Writes() * uint64((r.size+t.mtu-1)/t.mtu)
	}
	return total
}

// lossy reports whether enough was lost to cost speed: RC sends everything after a lost packet again.
func (t *trial) lossy() bool {
	const oneIn = 100_000
	losses := t.grew(rdma.Resent)
	return losses >= fewestErrors && losses >= t.packets()/oneIn
}

func (t *trial) packetLoss() cause {
	c := t.between(rules.PairPacketLoss, probe.Warn, "packets are lost and sent again")
	t.noteCounters(&c)
	for _, r := range t.headlines(false) {
		c.notef("%s: %s.", t.describeReading(r), prose.Rate(r.gbps()))
	}
	switch {
	case t.grew(rdma.Damaged) > 0:
		c.fix = []string{prose.Advice("Packets arrive damaged. Clean and reseat the cable of the port that counted the errors, then replace it.")}
	case t.sides[local].IsInfiniBand():
		c.fix = []string{prose.Advice("A link between switches is dropping packets. This lists the ports with errors:"), "ibqueryerrors"}
	default:
		c.fix = []string{
			prose.Advice("If this flood from %s loses packets too, a cable or port between the switches is bad. If not, the queue of traffic "+
				"class %d overflows: turn on PFC or ECN for it, or test the lossless class with --tclass.", t.sides[local].end.host(), t.trafficClass),
			prose.Command("ping -f -c 1000 -I %s %s", t.sides[local].gid.Address.String(), t.sides[remote].gid.Address.String()),
		}
	}
	return c
}

// survived reports the faults that RC's retries hid from the test.
func (t *trial) survived() (causes []cause) {
	if at := t.downEnd(); at >= 0 {
		causes = append(causes, t.sides[at].on(rules.RDMALinkFlap, probe.Warn, "the link went down during the test, though no write failed"))
	} else if t.grew(rdma.Damaged) >= fewestErrors && !t.lossy() {
		causes = append(causes, t.between(rules.RDMACounterErrors, probe.Warn, "packets arrived damaged during the test"))
	}
	for i := range causes {
		t.noteCounters(&causes[i])
		causes[i].fix = []string{prose.Advice("Clean and reseat the cable at both ends, then replace it or the transceiver.")}
	}
	return causes
}

func (t *trial) describeReading(r *reading) string {
	return fmt.Sprintf("%v to %v, %s writes in %s memory", t.sides[r.sender].port, t.sides[1-r.sender].port, prose.Bytes(int64(r.size)), r.memory.Name())
}

// slowness is how a rail's headline readings stand against their marks.
type slowness struct {
	// slow readings missed their mark twice, or once while packets were lost.
	// starved ones missed it for want of CPU, and unconfirmed ones were not repeated.
	slow, starved, unconfirmed []*reading
	// unfair ones are low, from a run that the user's flags gave no chance.
	unfair []*reading
}

func (s *session) slowness(t *trial) (found slowness) {
	for _, r := range t.headlines(false) {
		switch mark := s.passMark(t, r, railsOf(s.trials)); {
		case mark.gbps == 0 && r.size >= judgedSize && r.gbps() < ceilingShare*t.ceiling(r.memory).gbps:
			found.unfair = append(found.unfair, r)
		case !mark.misses(r.gbps()):
		case !mark.misses(r.unstarvedGbps()):
			found.starved = append(found.starved, r)
		case r.other == nil && !t.lossy():
			found.unconfirmed = append(found.unconfirmed, r)
		default:
			found.slow = append(found.slow, r)
		}
	}
	return found
}

func (s *session) slowCause(t *trial, slow []*reading) cause {
	c := t.between(rules.PairSlow, probe.Warn, "the link is slower than it should be")
	for _, r := range slow {
		mark := s.passMark(t, r, railsOf(s.trials))
		if mark.severity == probe.Fail {
			c.severity = probe.Fail
		}
		rates := prose.Rate(r.gbps())
		if r.other != nil {
			rates += ", and " + prose.Rate(*r.other) + " in another run"
		}
		c.notef("%s: %s, against %s.", t.describeReading(r), rates, mark.basis)
	}
	t.noteCounters(&c)
	hostIsLow := func(r *reading) bool {
		return r.memory == probe.HostMemory && s.passMark(t, r, railsOf(s.trials)).misses(r.gbps())
	}
	hostIsFine := t.testedHostMemory() && !slices.ContainsFunc(t.headlines(false), hostIsLow)
	switch ceiling := t.ceiling(slow[0].memory); {
	case ceiling.gbps > 0 && s.options.MinGbps > ceiling.gbps:
		c.fix = []string{prose.Advice("The hardware cannot reach --min-gbps: %s allows %s.", ceiling.by, prose.Rate(ceiling.gbps))}
	case hostIsFine:
		c.what, c.gpuOnly = "only GPU memory is slow, so the fabric is not at fault", true
		t.blameGPUPath(&c)
	case t.grew(rdma.Congestion) > 0:
		c.what = "the link is slow because the fabric signals congestion"
		c.fix = []string{prose.Advice("Other traffic crowds a link on the path, or ECN marks too early. Test again while the fabric is quiet; " +
			"if it stays slow, raise the switches' ECN thresholds.")}
	default:
		c.fix = t.slowSuspects(slow[0])
	}
	return c
}

// slowSuspects lists what the evidence leaves, each with the test that tells it apart.
func (t *trial) slowSuspects(r *reading) []string {
	sender, receiver := t.sides[r.sender], t.sides[1-r.sender]
	fix := []string{
		prose.Advice("No error or congestion was counted. These causes remain:"),
		prose.Advice("One NIC, its cable, or a rate limit on its port: test %v and %v each against a third node.", sender.port, receiver.port),
		prose.Advice("One slow path between the switches: with --qps 16, only some QPs are slow."),
	}
	if e := t.hiddenHop(r.memory); e != nil {
		fix = append(fix, prose.Advice("A narrow PCIe link, which could not be read on %s: run `fabricprobe node` as root on its host.", e.host()))
	}
	return fix
}

// blameGPUPath names what stands between each NIC and its GPU.
func (t *trial) blameGPUPath(c *cause) {
	c.fix = nil
	for at, side := range t.sides {
		path, placed := t.pciePath(at, probe.GPUMemory)
		if !placed {
			continue
		}
		gpu := t.gpus[at].Address
		c.subjects = lists.AddNew(c.subjects, string(gpu))
		c.notef("%v is %v to GPU %s, and ACS on the way is %s.", side.port, path.Distance, gpu, path.ACS())
		if ports := path.Redirecting(); len(ports) > 0 {
			c.fix = lists.AddNew(c.fix, prose.Advice("ACS sends the traffic through the CPU. On %s, if it is no pass-through host:", side.end.host()))
			for _, port := range ports {
				c.subjects, c.fix = lists.AddNew(c.subjects, string(port.Address)), lists.AddNew(c.fix, port.ClearACSCommand())
			}
		} else if path.Distance >= pcie.PHB && path.Distance != pcie.Unplaced {
			c.fix = append(c.fix, prose.Advice("On %s the traffic crosses the CPU. Put the NIC and the GPU on one PCIe switch.", side.end.host()))
		}
	}
	if len(c.fix) == 0 {
		c.fix = []string{prose.Advice("Run `fabricprobe gpu` on both nodes, which measures each GPU's own link under load. " +
			"In a VM, check ACS and ATS on its host.")}
	}
}

// unevenQPs looks only at runs long enough for every QP to have had its share.
func (t *trial) unevenQPs() (cause, bool) {
	const fewestWrites = 256
	c := t.between(rules.PairUnevenQPs, probe.Info, "some QPs carry under half of what the others do")
	for _, r := range t.headlines(false) {
		rates := r.perQPGbps()
		var slow []string
		for qp, gbps := range rates {
			if gbps < median(rates)/2 && r.size >= judgedSize && r.Writes() >= fewestWrites*uint64(len(rates)) {
				slow = append(slow, strconv.Itoa(qp))
			}
		}
		if len(slow) > 0 {
			c.notef("%s: QP %s fell as low as %s, against a median of %s.", t.describeReading(r), prose.List(slow), prose.Rate(slices.Min(rates)), prose.Rate(median(rates)))
		}
	}
	c.fix = []string{prose.Advice("Each QP is hashed onto one of several paths. If some are slow in every run, " +
		"look for errors or congestion on the uplinks between the two leaf switches.")}
	return c, len(c.evidence) > 0
}

func (c crowding) cause() cause {
	t := c.trial
	found := t.between(rules.PairSlow, probe.Warn, "the link is fast alone, and slow when all rails run at once")
	found.fix = []string{prose.Advice("The rails share something that no PCIe link accounts for: an oversubscribed uplink between the switches, " +
		"or a node's memory bandwidth. Two nodes on one leaf switch tell these apart.")}
	if c.uplink != nil {
		found = t.sides[c.at].on(rules.PCIeSharedUplink, probe.Info, fmt.Sprintf("rails that run at once fill the PCIe link of %s between them", c.uplink.Address))
		found.subjects = append(found.subjects, string(c.uplink.Address))
		found.fix = []string{prose.Advice("Nothing is broken. These ports together cannot carry more than that link does.")}
	}
	found.notef("%s: %s alone, and %s beside the other rails.", t.describeReading(c.together), prose.Rate(c.alone.gbps()), prose.Rate(c.together.gbps()))
	return found
}
