// Package gpuwork makes the NVML and CUDA calls of the node probe and the GPU tests, in a worker
// that is killed if one of them is stuck.
package gpuwork

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"

	"fabricprobe/cuda"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/internal/remote/worker"
)

const gpuWorker worker.Kind = "fabricprobe-gpu"

func init() { gpuWorker.Main(workerHandlers) }

// stepLimit bounds a step whose calls all return, only slowly.
const stepLimit = 2 * time.Minute

var setGrace = wire.Op[time.Duration, wire.Nothing]{Name: "grace", Limit: stepLimit}

// start returns a worker that is given up on early enough for a finding to come before the deadline of ctx.
func start(ctx context.Context) (*worker.Process, error) {
	stallLimit, grace := nic.StallLimit(ctx), nic.WakeGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = min(grace, max(time.Until(deadline)*3/4-stallLimit-time.Second, 0).Truncate(time.Second))
	}
	process, err := gpuWorker.Start(stallLimit)
	if err != nil {
		return nil, err
	}
	if _, err := setGrace.Ask(ctx, process, grace); err != nil {
		process.Kill()
		return nil, err
	}
	return process, nil
}

// workerState is the inside of a worker.
type workerState struct {
	grace   atomic.Int64
	nvml    func() (*cuda.NVML, error)
	pattern func() []byte

	mutex  sync.Mutex
	opened map[pcie.Address]*buffers
}

func workerHandlers() wire.Handlers {
	nic.ShowAllGPUs()
	_ = os.Setenv("CUDA_CACHE_DISABLE", "1") // or the driver writes the compiled kernels under the home folder
	w := &workerState{nvml: sync.OnceValues(cuda.OpenNVML), pattern: sync.OnceValue(newPattern), opened: map[pcie.Address]*buffers{}}
	handlers := wire.Handlers{}
	wire.Ping.Answer(handlers, func(context.Context, wire.Nothing) (wire.Pong, error) {
		return nic.GPUPong(time.Duration(w.grace.Load())), nil
	})
	setGrace.Answer(handlers, func(_ context.Context, grace time.Duration) (wire.Nothing, error) {
		w.grace.Store(int64(grace))
		return wire.Nothing{}, nil
	})
	listGPUs.Answer(handlers, w.list)
	readGPU.Answer(handlers, w.read)
	readActivity.Answer(handlers, w.activity)
	findReachable.Answer(handlers, reachable)
	openGPU.Answer(handlers, func(_ context.Context, target Target) (wire.Nothing, error) {
		_, err := w.buffersOn(target)
		return wire.Nothing{}, toFault(err)
	})
	copyHost.Answer(handlers, w.copyHost)
	copyPeer.Answer(handlers, w.copyPeer)
	runKernels.Answer(handlers, w.compute)
	tryMulticast.Answer(handlers, w.multicast)
	return handlers
}

// The values of CUresult that do not mean a broken GPU.
const (
	outOfMemory       = 2
	deviceUnavailable = 46 // the compute mode keeps this process out
	systemNotReady    = 802
)

func toFault(err error) error {
	if err == nil {
		return nil
	}
	fault, result := facts.Faultf(facts.FaultCallFailed, "%v", err), 0
	if call, ok := errors.AsType[*cuda.CallError](err); ok {
		fault.Device, fault.Call, result = call.Device, call.Name, call.Result
	}
	switch {
	case errors.Is(err, cuda.ErrNoLibrary):
		fault.Kind = facts.FaultNoLibrary
	case result == systemNotReady:
		fault.Kind = gpurun.NotReady
	case errors.Is(err, cuda.ErrDriverMismatch):
		fault.Kind = gpurun.Mismatch
	case fault.Call == "cuInit":
		fault.Kind = gpurun.NoStart
	case result == outOfMemory:
		fault.Kind = facts.FaultNoMemory
	case result == deviceUnavailable, errors.Is(err, errors.ErrUnsupported):
		fault.Kind = gpurun.Unavailable
	}
	return fault
}
