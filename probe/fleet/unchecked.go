package fleet

import (
	"fmt"
	"maps"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/launcher/hostlist"
	"fabricprobe/probe/rules"
)

// Reasons may differ from node to node, so a report has at most maxSkips of them, each with at most maxSubjects.
const maxSkips, maxSubjects = 256, 64

// skips merges what many nodes left unchecked for one reason.
type skips struct {
	order []*skip
	byKey map[[2]string]*skip
}

type skip struct {
	probe.Unchecked
	nodes map[*node]bool
}

func (s *skips) add(u probe.Unchecked, nodes ...*node) {
	if s.byKey == nil {
		s.byKey = map[[2]string]*skip{}
	}
	if len(s.order) >= maxSkips && s.byKey[[2]string{u.Rule, u.Reason}] == nil {
		u.Reason = "for other reasons, too many to list"
	}
	key := [2]string{u.Rule, u.Reason}
	if s.byKey[key] == nil {
		s.byKey[key] = &skip{Unchecked: probe.Unchecked{Rule: u.Rule, Reason: u.Reason}, nodes: map[*node]bool{}}
		s.order = append(s.order, s.byKey[key])
	}
	known := s.byKey[key]
	for _, n := range nodes {
		known.nodes[n] = true
	}
	for _, subject := range u.Subjects {
		if len(known.Subjects) < maxSubjects {
			known.Subjects = lists.AddNew(known.Subjects, subject)
		}
	}
}

func (j *judgement) unchecked() {
	if j.cutShort != nil {
		j.skips.add(rules.FleetBadPort.Unchecked("the run was stopped early: " + j.cutShort.Error()))
	}
	if len(j.place.Outside) > 0 {
		j.skips.add(rules.FleetBadNode.Unchecked("the job has nodes on which srun started no task: " + hostlist.Compress(j.place.Outside)))
	}
	for i, n := range j.nodes {
		for _, u := range n.own.Unchecked {
			j.skips.add(u, n)
		}
		if n.unsaved != nil {
			j.skips.add(rules.FleetBadNode.Unchecked("its snapshot was not saved: "+n.unsaved.Error()), n)
		}
		switch {
		case n.missing():
		case n.absence != nil && n.absence.kind == notAwaited:
			j.skips.add(rules.FleetMissingNode.Unchecked("it had not joined when the run was stopped"), n)
		case n.absence != nil:
			j.skips.add(rules.FleetBadPort.Unchecked("the rank was stopped early: "+n.absence.detail), n)
		case n.unread != nil:
			j.skips.add(rules.FleetBadNode.Unchecked("the node could not be probed: "+n.unread.Error()), n)
		case j.verdict != nil:
			j.untestedPorts(i, n)
		}
	}
	for _, s := range j.skips.order {
		if len(s.nodes) > 0 && len(s.nodes) < len(j.nodes) {
			s.Host = listOf(slices.Collect(maps.Keys(s.nodes)))
		}
		j.report.Unchecked = append(j.report.Unchecked, s.Unchecked)
	}
	j.report.Unchecked = append(j.report.Unchecked, j.compared.Unchecked...)
}

func (j *judgement) untestedPorts(i int, n *node) {
	if len(n.active) == 0 {
		j.skips.add(rules.FleetBadPort.Unchecked("there is no active RDMA port to test"), n)
		return
	}
	// A site may keep a few cores back. With half or fewer, the rank may lack a whole socket.
	if n.cpus <= n.online/2 {
		j.skips.add(rules.PairSlow.Unchecked(fmt.Sprintf("the rank has %d of the node's %d CPUs, so its loops may have run far from their NICs: "+
			"start srun --cpu-bind=none from salloc or sbatch --exclusive, or use mpirun --bind-to none", n.cpus, n.online)), n)
	}
	for _, p := range slices.Concat(j.portsIn(i, blame.Untested), j.portsIn(i, blame.Wronged)) {
		reason := "no other node had a working port to test it with"
		switch standing := j.verdict.Of(p); {
		case standing.State == blame.Untested && len(standing.Results) > 0:
			reason = standing.Results[0].Evidence[0]
		case j.cutShort != nil:
			reason = "the run was stopped early: " + j.cutShort.Error()
		case n.obstacle != "":
			reason = "no test gave a result: " + n.obstacle
		}
		j.skips.add(rules.FleetBadPort.Unchecked(reason, j.port(p).PortName()), n)
	}
}
