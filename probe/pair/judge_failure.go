package pair

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/rules"
)

// explain joins the failing step, the completion status, the events, the counters and the nodes'
// facts into one cause. f is nil for a path that could not even be tried.
func (t *trial) explain(f *failure) cause {
	switch {
	case f == nil:
		return t.unreachable(nil)
	case f.damage != nil:
		return t.corrupt(f)
	case f.pathDied() && !t.reached:
		return t.unreachable(f)
	case f.pathDied() && f.step == stepFullWrite:
		return t.blackhole(f)
	case f.pathDied() || f.fault.Kind == facts.FaultCompletion && t.downEnd() >= 0:
		return t.linkLost(f)
	default:
		return t.refused(f)
	}
}

// noteFailure adds what the end that failed said.
func (t *trial) noteFailure(c *cause, f *failure) {
	c.notef("%v, in %s with %v: %s.", t.sides[f.at].port, f.step, t.sides[1-f.at].port, f.fault.Message)
}

// noteCounters adds each end's events, and the growth of every counter that is no mere count of traffic.
func (t *trial) noteCounters(c *cause) {
	for at, side := range t.sides {
		growth := t.growth(at)
		if len(t.events[at]) > 0 {
			c.notef("%v raised the events %s.", side.port, prose.List(t.events[at]))
		}
		var grown []string
		for _, counter := range rdma.CountersOf(rdma.Damaged | rdma.Resent | rdma.ResentEarly | rdma.Dropped | rdma.Flap | rdma.Congestion) {
			if n := growth[counter.Name]; n > 0 {
				grown = append(grown, fmt.Sprintf("%s +%d", counter.Name, n))
			}
		}
		slices.Sort(grown)
		if len(grown) > 0 {
			c.notef("%v counted %s.", side.port, strings.Join(grown, ", "))
		}
	}
}

func (t *trial) unreachable(f *failure) cause {
	c := t.between(rules.PairUnreachable, probe.Fail, "")
	if f != nil {
		t.noteFailure(&c, f)
	}
	for at, side := range t.sides {
		if other := t.sides[1-at]; !t.reachesOthers[at] && t.reachesOthers[1-at] {
			c.host, c.place, c.subjects = side.end.host(), side.String(), []string{side.name()}
			c.notef("%v reaches no port at all, while %v reaches others.", side.port, other.port)
		}
	}
	from, to := t.sides[local], t.sides[remote]
	if from.IsEthernet() && t.obstacle == "" {
		c.notef("%v used %s, and %v used %s.", from.port, describeGID(from.gid), to.port, describeGID(to.gid))
	}
	switch {
	case t.alternative != nil:
		c.what, c.fix = t.misaddressed(&c)
	case t.obstacle != "":
		c.what = "no connection can be made: " + t.obstacle
		c.fix = []string{prose.Advice("Give both ports an address of one family, or on InfiniBand, full membership of one partition. " +
			"`fabricprobe node` on each end lists what it has.")}
	case from.IsInfiniBand():
		c.what = "no packet gets through, though both ports are active"
		c.fix = []string{
			prose.Advice("Either the ports are on separate fabrics, or the subnet manager has not routed them. On %s this shows which:", from.end.host()),
			prose.Command("ibtracert -C %s -P %s %s %s", from.device.Name, fmt.Sprint(from.Number), fmt.Sprint(from.LID), fmt.Sprint(to.LID)),
		}
	case from.gid.Routable() && !t.routed():
		c.what = "there is no route: the ports are in different subnets"
		c.fix = []string{prose.Advice("Give %v (%v) and %v (%v) addresses in one subnet, or add a route each way through these very interfaces.",
			from.port, from.subnet(), to.port, to.subnet())}
	case f.fault.Errno == int(syscall.EINVAL):
		c.what = "the driver rejects the path"
		c.fix = []string{prose.Advice("The GID, MTU or pkey does not suit the port. The kernel log of %s may say which:", t.sides[f.at].end.host()), "dmesg | tail -n 30"}
	case f.fault.Kind == facts.FaultNoRoute:
		c.what = "the neighbour's address cannot be resolved, so not even ARP or IPv6 discovery crosses"
		c.fix = append([]string{prose.Advice("Check the cabling, and the VLAN of both switch ports, until this works on %s:", from.end.host())}, t.ping(0))
	default:
		c.what = "the QPs connect, but no RoCE packet gets through"
		c.fix = []string{
			prose.Advice("If this ping works on %s, a switch drops RoCE alone: look for an ACL on UDP port 4791, or on traffic class %d. "+
				"If it does not, mend the route or the VLAN.", from.end.host(), t.trafficClass),
			t.ping(0),
		}
	}
	return c
}

