package blame

import (
	"cmp"
	"slices"
)

const (
	// retestRounds bounds the rounds after the opening ones.
	retestRounds = 6
	// patientRounds is how many of them go to a fault that most nodes share, or to a port that gets no verdict.
	patientRounds = 2
)

// OpeningRounds returns how many rounds are played whatever their results.
func (t *Tournament) OpeningRounds() int {
	switch n := len(t.roster); {
	case n < 2:
		return 0
	case t.fullRoundRobin:
		return n - 1 + n%2
	default:
		return 2
	}
}

// Next returns the next round's pairs, in which no node stands twice. It returns none when testing is over.
func (t *Tournament) Next() []Pair {
	var pairs []Pair
	if t.fullRoundRobin {
		pairs = t.roundRobin()
	} else if t.rounds < t.OpeningRounds() {
		pairs = t.nearThenFar()
	}
	if len(pairs) > 0 {
		t.opened++
	} else if t.rounds < t.opened+retestRounds {
		pairs = t.retests()
	}
	if len(pairs) == 0 {
		return nil
	}
	t.rounds++
	for _, pair := range pairs {
		t.met[pair.A][pair.B]++
		t.met[pair.B][pair.A]++
	}
	return pairs
}

func (t *Tournament) present() []int {
	return slices.DeleteFunc(slices.Clone(t.roster), func(node int) bool { return t.gone[node] })
}

// nearThenFar pairs neighbours, which likely share a leaf switch, and then nodes half the fleet apart,
// which cross the spine. So a port behind a bad uplink is cleared, and the uplink is still seen.
func (t *Tournament) nearThenFar() (pairs []Pair) {
	nodes := t.present()
	half := len(nodes) / 2
	for i := range half {
		if t.rounds == 0 {
			pairs = append(pairs, Pair{A: nodes[2*i], B: nodes[2*i+1]})
		} else { // Of an odd count, the last sat out before and the middle one does now.
			pairs = append(pairs, Pair{A: nodes[len(nodes)-half+i], B: nodes[i]})
		}
	}
	return pairs
}

// roundRobin is the circle method. It passes over a round whose every pair has lost a node.
func (t *Tournament) roundRobin() (pairs []Pair) {
	circle := t.OpeningRounds()
	for ; t.turns < circle && len(pairs) == 0; t.turns++ {
		for step := 0; step <= circle/2; step++ {
			a, b := (t.turns+step)%circle, (t.turns+circle-step)%circle
			if step == 0 {
				b = circle // The centre, which is empty if the count is odd.
			}
			if b < len(t.roster) && !t.gone[t.roster[a]] && !t.gone[t.roster[b]] {
				pairs = append(pairs, Pair{A: t.roster[a], B: t.roster[b]})
			}
		}
	}
	return pairs
}

// seating builds one round of retests.
type seating struct {
	*Tournament
	verdict *Verdict
	// open lists each node's ports that another test could settle.
	open  [][]int
	taken []bool
	pairs []Pair
}

func (t *Tournament) retests() []Pair {
	verdict := t.Judge()
	if !t.patient() {
		verdict = cmp.Or(t.lookPast(verdict), verdict)
	}
	s := &seating{Tournament: t, verdict: verdict, open: make([][]int, len(t.rails)), taken: slices.Clone(t.gone)}
	for _, node := range t.roster {
		s.open[node] = s.openPorts(node)
	}
	for _, suits := range []func(suspect, other int) bool{
		func(suspect, other int) bool {
			return s.spotless(other) && s.vouches(suspect, other) && s.strangers(suspect, other)
		},
		func(suspect, other int) bool { return s.vouches(suspect, other) && s.strangers(suspect, other) },
		func(suspect, other int) bool { return s.vouches(suspect, other) && s.worthRepeating(suspect, other) },
		s.mayClearEachOther,
	} {
		for _, node := range t.roster {
			if len(s.open[node]) > 0 && !s.taken[node] {
				s.seatNearest(node, suits)
			}
		}
	}
	for _, path := range slices.Concat(s.verdict.Flukes, s.verdict.Unsettled) {
		a, b := path.Ends[0].Node, path.Ends[1].Node
		if path.Tries == 1 && !s.taken[a] && !s.taken[b] && !t.retired[path.Ends[0]] && !t.retired[path.Ends[1]] {
			s.seat(Pair{A: a, B: b, again: true})
		}
	}
	return s.pairs
}

func (t *Tournament) patient() bool { return t.rounds < t.opened+patientRounds }

func (s *seating) openPorts(node int) (open []int) {
	for index, port := range s.verdict.Ports[node] {
		if s.retired[Port{node, index}] {
			continue
		}
		if port.State == Suspect || port.State == Wronged || s.patient() && (port.State == Untested || port.State == Widespread) {
			open = append(open, index)
		}
	}
	return open
}

func (s *seating) seat(pair Pair) {
	s.taken[pair.A], s.taken[pair.B] = true, true
	s.pairs = append(s.pairs, pair)
}

// seatNearest looks outwards, since the nearest node has the fewest switches in between to be at fault.
func (s *seating) seatNearest(node int, suits func(suspect, other int) bool) {
	for distance := 1; distance < len(s.rails); distance++ {
		for _, other := range [2]int{node + distance, node - distance} {
			if other >= 0 && other < len(s.rails) && !s.taken[other] && suits(node, other) {
				s.seat(Pair{A: node, B: other})
				return
			}
		}
	}
}

func (s *seating) strangers(a, b int) bool { return s.met[a][b] == 0 }

func (s *seating) spotless(node int) bool {
	return !slices.ContainsFunc(s.verdict.Ports[node], func(p Standing) bool { return p.State != Cleared })
}

// has reports whether the other node has a port in one of the states, on the rail of one of the suspect's open ports.
func (s *seating) has(suspect, other int, states ...State) bool {
	for _, index := range s.open[suspect] {
		if twin := slices.Index(s.rails[other], s.rails[suspect][index]); twin >= 0 && slices.Contains(states, s.verdict.Ports[other][twin].State) {
			return true
		}
	}
	return false
}

func (s *seating) vouches(suspect, other int) bool { return s.has(suspect, other, Cleared) }

// worthRepeating reports whether meeting an old partner again could settle anything.
func (s *seating) worthRepeating(suspect, other int) bool {
	return slices.ContainsFunc(s.open[suspect], func(index int) bool {
		port := s.verdict.Ports[suspect][index]
		return len(port.witnesses) >= fewestWitnesses || !port.witnesses[other]
	})
}

// mayClearEachOther is the last resort, where no cleared port is free: two suspects that pass are both cleared.
func (s *seating) mayClearEachOther(suspect, other int) bool {
	return s.has(suspect, other, Suspect, Wronged, Widespread, Untested) && s.strangers(suspect, other) ||
		s.has(suspect, other, Untested) && len(s.open[other]) > 0
}
