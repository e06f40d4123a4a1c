package blame_test

import (
	"math/rand/v2"
	"testing"

	"fabricprobe/probe/internal/facts/blame"
)

func wantExact(t *testing.T, w *world) {
	t.Helper()
	verdict, rounds := w.play(t)
	found, accused, uncleared := w.score(verdict)
	if found != len(w.bad) || accused+uncleared > 0 || len(verdict.Paths)+len(verdict.Intermittent)+len(verdict.Unsettled) > 0 ||
		len(rounds) > 8 {
		t.Fatalf("%+v: found %d, accused %d and left %d uncleared, in the rounds %v", *w, found, accused, uncleared, rounds)
	}
}

func TestAHealthyFleetTakesTwoRounds(t *testing.T) {
	for nodes := 4; nodes < 70; nodes++ {
		w := &world{nodes: nodes, ports: 2}
		wantExact(t, w)
		if _, rounds := w.play(t); len(rounds) != 2 {
			t.Errorf("%d nodes took %d rounds", nodes, len(rounds))
		}
	}
}

func TestAnyOneBadPortIsFound(t *testing.T) {
	for nodes := 3; nodes < 12; nodes++ {
		for node := range nodes {
			for _, noCeiling := range []bool{false, true} {
				wantExact(t, &world{nodes: nodes, ports: 1, noCeiling: noCeiling,
					bad: map[blame.Port]blame.Outcome{{Node: node}: blame.Slow}})
			}
		}
	}
}

func TestAnyTwoBadPortsOnOneRailAreFound(t *testing.T) {
	for nodes := 4; nodes < 10; nodes++ {
		for a := range nodes {
			for b := range a {
				wantExact(t, &world{nodes: nodes, ports: 2, bad: map[blame.Port]blame.Outcome{{Node: a}: blame.Slow,
					{Node: b}: blame.Slow}})
			}
		}
	}
}

func TestRandomFleets(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		w := &world{nodes: 16 + random.IntN(100), ports: 1 + random.IntN(8), noCeiling: seed%2 == 0}
		w.spoil(random, random.IntN(w.nodes*w.ports/20+1))
		wantExact(t, w)
	}
}

func TestNoGoodPortIsAccusedHoweverManyAreBad(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 2))
		w := &world{nodes: 2 + random.IntN(30), ports: 1 + random.IntN(4)}
		w.spoil(random, random.IntN(w.nodes*w.ports+1))
		verdict, rounds := w.play(t)
		if _, accused, _ := w.score(verdict); accused > 0 || len(rounds) > 9 {
			t.Fatalf("seed %d: %d accused in %d rounds", seed, accused, len(rounds))
		}
	}
}

func TestACrowdedFabricAccusesNoGoodPort(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 3))
		share := []float64{0.01, 0.1, 0.3}[seed%3]
		w := &world{nodes: 128, ports: 8}
		w.spoil(random, 10)
		w.crowd(random, share)
		verdict, _ := w.play(t)
		if found, accused, _ := w.score(verdict); accused > 0 || share == 0.01 && found != 10 {
			t.Errorf("seed %d, with %g of tests slow: found %d of 10 and accused %d", seed, share, found, accused)
		}
	}
}

// slowSpine makes every link between leaves of 16 nodes slow.
func slowSpine(a, b blame.Port) blame.Outcome {
	if a.Node/16 != b.Node/16 {
		return blame.Slow
	}
	return blame.Passed
}

func TestABadSpineBlamesPathsAndHidesNoBadPort(t *testing.T) {
	w := &world{nodes: 128, ports: 4, path: slowSpine}
	w.spoil(rand.New(rand.NewPCG(1, 4)), 5)
	verdict, _ := w.play(t)
	if found, accused, _ := w.score(verdict); found != 5 || accused > 0 || len(verdict.Paths) < 200 {
		t.Errorf("found %d of 5, accused %d, and blamed %d paths", found, accused, len(verdict.Paths))
	}
}

func TestOneFailureBetweenSoundPortsIsRepeated(t *testing.T) {
	failed := false
	w := &world{nodes: 8, ports: 1, path: func(_, _ blame.Port) blame.Outcome {
		if failed {
			return blame.Passed
		}
		failed = true
		return blame.Slow
	}}
	verdict, _ := w.play(t)
	if len(verdict.Paths) > 0 || len(verdict.Intermittent) != 1 || verdict.Intermittent[0].Tries != 2 {
		t.Errorf("want one intermittent link, tried twice: %+v", verdict)
	}
}

