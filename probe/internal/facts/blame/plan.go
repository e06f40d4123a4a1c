package blame

import (
	"cmp"
	"slices"

	"fabricprobe/internal/lists"
)

const (
	// retestRounds bounds the rounds after the opening ones.
	retestRounds = 6
	// broadRounds is how many of them go to a fault that most nodes share, or to a port that gets no verdict.
	broadRounds = 2
)

// OpeningRounds returns how many rounds are played whatever their results.
func (t *Series) OpeningRounds() int {
	switch n := len(t.withPorts); {
	case n < 2:
		return 0
	case t.fullRoundRobin:
		return n - 1 + n%2
	case t.leafStride() > 0:
		return 3
	}
	return 2
}

// Next returns the next round's pairs, in which no node stands twice. It returns none when testing is over.
func (t *Series) Next() []Pair {
	var pairs []Pair
	if t.fullRoundRobin {
		pairs = t.roundRobin()
	} else if t.rounds < t.OpeningRounds() {
		pairs = t.nearThenFar()
	}
	if len(pairs) > 0 {
		t.openingDone++
	} else if t.rounds < t.openingDone+retestRounds {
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

// nearThenFar pairs neighbours, which likely share a leaf switch, and then nodes half the fleet apart,
// which cross the spine. So a port behind a bad uplink is cleared, and the uplink is still seen.
func (t *Series) nearThenFar() (pairs []Pair) {
	nodes := lists.Filter(t.withPorts, func(node int) bool { return !t.gone[node] })
	if stride := t.leafStride(); t.rounds == 2 { // Each leaf meets a second one, which tells their uplinks apart.
		for i := 0; i+stride < len(nodes); i++ {
			if i/stride%2 == 0 {
				pairs = append(pairs, Pair{A: nodes[i], B: nodes[i+stride]})
			}
		}
		return pairs
	}
	if t.rounds == 0 && t.switches != nil {
		return t.withinLeaves(nodes)
	}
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
func (t *Series) roundRobin() (pairs []Pair) {
	circle := t.OpeningRounds()
	for ; t.circleSteps < circle && len(pairs) == 0; t.circleSteps++ {
		for step := 0; step <= circle/2; step++ {
			a, b := (t.circleSteps+step)%circle, (t.circleSteps+circle-step)%circle
			if step == 0 {
				b = circle // The centre, which is empty if the count is odd.
			}
			if b < len(t.withPorts) && !t.gone[t.withPorts[a]] && !t.gone[t.withPorts[b]] {
				pairs = append(pairs, Pair{A: t.withPorts[a], B: t.withPorts[b]})
			}
		}
	}
	return pairs
}

// retestRound builds one round of retests.
type retestRound struct {
	*Series
	verdict *Verdict
	// open lists each node's ports that another test could settle.
	open  [][]int
	taken []bool
	pairs []Pair
}

func (t *Series) retests() []Pair {
	verdict := t.Judge()
	if !t.retestsBroadly() {
		verdict = cmp.Or(t.withoutSharedFaults(verdict), verdict)
	}
	s := &retestRound{Series: t, verdict: verdict, open: make([][]int, len(t.rails)), taken: slices.Clone(t.gone)}
	for _, node := range t.withPorts {
		s.open[node] = s.openPorts(node)
	}
	for _, suits := range []func(suspect, other int) bool{
		func(suspect, other int) bool {
			return s.allCleared(other) && s.hasClearedPort(suspect, other) && s.neverMet(suspect, other)
		},
		func(suspect, other int) bool { return s.hasClearedPort(suspect, other) && s.neverMet(suspect, other) },
		func(suspect, other int) bool {
			return s.hasClearedPort(suspect, other) && s.worthRepeating(suspect, other)
		},
		s.mayClearEachOther,
	} {
		for _, node := range t.withPorts {
			if len(s.open[node]) > 0 && !s.taken[node] {
				s.pairWithNearest(node, suits)
			}
		}
	}
	for _, path := range slices.Concat(s.verdict.Intermittent, s.verdict.Unsettled) {
		a, b := path.Ends[0].Node, path.Ends[1].Node
		if path.Tries == 1 && !s.taken[a] && !s.taken[b] && !t.noRetest[path.Ends[0]] && !t.noRetest[path.Ends[1]] {
			s.add(Pair{A: a, B: b, again: true})
		}
	}
	return s.pairs
}

func (t *Series) retestsBroadly() bool { return t.rounds < t.openingDone+broadRounds }

func (s *retestRound) openPorts(node int) (open []int) {
	for index, port := range s.verdict.Ports[node] {
		unsettled := port.State == Suspect || port.State == OnlyBadPartners
		if !s.noRetest[Port{node, index}] && (unsettled || s.retestsBroadly() && (port.State == Untested || port.State == Widespread)) {
			open = append(open, index)
		}
	}
	return open
}

func (s *retestRound) add(pair Pair) {
	s.taken[pair.A], s.taken[pair.B] = true, true
	s.pairs = append(s.pairs, pair)
}

// pairWithNearest looks outwards, since the nearest node has the fewest switches in between to be at fault.
func (s *retestRound) pairWithNearest(node int, suits func(suspect, other int) bool) {
	place := slices.Index(s.withPorts, node)
	for _, sameLeaf := range []bool{true, false} {
		for distance := 1; distance < len(s.withPorts) && (!sameLeaf || s.switches != nil); distance++ {
			for _, at := range [2]int{place + distance, place - distance} {
				if at < 0 || at >= len(s.withPorts) {
					continue
				}
				if other := s.withPorts[at]; !s.taken[other] && (!sameLeaf || s.leafOf[other] == s.leafOf[node]) && suits(node, other) {
					s.add(Pair{A: node, B: other})
					return
				}
			}
		}
	}
}

func (s *retestRound) neverMet(a, b int) bool { return s.met[a][b] == 0 }

func (s *retestRound) allCleared(node int) bool {
	return !slices.ContainsFunc(s.verdict.Ports[node], func(p Standing) bool { return p.State != Cleared })
}

// has reports whether the other node has a port in one of the states, on the rail of one of the suspect's open ports.
func (s *retestRound) has(suspect, other int, states ...State) bool {
	return slices.ContainsFunc(s.open[suspect], func(index int) bool {
		twin := slices.Index(s.rails[other], s.rails[suspect][index])
		return twin >= 0 && slices.Contains(states, s.verdict.Ports[other][twin].State)
	})
}

func (s *retestRound) hasClearedPort(suspect, other int) bool { return s.has(suspect, other, Cleared) }

// worthRepeating reports whether meeting an old partner again could settle anything.
func (s *retestRound) worthRepeating(suspect, other int) bool {
	return slices.ContainsFunc(s.open[suspect], func(index int) bool {
		port := s.verdict.Ports[suspect][index]
		return len(port.clearedPartners) >= fewestPartners || !port.clearedPartners[other]
	})
}

// mayClearEachOther is the last resort, where no cleared port is free: two suspects that pass are both cleared.
func (s *retestRound) mayClearEachOther(suspect, other int) bool {
	return s.has(suspect, other, Suspect, OnlyBadPartners, Widespread, Untested) && s.neverMet(suspect, other) ||
		s.has(suspect, other, Untested) && len(s.open[other]) > 0
}
