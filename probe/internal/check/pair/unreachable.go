package paircheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
)

// The rules about ports that do not reach each other.
var (
	Unreachable = check.Define(check.Rule{
		Name:  "pair.unreachable",
		Title: "a small RDMA write does not cross between two ports",
		Checks: "Connects a QP between the two ports, writes 8 bytes each way, and has the receiver confirm them. Fails if the QP does " +
			"not connect, the write ends in an error, or nothing completes by the deadline.",
		Why: "A job that uses this pair of ports hangs at its first transfer, or stops with completion status 12.",
		Fix: "On RoCE, check that the two GIDs share a subnet or are routed, and that the switches pass UDP port 4791. On InfiniBand, " +
			"check the subnet manager and that both ports are in the partition.",
	})
	_             = Whole.Add(runCheck{Order: 10, Rules: check.Rules{Unreachable}, Run: withoutPartner})
	RailsIsolated = check.Define(check.Rule{
		Name:  "pair.rails-isolated",
		Title: "each rail works, but ports on different rails cannot reach each other",
		Checks: "Tries every fabric port against every other. It is an info, and a failure under --from-env if the job sets " +
			"NCCL_CROSS_NIC=1 or the rails are in a different PCI order on the two nodes.",
		Why: "Separate rails are a valid design, but a job that sends from one rail to another hangs.",
		Fix: "Set NCCL_CROSS_NIC=0 and cable the rails in the same order on every node, or route between the rails.",
	})
	_ = Whole.Add(runCheck{Order: 15, Rules: check.Rules{RailsIsolated}, Run: railsIsolated})
)

// What concerns the ports as a whole comes before the findings of single rails.
const positionOfIsolation, positionOfUnpaired = -2, -1

// withoutPartner finds the wanted ports for which the other end has nothing of their link layer.
func withoutPartner(p *check.Pass) {
	run, anyWanted := p.PairRun, false
	for at, e := range run.Ends {
		for _, name := range slices.Sorted(maps.Keys(e.Unsupported)) {
			anyWanted = true
			p.Skip(Unreachable, e.Unsupported[name], name)
		}
		for _, port := range e.Ports {
			anyWanted = anyWanted || run.Wanted(at)
			supported := e.Unsupported[port.Name()] == "" && (len(run.Ends[1-at].Unsupported) == 0 || len(run.Ends[1-at].Ports) > 0)
			if supported && run.Wanted(at) && !slices.ContainsFunc(run.Trials, func(t *trial) bool {
				return t.Sides[at].Port == port || run.Self && t.Sides[1-at].Name() == port.Name()
			}) {
				f, other := Unreachable.AtPort(pairrun.Side{Port: port}, probe.Fail), run.Ends[1-at].Host
				f.Is("unpaired", "there is nothing to reach: %s has no active %s port among those tested", other, port.LinkLayer)
				f.Advise("Bring up a port on %s, or name ports of one link layer with --device and --remote-device.", other)
				f.Position = positionOfUnpaired
				p.Report(f.Finding)
			}
		}
	}
	if !anyWanted {
		chosen := lists.AddNew(slices.Clone(run.Ends[local].Chosen), run.Ends[remote].Chosen...)
		p.Report(Unreachable.Finding(probe.Fail, "No port that was to be tested is active and can be opened.", chosen...).
			WithFix(prose.Advice("Mend what the other findings name, then test again.")))
	}
}