// misaddressed names the setting that was given and does not work, where our own choice does.
func (t *trial) misaddressed(c *cause) (what string, fix []string) {
	good := t.alternative
	var wrong, right []string
	if good.sides[local].gid != t.sides[local].gid || good.sides[remote].gid != t.sides[remote].gid || good.global != t.global {
		wrong = append(wrong, "GID")
		if gid := t.sides[local].gid; gid.Address.IsValid() && t.sides[local].IsEthernet() && !gid.Routable() {
			wrong[0] = "link-local GID"
		}
		right = append(right, fmt.Sprintf("GID index %d on %s and %d on %s (NCCL_IB_GID_INDEX, best left unset from NCCL 2.21)",
			good.sides[local].gid.Index, t.sides[local].end.host(), good.sides[remote].gid.Index, t.sides[remote].end.host()))
		c.notef("The same ports do reach each other with %s.", describeGID(good.sides[local].gid))
	}
	if good.sides[local].pkeyIndex != t.sides[local].pkeyIndex || good.sides[remote].pkeyIndex != t.sides[remote].pkeyIndex {
		wrong, right = append(wrong, "partition"), append(right, fmt.Sprintf("pkey index %d (NCCL_IB_PKEY)", good.sides[local].pkeyIndex))
	}
	if t.trafficClass != 0 {
		wrong, right = append(wrong, "traffic class"), append(right, "traffic class 0 (NCCL_IB_TC)")
	}
	if t.sl != 0 {
		wrong, right = append(wrong, "SL"), append(right, "SL 0 (NCCL_IB_SL)")
	}
	fix = []string{prose.Advice("The link works with %s. Use that, or have the fabric carry what was given.", prose.List(right))}
	if len(wrong) > 1 {
		fix = append(fix, prose.Advice("To tell which is at fault, run the test with one of them at a time."))
	}
	return "nothing gets through with the " + strings.Join(wrong, " or ") + " that was given", fix
}

// ping returns a command for the local end. With a payload, it forbids fragments.
func (t *trial) ping(payload int) string {
	from, to := t.sides[local], t.sides[remote]
	source := cmp.Or(from.gid.Netdev, from.gid.Address.String())
	if payload == 0 {
		return prose.Command("ping -c 3 -I %s %s", source, to.gid.Address.String())
	}
	return prose.Command("ping -c 3 -M do -s %s -I %s %s", fmt.Sprint(payload), source, to.gid.Address.String())
}

func (t *trial) blackhole(f *failure) cause {
	c := t.between(rules.PairMTUBlackhole, probe.Fail, fmt.Sprintf("small writes arrive, but packets of the path MTU (%d bytes) vanish", t.mtu))
	t.noteFailure(&c, f)
	if t.largestWrite > 0 {
		c.notef("Between %v, an MTU of %d is the largest that works.", t, t.largestWrite)
	}
	if t.sides[local].IsInfiniBand() {
		c.fix = []string{prose.Advice("Have the subnet manager set an MTU of %d on every switch port of the path, and on the partition.", t.mtu)}
		return c
	}
	const headers = 104 // IPv6, UDP and RoCE's own, with room to spare
	c.fix = []string{
		prose.Advice("Raise the MTU of every switch port on the path to at least %d, until this works on %s:", t.mtu+headers, t.sides[local].end.host()),
		t.ping(t.mtu),
		prose.Advice("Or lower the MTU of both interfaces to what the switches carry."),
	}
	return c
}

