package pair

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/remote/wire"
)

// test runs every step, leaving the results in the trials. It returns why it stopped early, if it did.
func (s *session) test(ctx context.Context) error {
	if err := s.askUsage(ctx); err != nil { // First, since our own QPs would look like a job's.
		return err
	}
	s.progressf("reach test")
	if err := s.reachAll(ctx, s.trials); err != nil {
		return err
	}
	matchRails(s.trials, s.self, [2]bool{s.wanted(local), s.wanted(remote)})
	s.matched = true
	rails := railsOf(s.trials)
	if err := each(ctx, rails, s.narrowDown); err != nil {
		return err
	}
	rails = lists.Filter(rails, s.mayLoad)
	for _, t := range rails {
		if err := s.testRail(ctx, t); err != nil {
			return err
		}
	}
	// A rail that loses packets has its cause, and each more run would only wait out more time-outs.
	sound := lists.Filter(rails, func(t *trial) bool { return !t.lossy() })
	for _, t := range sound {
		if err := s.repeatSlow(ctx, t, rails); err != nil {
			return err
		}
	}
	return s.testAllRails(ctx, sound)
}

func (s *session) mayLoad(t *trial) bool {
	return t.carries && t.failure == nil && s.loads() && !s.spares(t)
}

func (s *session) loads() bool { return s.options.runs(Bandwidth) || s.options.runs(Latency) }

// spares reports whether the rail is left alone for a job's sake.
func (s *session) spares(t *trial) bool { return !s.options.Force && (t.busy(local) || t.busy(remote)) }

func (s *session) askUsage(ctx context.Context) error {
	if s.options.Force || !s.loads() {
		return nil
	}
	// Each port is asked through the first trial that has it.
	first := func(t *trial, at int) *trial {
		return s.trials[slices.IndexFunc(s.trials, func(other *trial) bool { return other.sides[at].port == t.sides[at].port })]
	}
	err := each(ctx, s.trials, func(ctx context.Context, t *trial) error {
		return askBoth(t, func(at int, p port) (err error) {
			if first(t, at) == t {
				t.usage[at], err = wire.Usage.Ask(ctx, p.end, p.request())
			}
			return err
		})
	})
	for _, t := range s.trials {
		t.usage = [2]rdma.Usage{first(t, local).usage[local], first(t, remote).usage[remote]}
	}
	return err
}

// askBoth asks something of both ports that the test can do without, so a fault is passed over, unless it cost a worker.
func askBoth(t *trial, ask func(at int, p port) error) error {
	c := &connection{trial: t, step: stepCounters}
	err := c.atEach(func(at int) error { return ask(at, t.sides[at].port) })
	f, failed := errors.AsType[*failure](err)
	if !failed {
		return err
	}
	if t.carries && t.gpuFailure == nil && (f.fault.Kind == facts.FaultStuck || f.fault.Kind == facts.FaultCrashed) {
		t.fail(f, probe.HostMemory)
	}
	return nil
}

func askState(ctx context.Context, t *trial, into *[2]pairrun.PortState) error {
	return askBoth(t, func(at int, p port) (err error) {
		if into[at], err = wire.State.Ask(ctx, p.end, p.request()); into == &t.after {
			t.events[at] = lists.AddNew(t.events[at], into[at].Events...)
		}
		return err
	})
}

func (s *session) memories() []probe.Memory {
	if s.options.Memory != "" {
		return []probe.Memory{s.options.Memory}
	}
	return []probe.Memory{probe.HostMemory, probe.GPUMemory}
}

func (s *session) testRail(ctx context.Context, t *trial) error {
	s.loading = t
	if err := askState(ctx, t, &t.before); err != nil {
		return err
	}
	s.chooseGPUs(t)
	for _, memory := range s.memories() {
		for _, sends := range s.options.directions() {
			if s.options.runs(Bandwidth) && !t.broken(memory) {
				if err := s.measure(ctx, []*trial{t}, load{memory: memory, sends: sends, sizes: s.options.sizes(defaultSize)}); err != nil {
					return err
				}
			}
		}
		if s.options.runs(Latency) && !t.broken(memory) {
			if err := s.measureLatency(ctx, t, memory); err != nil {
				return err
			}
		}
	}
	t.finished = true
	return askState(ctx, t, &t.after)
}

// repeatSlow measures again whatever looks slow, and keeps the better of the two readings.
func (s *session) repeatSlow(ctx context.Context, t *trial, rails []*trial) error {
	for _, first := range t.headlines(false) {
		if first.other != nil || t.broken(first.memory) || !s.passMark(t, first, rails).misses(first.gbps()) {
			continue
		}
		again := load{memory: first.memory, sizes: []int{first.size}, sends: [2]bool{first.duplex, first.duplex}}
		again.sends[first.sender] = true
		if err := s.repeat(ctx, []*trial{t}, again); err != nil {
			return err
		}
	}
	return nil
}

// repeat runs a load again, and folds its readings into their earlier twins.
func (s *session) repeat(ctx context.Context, trials []*trial, again load) error {
	earlier := make([]int, len(trials))
	for i, t := range trials {
		earlier[i] = len(t.readings)
	}
	err := s.measure(ctx, trials, again)
	for i, t := range trials {
		for _, second := range t.readings[earlier[i]:] {
			for _, first := range t.readings[:earlier[i]] {
				if first.like(second) && first.allRails == second.allRails {
					worse := min(first.gbps(), second.gbps())
					if second.gbps() > first.gbps() {
						*first = *second
					}
					first.other = &worse
				}
			}
		}
		t.readings = t.readings[:earlier[i]]
		err = cmp.Or(err, askState(ctx, t, &t.after))
	}
	return err
}

// testAllRails loads every rail at once, which shows what they share.
func (s *session) testAllRails(ctx context.Context, rails []*trial) error {
	for _, memory := range s.memories() {
		working := lists.Filter(rails, func(t *trial) bool { return !t.spare && !t.broken(memory) })
		if len(working) < 2 || !s.options.runs(Bandwidth) {
			continue
		}
		together := load{memory: memory, sends: s.options.directions()[0], sizes: s.options.sizes(defaultSize), allRails: true}
		err := s.measure(ctx, working, together)
		if crowded := s.crowded(working, memory); err == nil && len(crowded) > 0 {
			together.sizes = nil
			for _, c := range crowded {
				together.sizes = append(together.sizes, c.together.size)
			}
			together.sizes = slices.Compact(slices.Sorted(slices.Values(together.sizes)))
			err = s.repeat(ctx, working, together)
		}
		if err == nil {
			err = each(ctx, working, func(ctx context.Context, t *trial) error { return askState(ctx, t, &t.after) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
