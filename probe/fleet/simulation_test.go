package fleet

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/read/source"
)

// simulation is rank 0's side of a run, from the snapshots to the report, with made-up readings.
type simulation struct {
	nodes, ports int
	options      Options
	// absent is how many of the last ranks never join.
	absent int
	// change, if set, edits a node's facts before they are sent.
	change func(rank int, node *facts.Node)
	// status gives the outcome of a link. All are ok if it is nil.
	status func(a, b blame.Port) probe.LinkStatus
	// everywhere, if set, is a fault that every link which carries data has as well.
	everywhere *probe.LinkFault
	// dropsOut, if set, picks the ports that are in the first round alone.
	dropsOut func(blame.Port) bool
}

func simulatedName(rank int) string { return fmt.Sprintf("gpu%04d", rank) }

func (s simulation) facts(rank int) *facts.Node {
	node := &facts.Node{Origin: facts.Live}
	for rail := range s.ports {
		id := rank*s.ports + rail + 1
		gid := netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 8: 0xb8, 14: byte(id >> 8), 15: byte(id)})
		node.RDMA = append(node.RDMA, rdma.Device{Name: fmt.Sprint("mlx5_", rail), Ports: []rdma.Port{{
			Number: 1, State: rdma.StateActive, LinkLayer: rdma.InfiniBand, RateGbps: 400, LID: uint32(id), SMLID: 1,
			GIDs: []rdma.GID{{Address: gid, Type: rdma.GIDInfiniBand}}, GIDSlots: 1, PKeys: []rdma.PKey{{Key: 0xffff}}, PKeySlots: 1,
		}}})
	}
	if s.change != nil {
		s.change(rank, node)
	}
	return node
}

func (s simulation) reply(pair blame.Pair) (reply fleetrun.PairTest) {
	for rail := range s.ports {
		end := func(rank int) probe.LinkEnd {
			return probe.LinkEnd{Host: simulatedName(rank), Device: fmt.Sprint("mlx5_", rail), Port: 1}
		}
		link := probe.Link{Local: end(pair.A), Remote: end(pair.B), Rail: new(rail), Status: probe.LinkOK, CeilingGbps: new(397.0)}
		if s.status != nil {
			link.Status = s.status(blame.Port{Node: pair.A, Index: rail}, blame.Port{Node: pair.B, Index: rail})
		}
		if rule := map[probe.LinkStatus]string{probe.LinkSlow: "pair.slow",
			probe.LinkUnreachable: "pair.unreachable"}[link.Status]; rule != "" {
			link.Faults = []probe.LinkFault{{Rule: rule, Severity: probe.Fail}}
		}
		if gbps := map[probe.LinkStatus]float64{probe.LinkOK: 390, probe.LinkSlow: 78}[link.Status]; gbps > 0 {
			link.Bandwidth = []probe.Bandwidth{{Direction: probe.Send, Gbps: gbps}, {Direction: probe.Receive, Gbps: gbps}}
			if s.everywhere != nil {
				link.Faults = append(link.Faults, *s.everywhere)
			}
		}
		reply.Rails = append(reply.Rails, link)
	}
	return reply
}

// dropOut leaves the partner of each port that has gone with nothing to reach.
func (s simulation) dropOut(reply *fleetrun.PairTest, pair blame.Pair) {
	reply.Rails = slices.DeleteFunc(reply.Rails, func(link probe.Link) bool {
		gone := func(node int) bool { return s.dropsOut(blame.Port{Node: node, Index: *link.Rail}) }
		for node, other := range map[int]int{pair.A: pair.B, pair.B: pair.A} {
			if gone(other) && !gone(node) {
				reply.Findings = append(reply.Findings, probe.Finding{
					Rule: "pair.unreachable", Severity: probe.Fail, Host: simulatedName(node), Subjects: []string{link.Local.PortName()},
				})
			}
		}
		return gone(pair.A) || gone(pair.B)
	})
}

func (s simulation) run(t *testing.T) *probe.Report {
	t.Helper()
	joined := make([]*fleetrun.Identity, s.nodes)
	for rank := range s.nodes - s.absent {
		joined[rank] = &fleetrun.Identity{Name: simulatedName(rank)}
	}
	r := s.options.newReporter(launcher.Place{})
	run := r.run
	run.AddNodes(joined)
	for rank, n := range run.Nodes[:s.nodes-s.absent] {
		snapshot, err := source.EncodeSnapshot(s.facts(rank))
		if err != nil {
			t.Fatal(err)
		}
		read, err := source.DecodeSnapshot(snapshot)
		if err != nil {
			t.Fatal(err)
		}
		read.Name, n.CPUs = n.Name, 1
		r.inspect(n, read, nil)
	}
	r.compare()
	if !s.options.Passive {
		run.StartSeries()
		for pairs := run.Series.Next(); len(pairs) > 0; pairs = run.Series.Next() {
			for _, pair := range pairs {
				reply := s.reply(pair)
				if s.dropsOut != nil && run.Series.Rounds() > 1 {
					s.dropOut(&reply, pair)
				}
				run.AddTest(pair, reply, nil)
			}
		}
		run.Verdict = run.Series.Judge()
	}
	return r.report()
}
