package gpu

import (
	"cmp"
	"context"
	"slices"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/measure/gpuwork"
)

// whyStopped says why the run has been stopped, or returns "".
func whyStopped(ctx context.Context) string {
	if ctx.Err() == nil {
		return ""
	}
	return "the test was stopped: " + context.Cause(ctx).Error()
}

// copyWithHost tests one GPU at a time, since several may share an uplink.
func (r *run) copyWithHost(ctx context.Context, copier *gpuwork.Copier, gpus []*gpuinfo.GPU) []gpurun.HostTest {
	tests := make([]gpurun.HostTest, len(gpus))
	var targets []gpuwork.Target
	for i, gpu := range gpus {
		tests[i] = gpurun.HostTest{GPU: pcie.Address(gpu.Address), Skipped: r.whyNotTested(gpu)}
		if tests[i].Skipped == "" {
			targets = append(targets, r.target(tests[i].GPU))
		}
	}
	if len(targets) == 0 {
		return tests
	}
	r.announce("opening %s", prose.Count(len(targets), "GPU"))
	sharedErr := copier.Prepare(ctx, targets)
	for i := range tests {
		switch test := &tests[i]; {
		case test.Skipped != "":
		case gpurun.StopsAll(sharedErr) || sharedErr != nil && facts.AsFault(sharedErr).Device == string(test.GPU):
			test.Err = sharedErr
		default:
			r.announce("copying between the host and %s", r.label(test.GPU))
			test.HostCopies, test.Err = copier.Host(ctx, r.target(test.GPU))
			if gpurun.StopsAll(test.Err) {
				sharedErr = test.Err
			} else if test.Err != nil {
				test.Skipped = cmp.Or(whyStopped(ctx), r.whyHidden(test.Err))
			}
		}
	}
	if slices.ContainsFunc(tests, gpurun.HostTest.Sound) {
		r.note("Each copy is %s and each rate the best of a few batches, with one test running at a time.", prose.Bytes(gpurun.CopySize))
	}
	return tests
}

// whyHidden excuses a GPU that CUDA does not find: beside a MIG instance, it may show no other.
func (r *run) whyHidden(err error) string {
	if r.node.NVIDIA.AnyInMIGMode() && facts.IsFault(err, facts.FaultCallFailed) && facts.AsFault(err).Call == "cuDeviceGetByPCIBusId" {
		return "CUDA shows no whole GPU while another is split into MIG instances"
	}
	return ""
}

// copyBetweenGPUs tests each ordered pair. A GPU whose copy hung or failed is left out from then on:
// it may be wedged, and each further pair would cost the same wait.
func (r *run) copyBetweenGPUs(ctx context.Context, copier *gpuwork.Copier, hostTests []gpurun.HostTest) (tests []gpurun.PeerTest) {
	for _, from := range hostTests {
		for _, to := range hostTests {
			if from.GPU != to.GPU {
				tests = append(tests, gpurun.PeerTest{From: from.GPU, To: to.GPU, Skipped: cmp.Or(whyExcluded(from), whyExcluded(to))})
			}
		}
	}
	// The nearest go first, so that the pair which a bad switch port is blamed on is the one behind it.
	order := make([]*gpurun.PeerTest, len(tests))
	for i := range tests {
		order[i] = &tests[i]
	}
	slices.SortStableFunc(order, func(a, b *gpurun.PeerTest) int {
		return cmp.Compare(r.distance(a.From, a.To), r.distance(b.From, b.To))
	})

	broken := map[pcie.Address]bool{}
	for _, test := range order {
		if test.Skipped == "" && (broken[test.From] || broken[test.To]) {
			test.Skipped = skippedAfterFailure
		}
		test.Skipped = cmp.Or(test.Skipped, whyStopped(ctx))
		if test.Skipped != "" {
			continue
		}
		r.announce("copying from %s to %s", r.label(test.From), r.label(test.To))
		test.Flow, test.Err = copier.Peer(ctx, r.target(test.From), r.target(test.To))
		if test.Err != nil {
			test.Skipped, broken[test.From], broken[test.To] = whyStopped(ctx), true, true
		}
	}
	return tests
}

const skippedAfterFailure = "a GPU is left alone once a copy on it has gone wrong"

// whyExcluded says why a GPU takes no part in the later tests, or returns "".
func whyExcluded(test gpurun.HostTest) string {
	switch {
	case test.Sound() || test.Skipped != "":
		return test.Skipped
	case gpurun.StopsAll(test.Err):
		return "CUDA did not start: " + test.Err.Error()
	case test.Err != nil && !facts.Hung(test.Err) && !facts.IsFault(test.Err, facts.FaultCallFailed):
		return test.Err.Error()
	}
	return skippedAfterFailure
}

func (r *run) distance(a, b pcie.Address) pcie.Distance {
	if tree := r.fabric.Tree(); tree.Function(a) != nil && tree.Function(b) != nil {
		return tree.Distance(tree.Function(a), tree.Function(b))
	}
	return pcie.Unplaced
}