// downEnd returns the end whose port went down during the tests, or -1.
func (t *trial) downEnd() int {
	for at := range t.sides {
		if state := t.after[at].State; state != "" && state != rdma.StateActive || t.growth(at)["link_downed"] > 0 || slices.Contains(t.events[at], "PORT_ERR") {
			return at
		}
	}
	return -1
}

func (t *trial) linkLost(f *failure) cause {
	c := t.between(rules.PairLinkLost, probe.Fail, "the path worked, then stopped carrying packets in "+string(f.step))
	c.fix = []string{prose.Advice("Both ports stayed up, so look between them: a link that flapped between switches, or a queue that " +
		"stalls under load (PFC deadlock or watchdog). If `--size 4096 --tx-depth 1` passes, it is the load.")}
	if at := t.downEnd(); at >= 0 {
		down := t.sides[at]
		c = down.on(rules.PairLinkLost, probe.Fail, "the link went down in "+string(f.step))
		c.notef("%v is now %s.", down.port, t.after[at].State)
		c.fix = []string{prose.Advice("Unless someone took it down, reseat or replace the cable of %v, and read its switch port's log. On %s:",
			down.port, down.end.host()), prose.Command("dmesg | grep -e %s", cmp.Or(down.Netdev, down.device.Name))}
	}
	t.noteFailure(&c, f)
	t.noteCounters(&c)
	return c
}

func (t *trial) corrupt(f *failure) cause {
	c := t.between(rules.PairCorrupt, probe.Fail, "writes complete, but the bytes that arrive are not those that were sent")
	d := f.damage
	c.notef("%v, after %s with %v: %d of %d bytes are wrong. The first is byte %d of a %d-byte write on QP %d: 0x%02x for 0x%02x.",
		t.sides[f.at].port, f.step, t.sides[1-f.at].port, d.Wrong, d.Checked, d.Offset, f.size, d.Slot, d.Got, d.Want)
	c.fix = []string{prose.Advice("Take both nodes out of service, and test each against a third to find the guilty one. " +
		"There, check the memory's ECC log, PCIe errors and the NIC's firmware.")}
	return c
}

// refused is a failure of one end, and not of the path.
func (t *trial) refused(f *failure) cause {
	const firstRemoteStatus, lastRemoteStatus = 9, 11
	side, fault := t.sides[f.at], f.fault
	if fault.Status >= firstRemoteStatus && fault.Status <= lastRemoteStatus { // The sender only passes on the receiver's refusal.
		side = t.sides[1-f.at]
	}
	c := side.on(rules.PairSetup, probe.Fail, fault.Message)
	c.fix = []string{prose.Advice("The driver's reason is in the kernel log of %s:", side.end.host()), "dmesg | tail -n 30"}
	switch {
	case fault.Kind == facts.FaultStuck || fault.Kind == facts.FaultCrashed:
		c.rule = rules.VerbsStuck
		c.fix = append(c.fix, prose.Advice("Drain the node, then reset %s or reboot.", side.device.Name))
	case fault.Kind == facts.FaultNoAccess:
		c.rule = rules.RDMANoAccess
		c.fix = []string{prose.Advice("`fabricprobe node` on %s, run as the same user, says what keeps the device closed.", side.end.host())}
	case fault.Kind == facts.FaultNoMemory && fault.Memlock != nil:
		c.rule = rules.RDMAMemlock
		c.what = fmt.Sprintf("a locked-memory limit of %s leaves no room for the test's buffer", prose.Bytes(int64(min(*fault.Memlock, 1<<62))))
		c.fix = []string{
			prose.Advice("On %s, lift the limit (LimitMEMLOCK=infinity for a systemd service such as slurmd, --ulimit memlock=-1 for a container):", side.end.host()),
			"ulimit -l unlimited",
		}
	case fault.Kind == facts.FaultNoMemory:
		c.fix = []string{prose.Advice("Free some memory on %s, or test with a smaller --size and fewer --qps.", side.end.host())}
	}
	t.noteFailure(&c, f)
	t.noteCounters(&c)
	return c
}
