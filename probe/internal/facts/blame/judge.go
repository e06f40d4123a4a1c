package blame

import (
	"cmp"
	"slices"

	"fabricprobe/internal/lists"
)

const (
	// usualShare is the least of the usual rate that a link with no ceiling must carry. Soft-RoCE varies twofold by itself.
	usualShare = 0.4
	// fewestPartners is how many different nodes' cleared ports a port must fail against.
	fewestPartners = 2
	// risk bounds the expected number of good ports in the whole fleet that chance would put at fault.
	risk = 0.001
	// fewestSharing keeps the two ends of one bad link from counting as most of a fleet.
	fewestSharing = 3
)

// SlowCause is the cause of a link that only the comparison with other links finds slow.
var SlowCause = Cause{Rule: "pair.slow"}

// State is the judgement on one port.
type State uint8

// The states.
const (
	// Untested has neither passed nor failed.
	Untested State = iota
	// Cleared has passed a test.
	Cleared
	// Suspect has only failed, but not so as to prove its own fault.
	Suspect
	// OnlyBadPartners has failed against ports at fault only, and has met no other.
	OnlyBadPartners
	// AtFault has failed against cleared ports too often for chance.
	AtFault
	// Widespread fails as its rail does on most nodes.
	Widespread
	// BehindSwitch fails only where a switch or its uplinks do.
	BehindSwitch
)

// Standing is one port's state, and its results in order.
type Standing struct {
	State   State
	Results []*Result
	// Cause is that of most of its failures.
	Cause Cause
	// Proof holds its failures against sound ports.
	Proof []*Result

	// clearedPartners are the nodes of those ports.
	clearedPartners map[int]bool
}

// Path is a pair of ports with a failure that neither is at fault for.
type Path struct {
	// Result is the latest failure.
	*Result
	Tries, Failures int
}

// Verdict is what the results so far show.
type Verdict struct {
	Ports [][]Standing
	// Paths fail in every try, and in more than one, though both ports are cleared. Intermittent ones failed less than that.
	Paths, Intermittent []Path
	// Unsettled have a suspect at one end or both.
	Unsettled []Path
	// Switches account for failures that are then among no paths.
	Switches []SwitchFault
	// UsualGbps is what the links with no ceiling are held against.
	UsualGbps float64

	results []*Result
}

// Of returns a port's standing.
func (v *Verdict) Of(p Port) *Standing { return &v.Ports[p.Node][p.Index] }

// Judge may be called at any time.
func (t *Series) Judge() *Verdict {
	v := t.assignStates(t.results)
	if lenient := t.withoutSharedFaults(v); lenient != nil {
		lenient.each(func(p Port, s *Standing) {
			if own := v.Of(p); s.State == AtFault && own.State != AtFault {
				own.State, own.Cause, own.Proof = AtFault, s.Cause, s.Proof
			}
		})
	}
	v.sortPaths()
	return v
}

// withoutSharedFaults judges again as if the faults that most nodes share were none, so that they hide no
// port that is worse off. It returns nil if there are none. A link that gave no reading proves nothing.
func (t *Series) withoutSharedFaults(strict *Verdict) *Verdict {
	shared := func(r *Result) bool { return r.Gbps > 0 && strict.widespread(r) }
	pace := func(r *Result) float64 { return r.Gbps / cmp.Or(r.CeilingGbps, strict.UsualGbps) }
	paces := lists.Map(lists.Filter(strict.results, shared), pace)
	if len(paces) == 0 {
		return nil
	}
	least, results := usualShare*upperQuartile(paces), slices.Clone(strict.results)
	for i, r := range results {
		if shared(r) {
			results[i] = new(*r)
			results[i].Outcome, results[i].Cause = Slow, SlowCause
			if pace(r) >= least {
				results[i].Outcome, results[i].Cause = Passed, Cause{}
			}
		}
	}
	lenient := t.assignStates(results)
	lenient.sortPaths()
	return lenient
}

// assignStates gives each port its state.
func (t *Series) assignStates(given []*Result) *Verdict {
	v := &Verdict{Ports: make([][]Standing, len(t.rails)), UsualGbps: t.usualGbps()}
	ports := 0
	for node, rails := range t.rails {
		v.Ports[node], ports = make([]Standing, len(rails)), ports+len(rails)
	}
	for _, result := range given {
		v.enter(v.againstUsual(result))
	}
	noise := v.noise(t.openingDone)
	v.each(func(p Port, s *Standing) {
		if s.State == Suspect {
			s.Cause = commonestCause(s.Results)
			v.testSuspect(p, noise, t.openingDone, risk/float64(ports))
		}
	})
	v.each(func(p Port, s *Standing) {
		fair := func(r *Result) bool { return r.Outcome.Failed() && v.Of(r.Other(p)).State != AtFault }
		if s.State == Suspect && !slices.ContainsFunc(s.Results, fair) {
			s.State = OnlyBadPartners
		}
	})
	v.markWidespread(t.rails)
	return v
}

func (v *Verdict) each(visit func(Port, *Standing)) {
	for node, ports := range v.Ports {
		for index := range ports {
			visit(Port{node, index}, &ports[index])
		}
	}
}

// usualGbps is the upper quartile, since one bad node of three is in two links of three.
func (t *Series) usualGbps() float64 {
	unbounded := lists.Filter(t.results, func(r *Result) bool { return r.CeilingGbps == 0 && r.Gbps > 0 })
	if len(unbounded) == 0 {
		return 0
	}
	return upperQuartile(lists.Map(unbounded, func(r *Result) float64 { return r.Gbps }))
}

