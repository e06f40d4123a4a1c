// Package pairtest runs a pair test, and fills its record. It judges nothing.
package pairtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
)

const local, remote = pairrun.Local, pairrun.Remote

type (
	trial = pairrun.Trial
	port  = pairrun.Port
)

// Options are a test's plan, and what it needs from its caller.
type Options struct {
	Plan       pairrun.Plan
	StallLimit time.Duration
	// JobOn, if set, says how the job whose settings the test takes would connect from an end.
	JobOn    func(ctx context.Context, at int, end *pairrun.End) (*pairrun.Job, error)
	Progress func(string)
}

// session is a test in progress.
type session struct {
	pairrun.Run
	options Options
	peers   [2]wire.End
	// features are the far end's.
	features wire.FeatureList
	// step is what is being done, and loading the rail that was last put under load.
	step    string
	loading *trial
	// stopCause is the first error that was no failure of a path or of a device. No step starts after it.
	stopCause atomic.Pointer[error]
}

// Run tests between two ends. Given one, that is both. An error means that no test could start.
func Run(ctx context.Context, options Options, ends ...wire.End) (*pairrun.Run, error) {
	s := &session{Run: pairrun.Run{Plan: options.Plan}, options: options, peers: [2]wire.End{ends[0], ends[len(ends)-1]}}
	s.Sweep = s.Sweep || ctx.Value(sweepKey{}) != nil
	if err := s.readEnds(ctx, ends); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkFeatures(), s.choose(ctx)); err != nil {
		return nil, err
	}
	s.test(ctx)
	s.noteStop()
	return &s.Run, nil
}

func (s *session) noteStop() {
	if s.stopped() {
		cause := *s.stopCause.Load()
		s.Stop = &pairrun.Stop{Cause: cause.Error(), Step: s.step, Rail: s.loading}
		s.Stop.PeerLost, s.Stop.PeerSilent = wire.IsLost(cause), errors.Is(cause, wire.ErrSilent)
	}
}

func (s *session) stopped() bool { return s.stopCause.Load() != nil }

// failureOr returns err as a failure. Any other error stops the session.
func (s *session) failureOr(err error) *pairrun.Failure {
	failure, failed := errors.AsType[*pairrun.Failure](err)
	if err != nil && !failed {
		s.stopCause.CompareAndSwap(nil, &err)
	}
	return failure
}

func (s *session) progressf(format string, args ...any) {
	if s.stopped() { // The step stays the one that was cut short.
		return
	}
	s.step = fmt.Sprintf(format, args...)
	if s.options.Progress != nil {
		s.options.Progress(s.step)
	}
}

func (s *session) readEnds(ctx context.Context, ends []wire.End) error {
	s.progressf("reading both nodes")
	group, ctx := errgroup.WithContext(ctx)
	for at, with := range ends {
		e := &pairrun.End{}
		s.Ends[at] = e
		group.Go(func() (err error) {
			e.VerbsInventory, err = wire.Survey.Ask(ctx, with, wire.Nothing{})
			return cmp.Or(err, e.Usable())
		})
		group.Go(func() error {
			snapshot, err := wire.Facts.Ask(ctx, with, wire.Nothing{})
			if err == nil {
				e.Node, err = source.DecodeSnapshot(snapshot)
			}
			return err
		})
	}
	group.Go(func() (err error) {
		if s.features, err = wire.Features.Ask(ctx, s.peers[remote], wire.Nothing{}); facts.IsFault(err, facts.FaultUnsupported) {
			return nil
		}
		return err
	})
	if err := group.Wait(); wire.IsLost(err) {
		return fmt.Errorf("the far end was lost before the test began: %w", err)
	} else if err != nil {
		return err
	}
	s.Ends[remote] = cmp.Or(s.Ends[remote], new(*s.Ends[local]))
	for _, e := range s.Ends {
		e.Tree = e.Node.Tree()
	}
	s.Self = s.Ends[local].SameNode(s.Ends[remote])
	return nil
}

// checkFeatures refuses a test that the far end is too old for.
func (s *session) checkFeatures() error {
	const oldSessionLimit = 11 * time.Hour
	s.TooOldToSweep, s.TooOldToRead = !s.features.Has(wire.FeatureRoutes), !s.features.Has(wire.FeatureOps)
	var flag string
	switch {
	case s.Op != probe.OpWrite && s.TooOldToRead:
		flag = "--op " + string(s.Op)
	case s.Paths && s.TooOldToSweep:
		flag = "--test paths"
	case s.Soak > oldSessionLimit && !s.features.Has(wire.FeatureLongSessions):
		flag = "a soak of more than 11 hours"
	default:
		return nil
	}
	return fmt.Errorf("the fabricprobe on %s is too old for this test (%s): install this version there", s.Ends[remote].Host, flag)
}

