package nic

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const flows, perWrite = 128, 10 * time.Microsecond

func allFlows() (qps []int) {
	for qp := range flows {
		qps = append(qps, qp)
	}
	return qps
}

func TestARaceNamesSlowFlowsAndNoOthers(t *testing.T) {
	for name, c := range map[string]struct {
		// slowedBy is what a burst takes beyond its writes.
		slowedBy func(qp int, took time.Duration, random *rand.Rand) time.Duration
		want     []int
	}{
		"a busy CPU": {slowedBy: func(_ int, _ time.Duration, random *rand.Rand) time.Duration {
			return time.Duration(random.IntN(5)/4) * 4 * time.Millisecond
		}},
		"a cost for each burst on some QPs": {slowedBy: func(qp int, _ time.Duration, _ *rand.Rand) time.Duration {
			return time.Duration(qp%8/7) * time.Millisecond
		}},
		"a route at half speed": {want: []int{63, 127}, slowedBy: func(qp int, took time.Duration, _ *rand.Rand) time.Duration {
			return time.Duration(qp%64/63) * took
		}},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		r := &racer{size: 1 << 16, waited: func() time.Duration { return 0 }, burst: func(qp, writes int) (time.Duration, error) {
			took := time.Duration(writes) * perWrite
			return took + c.slowedBy(qp, took, random), nil
		}}
		reply, err := r.race(allFlows())
		if got := slices.Sorted(maps.Keys(reply.Slow)); err != nil || reply.Timed != flows || !slices.Equal(got, c.want) {
			t.Errorf("%s: %+v, %v", name, reply, err)
		}
	}
}

// sharedCPU is a thread that runs for 1 to 5 ms at a time, and then waits 5 to 25 ms for the others.
type sharedCPU struct {
	random       *rand.Rand
	left, waited time.Duration
}

// poll returns how long it takes the thread to see that a burst of that length has ended.
func (c *sharedCPU) poll(burst time.Duration) (took time.Duration) {
	slice := func() time.Duration { return time.Millisecond + time.Duration(c.random.Int64N(4e6)) }
	for burst-took > c.left {
		wait := 5 * slice()
		took, c.waited, c.left = took+c.left+wait, c.waited+wait, slice()
	}
	c.left -= max(burst-took, 0)
	return max(took, burst)
}

func TestAStarvedThreadBlamesNoSoundRoute(t *testing.T) {
	const bad, slower = 63, 45
	for seed := range uint64(500) {
		cpu := &sharedCPU{random: rand.New(rand.NewPCG(seed, 0))}
		r := &racer{size: 1 << 16, waited: func() time.Duration { return cpu.waited }, burst: func(qp, writes int) (time.Duration, error) {
			if qp == bad {
				writes *= slower
			}
			return cpu.poll(time.Duration(writes) * perWrite), nil
		}}
		reply, err := r.race(allFlows())
		if got := slices.Sorted(maps.Keys(reply.Slow)); err != nil || !slices.Equal(got, []int{bad}) {
			t.Errorf("seed %d: %+v, %v", seed, reply, err)
		}
	}
}
