package fleetcheck

import (
	"fmt"
	"maps"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	paircheck "fabricprobe/probe/internal/check/pair"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/launcher/hostlist"
)

// The rule about ranks that took no part, or not to the end.
var (
	MissingNode = check.Define(check.Rule{
		Name:  "fleet.missing-node",
		Title: "a node never joined the test, died or froze",
		Checks: "Fails if a rank does not reach rank 0 within --join-wait, hangs up, or answers no heartbeat for 20 seconds. The " +
			"others go on without it. A rank that came late, or in another protocol version, is not excluded.",
		Why: "A job would wait for that rank for ever.",
		Fix: "Read the launcher's output for that rank, and the node's kernel log. If most ranks are missing, check --coordinator, " +
			"the secret and the firewall.",
	})
	_ = ranks.Add(fleetCheck{Rules: check.Rules{MissingNode}, Run: judge.missingNodes})
	_ = ranks.Add(fleetCheck{Rules: check.Rules{BadPort, BadNode, MissingNode, paircheck.Slow}, Run: judge.unchecked})
)

// missingNodes gives one finding for each way of going missing.
func (j judge) missingNodes() {
	missing := lists.Filter(j.Nodes, (*fleetrun.Node).Missing)
	slices.SortStableFunc(missing, func(a, b *fleetrun.Node) int { return int(a.Absence - b.Absence) })
	for _, nodes := range lists.GroupBy(missing, func(n *fleetrun.Node) fleetrun.Absence { return n.Absence }) {
		f, absence := j.missing(nodes), nodes[0].Absence
		if len(nodes) == 1 && nodes[0].Host != "" {
			f.Host = nodes[0].Name
		}
		f.Subjects = lists.Map(nodes, func(n *fleetrun.Node) string { return fmt.Sprint("rank ", n.Rank) })
		for _, n := range nodes[:min(len(nodes), linesShown)] {
			switch {
			case n.AbsenceDetail == "":
			case absence == fleetrun.Refused:
				f = f.WithEvidence(fmt.Sprintf("Rank %d %s.", n.Rank, n.AbsenceDetail))
			case n.AbsenceRound > 0:
				f = f.WithEvidence(fmt.Sprintf("Rank %d, in round %d: %s.", n.Rank, n.AbsenceRound, n.AbsenceDetail))
			default:
				f = f.WithEvidence(fmt.Sprintf("Rank %d, before the first round: %s.", n.Rank, n.AbsenceDetail))
			}
		}
		switch {
		case absence == fleetrun.Refused: // Its node is up, and nothing is known against it.
		// When nobody came, the one node that is there is as likely to be at fault.
		case most(len(missing), len(j.Nodes)) || absence == fleetrun.NeverJoined && len(nodes) == len(j.Nodes)-1:
			if absence == fleetrun.NeverJoined {
				f = f.WithEvidence(fmt.Sprintf("Rank 0 waited on %s.", j.Nodes[0].Name))
			}
			f.Fix = []string{prose.Advice("So many nodes do not fail at once, so none is blamed. Check that they can reach %s "+
				"(--coordinator, the firewall), that fabricprobe and the secret are there, and that the launcher did not end them.",
				j.Address)}
		default:
			f.Nodes = fleetrun.Names(nodes...)
		}
		j.Report(f)
	}
}