func railsIsolated(p *check.Pass) {
	run, job := p.PairRun, p.PairRun.Ends[local].Job
	isolated, _ := run.Crossings()
	if len(isolated) == 0 {
		return
	}
	rails := lists.Filter(run.Rails(), func(t *trial) bool { return t.Reached })
	apart := prose.Count(len(isolated), "pair") + " of ports on different rails cannot reach each other"
	f := RailsIsolated.Finding(probe.Info, "Each rail works, but "+apart+". That is a valid design, if jobs are told.").
		WithFix(prose.Advice("Keep each ring on one rail, or else route between the rails:"), "export NCCL_CROSS_NIC=0")
	if run.Ends[local].Ports[0].IsEthernet() && run.RailsShareSubnets() {
		f = f.WithFix("export UCX_IB_ROCE_LOCAL_SUBNET=y")
	}
	switch {
	case run.Self:
		f.Summary = "This node's NICs do not all reach each other. That is normal where each rail is a network of its own."
		f.Fix = []string{"# Nothing, unless jobs send between two NICs of one node. To test the cables, pair with another node."}
	case job != nil && job.CrossNIC == 1:
		f.Severity, f.Subjects = probe.Fail, []string{"NCCL_CROSS_NIC"}
		f.Summary = "The job sets NCCL_CROSS_NIC=1, but " + apart + ", so it will hang."
	case job != nil && pairrun.KnownOutOfOrder(rails):
		f.Severity = probe.Fail
		f.Summary = "The rails cannot reach each other and are in a different order on the two nodes, so the job will hang."
	}
	for _, t := range isolated {
		f.Subjects = lists.AddNew(f.Subjects, t.PortNames()...)
	}
	for _, t := range lists.Filter(rails, func(t *trial) bool { return t.Sides[local].IsEthernet() && !run.Self }) {
		f = f.WithEvidence(fmt.Sprintf("%v reach each other, from %v.", t, t.Sides[local].Subnet()))
	}
	if first := isolated[0]; first.Failure != nil {
		f = f.WithEvidence(fmt.Sprintf("Between %v, %s failed: %v.", first, first.Failure.Step, first.Failure))
	}
	switch {
	case run.Self || pairrun.InOrder(rails):
	case pairrun.InOrder(pairrun.Fastest(rails)):
		f = f.WithFix(prose.Advice("NCCL also pairs NICs by position, and the slower ports put the two nodes' in a different order. " +
			"Leave them out with each node's own NCCL_IB_HCA."))
	default:
		f = f.WithFix(prose.Advice("The rails are also in a different order on the two nodes. NCCL pairs NICs by position, and " +
			"NCCL_IB_HCA never reorders them, so only recabling or routing lines them up."))
	}
	f.Position = positionOfIsolation
	p.Report(f)
}

// unreachable explains a path that nothing crossed. failed is nil if it could not even be tried.
func unreachable(t *trial, failed *failure) *finding {
	from, to, host := t.Sides[local], t.Sides[remote], t.Sides[local].End.Host
	f := Unreachable.Between(t, probe.Fail)
	dead := slices.Index(t.ReachesOthers[:], false)
	if dead >= 0 && t.ReachesOthers[1-dead] {
		f = Unreachable.AtPort(t.Sides[dead], probe.Fail)
	}
	if failed != nil {
		noteFailure(f, t, failed)
	}
	if dead >= 0 && t.ReachesOthers[1-dead] {
		f.Notef("%v reaches no port at all, while %v reaches others.", t.Sides[dead], t.Sides[1-dead])
	}
	if from.IsEthernet() && t.Obstacle.Kind == 0 {
		f.Notef("%v used %s, and %v used %s.", from, pairrun.DescribeGID(from.GID), to, pairrun.DescribeGID(to.GID))
	}
	switch {
	case t.Alternative != nil:
		return misaddressed(f, t)
	case t.Obstacle.Kind != 0:
		return untried(f, t).Advise("Give both ports an address of one family, or on InfiniBand, full membership of one partition. " +
			"`fabricprobe node` on each end lists what it has.")
	case from.IsInfiniBand():
		return f.Is("infiniband", "no packet gets through, though both ports are active").
			Advise("Either the ports are on separate fabrics, or the subnet manager has not routed them. On %s this shows which:", host).
			Run(prose.Command("ibtracert -C %s", from.Device.Name) + fmt.Sprintf(" -P %d %d %d", from.Number, from.LID, to.LID))
	case from.GID.Routable() && !t.Routed():
		return f.Is("no-route", "there is no route: the ports are in different subnets").
			Advise("Give %v (%v) and %v (%v) addresses in one subnet, or add a route each way through these very interfaces.",
				from, from.Subnet(), to, to.Subnet())
	case failed.Fault.Errno == int(syscall.EINVAL):
		return f.Is("rejected", "the driver rejects the path").
			Advise("The GID, MTU or pkey does not suit the port. The kernel log of %s may say which:", t.Sides[failed.At].End.Host).
			Run(kernelLog)
	case failed.Of(facts.FaultNoRoute):
		return f.Is("no-neighbour", "the neighbour's address cannot be resolved, so not even ARP or IPv6 discovery crosses").
			Advise("Check the cabling, and the VLAN of both switch ports, until this works on %s:", host).Run(ping(t, ""))
	}
	return f.Is("dropped", "the QPs connect, but no RoCE packet gets through").
		Advise("If this ping works on %s, a switch drops RoCE alone: look for an ACL on UDP port 4791, or on traffic class %d. "+
			"If it does not, mend the route or the VLAN.", host, t.TrafficClass).Run(ping(t, ""))
}

