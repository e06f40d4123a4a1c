package pairtest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"fabricprobe/internal/lists"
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
	// quickReachTimeout takes 0.12 s. A slow path that it fails gets another try.
	quickReachTimeout = 12
)

// reachAll tries every path at the same time. A probe that goes unanswered raises a port's error counters, so
// a port that a job is using is tried against its likeliest partner, and against the rest only if that fails.
func (s *session) reachAll(ctx context.Context) {
	if !s.stopped() {
		s.progressf("reach test")
		spare := s.acrossBusyPorts()
		s.reachEach(ctx, lists.Filter(s.Trials, func(t *trial) bool { return !slices.Contains(spare, t) }))
		needed := lists.Filter(spare, func(t *trial) bool { return !s.reachesAny(t, local) || !s.reachesAny(t, remote) })
		s.reachEach(ctx, needed)
		s.retryReach(ctx)
		s.Trials = slices.DeleteFunc(s.Trials, func(t *trial) bool { return slices.Contains(spare, t) && !slices.Contains(needed, t) })
		s.SparedBusy = len(needed) < len(spare)
	}
}

func (s *session) reachEach(ctx context.Context, trials []*trial) {
	each(ctx, trials, s.reach)
	for _, t := range trials {
		if len(trials) > 1 && t.Failure.Of(facts.FaultNoMemory) { // Memory that many lanes exhaust may do for one.
			t.Failure = nil
			s.reach(ctx, t)
		}
	}
}

// sharing returns the trials that have the same port at one end.
func (s *session) sharing(t *trial, at int) []*trial {
	return lists.Filter(s.Trials, func(other *trial) bool { return slices.Contains(new(s.Keys(other))[:], s.Keys(t)[at]) })
}

func (s *session) reachesAny(t *trial, at int) bool {
	return slices.ContainsFunc(s.sharing(t, at), func(other *trial) bool { return other.Reached })
}

// acrossBusyPorts returns the trials with a busy port that are the likeliest of neither of their ports.
func (s *session) acrossBusyPorts() []*trial {
	likeliest := func(t *trial, at int) bool {
		return t == slices.MaxFunc(s.sharing(t, at), func(a, b *trial) int { return slices.Compare(railScore(a), railScore(b)) })
	}
	return lists.Filter(s.Trials, func(t *trial) bool {
		return (t.Busy(local) || t.Busy(remote)) && !likeliest(t, local) && !likeliest(t, remote)
	})
}

// setRoutedAside takes out the InfiniBand ports whose only partners are in another subnet, and that reach none of them by LID.
func (s *session) setRoutedAside() {
	const why = "the far end is in another InfiniBand subnet, and tests across a router are not supported"
	routed := func(t *trial, at int) bool {
		return !slices.ContainsFunc(s.sharing(t, at), func(other *trial) bool {
			return !other.Unreachable() || !other.Sides[at].IsInfiniBand() || other.Obstacle.Kind != 0 || sameSubnet(&other.Path)
		})
	}
	var aside []*trial
	for _, t := range s.Trials {
		for at, side := range t.Sides {
			if routed(t, at) {
				side.End.Unsupported[side.Name()], aside = why, append(aside, t)
			}
		}
	}
	s.Trials = slices.DeleteFunc(s.Trials, func(t *trial) bool { return slices.Contains(aside, t) })
}

// reach sends a small write and then a full packet each way, and has the receiver confirm them.
func (s *session) reach(ctx context.Context, t *trial) {
	if t.Obstacle.Kind != 0 || s.stopped() {
		return
	}
	c := &connection{
		session: s, trial: t, step: pairrun.StepConnect, memory: probe.HostMemory, sends: [2]bool{true, true}, timeout: reachTimeout,
		spec: wire.OpenRequest{Layout: wire.Layout{MaxSize: t.MTU, Slots: 1}, QPs: 1, Depth: 1},
	}
	if s.hurries(t) {
		c.timeout = quickReachTimeout
	}
	err := c.open(ctx)
	if err == nil {
		err = c.exchange(ctx, pairrun.StepSmallWrite, smallWrite)
		failure, failed := errors.AsType[*pairrun.Failure](err)
		t.Reached = err == nil || failed && failure.Damage != nil
	}
	if err == nil {
		err = c.exchange(ctx, pairrun.StepFullWrite, t.MTU)
		t.Carries = err == nil
	}
	c.finish(ctx, err)
}

// hurries reports whether a path gets little time to answer. Software may be that late with nothing wrong.
func (s *session) hurries(t *trial) bool { return s.Quick && !t.Retried && !t.Software() }

