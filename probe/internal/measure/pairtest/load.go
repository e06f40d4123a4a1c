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
	// A deep queue is to outlast a few of the scheduler's time slices.
	deepDepth, deepWindowTime = 8192, 25 * time.Millisecond
	// loadTimeout is about 1 s. At perftest's 14, a deep queue on a slow link outlasts the timer.
	loadTimeout = 18

	// A run lasts runTime, and on a slow link goes on for fewestWrites, within longestRun.
	runTime, sweepRunTime = 200 * time.Millisecond, 80 * time.Millisecond
	fewestWrites          = 48
	longestRun            = 1500 * time.Millisecond
	pingPongTime          = 70 * time.Millisecond
	// A quick test runs for little more than can be judged, and repeats what looks slow for longer.
	quickRunTime, quickRepeatTime, quickPingPongTime = 22 * time.Millisecond, 50 * time.Millisecond, 3 * time.Millisecond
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
	// deep asks for a queue that lasts while the loop is off its CPU.
	deep bool
	// gpuRead is the one read of a test of writes or sends.
	gpuRead bool
}

// directions returns which ends send in each of the bandwidth tests.
func (s *session) directions() [][2]bool {
	send, receive := [2]bool{local: true}, [2]bool{remote: true}
	switch s.Direction {
	case probe.Both:
		return [][2]bool{{true, true}}
	case probe.Receive:
		return [][2]bool{receive}
	case probe.Send:
		return [][2]bool{send}
	}
	each := [][2]bool{send, receive}
	if s.Op == probe.OpRead { // This end runs the loop first, as perftest's client does.
		slices.Reverse(each)
	}
	if s.Size != 0 || s.AllSizes || s.Iterations != 0 || s.Duration != 0 {
		return each[:1]
	}
	return each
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
	depth := defaultDepth
	if l.deep {
		depth = deepDepth
	}
	spec := wire.OpenRequest{QPs: qps, Depth: cmp.Or(s.TxDepth, max(min(depth, queuedByDefault/qps), forBursts))}
	spec.MaxSize = slices.Max(l.sizes)
	for _, side := range t.Sides {
		spec.Depth, spec.MaxSize = min(spec.Depth, side.Device.QueueDepth), min(spec.MaxSize, side.MaxMessage)
	}
	spec.Slots = max(min(qps, wire.MaxTargetBytes/max(spec.SlotBytes(), 1)), 1)
	step := pairrun.StepBandwidth
	if l.gpuRead {
		spec.Op, step = probe.OpRead, pairrun.StepGPURead
	} else if s.Op != probe.OpWrite {
		spec.Op = s.Op
	}
	if l.sizes[0] <= inlineForRate && spec.Op != probe.OpRead {
		spec.Inline = inlineForRate
	}
	return &connection{session: s, trial: t, step: step, memory: l.memory, spec: spec, sends: l.sends, partial: s.Duration >= time.Second}
}

// shareCPUs gives each loop that will run its own part of the CPUs that it competes for.
func shareCPUs(connections ...*connection) {
	type pool struct{ kernel, cpus string }
	loops := map[pool][]*wire.Share{}
	for _, c := range connections {
		for at, side := range c.trial.Sides {
			c.shares[at] = wire.Share{Of: 1}
			key := pool{side.End.Kernel, side.Device.LocalCPUs}
			if c.sends[c.driver(at)] {
				loops[key] = append(loops[key], &c.shares[at])
			}
			if c.spec.Op == probe.OpSend && c.sends[1-at] {
				loops[key] = append(loops[key], &c.receiverShares[at])
			}
		}
	}
	for _, shares := range loops {
		for i, share := range shares {
			*share = wire.Share{Index: i % wire.MaxLanes, Of: min(len(shares), wire.MaxLanes)}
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
		if !slices.ContainsFunc(connections, func(c *connection) bool { return c.err == nil }) {
			break
		}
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
	inStep(connections, func(c *connection) error { return c.tune(ctx, size) })
	for _, c := range connections {
		for at, tuned := range c.tuned {
			if l.deep && s.TxDepth == 0 && tuned.Pace > 0 {
				c.tuned[at].Loop.Window = min(max(tuned.Loop.Window, int(deepWindowTime/tuned.Pace)), c.spec.Depth)
			}
		}
	}
	byDefault := s.runTime(l, slices.Max(lists.Map(connections, (*connection).pace)))
	run := s.timedRun(size, byDefault)
	if l.gpuRead { // It is to show that reads work, however long the test's own runs are.
		run.Duration = byDefault
	}
	inStep(connections, func(c *connection) error {
		readings, err := c.run(ctx, run)
		for _, r := range lists.Filter(readings, func(r *timedReading) bool { return r.Writes() > 0 }) {
			l.keep(c.trial, &r.Reading)
		}
		return err
	})
	for _, c := range connections {
		c.tuned = [2]wire.TuneReply{}
	}
}

// runTime returns how long a load lasts, if the user does not say, where one message on every QP takes pace.
func (s *session) runTime(l load, pace time.Duration) time.Duration {
	onSlowLink := min(fewestWrites*pace, longestRun)
	switch {
	case s.Quick && l.repeats:
		return max(quickRepeatTime, onSlowLink/2)
	case s.Quick || l.gpuRead:
		return max(quickRunTime, onSlowLink/4)
	case s.AllSizes:
		return max(sweepRunTime, onSlowLink/2)
	}
	return max(runTime, onSlowLink)
}

func (c *connection) tune(ctx context.Context, size int) error {
	return c.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
		c.tuned[at], err = wire.Tune.Ask(ctx, c.peers[c.driver(at)], wire.TuneRequest{
			Lane: c.lanes[c.driver(at)], Size: size, StallLimit: c.options.StallLimit,
			Fixed:    pairrun.Loop{Window: c.TxDepth, PostList: c.PostList, CQMod: c.CQMod},
			PortGbps: min(c.trial.Sides[local].RateGbps, c.trial.Sides[remote].RateGbps),
		})
		return err
	})
}

