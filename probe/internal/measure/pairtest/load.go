package pairtest

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	defaultSize, sweepTop = 64 << 10, 8 << 20
	// defaultDepth lasts 0.7 ms at 400 Gb/s. queuedByDefault makes it less for many QPs.
	defaultDepth, queuedByDefault   = 512, 16384
	inlineForRate, inlineForLatency = 64, 220
	// loadTimeout is about 1 s. At perftest's 14, a deep queue on a slow link outlasts the timer.
	loadTimeout = 18

	// A run lasts runTime, and on a slow link goes on for fewestWrites, within longestRun.
	runTime, sweepRunTime = 200 * time.Millisecond, 80 * time.Millisecond
	fewestWrites          = 48
	longestRun            = 1500 * time.Millisecond
	pingPongTime          = 100 * time.Millisecond
)

// load is a bandwidth test on one or more rails at once.
type load struct {
	memory probe.Memory
	sends  [2]bool
	sizes  []int
	// qps is 0 for the usual count.
	qps int
	// repeats is set for the second run of what looked slow.
	allRails, repeats bool
}

// directions returns which ends send in each of the bandwidth tests.
func (s *session) directions() [][2]bool {
	send, receive := [2]bool{local: true}, [2]bool{remote: true}
	switch {
	case s.Direction == probe.Both:
		return [][2]bool{{true, true}}
	case s.Direction == probe.Receive:
		return [][2]bool{receive}
	case s.Direction == probe.Send || s.Size != 0 || s.AllSizes || s.Iterations != 0 || s.Duration != 0:
		return [][2]bool{send}
	}
	return [][2]bool{send, receive}
}

