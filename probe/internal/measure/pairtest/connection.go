package pairtest

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

// lastLane numbers the lanes of all tests, since several may share an end.
var lastLane atomic.Int64

// connection is a lane at each end of a trial's path.
type connection struct {
	*session
	trial  *trial
	step   pairrun.Step
	memory probe.Memory
	// spec is the same at both ends, but for what open fills in.
	spec  wire.OpenRequest
	sends [2]bool
	// shares are the CPUs of the loops that post at each end, and receiverShares of those that take sends.
	shares, receiverShares [2]wire.Share
	// labels are the flow labels of each end's QPs, where the test picks them.
	labels [2][]int
	// vets has open try the QPs, and take others if they are on a bad route. partial keeps the figure of a run that fails.
	vets, partial bool
	// timeout is the QPs', where it is not loadTimeout. The user's own comes first.
	timeout int

	lanes  [2]wire.Lane
	opened [2]wire.OpenReply
	// In a bandwidth test, tuned has each sender's settings, and err is why the connection has dropped out.
	tuned [2]wire.TuneReply
	seeds [2]uint64
	err   error
}

// asFailure turns an end's fault into a failure of this connection, and leaves any other error as it is.
func (c *connection) asFailure(at, size int, err error) error {
	if fault, ok := errors.AsType[*facts.Fault](err); ok && !wire.IsLost(err) {
		return &pairrun.Failure{Step: c.step, At: at, Size: size, Fault: fault}
	}
	return err
}

// driver returns the end that posts the work, for data that leaves the end at.
func (c *connection) driver(at int) int {
	if c.spec.Op == probe.OpRead {
		return 1 - at
	}
	return at
}

