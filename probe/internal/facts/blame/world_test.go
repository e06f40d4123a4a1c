package blame_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"fabricprobe/probe/internal/facts/blame"
)

// world is a simulated fleet, in which a link joins the ports of one index.
type world struct {
	nodes, ports int
	allPairs     bool
	// bad holds the ports that fail every test, and how.
	bad map[blame.Port]blame.Outcome
	// path, if set, gives the outcome between two sound ports.
	path func(a, b blame.Port) blame.Outcome
	// noCeiling reports slow links as passed, with their rates.
	noCeiling bool
	// congested makes every link that would pass a little too slow.
	congested bool
	// before, if set, is called before each round is planned.
	before func(*blame.Series)
}

// spoil makes count ports bad, a quarter of them dead and the rest slow.
func (w *world) spoil(random *rand.Rand, count int) {
	w.bad = map[blame.Port]blame.Outcome{}
	for _, at := range random.Perm(w.nodes * w.ports)[:count] {
		w.bad[blame.Port{Node: at / w.ports, Index: at % w.ports}] = []blame.Outcome{blame.Slow, blame.Slow, blame.Slow,
			blame.Broken}[random.IntN(4)]
	}
}

// crowd makes that share of the tests between sound ports read slow.
func (w *world) crowd(random *rand.Rand, share float64) {
	w.path = func(_, _ blame.Port) blame.Outcome {
		if random.Float64() < share {
			return blame.Slow
		}
		return blame.Passed
	}
}

func (w *world) link(a, b blame.Port) blame.Result {
	result := blame.Result{Ends: [2]blame.Port{a, b}, Outcome: max(w.bad[a], w.bad[b]), Gbps: 390, CeilingGbps: 392}
	if result.Outcome == blame.Passed && w.path != nil {
		result.Outcome = w.path(a, b)
	}
	switch result.Outcome {
	case blame.Slow:
		result.Gbps, result.Cause = 78, blame.SlowCause
	case blame.Broken:
		result.Gbps, result.Cause = 0, blame.Cause{Rule: "pair.unreachable"}
	default:
		if w.congested {
			result.Outcome, result.Gbps, result.Cause = blame.Slow, 280, blame.SlowCause
		}
	}
	if w.noCeiling && result.Outcome != blame.Broken {
		result.Outcome, result.Cause, result.CeilingGbps = blame.Passed, blame.Cause{}, 0
	}
	return result
}

// play runs the series to its end, and fails the test if a node is in two pairs of a round.
func (w *world) play(t *testing.T) (verdict *blame.Verdict, rounds [][]blame.Pair) {
	t.Helper()
	rails := make([]int, w.ports)
	for i := range rails {
		rails[i] = i
	}
	series := blame.New(slices.Repeat([][]int{rails}, w.nodes), w.allPairs)
	for {
		if w.before != nil {
			w.before(series)
		}
		pairs := series.Next()
		if len(pairs) == 0 {
			return series.Judge(), rounds
		}
		rounds = append(rounds, pairs)
		paired := make([]bool, w.nodes)
		for _, pair := range pairs {
			if pair.A == pair.B || paired[pair.A] || paired[pair.B] {
				t.Fatalf("round %d pairs a node of %v twice", len(rounds), pair)
			}
			paired[pair.A], paired[pair.B] = true, true
			results := make([]blame.Result, w.ports)
			for index := range results {
				results[index] = w.link(blame.Port{Node: pair.A, Index: index}, blame.Port{Node: pair.B, Index: index})
			}
			series.Record(pair, results)
		}
	}
}

// score counts the bad ports that were found, the good ones accused, and the good ones left uncleared.
func (w *world) score(verdict *blame.Verdict) (found, accused, uncleared int) {
	for node, ports := range verdict.Ports {
		for index, port := range ports {
			switch bad := w.bad[blame.Port{Node: node, Index: index}] != blame.Passed; {
			case bad && port.State == blame.AtFault:
				found++
			case !bad && port.State == blame.AtFault:
				accused++
			case !bad && port.State != blame.Cleared:
				uncleared++
			}
		}
	}
	return found, accused, uncleared
}
