package pair

import (
	"cmp"
	"context"
	"slices"
	"time"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	inlineForLatency = 220
	pingPongTime     = 100 * time.Millisecond
)

// measureLatency plays ping-pong at each size, led by the local end.
func (s *session) measureLatency(ctx context.Context, t *trial, memory probe.Memory) error {
	sizes := s.options.sizes(smallWrite)
	largest := min(slices.Max(sizes), t.sides[local].MaxMessage, t.sides[remote].MaxMessage)
	c := &connection{
		trial: t, step: stepLatency, memory: memory, sends: [2]bool{true, true}, timeout: s.qpTimeout(loadTimeout),
		spec: wire.OpenRequest{Layout: wire.Layout{MaxSize: largest, Slots: 1}, QPs: 1, Depth: wire.PingPongDepth, Inline: inlineForLatency, Polled: true},
	}
	shareCPUs([]*connection{c})
	err := s.openToFit(ctx, c, cmp.Or(s.options.Size, smallestLoad))
	if err == nil {
		c.notePlacement()
	}
	for _, size := range upTo(sizes, c.spec.MaxSize) {
		if err == nil {
			s.progressf("%v: latency, %s, %s memory", t, prose.Bytes(int64(size)), memory.Name())
			err = s.pingPong(ctx, c, size)
		}
	}
	return c.settle(ctx, err)
}

func (s *session) pingPong(ctx context.Context, c *connection, size int) error {
	const slowestByte = 2 * time.Microsecond // 8 Mb/s, there and back
	seeds := [2]uint64{s.newSeed(), s.newSeed()}
	var replies [2]wire.PingPongReply
	err := c.atBoth(ctx, size, func(ctx context.Context, at int) (err error) {
		run := s.timedRun(size, pingPongTime)
		run.Seed, run.StallLimit = seeds[at], min(run.StallLimit+time.Duration(size)*slowestByte, wire.MaxStallLimit)
		replies[at], err = wire.PingPong.Ask(ctx, c.end(at), wire.PingPongRequest{
			Lane: c.lanes[at], Run: run, Leads: at == local, PeerSeed: seeds[1-at], Stretch: s.options.Iterations == 0 && s.options.Duration == 0,
		})
		return err
	})
	if err != nil {
		return err
	}
	for at, reply := range replies {
		c.trial.notePinning(at, reply.Pinning)
		err = cmp.Or(err, c.damaged(at, size, reply.Damage))
	}
	led := replies[local]
	c.trial.latencies = append(c.trial.latencies, probe.Latency{
		Memory: c.memory, Size: size, Samples: led.Samples, Verified: err == nil && led.Damage.Checked > 0,
		MinUs: halfInMicroseconds(led.Min), P50Us: halfInMicroseconds(led.P50), P99Us: halfInMicroseconds(led.P99),
		P999Us: halfInMicroseconds(led.P999), MaxUs: halfInMicroseconds(led.Max),
	})
	return err
}
