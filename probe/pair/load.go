package pair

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
	defaultSize  = 64 << 10
	sweepTop     = 8 << 20
	smallestLoad = 4 << 10
	// defaultDepth lasts 0.7 ms at 400 Gb/s. queuedByDefault makes it less for many QPs.
	defaultDepth    = 512
	queuedByDefault = 16384
	inlineForRate   = 64
	// loadTimeout is about 1 s. At perftest's 14, a deep queue on a slow link outlasts the timer.
	loadTimeout = 18

	// A run lasts runTime, and on a slow link goes on for fewestWrites, within longestRun.
	runTime, sweepRunTime = 200 * time.Millisecond, 80 * time.Millisecond
	fewestWrites          = 48
	longestRun            = 1500 * time.Millisecond
)

// load is a bandwidth test on one or more rails at once.
type load struct {
	memory   probe.Memory
	sends    [2]bool
	sizes    []int
	allRails bool
}

// directions returns which ends send in each of the bandwidth tests.
func (o Options) directions() [][2]bool {
	send, receive := [2]bool{local: true}, [2]bool{remote: true}
	switch {
	case o.Direction == probe.Both:
		return [][2]bool{{true, true}}
	case o.Direction == probe.Receive:
		return [][2]bool{receive}
	case o.Direction == probe.Send || o.Size != 0 || o.AllSizes || o.Iterations != 0 || o.Duration != 0:
		return [][2]bool{send}
	default:
		return [][2]bool{send, receive}
	}
}

