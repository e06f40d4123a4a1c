package gpuwork

import (
	"context"
	"slices"
	"sync"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/internal/remote/worker"
)

// Target is a GPU to test, with the CPUs next to it.
type Target struct {
	GPU  pcie.Address `json:"gpu"`
	CPUs affinity.Set `json:"cpus,omitzero"`
}

var (
	openGPU  = wire.Op[Target, wire.Nothing]{Name: "open", Limit: stepLimit}
	copyHost = wire.Op[Target, gpurun.HostCopies]{Name: "copy", Limit: stepLimit}
	// copyPeer gives nil if the first GPU has no direct route to the second.
	copyPeer = wire.Op[[2]Target, *gpurun.Flow]{Name: "peer copy", Limit: stepLimit}

	runKernels   = wire.Op[computeRequest, gpurun.Compute]{Name: "compute", Limit: stepLimit}
	tryMulticast = wire.Op[[]Target, multicastReply]{Name: "multicast", Limit: stepLimit}
)

// Copier runs copy tests, one at a time. Its zero value is ready, and it must be closed.
// After an error it goes on in a new worker, since a CUDA error can outlast the call that caused it.
type Copier struct {
	process *worker.Process
}

// Prepare opens GPUs side by side, which is quicker than leaving it to each one's first test. It
// reports only a hang, which the tests need not then wait for again; they meet other errors themselves.
func (c *Copier) Prepare(ctx context.Context, targets []Target) error {
	if err := c.ensure(ctx); err != nil {
		return err
	}
	errs := make([]error, len(targets))
	var openers sync.WaitGroup
	for i, target := range targets {
		openers.Go(func() { _, errs[i] = openGPU.Ask(ctx, c.process, target) })
	}
	openers.Wait()
	hang, hung := lists.Find(errs, func(err error) bool { return facts.IsFault(err, facts.FaultStuck) })
	if hung || !c.process.Alive() {
		c.Close()
	}
	return hang
}

// Host copies between pinned host memory and a GPU.
func (c *Copier) Host(ctx context.Context, target Target) (gpurun.HostCopies, error) {
	return ask(ctx, c, copyHost, target)
}

// Peer has one GPU write to another. It returns nil if the driver offers them no direct route.
func (c *Copier) Peer(ctx context.Context, from, to Target) (*gpurun.Flow, error) {
	return ask(ctx, c, copyPeer, [2]Target{from, to})
}

// Compute fills in the tests that are not skipped. They run side by side, so that the GPUs share the node's power and
// cooling as in a job. No copy may follow in the same worker.
func (c *Copier) Compute(ctx context.Context, tests []gpurun.ComputeTest, target func(pcie.Address) Target) {
	if !slices.ContainsFunc(tests, func(test gpurun.ComputeTest) bool { return test.Skipped == "" }) {
		return
	}
	err := c.ensure(ctx)
	var testers sync.WaitGroup
	for i := range tests {
		if test := &tests[i]; test.Skipped == "" && err != nil {
			test.Err = err
		} else if test.Skipped == "" {
			testers.Go(func() {
				test.Compute, test.Err = runKernels.Ask(ctx, c.process, computeRequest{target(test.GPU), test.Shared})
			})
		}
	}
	testers.Wait()
	c.Close()
}

// Multicast tries NVLS among those of the GPUs that offer it. It returns nil unless two do.
func (c *Copier) Multicast(ctx context.Context, targets []Target) *gpurun.MulticastTest {
	reply, err := ask(ctx, c, tryMulticast, targets)
	switch {
	case err != nil:
		reply.Offered = targets
	case len(reply.Offered) == 0:
		return nil
	case reply.Fault != nil:
		err = reply.Fault
	}
	return &gpurun.MulticastTest{GPUs: lists.Map(reply.Offered, func(t Target) pcie.Address { return t.GPU }), Err: err}
}

func ask[Request, Reply any](ctx context.Context, c *Copier, op wire.Op[Request, Reply], request Request) (reply Reply, err error) {
	if err := c.ensure(ctx); err != nil {
		return reply, err
	}
	reply, err = op.Ask(ctx, c.process, request)
	if err != nil {
		c.Close()
	}
	return reply, err
}

func (c *Copier) ensure(ctx context.Context) (err error) {
	if c.process == nil {
		c.process, err = start(ctx)
	}
	return err
}

// Close lets go of the GPUs.
func (c *Copier) Close() {
	if c.process != nil {
		c.process.Kill()
		c.process = nil
	}
}