// test runs every step, and leaves the results in the trials.
func (s *session) test(ctx context.Context) {
	loads := s.Bandwidth || s.Latency || s.LoadedLatency || s.Paths
	if !s.Force {
		s.askUsage(ctx) // First, since our own QPs would look like a job's.
	}
	s.reachAll(ctx)
	if s.stopped() {
		return
	}
	for _, t := range s.Trials {
		if !loads {
			t.Usage = [2]rdma.Usage{}
		}
	}
	s.setRoutedAside()
	s.matchRails()
	each(ctx, s.Rails(), s.narrowDown)
	rails := lists.Filter(s.Rails(), func(t *trial) bool {
		return loads && t.Carries && t.Failure == nil && !t.Busy(local) && !t.Busy(remote)
	})
	if s.Soak > 0 {
		s.soakRails(ctx, rails)
		return
	}
	for _, t := range rails {
		if !s.stopped() {
			s.testRail(ctx, t)
		}
	}
	s.sweepRails(ctx, rails)
	// A rail that loses packets has its cause, and each more run would only wait out more time-outs.
	rails = slices.DeleteFunc(rails, (*trial).Lossy)
	for _, t := range rails {
		s.repeatSlow(ctx, t)
		s.repeatRegressed(ctx, t)
	}
	for _, memory := range s.Memories() {
		s.testTogether(ctx, lists.Filter(rails, func(t *trial) bool { return !t.SharesPort && s.canTest(t, memory) }), memory)
	}
	s.sweepLost(ctx, rails)
}

// each does the trials side by side.
func each(ctx context.Context, trials []*trial, do func(context.Context, *trial)) {
	var group errgroup.Group
	group.SetLimit(wire.MaxLanes / 4) // within the lanes that an end allows, even when both ends are this node
	for _, t := range trials {
		group.Go(func() error { do(ctx, t); return nil })
	}
	_ = group.Wait()
}

// askUsage asks each port through the first trial that has it.
func (s *session) askUsage(ctx context.Context) {
	first := func(t *trial, at int) *trial {
		return s.Trials[slices.IndexFunc(s.Trials, func(other *trial) bool { return other.Sides[at].Port == t.Sides[at].Port })]
	}
	each(ctx, s.Trials, func(ctx context.Context, t *trial) {
		s.askBoth(t, func(at int, request wire.PortRequest) (err error) {
			if first(t, at) == t {
				t.Usage[at], err = wire.Usage.Ask(ctx, s.peers[at], request)
			}
			return err
		})
	})
	for _, t := range s.Trials {
		t.Usage = [2]rdma.Usage{first(t, local).Usage[local], first(t, remote).Usage[remote]}
	}
}

// askBoth asks something of both ports that the test can do without, so a fault is passed over, unless it cost a worker.
func (s *session) askBoth(t *trial, ask func(at int, request wire.PortRequest) error) {
	c := &connection{trial: t, step: pairrun.StepCounters, memory: probe.HostMemory}
	f := s.failureOr(c.atEach(func(at int) error {
		return ask(at, wire.PortRequest{Device: t.Sides[at].Device.Name, Port: t.Sides[at].Number})
	}))
	if t.Carries && t.GPUFailure == nil && f.Of(facts.FaultStuck, facts.FaultCrashed) {
		c.record(f)
	}
}

func (s *session) askStateBefore(ctx context.Context, t *trial) {
	s.askBoth(t, func(at int, request wire.PortRequest) (err error) {
		t.Before[at], err = wire.State.Ask(ctx, s.peers[at], request)
		return err
	})
}

func (s *session) askStateAfter(ctx context.Context, t *trial) {
	s.askBoth(t, func(at int, request wire.PortRequest) (err error) {
		t.After[at], err = wire.State.Ask(ctx, s.peers[at], request)
		t.Events[at] = lists.AddNew(t.Events[at], t.After[at].Events...)
		return err
	})
}

func (s *session) canTest(t *trial, memory probe.Memory) bool {
	return !s.stopped() && t.Failure == nil && (memory == probe.HostMemory || t.GPUFailure == nil && t.GPUs[local] != nil)
}

// prepareRail reads the counters, and picks the GPUs.
func (s *session) prepareRail(ctx context.Context, t *trial) {
	s.askStateBefore(ctx, t)
	if !s.stopped() && s.Memory != probe.HostMemory {
		s.chooseGPUs(t)
	}
}

func (s *session) testRail(ctx context.Context, t *trial) {
	s.loading = t
	s.prepareRail(ctx, t)
	for _, memory := range s.Memories() {
		for _, sends := range s.directions() {
			if s.Bandwidth && s.canTest(t, memory) {
				s.measure(ctx, []*trial{t}, load{memory: memory, sends: sends, sizes: s.sizes(defaultSize)})
			}
		}
		// NCCL reads GPU memory to flush what it has received.
		if memory == probe.GPUMemory && s.Bandwidth && s.Op != probe.OpRead && !s.TooOldToRead && s.canTest(t, memory) {
			read := load{memory: memory, sends: [2]bool{remote: true}, sizes: []int{cmp.Or(s.Size, defaultSize)}, gpuRead: true}
			s.measure(ctx, []*trial{t}, read)
		}
		s.testLatency(ctx, t, memory)
	}
	if !s.stopped() {
		t.Finished = true
		s.askStateAfter(ctx, t)
	}
}

// testTogether loads every rail at once, which shows what they share.
func (s *session) testTogether(ctx context.Context, rails []*trial, memory probe.Memory) {
	if memory == probe.GPUMemory {
		rails = s.oneForEachExclusiveGPU(rails)
	}
	if len(rails) < 2 || !s.Bandwidth {
		return
	}
	together := load{memory: memory, sends: s.directions()[0], sizes: s.sizes(defaultSize), allRails: true}
	s.measure(ctx, rails, together)
	if slow := lists.Map(s.Slowdowns(memory), func(d pairrun.Slowdown) int { return d.Together.Size }); len(slow) > 0 && !s.stopped() {
		together.sizes, together.repeats = slices.Compact(slices.Sorted(slices.Values(slow))), true
		s.measure(ctx, rails, together)
	}
	if !s.stopped() {
		each(ctx, rails, s.askStateAfter)
	}
}
