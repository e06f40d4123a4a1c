package nic

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

func TestEveryShapeFitsItsWindowAndKeepsWhatWasFixed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	maybe := func(most int) int { return random.IntN(2) * (1 + random.IntN(most)) }
	for range 20000 {
		depth := 1 + random.IntN(600)
		fixed := pairrun.Loop{Window: depth * random.IntN(2), PostList: maybe(depth), CQMod: maybe(2 * depth)}
		loop := shapeLoop(1<<random.IntN(24), 1+random.IntN(depth), depth, fixed)
		fits := min(loop.PostList, loop.CQMod) >= 1 && max(loop.PostList, loop.CQMod) <= loop.Window && loop.Window <= depth &&
			(loop.CQMod <= loop.PostList || loop.CQMod%loop.PostList == 0)
		kept := (fixed.Window == 0 || loop.Window == depth) && (fixed.PostList == 0 || loop.PostList == fixed.PostList) &&
			(fixed.CQMod == 0 || fixed.PostList != 0 || loop.CQMod == min(fixed.CQMod, depth))
		if !fits || !kept {
			t.Fatalf("depth %d with %+v gave %+v", depth, fixed, loop)
		}
	}
}

// model is a link with a delay and a rate, fed by threads that each post so many writes a second.
func model(delay time.Duration, gbps, perThread float64, size, qps int) tuner {
	return tuner{
		request: wire.TuneRequest{Size: size, PortGbps: gbps}, qps: qps, depth: 512, cpus: 32,
		try: func(run wire.Run, loop pairrun.Loop) (pairrun.Transfer, error) {
			perSecond := min(gbps*1e9/8/float64(size), perThread*float64(loop.Threads))
			writes := min(float64(run.Count)*float64(qps), perSecond*run.Duration.Seconds())
			elapsed := delay + time.Duration(writes/perSecond*1e9)
			return pairrun.Transfer{Flows: []pairrun.Flow{{Writes: uint64(writes)}}, Elapsed: elapsed}, nil
		},
	}
}

func TestTuning(t *testing.T) {
	for name, c := range map[string]struct {
		tuner           tuner
		window, threads int
	}{
		"a fast link takes the whole queue":     {model(3*time.Microsecond, 400, 1e7, 65536, 1), 512, 1},
		"a slow link keeps a fifth of a second": {model(time.Millisecond, 0.02, 1e7, 65536, 1), 8, 1},
		"a long link covers its round trips":    {model(2*time.Millisecond, 100, 1e7, 65536, 1), 512, 1},
		"one thread that fills the port":        {model(3*time.Microsecond, 400, 1e8, 1024, 8), 512, 1},
		"threads until the port is full":        {model(3*time.Microsecond, 400, 1.3e7, 1024, 8), 512, 4},
		"no more threads than QPs":              {model(3*time.Microsecond, 400, 1e7, 8, 6), 512, 6},
	} {
		if got, err := c.tuner.tune(); err != nil || got.Loop.Window != c.window || got.Loop.Threads != c.threads {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestChooseCPUs(t *testing.T) {
	var machine affinity.Topology // Two sockets of four cores; CPU n and n+8 are siblings.
	for core := range 8 {
		machine.Cores = append(machine.Cores, affinity.Of(core, core+8))
	}
	for _, c := range []struct {
		allowed, near string
		share         wire.Share
		want          []int
	}{
		{"0-15", "0-3,8-11", wire.Share{Of: 1}, []int{3, 2, 1, 0, 11, 10, 9, 8}},
		{"0-15", "0-3,8-11", wire.Share{Index: 1, Of: 2}, []int{2, 0, 10, 8}},
		{"1,5,6", "0-3,8-11", wire.Share{Of: 1}, []int{1}},
		{"1,5,6", "0-3,8-11", wire.Share{Index: 1, Of: 2}, []int{6}},
		{"4-5", "0-3,8-11", wire.Share{Of: 1}, []int{5, 4}},
		{"4", "", wire.Share{Index: 2, Of: 3}, []int{4}},
	} {
		allowed, _ := affinity.ParseList(c.allowed)
		near, _ := affinity.ParseList(c.near)
		if got := chooseCPUs(allowed, near, machine, c.share); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestPercentiles(t *testing.T) {
	trips := newRoundTrips()
	for n := 1; n <= 2000; n++ {
		trips.record(time.Duration(n))
	}
	trips.record(time.Second + 1)
	want := wire.PingPongReply{Samples: 2001, Min: 1, P50: 1001, P99: 1981, P999: 1999, Max: time.Second + 1}
	if got := trips.summary(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
