// Package pair measures and diagnoses the RDMA fabric between two nodes, or between one node's NICs.
//
// Verbs calls run in workers, which are the calling program started again. Importing the package is
// all that this takes.
package pair

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/remote/wire"
)

// session is one run of the pair test.
type session struct {
	options    Options
	stallLimit time.Duration
	ends       [2]*end
	// self is set when both ends are one node.
	self     bool
	job      *job
	lastLane atomic.Int64

	trials []*trial
	// matched is set once the reach test is over and the rails are known.
	matched bool
	// cutShort is why the session ended early: a lost peer, a signal or the deadline.
	cutShort error
	// doing is the present step, and loading the rail that was last put under load.
	doing   string
	loading *trial
}

// Run tests the fabric between this node and the peer. Whatever is wrong with the fabric or the far
// end is a finding, and a run that ctx cuts short reports what it has. An error means that no test could start.
func Run(ctx context.Context, far Peer, options Options) (*probe.Report, error) {
	if err := far.check(); err != nil {
		return nil, err
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	s := &session{options: options, stallLimit: nic.StallLimit(ctx)}
	if err := s.readJob(ctx); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	here := pairtest.NewLocalEnd(ctx, s.stallLimit)
	defer here.Close()

	var there wire.End
	if !far.Self {
		// This node is checked first, so that a caller without RDMA troubles nobody.
		if inventory, err := wire.Survey.Ask(ctx, here, wire.Nothing{}); err == nil && inventory.Usable() != nil {
			return nil, inventory.Usable()
		}
		client, err := far.connect(ctx, s.stallLimit)
		if err != nil {
			return nil, err
		}
		defer client.Close()
		go func() { // Local loops stop as soon as the peer is lost.
			<-client.Lost()
			stop(client.Err())
		}()
		there = client
	}
	if err := s.prepare(ctx, here, there); err != nil {
		return nil, err
	}
	s.cutShort = s.test(ctx)
	return s.report(), nil
}

func (s *session) progressf(format string, args ...any) {
	s.doing = fmt.Sprintf(format, args...)
	if s.options.Progress != nil {
		s.options.Progress(s.doing)
	}
}

// prepare learns both ends and picks their ports. With no far end, this node is both.
func (s *session) prepare(ctx context.Context, here, there wire.End) error {
	s.progressf("reading both nodes")
	group, groupCtx := errgroup.WithContext(ctx)
	for at, with := range []wire.End{here, there} {
		if with != nil {
			group.Go(func() (err error) {
				s.ends[at], err = meet(groupCtx, with)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		if _, lost := errors.AsType[*wire.LostError](err); lost {
			return fmt.Errorf("the far end was lost before the test began: %w", err)
		}
		return err
	}
	if there == nil {
		s.ends[remote] = new(*s.ends[local])
	}
	s.self = sameNode(s.ends[local], s.ends[remote])
	return s.choose(ctx)
}

func (s *session) choose(ctx context.Context) error {
	o := s.options
	if err := s.ends[local].choosePorts("--device", o.Devices, o.Port, o.Fabric); err != nil {
		return err
	}
	if err := s.ends[remote].choosePorts("--remote-device", o.RemoteDevices, 0, o.Fabric); err != nil {
		return err
	}
	if err := s.applyJob(ctx); err != nil {
		return err
	}
	s.trials = candidates(s.ends, s.self, s.addressing)
	for at, e := range s.ends {
		if !s.wanted(at) && !s.offersPartners(at) {
			if err := e.widen(); err != nil {
				return err
			}
			s.trials = candidates(s.ends, s.self, s.addressing)
		}
	}
	return s.checkAgainstHardware()
}

// wanted reports whether each port of that end is to be tested. If only the other end's were named, they are just on offer.
func (s *session) wanted(at int) bool { return s.ends[at].named || !s.ends[1-at].named }

// offersPartners reports whether each of the other end's ports has one of its own rate here.
func (s *session) offersPartners(at int) bool {
	for _, p := range s.ends[1-at].ports {
		if len(lists.Filter(s.trials, func(t *trial) bool { return t.sides[1-at].port == p && t.sides[at].RateGbps == p.RateGbps })) == 0 {
			return false
		}
	}
	return true
}