func TestARailThatMostNodesLackIsWidespread(t *testing.T) {
	for _, dead := range []int{64, 40} {
		w := &world{nodes: 64, ports: 2, bad: map[blame.Port]blame.Outcome{{Node: 5}: blame.Slow}}
		for node := range dead {
			w.bad[blame.Port{Node: node, Index: 1}] = blame.Broken
		}
		verdict, _ := w.play(t)
		for port := range w.bad {
			if want := []blame.State{blame.AtFault, blame.Widespread}[port.Index]; verdict.Of(port).State != want {
				t.Fatalf("with %d dead, %v is in state %d, want %d", dead, port, verdict.Of(port).State, want)
			}
		}
	}
}

func TestTwoNodesCannotSettleBlame(t *testing.T) {
	w := &world{nodes: 2, ports: 1, bad: map[blame.Port]blame.Outcome{{}: blame.Broken}}
	verdict, _ := w.play(t)
	if found, _, _ := w.score(verdict); found > 0 || len(verdict.Unsettled) != 1 {
		t.Errorf("want one unsettled link: %+v", verdict)
	}
}

func TestALostNodeIsNotPairedAgain(t *testing.T) {
	for _, allPairs := range []bool{false, true} {
		w := &world{nodes: 8, ports: 1, allPairs: allPairs, bad: map[blame.Port]blame.Outcome{{Node: 2}: blame.Slow}}
		w.before = func(series *blame.Series) {
			if series.Rounds() == 1 {
				series.RemoveNode(1)
			}
		}
		verdict, rounds := w.play(t)
		for _, round := range rounds[1:] {
			for _, pair := range round {
				if pair.A == 1 || pair.B == 1 {
					t.Errorf("node 1 is in %v", rounds)
				}
			}
		}
		if found, accused, uncleared := w.score(verdict); found != 1 || accused+uncleared > 0 {
			t.Errorf("found %d, accused %d and left %d uncleared", found, accused, uncleared)
		}
	}
}

func TestAllPairsMeetOnce(t *testing.T) {
	for nodes := range 20 {
		_, rounds := (&world{nodes: nodes, ports: 1, allPairs: true}).play(t)
		met, tests := map[[2]int]bool{}, 0
		for _, round := range rounds {
			for _, pair := range round {
				met[[2]int{min(pair.A, pair.B), max(pair.A, pair.B)}], tests = true, tests+1
			}
		}
		if want := nodes * (nodes - 1) / 2; len(met) != want || tests != want || len(rounds) > nodes {
			t.Errorf("%d nodes: %d pairs met in %d tests and %d rounds", nodes, len(met), tests, len(rounds))
		}
	}
}

func TestAPartnerIsMetAgainIfTheTestWasUnjudged(t *testing.T) {
	w := &world{nodes: 4, ports: 1, bad: map[blame.Port]blame.Outcome{{Node: 2}: blame.Unjudged}}
	w.before = func(series *blame.Series) {
		if series.Rounds() == 2 {
			w.bad[blame.Port{Node: 2}] = blame.Slow
		}
	}
	wantExact(t, w)
}

func TestAFaultThatAllShareHidesNoWorseOne(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 5))
		w := &world{nodes: 6 + random.IntN(60), ports: 1 + random.IntN(4), congested: true}
		w.spoil(random, 1+random.IntN(w.nodes*w.ports/20+1))
		verdict, rounds := w.play(t)
		if found, accused, _ := w.score(verdict); found != len(w.bad) || accused > 0 || len(verdict.Unsettled) > 0 {
			t.Fatalf("seed %d: found %d of %d, accused %d and left %d unsettled, in %v", seed, found, len(w.bad), accused,
				len(verdict.Unsettled), rounds)
		}
	}
}

func TestAFabricThatIsUnevenlySlowAccusesNoPort(t *testing.T) {
	for seed := range uint64(15) {
		random := rand.New(rand.NewPCG(seed, 6))
		w := &world{nodes: 128, ports: 4, congested: true}
		w.crowd(random, []float64{0.01, 0.1, 0.3}[seed%3])
		verdict, _ := w.play(t)
		if _, accused, _ := w.score(verdict); accused > 0 {
			t.Errorf("seed %d: accused %d", seed, accused)
		}
	}
}