func (j judge) missing(nodes []*fleetrun.Node) check.Finding {
	who := fleetrun.List(fleetrun.Names(nodes...))
	if len(nodes) > 1 {
		who = fmt.Sprintf("%d of %d nodes (%s)", len(nodes), len(j.Nodes), who)
	}
	switch nodes[0].Absence {
	case fleetrun.NeverJoined:
		f := MissingNode.Finding(probe.Fail, fmt.Sprintf("Nothing was heard from %s within %v.", who, j.Waited))
		if j.WrongSecrets > 0 {
			f = f.WithEvidence(prose.Count(j.WrongSecrets, "caller") + " had another secret.")
		}
		return f.WithFix(prose.Advice("The launcher's output says whether the rank started. "+
			"If it did, check that it can reach %s, or raise --join-wait.", j.Address))
	case fleetrun.Refused:
		return MissingNode.Finding(probe.Fail, "Rank 0 heard from "+who+", and could not let it take part.").
			WithFix(prose.Advice("Run the test again, with a longer --join-wait or with the same fabricprobe on every node."))
	case fleetrun.Froze:
		return MissingNode.Finding(probe.Fail, "The test on "+who+" stopped answering, and the rest went on.").WithFix(
			prose.Advice("The node hangs, or its management network is down. "+
				"If it takes a login, state T is stopped and D is stuck in the kernel:"),
			"ps -o pid,stat,wchan,args -C fabricprobe")
	default:
		return MissingNode.Finding(probe.Fail, "The test on "+who+" died, and the rest went on.").WithFix(
			prose.Advice("It was killed, or its node failed. There, look for the OOM killer, a driver's crash or a reboot:"),
			"dmesg -T | tail -n 30")
	}
}

// unchecked lists what no test covered, with what the pair tests and the node probes left unchecked.
func (j judge) unchecked() {
	var skips fleetrun.Skips
	for _, s := range j.Skips {
		skips.Add(s.Unchecked, slices.Collect(maps.Keys(s.Nodes))...)
	}
	if j.CutShort != "" {
		skips.Add(BadPort.Unchecked("the run was stopped early: " + j.CutShort))
	}
	if len(j.Place.Outside) > 0 {
		skips.Add(BadNode.Unchecked("the job has nodes on which srun started no task: " + hostlist.Compress(j.Place.Outside)))
	}
	for i, n := range j.Nodes {
		for _, u := range slices.Concat(n.Probe.Unchecked, j.gaps(i, n)) {
			skips.Add(u, n.Name)
		}
	}
	for _, s := range skips {
		if len(s.Nodes) < len(j.Nodes) {
			s.Host = fleetrun.List(slices.Collect(maps.Keys(s.Nodes)))
		}
		j.SkipApart(s.Unchecked)
	}
}

func (j judge) gaps(i int, n *fleetrun.Node) (gaps []probe.Unchecked) {
	if n.Unsaved != "" {
		gaps = append(gaps, BadNode.Unchecked("its snapshot was not saved: "+n.Unsaved))
	}
	switch {
	case n.Absence == fleetrun.NotAwaited:
		return append(gaps, MissingNode.Unchecked("it had not joined when the run was stopped"))
	case n.Absence == fleetrun.ToldToStop:
		return append(gaps, BadPort.Unchecked("the rank was stopped early: "+n.AbsenceDetail))
	case n.Unread != "" && !n.Missing():
		return append(gaps, BadNode.Unchecked("the node could not be probed: "+n.Unread))
	case n.Missing() || j.Verdict == nil:
		return gaps
	case len(n.Active) == 0:
		return append(gaps, BadPort.Unchecked("there is no active RDMA port to test"))
	case n.CPUs <= n.OnlineCPUs/2: // A site may keep a few cores back. With half or fewer, the rank may lack a whole socket.
		gaps = append(gaps, paircheck.Slow.Unchecked(fmt.Sprintf("the rank has %d of the node's %d CPUs, so its loops may have run "+
			"far from their NICs: start srun --cpu-bind=none from salloc or sbatch --exclusive, or use mpirun --bind-to none",
			n.CPUs, n.OnlineCPUs)))
	}
	for _, p := range slices.Concat(j.portsIn(i, blame.Untested), j.portsIn(i, blame.OnlyBadPartners)) {
		reason := "no other node had a working port to test it with"
		switch standing := j.Verdict.Of(p); {
		case standing.State == blame.Untested && len(standing.Results) > 0:
			reason = standing.Results[0].Evidence[0]
		case j.CutShort != "":
			reason = "the run was stopped early: " + j.CutShort
		case n.Untested != "":
			reason = "no test gave a result: " + n.Untested
		}
		gaps = append(gaps, BadPort.Unchecked(reason, j.Port(p).PortName()))
	}
	return gaps
}
