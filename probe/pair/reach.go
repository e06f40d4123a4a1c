package pair

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	smallWrite = 8
	// reachTimeout makes a dead path give its status in about 2 s, and reachStallLimit is for one that gives none.
	reachTimeout    = 16
	reachStallLimit = 5 * time.Second
	// reachAtOnce keeps within the lanes that an end allows, even when both ends are this node.
	reachAtOnce = wire.MaxLanes / 4
)

// reachAll tries every path at the same time.
func (s *session) reachAll(ctx context.Context, trials []*trial) error {
	if err := each(ctx, trials, s.reach); err != nil {
		return err
	}
	// Memory that many lanes exhaust may do for one.
	for _, t := range trials {
		if len(trials) > 1 && t.failure != nil && t.failure.fault != nil && t.failure.fault.Kind == facts.FaultNoMemory {
			t.failure = nil
			if err := s.reach(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func each(ctx context.Context, trials []*trial, do func(context.Context, *trial) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(reachAtOnce)
	for _, t := range trials {
		group.Go(func() error { return do(ctx, t) })
	}
	return group.Wait()
}

// reach sends a small write and then a full packet each way, and has the receiver confirm them.
func (s *session) reach(ctx context.Context, t *trial) error {
	if t.obstacle != "" {
		return nil
	}
	c := &connection{
		trial: t, step: stepConnect, memory: probe.HostMemory, sends: [2]bool{true, true}, timeout: s.qpTimeout(reachTimeout),
		spec: wire.OpenRequest{Layout: wire.Layout{MaxSize: t.mtu, Slots: 1}, QPs: 1, Depth: 1},
	}
	err := s.open(ctx, c)
	if err == nil {
		c.step = stepSmallWrite
		err = s.exchange(ctx, c, smallWrite)
		failed, _ := errors.AsType[*failure](err)
		t.reached = err == nil || failed != nil && failed.damage != nil
	}
	if err == nil {
		c.step = stepFullWrite
		err = s.exchange(ctx, c, t.mtu)
		t.carries = err == nil
	}
	return c.settle(ctx, err)
}

func (s *session) exchange(ctx context.Context, c *connection, size int) error {
	return c.atBoth(ctx, size, func(ctx context.Context, at int) error {
		run := wire.Run{Size: size, Count: 1, Duration: wire.MaxDuration, StallLimit: min(reachStallLimit, s.stallLimit), Seed: s.newSeed()}
		one := pairrun.Loop{Threads: 1, Window: 1, PostList: 1, CQMod: 1}
		if _, err := wire.Write.Ask(ctx, c.end(at), wire.WriteRequest{Lane: c.lanes[at], Run: run, Loop: one}); err != nil {
			return err
		}
		return c.verify(ctx, at, size, 1, run.Seed)
	})
}

func (s *session) qpTimeout(byDefault int) int {
	if s.options.QPTimeout != nil {
		return *s.options.QPTimeout
	}
	return byDefault
}

// narrowDown runs the tests that tell the causes of a failed reach test apart.
func (s *session) narrowDown(ctx context.Context, t *trial) error {
	switch {
	case !t.reached:
		return s.tryOwnAddressing(ctx, t)
	case !t.carries && t.failure != nil && t.failure.pathDied():
		return s.findLargestWrite(ctx, t)
	default:
		return nil
	}
}

func (s *session) tryOwnAddressing(ctx context.Context, t *trial) error {
	other := &trial{path: newPath(t.sides[local].port, t.sides[remote].port, addressing{mtu: t.mtu})}
	if other.path == t.path {
		return nil
	}
	err := s.reach(ctx, other)
	if other.reached {
		t.alternative = &other.path
	}
	return err
}

func (s *session) findLargestWrite(ctx context.Context, t *trial) error {
	const smallestMTU = 256
	var smaller []*trial
	for mtu := smallestMTU; mtu < t.mtu; mtu *= 2 {
		other := &trial{path: t.path}
		other.mtu = mtu
		smaller = append(smaller, other)
	}
	err := each(ctx, smaller, s.reach)
	for _, other := range smaller {
		if other.carries {
			t.largestWrite = other.mtu
		}
	}
	return err
}

// pathDied reports whether packets stopped getting through, as opposed to an end refusing something.
func (f *failure) pathDied() bool {
	const retriesExhausted = 12
	return f.fault != nil && (f.fault.Kind == facts.FaultStalled || f.fault.Kind == facts.FaultNoRoute || f.fault.Status == retriesExhausted)
}
