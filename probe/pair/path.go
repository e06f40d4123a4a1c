package pair

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"fabricprobe/probe/internal/facts/rdma"
)

// side is a port, and how a path addresses it.
type side struct {
	port
	gid       rdma.GID
	pkeyIndex int
}

func (s side) subnet() netip.Prefix { return s.end.node.Network.Prefix(s.gid).Masked() }

// address returns the GID on RoCE, and the LID on InfiniBand.
func (s side) address() string {
	switch {
	case s.IsInfiniBand():
		return fmt.Sprintf("LID %d", s.LID)
	case s.gid.Address.IsValid():
		return s.gid.Address.String()
	default:
		return ""
	}
}

// addressing is what a user or a job may set about a path. Nil and zero are left to be picked.
type addressing struct {
	gidIndex, pkeyIndex [2]*int
	mtu                 int
	sl                  int
	trafficClass        int
}

func (o Options) addressing() addressing {
	return addressing{
		gidIndex: [2]*int{o.GIDIndex, o.RemoteGIDIndex}, pkeyIndex: [2]*int{local: o.PKeyIndex}, mtu: o.MTU,
		sl: *cmp.Or(o.SL, new(0)), trafficClass: *cmp.Or(o.TrafficClass, new(0)),
	}
}

// path is all that it takes to connect two ports of one link layer.
type path struct {
	sides                 [2]side
	mtu, sl, trafficClass int
	// global is set when packets carry a global route header.
	global bool
	// obstacle says why the ports cannot even be tried.
	obstacle string
}

func newPath(from, to port, given addressing) path {
	p := path{
		sides: [2]side{{port: from}, {port: to}}, sl: given.sl, trafficClass: given.trafficClass,
		mtu: min(from.MTU, to.MTU, cmp.Or(given.mtu, from.MTU)),
	}
	p.chooseGIDs(given.gidIndex)
	p.global = from.IsEthernet()
	if from.IsInfiniBand() {
		p.global = from.NeedsGRH || to.NeedsGRH || given.gidIndex != [2]*int{} || p.sides[local].subnet() != p.sides[remote].subnet()
		p.choosePKeys(given.pkeyIndex)
	}
	return p
}

// chooseGIDs takes the pair of GIDs that is likeliest to work, among those that were not ruled out.
func (p *path) chooseGIDs(forced [2]*int) {
	var choices [2][]rdma.GID
	for i, s := range p.sides {
		choices[i] = slices.DeleteFunc(slices.Clone(s.GIDs), func(g rdma.GID) bool { return forced[i] != nil && g.Index != *forced[i] })
		if len(choices[i]) == 0 {
			p.obstacle = fmt.Sprintf("%v has no GID", s.port)
			if forced[i] != nil {
				p.sides[i].gid.Index = *forced[i]
				p.obstacle += fmt.Sprintf(" at index %d", *forced[i])
			}
			return
		}
	}
	best, bestMerit := *p, []int(nil)
	for _, p.sides[local].gid = range choices[local] {
		for _, p.sides[remote].gid = range choices[remote] {
			if merit := p.gidMerit(); bestMerit == nil || slices.Compare(merit, bestMerit) > 0 {
				best, bestMerit = *p, merit
			}
		}
	}
	if *p = best; !p.gidsAgree() {
		from, to := p.sides[local], p.sides[remote]
		p.obstacle = fmt.Sprintf("their GIDs differ in kind: %s against %s", describeGID(from.gid), describeGID(to.gid))
	}
}

func (p *path) gidsAgree() bool {
	from, to := p.sides[local].gid, p.sides[remote].gid
	return (from.Type == to.Type || from.Type == "" || to.Type == "") && from.Address.Is4() == to.Address.Is4()
}

// gidMerit prefers what a job would use: routable RoCE v2, in one subnet or else routed, and IPv4.
// Where the type is unknown the higher index wins, since Linux lists v1 before v2.
func (p *path) gidMerit() []int {
	from, to := p.sides[local].gid, p.sides[remote].gid
	merit := scores(
		p.gidsAgree(), from.Routable() == to.Routable(), from.Routable(), from.Type != rdma.GIDRoCEv1,
		p.sameSubnet(), p.routed(), from.Address.Is4(), from.Index == to.Index,
	)
	if from.Type == "" && p.sides[local].IsEthernet() {
		return append(merit, from.Index)
	}
	return append(merit, -from.Index)
}

func scores(truths ...bool) []int {
	merit := make([]int, len(truths))
	for i, truth := range truths {
		if truth {
			merit[i] = 1
		}
	}
	return merit
}

func (p *path) sameSubnet() bool {
	return p.sides[local].subnet().Contains(p.sides[remote].gid.Address)
}

// routed reports whether each end has a route to the other through the port under test.
func (p *path) routed() bool {
	from, to := p.sides[local], p.sides[remote]
	return from.end.node.Network.Reaches(from.gid, to.gid.Address) && to.end.node.Network.Reaches(to.gid, from.gid.Address)
}

// choosePKeys finds one partition in both tables, whose indices may differ. Two limited members cannot talk.
func (p *path) choosePKeys(forced [2]*int) {
	from, to := &p.sides[local], &p.sides[remote]
	if forced[local] != nil {
		from.pkeyIndex, to.pkeyIndex = *forced[local], *forced[local]
	}
	allowed := func(at int, key rdma.PKey) bool { return forced[at] == nil || key.Index == *forced[at] }
	for _, ours := range from.PKeys {
		for _, theirs := range to.PKeys {
			if allowed(local, ours) && allowed(remote, theirs) && ours.Partition() == theirs.Partition() && (ours.FullMember() || theirs.FullMember()) {
				from.pkeyIndex, to.pkeyIndex = ours.Index, theirs.Index
				return
			}
		}
	}
	if len(from.PKeys) > 0 && len(to.PKeys) > 0 && p.obstacle == "" {
		p.obstacle = "they share no partition of which either is a full member"
		if forced[local] != nil {
			p.obstacle += fmt.Sprintf(" at pkey index %d", *forced[local])
		}
	}
}

// loopback reports whether both sides are the one port.
func (p *path) loopback() bool {
	from, to := p.sides[local], p.sides[remote]
	return from.name() == to.name() && sameNode(from.end, to.end)
}

func (p *path) transport() string {
	if p.sides[local].IsInfiniBand() {
		return rdma.InfiniBand
	}
	return string(cmp.Or(p.sides[local].gid.Type, p.sides[remote].gid.Type, "RoCE"))
}

// String returns such as "n1 mlx5_0:1 and n2 mlx5_3:1".
func (p *path) String() string {
	return fmt.Sprintf("%v and %v", p.sides[local].port, p.sides[remote].port)
}

// portNames returns each name once.
func (p *path) portNames() []string {
	return slices.Compact([]string{p.sides[local].name(), p.sides[remote].name()})
}

func describeGID(gid rdma.GID) string {
	return strings.TrimSpace(fmt.Sprintf("%s %v (index %d)", gid.Type, gid.Address, gid.Index))
}
