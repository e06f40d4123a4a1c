package pair

import (
	"maps"
	"slices"

	"fabricprobe/internal/lists"
)

// candidates returns a trial for each pair of ports of one link layer. Between a node's own ports,
// each pair counts once.
func candidates(ends [2]*end, self bool, given func(from, to port) addressing) []*trial {
	var trials []*trial
	for _, from := range ends[local].ports {
		for _, to := range ends[remote].ports {
			mirrored := self && slices.ContainsFunc(trials, func(t *trial) bool {
				return t.sides[local].name() == to.name() && t.sides[remote].name() == from.name()
			})
			if from.LinkLayer == to.LinkLayer && !mirrored {
				trials = append(trials, &trial{path: newPath(from, to, given(from, to))})
			}
		}
	}
	return trials
}

// kinship says how likely two ports are to be one rail. What really connects counts first, and names last.
func (t *trial) kinship() []int {
	from, to := t.sides[local], t.sides[remote]
	return scores(
		t.reached, !t.loopback(), t.carries, t.sameSubnet(), from.RateGbps == to.RateGbps,
		from.position() == to.position(), from.name() == to.name(),
	)
}

// seat identifies a port in a matching. A node's own port is the same seat on both sides.
type seat struct {
	at   int
	name string
}

type matching struct {
	self bool
	// trials are in order of kinship.
	trials []*trial
	taken  map[seat]*trial
}

func (m *matching) seat(t *trial, at int) seat {
	if m.self {
		return seat{name: t.sides[at].name()}
	}
	return seat{at, t.sides[at].name()}
}

func (m *matching) free(t *trial, at int) bool { return m.taken[m.seat(t, at)] == nil }

func (m *matching) take(t *trial) {
	t.rail = true
	m.taken[m.seat(t, local)], m.taken[m.seat(t, remote)] = t, t
}

// matchRails marks the trials to measure, so that every wanted port is in one. A port that reaches
// nothing gets its likeliest partner, and so a finding. An end whose ports are not wanted only offers them.
func matchRails(trials []*trial, self bool, wanted [2]bool) {
	m := &matching{self: self, trials: slices.Clone(trials), taken: map[seat]*trial{}}
	slices.SortStableFunc(m.trials, func(a, b *trial) int { return slices.Compare(b.kinship(), a.kinship()) })
	needed := func(t *trial) bool { return wanted[local] && m.free(t, local) || wanted[remote] && m.free(t, remote) }

	for _, t := range m.trials {
		if t.reached && !t.loopback() && m.free(t, local) && m.free(t, remote) {
			m.take(t)
		}
	}
	for _, t := range m.trials {
		if !self && t.reached && m.free(t, local) {
			m.reroute(m.seat(t, local), map[seat]bool{})
		}
	}
	// A port that is left over, and works, shares a partner. The dead then take theirs from among
	// the left-over ports first, since those are the ones that they were meant for.
	matched := maps.Clone(m.taken)
	leftOver := func(t *trial) bool { return matched[m.seat(t, local)] == nil && matched[m.seat(t, remote)] == nil }
	for _, fits := range []func(*trial) bool{func(t *trial) bool { return t.reached }, leftOver, needed} {
		for _, t := range m.trials {
			if needed(t) && fits(t) {
				t.spare = t.reached && !leftOver(t)
				t.reachesOthers = [2]bool{m.works(t, local), m.works(t, remote)}
				m.take(t)
			}
		}
	}
}

// works reports whether the port at that end of t reaches any port but itself.
func (m *matching) works(t *trial, at int) bool {
	return slices.ContainsFunc(m.trials, func(other *trial) bool {
		return other.reached && !other.loopback() && (m.seat(other, local) == m.seat(t, at) || m.seat(other, remote) == m.seat(t, at))
	})
}

// reroute finds a local port a partner by moving others to second choices, if that leaves none without.
func (m *matching) reroute(from seat, visited map[seat]bool) bool {
	for _, t := range m.trials {
		to := m.seat(t, remote)
		if !t.reached || t.loopback() || m.seat(t, local) != from || visited[to] {
			continue
		}
		visited[to] = true
		if rival := m.taken[to]; rival == nil || m.reroute(m.seat(rival, local), visited) {
			if rival != nil {
				rival.rail = false
			}
			m.take(t)
			return true
		}
	}
	return false
}

// railsOf returns the rails, the spare ones last.
func railsOf(trials []*trial) []*trial {
	return append(lists.Filter(trials, func(t *trial) bool { return t.rail && !t.spare }), lists.Filter(trials, func(t *trial) bool { return t.rail && t.spare })...)
}