// sizes returns those to test, ascending.
func (s *session) sizes(byDefault int) (sizes []int) {
	if !s.AllSizes {
		return []int{cmp.Or(s.Size, byDefault)}
	}
	for size := 2; size <= sweepTop; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// upTo drops the sizes that a shrunken buffer cannot take, and ends with what it can.
func upTo(sizes []int, most int) []int {
	return slices.Compact(lists.Map(sizes, func(size int) int { return min(size, most) }))
}

// qps gives a bond enough QPs to hash onto every member, and a port too fast for one QP several.
func (s *session) qps(t *trial) int {
	const forBond, forFastPort, oneQPGbps = 16, 4, 400
	wanted := 1
	for _, side := range t.Sides {
		netdev := side.End.Node.Network.Netdev(side.Netdev)
		if netdev != nil && netdev.BondMode != "" && netdev.BondMode != "active-backup" {
			wanted = forBond
		} else if side.RateGbps > oneQPGbps {
			wanted = max(wanted, forFastPort)
		}
	}
	return cmp.Or(s.QPs, min(wanted, wire.MaxQueued/max(s.TxDepth, s.PostList, 1)))
}

func (s *session) loadConnection(t *trial, l load) *connection {
	qps := cmp.Or(l.qps, s.qps(t))
	forBursts := min(2*max(s.PostList, s.CQMod), wire.MaxQueued/qps, wire.MaxDepth)
	spec := wire.OpenRequest{QPs: qps, Depth: cmp.Or(s.TxDepth, max(min(defaultDepth, queuedByDefault/qps), forBursts))}
	spec.MaxSize = slices.Max(l.sizes)
	for _, side := range t.Sides {
		spec.Depth, spec.MaxSize = min(spec.Depth, side.Device.QueueDepth), min(spec.MaxSize, side.MaxMessage)
	}
	spec.Slots = max(min(qps, wire.MaxTargetBytes/max(spec.SlotBytes(), 1)), 1)
	if l.sizes[0] <= inlineForRate {
		spec.Inline = inlineForRate
	}
	return &connection{session: s, trial: t, step: pairrun.StepBandwidth, memory: l.memory, spec: spec, sends: l.sends}
}

// shareCPUs gives each loop that will run its own part of the CPUs that it competes for.
func shareCPUs(connections ...*connection) {
	type pool struct{ kernel, cpus string }
	loops := map[pool][]*wire.Share{}
	for _, c := range connections {
		for at, side := range c.trial.Sides {
			c.shares[at] = wire.Share{Of: 1}
			if key := (pool{side.End.Kernel, side.Device.LocalCPUs}); c.sends[at] {
				loops[key] = append(loops[key], &c.shares[at])
			}
		}
	}
	for _, shares := range loops {
		for i, share := range shares {
			*share = wire.Share{Index: i, Of: len(shares)}
		}
	}
}

// inStep has the connections take a step together. One that fails drops out.
func inStep(connections []*connection, do func(*connection) error) {
	var group sync.WaitGroup
	for _, c := range connections {
		if c.err == nil {
			group.Go(func() { c.err = do(c) })
		}
	}
	group.Wait()
}

// measure runs a load, and adds the readings, or the failure, to each trial.
func (s *session) measure(ctx context.Context, trials []*trial, l load) {
	connections := lists.Map(trials, func(t *trial) *connection { return s.loadConnection(t, l) })
	shareCPUs(connections...)
	inStep(connections, func(c *connection) error { return c.openToFit(ctx) })
	for _, c := range connections {
		if c.err == nil {
			l.sizes = upTo(l.sizes, c.spec.MaxSize)
		}
	}
	rails := "all rails at once"
	if len(trials) == 1 {
		rails = trials[0].String()
	}
	for _, size := range l.sizes {
		s.progressf("%s: bandwidth, %s, %s memory", rails, prose.Bytes(int64(size)), l.memory.Name())
		s.measureSize(ctx, connections, l, size)
	}
	for _, c := range connections {
		c.finish(ctx, c.err)
	}
	if l.repeats {
		each(ctx, trials, s.askStateAfter)
	}
}

// measureSize warms every sender up before any is timed, so that all run at once and for as long.
func (s *session) measureSize(ctx context.Context, connections []*connection, l load, size int) {
	inStep(connections, func(c *connection) error {
		return c.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
			c.tuned[at], err = wire.Tune.Ask(ctx, s.peers[at], wire.TuneRequest{
				Lane: c.lanes[at], Size: size, StallLimit: s.options.StallLimit,
				Fixed:    pairrun.Loop{Window: s.TxDepth, PostList: s.PostList, CQMod: s.CQMod},
				PortGbps: min(c.trial.Sides[local].RateGbps, c.trial.Sides[remote].RateGbps),
			})
			return err
		})
	})
	pace := func(c *connection) time.Duration { return max(c.tuned[local].Pace, c.tuned[remote].Pace) }
	slowest := slices.Max(lists.Map(connections, pace))
	run := s.timedRun(size, max(runTime, min(fewestWrites*slowest, longestRun)))
	if s.AllSizes {
		run = s.timedRun(size, max(sweepRunTime, min(fewestWrites*slowest, longestRun)/2))
	}
	inStep(connections, func(c *connection) error {
		var readings [2]*pairrun.Reading
		err := c.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
			readings[at], err = c.write(ctx, at, run)
			return err
		})
		for _, r := range readings {
			if r != nil {
				l.keep(c.trial, r)
			}
		}
		return err
	})
	for _, c := range connections {
		c.tuned = [2]wire.TuneReply{}
	}
}

// keep adds a reading to its trial. Of a repeated one and its first run, the better stays.
func (l load) keep(t *trial, r *pairrun.Reading) {
	r.Duplex, r.AllRails = l.sends[local] && l.sends[remote], l.allRails
	if len(r.Outages) > 0 {
		t.Interrupted = append(t.Interrupted, *r)
	}
	if first, found := t.Like(r, false); found && l.qps > 0 {
		r.Other = new(first.Gbps())
		t.Readings = append(t.Readings, r)
	} else if !l.repeats {
		t.Readings = append(t.Readings, r)
	} else if first, found := t.Like(r, r.AllRails); found {
		worse := min(first.Gbps(), r.Gbps())
		if r.Gbps() > first.Gbps() {
			*first = *r
		}
		first.Other = &worse
	}
}

