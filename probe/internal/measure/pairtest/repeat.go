package pairtest

import (
	"context"
	"slices"

	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

// repeatSlow runs what looked slow again. If one QP stays slow, it tries several, since not every NIC fills its link with one.
func (s *session) repeatSlow(ctx context.Context, t *trial) {
	const several = 8
	slow := func(r *pairrun.Reading) bool {
		return s.canTest(t, r.Memory) && r.GbpsWhileUp() < s.PassMark(t, r).Gbps
	}
	for _, first := range t.Judged(false) {
		again := repeatOf(first)
		if first.Other == nil && slow(first) {
			s.measure(ctx, []*trial{t}, again)
		}
		again.qps = min(several, wire.MaxQueued/max(s.TxDepth, s.PostList, 1))
		if len(first.Flows) == 1 && again.qps > 1 && s.MinGbps == 0 && slices.Contains(t.Judged(false), first) && slow(first) {
			s.measure(ctx, []*trial{t}, again)
		}
	}
}

func repeatOf(r *pairrun.Reading) load {
	again := load{memory: r.Memory, sizes: []int{r.Size}, sends: [2]bool{r.Duplex, r.Duplex}, repeats: true}
	again.deep = r.Hindered()
	again.sends[r.Sender] = true
	return again
}

// repeatRegressed runs what looked worse than the baseline again, for as long as it does. The best run stays.
func (s *session) repeatRegressed(ctx context.Context, t *trial) {
	const repeats = 3
	for range repeats {
		for _, r := range t.Readings {
			if first, _ := t.Like(r, false); first == r && !r.Aside && s.canTest(t, r.Memory) && s.Baseline.Slower(t, r) {
				again := repeatOf(r)
				again.deep = true
				s.measure(ctx, []*trial{t}, again)
			}
		}
		for i, l := range t.Latencies {
			if known := len(t.Latencies); s.canTest(t, l.Memory) && s.Baseline.Later(t, l) {
				s.measureLatency(ctx, t, l.Memory, []int{l.Size})
				if len(t.Latencies) > known && t.Latencies[known].P50Us < l.P50Us {
					t.Latencies[i] = t.Latencies[known]
				}
				t.Latencies = t.Latencies[:known]
			}
		}
	}
}
