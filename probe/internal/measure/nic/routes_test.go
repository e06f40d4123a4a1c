package nic

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestARaceNamesSlowFlowsAndNoOthers(t *testing.T) {
	const flows, perWrite = 128, 10 * time.Microsecond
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
		random, qps := rand.New(rand.NewPCG(1, 2)), make([]int, flows)
		for qp := range qps {
			qps[qp] = qp
		}
		r := &racer{size: 1 << 16, burst: func(qp, writes int) (time.Duration, error) {
			took := time.Duration(writes) * perWrite
			return took + c.slowedBy(qp, took, random), nil
		}}
		reply, err := r.race(qps)
		if got := slices.Sorted(maps.Keys(reply.Slow)); err != nil || reply.Timed != flows || !slices.Equal(got, c.want) {
			t.Errorf("%s: %+v, %v", name, reply, err)
		}
	}
}