// timedRun lasts as the user asked, or else for byDefault.
func (s *session) timedRun(size int, byDefault time.Duration) wire.Run {
	if s.Iterations != 0 {
		return wire.Run{Size: size, Count: s.Iterations, Duration: wire.MaxDuration, StallLimit: s.options.StallLimit}
	}
	return wire.Run{Size: size, Count: wire.MaxCount, Duration: cmp.Or(s.Duration, byDefault), StallLimit: s.options.StallLimit}
}

// write returns the reading even when the payload turns out to be damaged.
func (c *connection) write(ctx context.Context, at int, run wire.Run) (*pairrun.Reading, error) {
	loop, pace := c.tuned[at].Loop, c.tuned[at].Pace
	// On a slow link, the first completion of a long burst is late without anything being wrong.
	burst := time.Duration(max(loop.PostList, loop.CQMod)) * pace
	run.StallLimit, run.Seed = min(run.StallLimit+2*burst, wire.MaxStallLimit), c.newSeed()
	reply, err := wire.Write.Ask(ctx, c.peers[at], wire.WriteRequest{Lane: c.lanes[at], Run: run, Loop: loop, Pace: pace})
	if err != nil {
		return nil, err
	}
	c.notePinning(at, reply.Pinning)
	err = c.verify(ctx, 1-at, run, reply.Cells)
	return &pairrun.Reading{
		Transfer: reply.Transfer, Memory: c.memory, Sender: at, Size: run.Size, Loop: loop,
		Relaxed: c.opened[1-at].Relaxed && c.trial.Sides[1-at].MayRelax(), Counted: c.Iterations != 0, Verified: err == nil &&
			run.Seed != 0,
	}, err
}

// measureLatency plays ping-pong at each size, led by the local end.
func (s *session) measureLatency(ctx context.Context, t *trial, memory probe.Memory) {
	sizes := s.sizes(smallWrite)
	layout := wire.Layout{MaxSize: min(slices.Max(sizes), t.Sides[local].MaxMessage, t.Sides[remote].MaxMessage), Slots: 1}
	c := &connection{
		session: s, trial: t, step: pairrun.StepLatency, memory: memory, sends: [2]bool{true, true},
		spec: wire.OpenRequest{Layout: layout, QPs: 1, Depth: wire.PingPongDepth, Inline: inlineForLatency, Polled: true},
	}
	shareCPUs(c)
	err := c.openToFit(ctx)
	for _, size := range upTo(sizes, c.spec.MaxSize) {
		if err == nil {
			s.progressf("%v: latency, %s, %s memory", t, prose.Bytes(int64(size)), memory.Name())
			err = c.pingPong(ctx, size)
		}
	}
	c.finish(ctx, err)
}

func (c *connection) pingPong(ctx context.Context, size int) error {
	const slowestByte = 2 * time.Microsecond // 8 Mb/s, there and back
	seeds := [2]uint64{c.newSeed(), c.newSeed()}
	var replies [2]wire.PingPongReply
	err := c.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
		run := c.timedRun(size, pingPongTime)
		run.Seed, run.StallLimit = seeds[at], min(run.StallLimit+time.Duration(size)*slowestByte, wire.MaxStallLimit)
		replies[at], err = wire.PingPong.Ask(ctx, c.peers[at], wire.PingPongRequest{
			Lane: c.lanes[at], Run: run, Leads: at == local, PeerSeed: seeds[1-at], Stretch: c.Iterations == 0 && c.Duration == 0,
		})
		return err
	})
	if err != nil {
		return err
	}
	for at, reply := range replies {
		c.notePinning(at, reply.Pinning)
		err = cmp.Or(err, c.damaged(at, size, reply.Damage))
	}
	led := replies[local]
	halfInUs := func(roundTrip time.Duration) float64 { return float64(roundTrip.Nanoseconds()) / 2000 }
	c.trial.Latencies = append(c.trial.Latencies, probe.Latency{
		Memory: c.memory, Size: size, Samples: led.Samples, Verified: err == nil && led.Damage.Checked > 0,
		MinUs: halfInUs(led.Min), P50Us: halfInUs(led.P50), P99Us: halfInUs(led.P99), P999Us: halfInUs(led.P999), MaxUs: halfInUs(led.Max),
	})
	return err
}
