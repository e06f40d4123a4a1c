package fleetrun

import (
	"cmp"
	"maps"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// Each flow takes a thread, so a larger fleet has several incasts side by side, and an all-to-all with some of the others.
const (
	MaxIncast   = 64
	MaxPartners = 16
)

// Flow is one port sending to another in a pattern.
type Flow struct {
	From, To blame.Port
	// Wave is the same for flows that share no port. Fan is the most flows that one of its ports has.
	Wave, Fan int
	// Run has the flow as its only trial. Without one, Untried says why.
	Run     *pairrun.Run
	Untried string
}

// Trial returns nil for a flow that was not tried.
func (f *Flow) Trial() *pairrun.Trial {
	if f.Run == nil {
		return nil
	}
	return f.Run.Trials[0]
}

// Ran reports whether the flow took part in the load.
func (f *Flow) Ran() bool { return f.Run != nil && f.Trial().Carries }

// Gbps is 0 for a flow that failed before it had a figure.
func (f *Flow) Gbps() float64 { return f.rate((*pairrun.Reading).Gbps) }

func (f *Flow) rate(of func(*pairrun.Reading) float64) float64 {
	if readings := f.Trial().Readings; len(readings) > 0 {
		return of(readings[0])
	}
	return 0
}

// PlanFlows lays the pattern over the nodes that are there, on every rail.
func (r *Run) PlanFlows() {
	byRail := map[int][]blame.Port{}
	for _, node := range r.Series.Order() {
		for index, port := range r.Nodes[node].Active {
			byRail[port.Rail] = append(byRail[port.Rail], blame.Port{Node: node, Index: index})
		}
	}
	for _, rail := range slices.Sorted(maps.Keys(byRail)) {
		if ports := byRail[rail]; len(ports) > 1 {
			r.Flows = append(r.Flows, layOut(r.Pattern, ports, r.Settings.Direction == probe.Both)...)
		}
	}
}

func layOut(pattern probe.Pattern, ports []blame.Port, bothWays bool) (flows []*Flow) {
	n := len(ports)
	ring := func(among []blame.Port, distance, wave, fan int) {
		for i, from := range among {
			flows = append(flows, &Flow{From: from, To: among[(i+distance)%len(among)], Wave: wave, Fan: fan})
		}
	}
	switch pattern {
	case probe.PatternIncast:
		groups := (n + MaxIncast) / (MaxIncast + 1)
		for group := range groups {
			members := ports[group*n/groups : (group+1)*n/groups]
			for wave, from := range members[1:] {
				flows = append(flows, &Flow{From: from, To: members[0], Wave: wave, Fan: len(members) - 1})
			}
		}
	case probe.PatternAllToAll:
		partners := min(n-1, MaxPartners)
		for wave := range partners {
			ring(ports, 1+wave*(n-1)/partners, wave, partners)
		}
	case probe.PatternRing:
		ring(ports, 1, 0, 1)
	default: // Pairs are half the fleet apart, and so cross the spine. An odd count leaves a ring of three.
		half := n / 2
		for i := range half {
			switch {
			case i == half-1 && n%2 == 1:
				ring([]blame.Port{ports[i], ports[i+half], ports[n-1]}, 1, 0, 1)
			case bothWays:
				ring([]blame.Port{ports[i], ports[i+half]}, 1, 0, 1)
			default:
				flows = append(flows, &Flow{From: ports[i], To: ports[i+half], Fan: 1})
			}
		}
	}
	return flows
}

// Load is the flows that ran on one rail, or in an incast those to one port.
type Load struct {
	Rail  int
	Flows []*Flow
	// Gbps is the total, and UnstarvedGbps what it would have been had the loops always had a CPU.
	Gbps, UnstarvedGbps float64
	// CeilingGbps is what the hardware allows, and AloneGbps what the ports carried in their pair tests. Either may be 0, for unknown.
	CeilingGbps, AloneGbps float64
	Senders                []Sender
	// Growth is that of each port's counters of trouble.
	Growth map[blame.Port]rdma.Counters
}

// Sender is what one port sent.
type Sender struct {
	blame.Port
	Gbps, UnstarvedGbps float64
}

// Loads adds the flows up.
func (r *Run) Loads() []*Load {
	type key struct{ rail, target int }
	alone := r.ratesInPairs()
	return lists.Map(lists.GroupBy(lists.Filter(r.Flows, (*Flow).Ran), func(f *Flow) key {
		if r.Pattern == probe.PatternIncast {
			return key{r.Port(f.To).Rail, f.To.Node}
		}
		return key{rail: r.Port(f.To).Rail}
	}), func(flows []*Flow) *Load {
		l := &Load{Rail: r.Port(flows[0].To).Rail, Flows: flows, Growth: map[blame.Port]rdma.Counters{}}
		for _, own := range lists.GroupBy(flows, func(f *Flow) blame.Port { return f.From }) {
			sender := Sender{Port: own[0].From}
			for _, f := range own {
				sender.Gbps, sender.UnstarvedGbps = sender.Gbps+f.Gbps(), sender.UnstarvedGbps+f.rate((*pairrun.Reading).UnstarvedGbps)
				l.Growth[f.From] = pairrun.Trouble(f.Trial().Growth(pairrun.Local))
				l.Growth[f.To] = pairrun.Trouble(f.Trial().Growth(pairrun.Remote))
			}
			l.Senders, l.Gbps, l.UnstarvedGbps = append(l.Senders, sender), l.Gbps+sender.Gbps, l.UnstarvedGbps+sender.UnstarvedGbps
		}
		l.CeilingGbps = capacity(flows, func(f *Flow, _ blame.Port) float64 { return f.Trial().Ceiling(f.Run.Memory).Gbps })
		l.AloneGbps = capacity(flows, func(_ *Flow, p blame.Port) float64 {
			return alone[[2]string{r.Nodes[p.Node].Name, r.Port(p).PortName()}]
		})
		return l
	})
}

// capacity is the lesser of what the senders can give and the receivers take. It is 0 if any port's is.
func capacity(flows []*Flow, of func(*Flow, blame.Port) float64) float64 {
	senders, receivers := map[blame.Port]float64{}, map[blame.Port]float64{}
	for _, f := range flows {
		most := min(of(f, f.From), of(f, f.To))
		if most == 0 {
			return 0
		}
		senders[f.From], receivers[f.To] = max(senders[f.From], most), max(receivers[f.To], most)
	}
	sum := func(ports map[blame.Port]float64) (total float64) {
		for _, gbps := range ports {
			total += gbps
		}
		return pairrun.Rounded(total)
	}
	return min(sum(senders), sum(receivers))
}

// ratesInPairs gives each node's port its best rate in a pair test: with all rails loaded, as in a pattern, if it has such a reading.
func (r *Run) ratesInPairs() map[[2]string]float64 {
	best := map[[2]string]float64{}
	for _, link := range r.Links {
		for _, end := range []probe.LinkEnd{link.Local, link.Remote} {
			port := [2]string{end.Host, end.PortName()}
			best[port] = max(best[port], cmp.Or(Rate(link, true), Rate(link, false)))
		}
	}
	return best
}

// Fairness returns Jain's index of the senders' rates.
func (l *Load) Fairness() float64 {
	squares := 0.0
	for _, s := range l.Senders {
		squares += s.Gbps * s.Gbps
	}
	if squares == 0 {
		return 0
	}
	return l.Gbps * l.Gbps / squares / float64(len(l.Senders))
}

// Counters adds up the growth of all ports.
func (l *Load) Counters() rdma.Counters {
	total := rdma.Counters{}
	for _, growth := range l.Growth {
		for name, count := range growth {
			total[name] += count
		}
	}
	return total
}