func (c *connection) exchange(ctx context.Context, step pairrun.Step, size int) error {
	c.step = step
	return c.atSenders(ctx, size, func(ctx context.Context, at int) error {
		run := wire.Run{Size: size, Seed: c.newSeed(), StallLimit: min(reachStallLimit, c.options.StallLimit)}
		if c.hurries(c.trial) {
			run.StallLimit = wire.MinStallLimit
		}
		if err := c.single(ctx, at, run); err != nil {
			return err
		}
		return c.verify(ctx, 1-at, run, 1)
	})
}

// narrowDown runs the tests that tell the causes of a failed reach test apart: our own addressing, or smaller packets.
func (s *session) narrowDown(ctx context.Context, t *trial) {
	const smallestMTU = 256
	own := &trial{Path: newPath(t.Sides[local].Port, t.Sides[remote].Port, pairrun.Addressing{MTU: t.MTU})}
	if !t.Reached && own.Path != t.Path {
		s.reach(ctx, own)
		if own.Reached {
			t.Alternative = &own.Path
		}
	}
	var smaller []*trial
	for path := t.Path; t.Reached && !t.Carries && t.Failure.PathDied() && !s.Quick && path.MTU/2 >= smallestMTU; {
		path.MTU /= 2
		smaller = append(smaller, &trial{Path: path})
	}
	each(ctx, smaller, s.reach)
	if largest, found := lists.Find(smaller, func(other *trial) bool { return other.Carries }); found {
		t.LargestWrite = largest.MTU
	}
}

// railScore says how likely two ports are to be one rail. What really connects counts first, and names last.
func railScore(t *trial) []int {
	from, to := t.Sides[local], t.Sides[remote]
	return scores(t.Reached, !t.Loopback(), t.Carries, sameSubnet(&t.Path), from.RateGbps == to.RateGbps,
		from.Position() == to.Position(), from.Name() == to.Name())
}

// matching gives each port its rail.
type matching struct {
	*pairrun.Run
	// working are the trials that reached another port, the best score first.
	working []*trial
	taken   map[pairrun.PortKey]*trial
}

func (m *matching) free(t *trial, at int) bool { return m.taken[m.Keys(t)[at]] == nil }

func (m *matching) take(t *trial) {
	t.IsRail, m.taken[m.Keys(t)[local]], m.taken[m.Keys(t)[remote]] = true, t, t
}

// matchRails marks the trials to measure, so that every wanted port is in one. A port that reaches
// nothing gets its likeliest partner, and so a finding. An end whose ports are not wanted only offers them.
func (s *session) matchRails() {
	ranked := slices.SortedStableFunc(slices.Values(s.Trials), func(a, b *trial) int { return slices.Compare(railScore(b), railScore(a)) })
	m := &matching{&s.Run, lists.Filter(ranked, func(t *trial) bool { return t.Reached && !t.Loopback() }), map[pairrun.PortKey]*trial{}}
	for _, t := range m.working {
		if m.free(t, local) && m.free(t, remote) {
			m.take(t)
		}
	}
	for _, t := range m.working {
		if !s.Self && m.free(t, local) {
			m.reroute(s.Keys(t)[local], map[pairrun.PortKey]bool{})
		}
	}
	// A port that is left over, and works, shares a partner. The dead then take theirs from among
	// the left-over ports first, since those are the ones that they were meant for.
	matched := maps.Clone(m.taken)
	leftOver := func(t *trial) bool { return matched[s.Keys(t)[local]] == nil && matched[s.Keys(t)[remote]] == nil }
	needed := func(t *trial) bool {
		return s.Wanted(local) && m.free(t, local) || s.Wanted(remote) && m.free(t, remote)
	}
	for _, fits := range []func(*trial) bool{func(t *trial) bool { return t.Reached }, leftOver, needed} {
		for _, t := range ranked {
			if needed(t) && fits(t) {
				t.SharesPort = t.Reached && !leftOver(t)
				t.ReachesOthers = [2]bool{m.works(s.Keys(t)[local]), m.works(s.Keys(t)[remote])}
				m.take(t)
			}
		}
	}
	s.Matched = true
}

// works reports whether a port reaches any port but itself.
func (m *matching) works(port pairrun.PortKey) bool {
	return slices.ContainsFunc(m.working, func(t *trial) bool { return m.Keys(t)[local] == port || m.Keys(t)[remote] == port })
}

// reroute finds a local port a partner by moving others to second choices, if that leaves none without.
func (m *matching) reroute(from pairrun.PortKey, visited map[pairrun.PortKey]bool) bool {
	for _, t := range m.working {
		ports := m.Keys(t)
		if ports[local] != from || visited[ports[remote]] {
			continue
		}
		visited[ports[remote]] = true
		if rival := m.taken[ports[remote]]; rival == nil || m.reroute(m.Keys(rival)[local], visited) {
			if rival != nil {
				rival.IsRail = false
			}
			m.take(t)
			return true
		}
	}
	return false
}