func untried(f *finding, t *trial) *finding {
	const cannot = "no connection can be made: "
	const noPartition = cannot + "they share no partition of which either is a full member"
	switch o, side := t.Obstacle, t.Sides[t.Obstacle.At]; {
	case o.Kind == pairrun.NoGID && o.Forced:
		return f.Is("no-gid", cannot+"%v has no GID at index %d", side, side.GID.Index)
	case o.Kind == pairrun.NoGID:
		return f.Is("no-gid", cannot+"%v has no GID", side)
	case o.Kind == pairrun.GIDsDiffer:
		return f.Is("gids", cannot+"their GIDs differ in kind: %s against %s",
			pairrun.DescribeGID(side.GID), pairrun.DescribeGID(t.Sides[remote].GID))
	case o.Forced:
		return f.Is("no-partition", noPartition+" at pkey index %d", side.PKeyIndex)
	}
	return f.Is("no-partition", noPartition)
}

// misaddressed names the setting that was given and does not work, where our own choice does.
func misaddressed(f *finding, t *trial) *finding {
	from, to, goodFrom, goodTo := t.Sides[local], t.Sides[remote], t.Alternative.Sides[local], t.Alternative.Sides[remote]
	var wrong, right []string
	if goodFrom.GID != from.GID || goodTo.GID != to.GID || t.Alternative.Global != t.Global {
		wrong = []string{"GID"}
		if from.GID.Address.IsValid() && from.IsEthernet() && !from.GID.Routable() {
			wrong = []string{"link-local GID"}
		}
		right = append(right, fmt.Sprintf("GID index %d on %s and %d on %s (NCCL_IB_GID_INDEX, best left unset from NCCL 2.21)",
			goodFrom.GID.Index, from.End.Host, goodTo.GID.Index, to.End.Host))
		f.Notef("The same ports do reach each other with %s.", pairrun.DescribeGID(goodFrom.GID))
	}
	if goodFrom.PKeyIndex != from.PKeyIndex || goodTo.PKeyIndex != to.PKeyIndex {
		wrong, right = append(wrong, "partition"), append(right, fmt.Sprintf("pkey index %d (NCCL_IB_PKEY)", goodFrom.PKeyIndex))
	}
	if t.TrafficClass != 0 {
		wrong, right = append(wrong, "traffic class"), append(right, "traffic class 0 (NCCL_IB_TC)")
	}
	if t.SL != 0 {
		wrong, right = append(wrong, "SL"), append(right, "SL 0 (NCCL_IB_SL)")
	}
	f.Advise("The link works with %s. Use that, or have the fabric carry what was given.", prose.List(right))
	if len(wrong) > 1 {
		f.Advise("To tell which is at fault, run the test with one of them at a time.")
	}
	return f.Is("misaddressed", "nothing gets through with the %s that was given", strings.Join(wrong, " or "))
}

// ping returns a command for the local end.
func ping(t *trial, flags string) string {
	from, to := t.Sides[local].GID, t.Sides[remote].GID
	return prose.Command("ping -c 3 "+flags+"-I %s %s", cmp.Or(from.Netdev, from.Address.String()), to.Address.String())
}
