package pairtest

import (
	"cmp"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// listTrials makes one for each pair of ports of one link layer. Between a node's own ports, each pair counts once.
func (s *session) listTrials() {
	s.Trials = nil
	for _, from := range s.Ends[local].Ports {
		for _, to := range s.Ends[remote].Ports {
			mirrored := s.Self && slices.ContainsFunc(s.Trials, func(t *trial) bool {
				return t.Sides[local].Name() == to.Name() && t.Sides[remote].Name() == from.Name()
			})
			if from.LinkLayer == to.LinkLayer && !mirrored {
				s.Trials = append(s.Trials, &trial{Path: newPath(from, to, s.addressing(from, to))})
			}
		}
	}
}

// addressing returns what the flags, and then the job, set for a pair of ports.
func (s *session) addressing(ports ...port) pairrun.Addressing {
	given := s.Addressing
	for at, p := range ports {
		if job := p.End.Job; job != nil {
			if index, known := job.GIDIndex[p.Name()]; known && p.IsEthernet() && s.GIDIndex == [2]*int{} {
				given.GIDIndex[at] = &index
			}
			if s.PKeyIndex == [2]*int{} {
				given.PKeyIndex[at] = &job.PKeyIndex
			}
		}
	}
	return given
}

func newPath(from, to port, given pairrun.Addressing) pairrun.Path {
	p := pairrun.Path{
		Sides: [2]pairrun.Side{{Port: from}, {Port: to}}, SL: *cmp.Or(given.SL, new(0)), TrafficClass: *cmp.Or(given.TrafficClass, new(0)),
		MTU: min(from.MTU, to.MTU, cmp.Or(given.MTU, from.MTU)), Global: from.IsEthernet(),
	}
	chooseGIDs(&p, given.GIDIndex)
	if from.IsInfiniBand() {
		p.Global = from.NeedsGRH || to.NeedsGRH || given.GIDIndex != [2]*int{} || p.Sides[local].Subnet() != p.Sides[remote].Subnet()
		choosePKeys(&p, given.PKeyIndex)
	}
	return p
}

// chooseGIDs takes the pair of GIDs that is likeliest to work, among those that were not ruled out.
func chooseGIDs(p *pairrun.Path, forced [2]*int) {
	var choices [2][]rdma.GID
	for at, side := range p.Sides {
		choices[at] = lists.Filter(side.GIDs, func(g rdma.GID) bool { return forced[at] == nil || g.Index == *forced[at] })
		if len(choices[at]) == 0 {
			p.Obstacle = pairrun.Obstacle{Kind: pairrun.NoGID, At: at, Forced: forced[at] != nil}
			p.Sides[at].GID.Index = *cmp.Or(forced[at], new(0))
			return
		}
	}
	var best []int
	candidate := *p
	for _, candidate.Sides[local].GID = range choices[local] {
		for _, candidate.Sides[remote].GID = range choices[remote] {
			if score := gidScore(&candidate); slices.Compare(score, best) > 0 {
				*p, best = candidate, score
			}
		}
	}
	if !sameKind(p.Sides[local].GID, p.Sides[remote].GID) {
		p.Obstacle.Kind = pairrun.GIDsDiffer
	}
}

func sameKind(a, b rdma.GID) bool {
	return (a.Type == b.Type || a.Type == "" || b.Type == "") && a.Address.Is4() == b.Address.Is4()
}

func sameSubnet(p *pairrun.Path) bool {
	return p.Sides[local].Subnet().Contains(p.Sides[remote].GID.Address)
}

// gidScore prefers what a job would use: routable RoCE v2, in one subnet or else routed, and IPv4.
// Where the type is unknown the higher index wins, since Linux lists v1 before v2.
func gidScore(p *pairrun.Path) []int {
	from, to := p.Sides[local].GID, p.Sides[remote].GID
	score := scores(sameKind(from, to), from.Routable() == to.Routable(), from.Routable(), from.Type != rdma.GIDRoCEv1,
		sameSubnet(p), p.Routed(), from.Address.Is4(), from.Index == to.Index)
	if from.Type == "" && p.Sides[local].IsEthernet() {
		return append(score, from.Index)
	}
	return append(score, -from.Index)
}

// scores turns criteria, the weightiest first, into a list for slices.Compare.
func scores(criteria ...bool) []int {
	return lists.Map(criteria, func(holds bool) int {
		if holds {
			return 1
		}
		return 0
	})
}

// choosePKeys finds one partition in both tables, whose indices may differ. Two limited members cannot talk.
func choosePKeys(p *pairrun.Path, forced [2]*int) {
	from, to := &p.Sides[local], &p.Sides[remote]
	if forced[local] != nil {
		from.PKeyIndex, to.PKeyIndex = *forced[local], *forced[local]
	}
	allowed := func(at int, key rdma.PKey) bool { return forced[at] == nil || key.Index == *forced[at] }
	for _, ours := range from.PKeys {
		for _, theirs := range to.PKeys {
			talk := ours.Partition() == theirs.Partition() && (ours.FullMember() || theirs.FullMember())
			if talk && allowed(local, ours) && allowed(remote, theirs) {
				from.PKeyIndex, to.PKeyIndex = ours.Index, theirs.Index
				return
			}
		}
	}
	if len(from.PKeys) > 0 && len(to.PKeys) > 0 {
		p.Obstacle = cmp.Or(p.Obstacle, pairrun.Obstacle{Kind: pairrun.NoPartition, Forced: forced[local] != nil})
	}
}
