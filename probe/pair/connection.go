package pair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

// connection is a lane at each end of a trial's path.
type connection struct {
	trial  *trial
	step   step
	memory probe.Memory
	// spec is the same at both ends, but for what lane fills in.
	spec    wire.OpenRequest
	sends   [2]bool
	shares  [2]wire.Share
	timeout int

	lanes  [2]wire.Lane
	opened [2]wire.OpenReply
}

func (c *connection) end(at int) *end { return c.trial.sides[at].end }

func (c *connection) lane(at int) wire.OpenRequest {
	request, side := c.spec, c.trial.sides[at]
	request.Lane, request.Port, request.PKeyIndex, request.CPUs = c.lanes[at], side.Number, side.pkeyIndex, c.shares[at]
	request.Sends, request.Receives = c.sends[at], c.sends[1-at]
	if c.memory == probe.GPUMemory {
		request.GPU = c.trial.gpus[at].Address
	}
	return request
}

// blame turns an end's fault into a failure of this connection. Any other error ends the session.
func (c *connection) blame(at, size int, err error) error {
	if _, lost := errors.AsType[*wire.LostError](err); lost {
		return err
	}
	if fault, ok := errors.AsType[*facts.Fault](err); ok {
		return &failure{step: c.step, at: at, size: size, fault: fault}
	}
	return err
}

// atBoth does a step at both ends at once. After the first error it stops waiting for the other end.
func (c *connection) atBoth(ctx context.Context, size int, do func(ctx context.Context, at int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for at := range c.lanes {
		group.Go(func() error { return c.blame(at, size, do(ctx, at)) })
	}
	return group.Wait()
}

// atEach is like atBoth, but waits for both, so that nothing is left half made.
func (c *connection) atEach(do func(at int) error) error {
	var errs [2]error
	var group sync.WaitGroup
	for at := range c.lanes {
		group.Go(func() { errs[at] = c.blame(at, c.spec.MaxSize, do(at)) })
	}
	group.Wait()
	return cmp.Or(errs[local], errs[remote])
}

// open makes and connects the lanes. They must be closed, even after an error.
func (s *session) open(ctx context.Context, c *connection) error {
	for at, side := range c.trial.sides {
		c.lanes[at] = wire.Lane{Device: side.device.Name, ID: int(s.lastLane.Add(1))}
	}
	err := c.atEach(func(at int) (err error) {
		c.opened[at], err = wire.Open.Ask(ctx, c.end(at), c.lane(at))
		if err == nil && c.memory == probe.GPUMemory && c.opened[at].Registration == "" {
			return facts.Faultf(facts.FaultRefused, "it gave host memory where GPU memory was asked for")
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.atEach(func(at int) error {
		t, far := c.trial, c.trial.sides[1-at]
		request := wire.ConnectRequest{
			Lane: c.lanes[at], Peer: c.opened[1-at].Endpoint, LID: uint16(far.LID), GIDIndex: t.sides[at].gid.Index,
			TrafficClass: t.trafficClass, SL: t.sl, MTU: t.mtu, Timeout: c.timeout,
		}
		if t.global {
			request.GID = far.gid.Address
		}
		_, err := wire.Connect.Ask(ctx, c.end(at), request)
		return err
	})
}

// close also stops whatever still runs on the lanes.
func (c *connection) close(ctx context.Context) error {
	return c.atEach(func(at int) error {
		if c.lanes[at].ID == 0 {
			return nil
		}
		_, err := wire.Close.Ask(ctx, c.end(at), c.lanes[at])
		return err
	})
}

// openToFit opens the connection, and asks for less each time that an end is short of memory.
// smallest is the size below which the test would not be what the user asked for.
func (s *session) openToFit(ctx context.Context, c *connection, smallest int) error {
	for wanted := c.spec; ; {
		err := s.open(ctx, c)
		short, ok := errors.AsType[*failure](err)
		if !ok || short.fault.Kind != facts.FaultNoMemory {
			if err == nil && (c.spec.MaxSize < wanted.MaxSize || c.spec.Depth < wanted.Depth) {
				c.trial.shrunk = fmt.Sprintf("Writes of at most %s, %d at a time, were all that fitted the memory that could be locked",
					prose.Bytes(int64(c.spec.MaxSize)), c.spec.Depth)
			}
			return err
		}
		if !s.shrink(c, short, smallest) {
			return err
		}
		if err := c.close(ctx); err != nil {
			return err
		}
	}
}

// shrink gives up first what costs least: each QP's own slot, then a deep queue or a large size, whichever was refused.
func (s *session) shrink(c *connection, short *failure, smallest int) bool {
	const shallowest = 16
	canShallow := s.options.TxDepth == 0 && c.spec.Depth/2 >= max(shallowest, s.options.PostList)
	switch {
	case c.spec.Slots > 1:
		c.spec.Slots = 1
	case canShallow && short.fault.Call != "ibv_reg_mr" && short.fault.Call != "":
		c.spec.Depth /= 2
	case c.spec.MaxSize/2 >= smallest:
		c.spec.MaxSize /= 2
	default:
		return false
	}
	return true
}

// newSeed returns the seed of a payload, or 0 if payloads are not checked.
func (s *session) newSeed() uint64 {
	if s.options.SkipVerify {
		return 0
	}
	return rand.Uint64() | 1
}

// verify has the receiver check what a write from sender should have left.
func (c *connection) verify(ctx context.Context, sender, size, cells int, seed uint64) error {
	if seed == 0 {
		return nil
	}
	at := 1 - sender
	damage, err := wire.Check.Ask(ctx, c.end(at), wire.CheckRequest{Lane: c.lanes[at], Size: size, Cells: cells, Seed: seed})
	if err != nil {
		return c.blame(at, size, err)
	}
	return c.damaged(at, size, damage)
}

func (c *connection) damaged(at, size int, damage pairrun.Damage) error {
	if damage.Wrong == 0 {
		return nil
	}
	return &failure{step: c.step, at: at, size: size, damage: &damage}
}

// settle closes the connection and records a failure on its trial. It returns only what ends the session.
func (c *connection) settle(ctx context.Context, err error) error {
	closeErr := c.close(ctx)
	if _, onlyFailed := errors.AsType[*failure](closeErr); closeErr != nil && !onlyFailed {
		return closeErr // A peer that is gone explains any failed write.
	}
	err = cmp.Or(err, closeErr)
	if failed, ok := errors.AsType[*failure](err); ok {
		c.trial.fail(failed, c.memory)
		return nil
	}
	return err
}
