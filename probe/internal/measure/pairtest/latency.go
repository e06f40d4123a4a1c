package pairtest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

func (s *session) latencyConnection(t *trial, memory probe.Memory, size int) *connection {
	layout := wire.Layout{MaxSize: min(size, t.Sides[local].MaxMessage, t.Sides[remote].MaxMessage), Slots: 1}
	return &connection{
		session: s, trial: t, step: pairrun.StepLatency, memory: memory, sends: [2]bool{true, true},
		spec: wire.OpenRequest{Layout: layout, QPs: 1, Depth: wire.PingPongDepth, Inline: inlineForLatency, Polled: true},
	}
}

// testLatency takes the readings that were asked for. One under load needs an idle one to be held against.
func (s *session) testLatency(ctx context.Context, t *trial, memory probe.Memory) {
	if (s.Latency || s.LoadedLatency) && s.canTest(t, memory) {
		s.measureLatency(ctx, t, memory, s.sizes(smallWrite))
	}
	if s.LoadedLatency && s.canTest(t, memory) {
		s.measureLoadedLatency(ctx, t, memory)
	}
}

// measureLatency plays ping-pong at each size, led by the local end.
func (s *session) measureLatency(ctx context.Context, t *trial, memory probe.Memory, sizes []int) {
	c, duration := s.latencyConnection(t, memory, slices.Max(sizes)), pingPongTime
	if s.Quick {
		duration = quickPingPongTime
	}
	shareCPUs(c)
	err, stretch := c.openToFit(ctx), s.Iterations == 0 && s.Duration == 0 && !s.Quick
	for _, size := range upTo(sizes, c.spec.MaxSize) {
		if err != nil {
			break
		}
		s.progressf("%v: latency, %s, %s memory", t, prose.Bytes(int64(size)), memory.Name())
		var reading *probe.Latency
		if reading, err = c.pingPong(ctx, s.timedRun(size, duration), stretch); reading != nil {
			t.Latencies = append(t.Latencies, *reading)
		}
	}
	c.finish(ctx, err)
}

// pingPong returns the reading even when the payload turns out to be damaged.
func (c *connection) pingPong(ctx context.Context, run wire.Run, stretch bool) (*probe.Latency, error) {
	const slowestByte = 2 * time.Microsecond // 8 Mb/s, there and back
	size, seeds := run.Size, [2]uint64{c.newSeed(), c.newSeed()}
	run.StallLimit = min(run.StallLimit+time.Duration(size)*slowestByte, wire.MaxStallLimit)
	var replies [2]wire.PingPongReply
	err := c.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
		request := wire.PingPongRequest{Lane: c.lanes[at], Run: run, Leads: at == local, PeerSeed: seeds[1-at], Stretch: stretch}
		request.Seed = seeds[at]
		replies[at], err = wire.PingPong.Ask(ctx, c.peers[at], request)
		return err
	})
	if err != nil {
		return nil, err
	}
	for at, reply := range replies {
		c.notePinning(at, reply.Pinning)
		err = cmp.Or(err, c.damaged(at, size, reply.Damage))
	}
	led := replies[local]
	halfInUs := func(roundTrip time.Duration) float64 { return float64(roundTrip.Nanoseconds()) / 2000 }
	return &probe.Latency{
		Memory: c.memory, Size: size, Samples: led.Samples, Verified: err == nil && led.Damage.Checked > 0,
		MinUs: halfInUs(led.Min), P50Us: halfInUs(led.P50), P99Us: halfInUs(led.P99), P999Us: halfInUs(led.P999), MaxUs: halfInUs(led.Max),
	}, err
}

// measureLoadedLatency plays ping-pong beside a full load, at the size of the first idle reading.
func (s *session) measureLoadedLatency(ctx context.Context, t *trial, memory probe.Memory) {
	idle, found := lists.Find(t.Latencies, func(l probe.Latency) bool { return l.Memory == memory })
	if !found {
		return
	}
	s.progressf("%v: latency under load, %s memory", t, memory.Name())
	game := s.latencyConnection(t, memory, idle.Size)
	bulk := s.loadConnection(t, load{memory: memory, sends: s.directions()[0], sizes: []int{defaultSize}})
	both := []*connection{game, bulk}
	shareCPUs(both...)
	for _, c := range both {
		c.err = c.openToFit(ctx)
	}
	if bulk.err == nil {
		bulk.err = bulk.tune(ctx, bulk.spec.MaxSize)
	}
	// Each round may wait behind a whole window. Idle rounds are quick and so many, and none must be among the samples.
	window := bulk.pace() * time.Duration(max(bulk.tuned[local].Loop.Window, bulk.tuned[remote].Loop.Window))
	const tries, shortest, longest, rounds = 3, 300 * time.Millisecond, 3 * time.Second, 20
	run := s.timedRun(game.spec.MaxSize, 0)
	run.Duration = min(cmp.Or(s.Duration, min(max(rounds*window, shortest), longest)), wire.MaxDuration/2)
	for try, margin := 0, 150*time.Millisecond+6*window; try < tries && game.err == nil && bulk.err == nil; try, margin = try+1, 3*margin {
		if reading, gbps := playBeside(ctx, game, bulk, run, margin); reading != nil {
			reading.Load = &probe.LatencyLoad{Gbps: pairrun.Rounded(gbps), IdleP50Us: idle.P50Us}
			t.Latencies = append(t.Latencies, *reading)
			break
		}
	}
	for _, c := range both {
		c.finish(ctx, c.err)
	}
}

// playBeside returns no reading unless the load lasted from before the first round until after the last.
func playBeside(ctx context.Context, game, bulk *connection, run wire.Run, margin time.Duration) (reading *probe.Latency, gbps float64) {
	var loads []*timedReading
	var began, ended time.Time
	inStep([]*connection{game, bulk}, func(c *connection) (err error) {
		if c == bulk {
			duration := min(run.Duration+margin, wire.MaxDuration)
			loads, err = c.run(ctx, wire.Run{Size: c.spec.MaxSize, Count: wire.MaxCount, Duration: duration, StallLimit: run.StallLimit})
			return err
		}
		sleep(ctx, margin/3)
		began = time.Now()
		reading, err = c.pingPong(ctx, run, false)
		ended = time.Now()
		return err
	})
	for _, l := range loads {
		if l.ended.Before(ended) || l.ended.Add(-l.Elapsed).After(began) {
			return nil, 0
		}
		gbps += l.Gbps()
	}
	if bulk.err != nil {
		return nil, 0
	}
	return reading, gbps
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