// sizes returns those to test, ascending.
func (o Options) sizes(byDefault int) []int {
	if !o.AllSizes {
		return []int{cmp.Or(o.Size, byDefault)}
	}
	var sizes []int
	for size := 2; size <= sweepTop; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// upTo drops the sizes that a shrunken buffer cannot take, and ends with what it can.
func upTo(sizes []int, most int) []int {
	if fit := lists.Filter(sizes, func(size int) bool { return size < most }); len(fit) < len(sizes) {
		return append(fit, most)
	}
	return sizes
}

// qps gives a bond enough QPs to hash onto every member, and a port too fast for one QP several.
func (s *session) qps(t *trial) int {
	const forBond, forFastPort, oneQPGbps = 16, 4, 400
	if s.options.QPs != 0 {
		return s.options.QPs
	}
	wanted := 1
	for _, side := range t.sides {
		if netdev := side.end.node.Network.Netdev(side.Netdev); netdev != nil && netdev.BondMode != "" && netdev.BondMode != "active-backup" {
			wanted = forBond
		} else if side.RateGbps > oneQPGbps {
			wanted = max(wanted, forFastPort)
		}
	}
	return min(wanted, wire.MaxQueued/max(s.options.TxDepth, s.options.PostList, 1))
}

func (s *session) loadConnection(t *trial, l load) *connection {
	o, qps := s.options, s.qps(t)
	depth := cmp.Or(o.TxDepth, max(min(defaultDepth, queuedByDefault/qps), min(2*max(o.PostList, o.CQMod), wire.MaxQueued/qps, wire.MaxDepth)))
	layout := wire.Layout{MaxSize: slices.Max(l.sizes), Slots: 1}
	for _, side := range t.sides {
		depth, layout.MaxSize = min(depth, side.device.QueueDepth), min(layout.MaxSize, side.MaxMessage)
	}
	layout.Slots = max(min(qps, wire.MaxTargetBytes/max(layout.SlotBytes(), 1)), 1)
	spec := wire.OpenRequest{Layout: layout, QPs: qps, Depth: depth}
	if l.sizes[0] <= inlineForRate {
		spec.Inline = inlineForRate
	}
	return &connection{trial: t, step: stepBandwidth, memory: l.memory, spec: spec, sends: l.sends, timeout: s.qpTimeout(loadTimeout)}
}

// shareCPUs gives each loop that will run its own part of the CPUs that it competes for.
func shareCPUs(connections []*connection) {
	type pool struct{ kernel, cpus string }
	loops := map[pool][]*wire.Share{}
	for _, c := range connections {
		for at, side := range c.trial.sides {
			if c.shares[at] = (wire.Share{Of: 1}); c.sends[at] {
				key := pool{side.end.inventory.Kernel, side.device.LocalCPUs}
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

// crew is the connections of one load. They take each step together, and one that fails drops out.
type crew struct {
	connections []*connection
	errs        []error
}

func (w *crew) step(do func(int, *connection) error) {
	var group sync.WaitGroup
	for i, c := range w.connections {
		if w.errs[i] == nil {
			group.Go(func() { w.errs[i] = do(i, c) })
		}
	}
	group.Wait()
}

// measure runs a load, and adds the readings, or the failure, to each trial.
func (s *session) measure(ctx context.Context, trials []*trial, l load) error {
	w := &crew{errs: make([]error, len(trials))}
	for _, t := range trials {
		w.connections = append(w.connections, s.loadConnection(t, l))
	}
	shareCPUs(w.connections)
	w.step(func(_ int, c *connection) error { return s.openToFit(ctx, c, cmp.Or(s.options.Size, smallestLoad)) })
	sizes := l.sizes
	for i, c := range w.connections {
		if w.errs[i] == nil {
			sizes = upTo(sizes, c.spec.MaxSize)
			c.notePlacement()
		}
	}
	for _, size := range sizes {
		s.progressf("%s: bandwidth, %s, %s memory", describeRails(trials), prose.Bytes(int64(size)), l.memory.Name())
		s.measureSize(ctx, w, l, size)
	}
	var ending error
	for i, c := range w.connections {
		ending = cmp.Or(ending, c.settle(ctx, w.errs[i]))
	}
	return ending
}

func describeRails(trials []*trial) string {
	if len(trials) == 1 {
		return trials[0].String()
	}
	return "all rails at once"
}

// measureSize warms every sender up before any is timed, so that all run at once and for as long.
func (s *session) measureSize(ctx context.Context, w *crew, l load, size int) {
	tuned := make([][2]wire.TuneReply, len(w.connections))
	w.step(func(i int, c *connection) error {
		return c.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
			tuned[i][at], err = wire.Tune.Ask(ctx, c.end(at), wire.TuneRequest{
				Lane: c.lanes[at], Size: size, StallLimit: s.stallLimit,
				Fixed:    pairrun.Loop{Window: s.options.TxDepth, PostList: s.options.PostList, CQMod: s.options.CQMod},
				PortGbps: min(c.trial.sides[local].RateGbps, c.trial.sides[remote].RateGbps),
			})
			return err
		})
	})
	var slowest time.Duration
	for _, ends := range tuned {
		slowest = max(slowest, ends[local].Pace, ends[remote].Pace)
	}
	run := s.timedRun(size, max(runTime, min(fewestWrites*slowest, longestRun)))
	if s.options.AllSizes {
		run = s.timedRun(size, max(sweepRunTime, min(fewestWrites*slowest, longestRun)/2))
	}
	w.step(func(i int, c *connection) error {
		var readings [2]*reading
		err := c.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
			readings[at], err = s.write(ctx, c, at, run, tuned[i][at])
			return err
		})
		for _, r := range readings {
			if r != nil {
				r.duplex, r.allRails = l.sends[local] && l.sends[remote], l.allRails
				c.trial.readings = append(c.trial.readings, r)
			}
		}
		return err
	})
}

func (c *connection) atSenders(ctx context.Context, size int, do func(context.Context, int) error) error {
	return c.atBoth(ctx, size, func(ctx context.Context, at int) error {
		if !c.sends[at] {
			return nil
		}
		return do(ctx, at)
	})
}

// timedRun lasts as the user asked, or else for byDefault.
func (s *session) timedRun(size int, byDefault time.Duration) wire.Run {
	if s.options.Iterations != 0 {
		return wire.Run{Size: size, Count: s.options.Iterations, Duration: wire.MaxDuration, StallLimit: s.stallLimit}
	}
	return wire.Run{Size: size, Count: wire.MaxCount, Duration: cmp.Or(s.options.Duration, byDefault), StallLimit: s.stallLimit}
}

// write returns the reading even when the payload turns out to be damaged.
func (s *session) write(ctx context.Context, c *connection, at int, run wire.Run, tuned wire.TuneReply) (*reading, error) {
	// On a slow link, the first completion of a long burst is late without anything being wrong.
	burst := time.Duration(max(tuned.Loop.PostList, tuned.Loop.CQMod)) * tuned.Pace
	run.StallLimit, run.Seed = min(run.StallLimit+2*burst, wire.MaxStallLimit), s.newSeed()
	reply, err := wire.Write.Ask(ctx, c.end(at), wire.WriteRequest{Lane: c.lanes[at], Run: run, Loop: tuned.Loop, Pace: tuned.Pace})
	if err != nil {
		return nil, err
	}
	c.trial.notePinning(at, reply.Pinning)
	r := &reading{Transfer: reply.Transfer, memory: c.memory, sender: at, size: run.Size, loop: tuned.Loop, relaxed: c.opened[1-at].Relaxed}
	r.counted = s.options.Iterations != 0
	err = c.verify(ctx, at, run.Size, reply.Cells, run.Seed)
	r.verified = err == nil && run.Seed != 0
	return r, err
}

func (c *connection) notePlacement() {
	for at, opened := range c.opened {
		if opened.MemoryNode >= 0 {
			c.trial.memoryNode[at] = new(opened.MemoryNode)
		}
		c.trial.registration[at] = cmp.Or(opened.Registration, c.trial.registration[at])
	}
}

func (t *trial) notePinning(at int, pinning pairrun.Pinning) {
	all := &t.pinning[at]
	all.CPUs, all.Far, all.Unpinned = all.CPUs.Union(pinning.CPUs), all.Far || pinning.Far, cmp.Or(all.Unpinned, pinning.Unpinned)
}