func upperQuartile(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)*3/4]
}

func (v *Verdict) againstUsual(r *Result) *Result {
	if r.Outcome != Passed || r.CeilingGbps > 0 || r.Gbps == 0 || r.Gbps >= usualShare*v.UsualGbps {
		return r
	}
	slow := *r
	slow.Outcome, slow.Cause = Slow, SlowCause
	return &slow
}

func (v *Verdict) enter(r *Result) {
	v.results = append(v.results, r)
	for _, end := range r.Ends {
		s := v.Of(end)
		s.Results = append(s.Results, r)
		if r.Outcome == Passed {
			s.State = Cleared
		} else if r.Outcome.Failed() && s.State == Untested {
			s.State = Suspect
		}
	}
}

func (v *Verdict) bothCleared(r *Result) bool {
	return v.Of(r.Ends[0]).State == Cleared && v.Of(r.Ends[1]).State == Cleared
}

// chances gives a probability for each outcome.
type chances [Unjudged + 1]float64

// noise returns how often sound ports failed in each opening round and then in the retests, as they
// do on a crowded fabric. A round with few such links leans on the others.
func (v *Verdict) noise(openingDone int) []chances {
	const priorWeight = 8
	counts, links := make([]chances, openingDone+1), make([]float64, openingDone+1)
	var allCounts chances
	var allLinks float64
	for _, r := range v.results {
		if v.bothCleared(r) && !r.again && r.Outcome != Unjudged {
			counts[min(r.round, openingDone)][r.Outcome]++
			allCounts[r.Outcome]++
			links[min(r.round, openingDone)]++
			allLinks++
		}
	}
	for round := range counts {
		for outcome, count := range counts[round] {
			counts[round][outcome] = (count + priorWeight*allCounts[outcome]/max(allLinks, 1)) / (links[round] + priorWeight)
		}
	}
	return counts
}

// testSuspect finds a suspect at fault if its failures against cleared ports are less likely than allowed, were it sound.
func (v *Verdict) testSuspect(p Port, noise []chances, firstRetest int, allowed float64) {
	s, chance, retested := v.Of(p), 1.0, false
	s.clearedPartners = map[int]bool{}
	for _, r := range s.Results {
		if other := r.Other(p); r.Outcome.Failed() && v.Of(other).State == Cleared {
			s.clearedPartners[other.Node], retested = true, retested || r.round >= firstRetest
			s.Proof = append(s.Proof, r)
			chance *= noise[min(r.round, firstRetest)][r.Outcome]
		}
	}
	if len(s.clearedPartners) >= fewestPartners && retested && chance <= allowed && !s.Cause.OnTheWay {
		s.State = AtFault
	}
}

func commonestCause(results []*Result) (commonest Cause) {
	counts := map[Cause]int{}
	for _, r := range results {
		if r.Outcome.Failed() {
			counts[r.Cause]++
			if counts[r.Cause] > counts[commonest] {
				commonest = r.Cause
			}
		}
	}
	return commonest
}

func (v *Verdict) markWidespread(rails [][]int) {
	type fault struct {
		rail  int
		cause Cause
	}
	tested, failing := map[int]int{}, map[fault]int{}
	fails := func(s *Standing) bool { return s.State == Suspect || s.State == AtFault }
	v.each(func(p Port, s *Standing) {
		rail := rails[p.Node][p.Index]
		if s.State != Untested {
			tested[rail]++
		}
		if fails(s) {
			failing[fault{rail, s.Cause}]++
		}
	})
	v.each(func(p Port, s *Standing) {
		rail := rails[p.Node][p.Index]
		if count := failing[fault{rail, s.Cause}]; fails(s) && count >= fewestSharing && 2*count > tested[rail] {
			s.State = Widespread
		}
	})
}

// widespread reports whether the result is a failure of the kind that one of its ports shares with most nodes.
func (v *Verdict) widespread(r *Result) bool {
	shares := func(p Port) bool { return v.Of(p).State == Widespread && v.Of(p).Cause == r.Cause }
	return r.Outcome.Failed() && (shares(r.Ends[0]) || shares(r.Ends[1]))
}

// sortPaths accounts for the failures that no port at fault and no widespread fault does.
func (v *Verdict) sortPaths() {
	unexplained := lists.Filter(v.results, func(r *Result) bool {
		return r.Outcome.Failed() && v.Of(r.Ends[0]).State != AtFault && v.Of(r.Ends[1]).State != AtFault && !v.widespread(r)
	})
	for _, failures := range lists.GroupBy(unexplained, (*Result).key) {
		last := failures[len(failures)-1]
		tries := lists.Filter(v.Of(last.Ends[0]).Results, func(r *Result) bool { return r.key() == last.key() && r.Outcome != Unjudged })
		path := Path{Result: last, Tries: len(tries), Failures: len(failures)}
		switch {
		case !v.bothCleared(path.Result):
			v.Unsettled = append(v.Unsettled, path)
		case path.Failures == path.Tries && path.Tries > 1:
			v.Paths = append(v.Paths, path)
		default:
			v.Intermittent = append(v.Intermittent, path)
		}
	}
}

// key is the same whichever end called.
func (r *Result) key() [2]Port {
	if a, b := r.Ends[0], r.Ends[1]; cmp.Or(a.Node-b.Node, a.Index-b.Index) > 0 {
		return [2]Port{b, a}
	}
	return r.Ends
}