// atSenders does a step for each end that data leaves, at once. After the first error it stops waiting for the other end.
func (c *connection) atSenders(ctx context.Context, size int, do func(ctx context.Context, at int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for at, sends := range c.sends {
		if sends {
			group.Go(func() error { return c.asFailure(c.driver(at), size, do(ctx, at)) })
		}
	}
	return group.Wait()
}

// atEach does a step at both ends, and waits for both, so that nothing is left half made.
func (c *connection) atEach(do func(at int) error) error {
	var errs [2]error
	var group sync.WaitGroup
	for at := range errs {
		group.Go(func() { errs[at] = c.asFailure(at, c.spec.MaxSize, do(at)) })
	}
	group.Wait()
	return cmp.Or(errs[:]...)
}

// open makes and connects the lanes. They must be closed, even after an error. Where some routes are
// known to be bad it keeps off them, so that the rest of the link is still measured.
func (c *connection) open(ctx context.Context) error {
	const triesAmongBadRoutes, triesOtherwise = 12, 3
	tries := triesOtherwise
	if routes := c.trial.Routes; routes.Faulty() && c.step != pairrun.StepRoutes {
		c.labels, c.vets, tries = routes.GoodLabels, true, triesAmongBadRoutes
	}
	for {
		err := c.connect(ctx)
		if err != nil || !c.vets {
			return err
		}
		err, tries = c.tryOnce(ctx, smallWrite, wire.MinStallLimit), tries-1
		if failure, _ := errors.AsType[*pairrun.Failure](err); !failure.PathDied() || tries == 0 {
			return err
		}
		if err := c.close(ctx); err != nil {
			return err
		}
	}
}

// tryOnce moves one message on each QP, and checks no payload.
func (c *connection) tryOnce(ctx context.Context, size int, patience time.Duration) error {
	return c.atSenders(ctx, size, func(ctx context.Context, at int) error {
		return c.single(ctx, at, wire.Run{Size: min(size, c.spec.MaxSize), StallLimit: patience})
	})
}

func (c *connection) single(ctx context.Context, at int, run wire.Run) error {
	run.Count, run.Duration, at = 1, wire.MaxDuration, c.driver(at)
	one := pairrun.Loop{Threads: 1, Window: 1, PostList: 1, CQMod: 1}
	_, err := wire.Write.Ask(ctx, c.peers[at], wire.WriteRequest{Lane: c.lanes[at], Run: run, Loop: one})
	return err
}

func (c *connection) connect(ctx context.Context) error {
	t := c.trial
	for at, side := range t.Sides {
		c.lanes[at] = wire.Lane{Device: side.Device.Name, ID: int(lastLane.Add(1))}
	}
	err := c.atEach(func(at int) (err error) {
		request := c.spec
		request.Lane, request.Port, request.PKeyIndex = c.lanes[at], t.Sides[at].Number, t.Sides[at].PKeyIndex
		request.Sends, request.Receives, request.CPUs, request.ReceiverCPUs = c.sends[at], c.sends[1-at], c.shares[at], c.receiverShares[at]
		if c.memory == probe.GPUMemory {
			request.GPU, request.ReleaseGPU = t.GPUs[at].Address, exclusive(t, at, t.GPUs[at])
		}
		c.opened[at], err = wire.Open.Ask(ctx, c.peers[at], request)
		if err == nil && c.memory == probe.GPUMemory && c.opened[at].Registration == "" {
			return facts.Faultf(facts.FaultRefused, "it gave host memory where GPU memory was asked for")
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.atEach(func(at int) error {
		request := wire.ConnectRequest{
			Lane: c.lanes[at], Peer: c.opened[1-at].Endpoint, LID: uint16(t.Sides[1-at].LID), GIDIndex: t.Sides[at].GID.Index,
			TrafficClass: t.TrafficClass, SL: t.SL, MTU: t.MTU, Timeout: *cmp.Or(c.QPTimeout, new(cmp.Or(c.timeout, loadTimeout))),
		}
		if t.Global {
			request.GID, request.FlowLabels = t.Sides[1-at].GID.Address, c.labels[at]
		}
		_, err := wire.Connect.Ask(ctx, c.peers[at], request)
		return err
	})
}

// close also stops whatever still runs on the lanes.
func (c *connection) close(ctx context.Context) error {
	return c.atEach(func(at int) error {
		_, err := wire.Close.Ask(ctx, c.peers[at], c.lanes[at])
		return err
	})
}

// openToFit opens the connection, asks for less each time that an end is short of memory, and records what it got.
func (c *connection) openToFit(ctx context.Context) error {
	wanted := c.spec
	for err := c.open(ctx); err != nil; err = c.open(ctx) {
		if short, _ := errors.AsType[*pairrun.Failure](err); !short.Of(facts.FaultNoMemory) || !c.shrink(short.Fault.Call) {
			return err
		}
		if err := c.close(ctx); err != nil {
			return err
		}
	}
	if c.spec.MaxSize < wanted.MaxSize || c.spec.Depth < wanted.Depth {
		c.trial.ShrunkSize, c.trial.ShrunkDepth = c.spec.MaxSize, c.spec.Depth
	}
	for at, opened := range c.opened {
		if opened.MemoryNode >= 0 {
			c.trial.MemoryNode[at] = new(opened.MemoryNode)
		}
		c.trial.Registration[at] = cmp.Or(opened.Registration, c.trial.Registration[at])
	}
	return nil
}

// shrink gives up first what costs least: each QP's own slot, then a deep queue or a large size, whichever was refused.
// What the user asked for stays.
func (c *connection) shrink(refusedCall string) bool {
	const shallowest, smallest = 16, 4 << 10
	switch {
	case c.spec.Slots > 1:
		c.spec.Slots = 1
	case c.TxDepth == 0 && c.spec.Depth/2 >= max(shallowest, c.PostList) && refusedCall != "ibv_reg_mr" && refusedCall != "":
		c.spec.Depth /= 2
	case c.spec.MaxSize/2 >= cmp.Or(c.Size, smallest):
		c.spec.MaxSize /= 2
	default:
		return false
	}
	return true
}

// newSeed returns the seed of a payload, or 0 if payloads are not checked.
func (s *session) newSeed() uint64 {
	if s.SkipVerify {
		return 0
	}
	return rand.Uint64() | 1
}

// verify has the receiver check what a run should have left there.
func (c *connection) verify(ctx context.Context, at int, run wire.Run, cells int) error {
	if run.Seed == 0 {
		return nil
	}
	damage, err := wire.Check.Ask(ctx, c.peers[at], wire.CheckRequest{Lane: c.lanes[at], Size: run.Size, Cells: cells, Seed: run.Seed})
	return cmp.Or(c.asFailure(at, run.Size, err), c.damaged(at, run.Size, damage))
}

func (c *connection) damaged(at, size int, damage pairrun.Damage) error {
	if damage.Wrong == 0 {
		return nil
	}
	return &pairrun.Failure{Step: c.step, At: at, Size: size, Damage: &damage}
}

func (c *connection) notePinning(at int, pinning pairrun.Pinning) {
	all := &c.trial.Pinning[at]
	all.CPUs, all.Far, all.Unpinned = all.CPUs.Union(pinning.CPUs), all.Far || pinning.Far, cmp.Or(all.Unpinned, pinning.Unpinned)
}

// finish closes the connection, and records the failure that ended it, if any.
func (c *connection) finish(ctx context.Context, err error) {
	closeErr := c.close(ctx)
	if closeErr != nil && c.failureOr(closeErr) == nil {
		return // A peer that is gone explains any failed write.
	}
	if f := c.failureOr(cmp.Or(err, closeErr)); f != nil {
		c.record(f)
	}
}

func (c *connection) record(f *pairrun.Failure) {
	t := c.trial
	if f.Fault != nil && t.Carries {
		t.Events[f.At] = lists.AddNew(t.Events[f.At], f.Fault.Events...)
	}
	if c.memory == probe.GPUMemory {
		t.GPUFailure = cmp.Or(t.GPUFailure, f)
	} else {
		t.Failure = cmp.Or(t.Failure, f)
	}
}