func (c *connection) pace() time.Duration { return max(c.tuned[local].Pace, c.tuned[remote].Pace) }

// timedReading is a reading, and when its last message completed.
type timedReading struct {
	pairrun.Reading
	ended time.Time
}

// run has every sender run once. It returns what readings there are, even with an error.
func (c *connection) run(ctx context.Context, run wire.Run) ([]*timedReading, error) {
	c.seeds = [2]uint64{c.newSeed(), c.newSeed()}
	// A lane does one thing at a time, so every source is filled before any loop starts.
	for at, sends := range c.sends {
		if sends && c.spec.Op == probe.OpRead && c.seeds[at] != 0 {
			request := wire.FillRequest{Lane: c.lanes[at], Size: run.Size, Seed: c.seeds[at]}
			if _, err := wire.Fill.Ask(ctx, c.peers[at], request); err != nil {
				return nil, c.asFailure(at, run.Size, err)
			}
		}
	}
	var readings [2]*timedReading
	err := c.atSenders(ctx, run.Size, func(ctx context.Context, at int) (err error) {
		readings[at], err = c.write(ctx, at, run)
		return err
	})
	return lists.Filter(readings[:], func(r *timedReading) bool { return r != nil }), err
}

// keep adds a reading to its trial. Of a repeated one and its first run, the better stays.
func (l load) keep(t *trial, r *pairrun.Reading) {
	r.AllRails, r.Aside = l.allRails, l.gpuRead
	if len(r.Outages) > 0 {
		t.Interrupted = append(t.Interrupted, *r)
	}
	if first, found := t.Like(r, false); found && l.qps > 0 {
		r.Other = new(first.Gbps())
		t.Readings = append(t.Readings, r)
	} else if !l.repeats {
		t.Readings = append(t.Readings, r)
	} else if first, found := t.Like(r, r.AllRails); found {
		first.Repeated(r)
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
func (c *connection) write(ctx context.Context, at int, run wire.Run) (*timedReading, error) {
	loop, pace, driver := c.tuned[at].Loop, c.tuned[at].Pace, c.driver(at)
	// On a slow link, the first completion of a long burst is late without anything being wrong.
	burst := time.Duration(max(loop.PostList, loop.CQMod)) * pace
	run.StallLimit, run.Seed = min(run.StallLimit+2*burst, wire.MaxStallLimit), c.seeds[at]
	reply, err := wire.Write.Ask(ctx, c.peers[driver],
		wire.WriteRequest{Lane: c.lanes[driver], Run: run, Loop: loop, Pace: pace, Partial: c.partial})
	if err != nil {
		return nil, err
	}
	ended := time.Now().Add(-reply.Silent)
	c.notePinning(driver, reply.Pinning)
	if reply.Fault != nil {
		err = reply.Fault
	} else {
		err = c.verify(ctx, 1-at, run, reply.Cells)
	}
	return &timedReading{pairrun.Reading{
		Transfer: reply.Transfer, Op: cmp.Or(c.spec.Op, probe.OpWrite), Memory: c.memory, Sender: at, Size: run.Size, Loop: loop,
		Duplex: c.sends[local] && c.sends[remote], Counted: run.Count < wire.MaxCount, Verified: err == nil && run.Seed != 0,
		Relaxed: c.opened[1-at].Relaxed && c.trial.Sides[1-at].MayRelax(),
	}, ended}, err
}
