package pair

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// crossings sorts the failed paths between the ports of two sound rails.
type crossings struct {
	// isolated ones join rails that were built apart, and broken ones should have worked.
	isolated, broken []*trial
}

func (s *session) crossings() (found crossings) {
	m := &matching{self: s.self}
	sound := map[seat]bool{}
	island := map[seat]seat{}
	find := func(at seat) seat {
		for next, ok := island[at]; ok; next, ok = island[at] {
			at = next
		}
		return at
	}
	for _, t := range s.trials {
		from, to := m.seat(t, local), m.seat(t, remote)
		if t.rail && t.carries {
			sound[from], sound[to] = true, true
		}
		if t.reached && find(from) != find(to) {
			island[find(from)] = find(to)
		}
	}
	for _, t := range s.trials {
		from, to := m.seat(t, local), m.seat(t, remote)
		apart := find(from) != find(to) || !t.routed()
		switch {
		case t.rail || t.carries || !sound[from] || !sound[to]:
		case !t.reached && apart && (t.failure == nil || t.failure.pathDied()):
			found.isolated = append(found.isolated, t)
		default:
			found.broken = append(found.broken, t)
		}
	}
	return found
}

func (s *session) railsIsolated(isolated []*trial) probe.Finding {
	rails := lists.Filter(railsOf(s.trials), func(t *trial) bool { return t.reached })
	f := rules.PairRailsIsolated.Finding(probe.Info,
		fmt.Sprintf("Each rail works, but %s of ports on different rails cannot reach each other. That is a valid design, if jobs are told.",
			prose.Count(len(isolated), "pair")))
	f.Fix = []string{prose.Advice("Keep each ring on one rail, or else route between the rails:"), "export NCCL_CROSS_NIC=0"}
	if s.self {
		f.Summary = "This node's NICs do not all reach each other. That is normal where each rail is a network of its own."
		f.Fix = []string{prose.Advice("Nothing, unless jobs send between two NICs of one node. To test the cables, pair with another node.")}
	} else if s.job.crossesRails() {
		f.Severity = probe.Fail
		f.Summary = fmt.Sprintf("The job sets NCCL_CROSS_NIC=1, but %s of ports on different rails cannot reach each other, so it will hang.",
			prose.Count(len(isolated), "pair"))
		f.Subjects = []string{"NCCL_CROSS_NIC"}
	}
	if s.job != nil && !s.self && f.Severity == probe.Info && crossed(rails) {
		f.Severity = probe.Fail
		f.Summary = "The rails cannot reach each other and are in a different order on the two nodes, so the job will hang."
	}
	for _, t := range isolated {
		f.Subjects = lists.AddNew(f.Subjects, t.portNames()...)
	}
	for _, t := range rails {
		if t.sides[local].IsEthernet() && !s.self {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%v reach each other, from %v.", t, t.sides[local].subnet()))
		}
	}
	if first := isolated[0]; first.failure != nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("Between %v, %s failed: %v.", first, first.failure.step, first.failure))
	}
	switch {
	case s.self || inOrder(rails):
	case inOrder(fastest(rails)):
		f.Fix = append(f.Fix, prose.Advice("NCCL also pairs NICs by position, and the slower ports put the two nodes' in a different order. "+
			"Leave them out with each node's own NCCL_IB_HCA."))
	default:
		f.Fix = append(f.Fix, prose.Advice("The rails are also in a different order on the two nodes. NCCL pairs NICs by position, and "+
			"NCCL_IB_HCA never reorders them, so only recabling or routing lines them up."))
	}
	return f
}

// crossed reports whether the rails are known to be out of order, which takes the ports' PCI addresses.
func crossed(rails []*trial) bool {
	unplaced := func(t *trial) bool { return t.sides[local].device.PCI == "" || t.sides[remote].device.PCI == "" }
	return !inOrder(rails) && !slices.ContainsFunc(rails, unplaced)
}

// inOrder reports whether the nth local port, by PCI address, is on a rail with the nth remote one.
func inOrder(rails []*trial) bool {
	return slices.IsSortedFunc(rails, func(a, b *trial) int { return a.sides[remote].position() - b.sides[remote].position() })
}

// unpaired finds the wanted ports for which the other end has nothing of their link layer.
func (s *session) unpaired() (causes []cause) {
	for at, e := range s.ends {
		for _, p := range e.ports {
			tried := slices.ContainsFunc(s.trials, func(t *trial) bool {
				return t.sides[at].port == p || s.self && t.sides[1-at].name() == p.name()
			})
			if tried || !s.wanted(at) {
				continue
			}
			other := s.ends[1-at].host()
			c := p.on(rules.PairUnreachable, probe.Fail, fmt.Sprintf("there is nothing to reach: %s has no active %s port among those tested", other, p.LinkLayer))
			c.fix = []string{prose.Advice("Bring up a port on %s, or name ports of one link layer with --device and --remote-device.", other)}
			causes = append(causes, c)
		}
	}
	return causes
}
