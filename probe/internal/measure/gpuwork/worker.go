// Package gpuwork makes the NVML and CUDA calls of the node probe and the copy tests, in a worker
// that is killed if one of them is stuck.
package gpuwork

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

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
	w := &workerState{nvml: sync.OnceValues(cuda.OpenNVML), pattern: sync.OnceValue(newPattern), opened: map[pcie.Address]*buffers{}}
	handlers := wire.Handlers{}
	wire.Ping.Answer(handlers, w.pong)
	setGrace.Answer(handlers, func(_ context.Context, grace time.Duration) (wire.Nothing, error) {
		w.grace.Store(int64(grace))
		return wire.Nothing{}, nil
	})
	listGPUs.Answer(handlers, w.list)
	readGPU.Answer(handlers, w.read)
	findReachable.Answer(handlers, reachable)
	openGPU.Answer(handlers, w.open)
	copyHost.Answer(handlers, w.copyHost)
	copyPeer.Answer(handlers, w.copyPeer)
	return handlers
}

func (w *workerState) pong(context.Context, wire.Nothing) (wire.Pong, error) {
	return nic.GPUPong(time.Duration(w.grace.Load())), nil
}
