package gpu

import (
	"cmp"
	"context"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/measure/gpuwork"
)

// whyLeftOut says why a GPU takes no part in the tests that follow the copies, or returns "".
func whyLeftOut(ctx context.Context, gpu gpurun.HostTest, pairs []gpurun.PeerTest) string {
	why := whyExcluded(gpu)
	if slices.ContainsFunc(pairs, func(p gpurun.PeerTest) bool { return p.Err != nil && (p.From == gpu.GPU || p.To == gpu.GPU) }) {
		why = cmp.Or(why, whyStopped(ctx), skippedAfterFailure)
	}
	return why
}

func (r *run) multicast(ctx context.Context, copier *gpuwork.Copier, record *gpurun.Run) *gpurun.MulticastTest {
	var targets []gpuwork.Target
	for _, gpu := range record.Host {
		if whyLeftOut(ctx, gpu, record.Peer) == "" {
			targets = append(targets, r.target(gpu.GPU))
		}
	}
	if len(targets) < 2 || ctx.Err() != nil {
		return nil
	}
	test := copier.Multicast(ctx, targets)
	if test != nil && test.Err != nil {
		test.Skipped = whyStopped(ctx)
	} else if test != nil {
		r.note("NVLink multicast (NVLS) can be set up among %s.", prose.Count(len(test.GPUs), "GPU"))
	}
	return test
}

func (r *run) compute(ctx context.Context, copier *gpuwork.Copier, record *gpurun.Run) (tests []gpurun.ComputeTest) {
	for _, gpu := range record.Host {
		why := cmp.Or(whyLeftOut(ctx, gpu, record.Peer), whyStopped(ctx))
		if record.Multicast != nil && facts.Hung(record.Multicast.Err) {
			why = cmp.Or(why, "the GPUs are left alone once the driver has hung")
		}
		tests = append(tests, gpurun.ComputeTest{GPU: gpu.GPU, Skipped: why, Shared: facts.InUse(r.node.NVIDIA.GPU(gpu.GPU)) != ""})
	}
	if slices.ContainsFunc(tests, gpurun.ComputeTest.Measured) {
		r.announce("testing arithmetic and memory")
	}
	copier.Compute(ctx, tests, r.target)
	for i := range tests {
		if test := &tests[i]; test.Err != nil {
			test.Skipped = whyStopped(ctx)
			// One stuck GPU ends the worker, and the others report its fault.
			if device := pcie.Address(facts.AsFault(test.Err).Device); facts.Hung(test.Err) && device != "" && device != test.GPU {
				test.Skipped = "the test ended when " + r.label(device) + " hung"
			}
		}
	}
	return tests
}
