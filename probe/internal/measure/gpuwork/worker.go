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

func init() { gpuWorker.Main(newEngine) }

// stepLimit bounds a step whose calls all return, only slowly.
const stepLimit = 2 * time.Minute

var setGrace = wire.Op[time.Duration, wire.Nothing]{Name: "grace", Limit: stepLimit}

// start returns a worker that is given up on early enough for a finding to come before the deadline of ctx.
func start(ctx context.Context) (*worker.Process, error) {
	patience, grace := nic.Patience(ctx), nic.WakeGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = min(grace, max(time.Until(deadline)*3/4-patience-time.Second, 0).Truncate(time.Second))
	}
	process, err := gpuWorker.Start(patience)
	if err != nil {
		return nil, err
	}
	if _, err := setGrace.Ask(ctx, process, grace); err != nil {
		process.Kill()
		return nil, err
	}
	return process, nil
}

// engine is the inside of a worker.
type engine struct {
	grace   atomic.Int64
	nvml    func() (*cuda.NVML, error)
	pattern func() []byte

	mutex   sync.Mutex
	benches map[pcie.Address]*bench
}

func newEngine() wire.Handlers {
	nic.ShowAllGPUs()
	e := &engine{nvml: sync.OnceValues(cuda.OpenNVML), pattern: sync.OnceValue(newPattern), benches: map[pcie.Address]*bench{}}
	handlers := wire.Handlers{}
	wire.Ping.Answer(handlers, e.pong)
	setGrace.Answer(handlers, func(_ context.Context, grace time.Duration) (wire.Nothing, error) {
		e.grace.Store(int64(grace))
		return wire.Nothing{}, nil
	})
	listGPUs.Answer(handlers, e.list)
	readGPU.Answer(handlers, e.read)
	findReachable.Answer(handlers, reachable)
	openBench.Answer(handlers, e.open)
	copyHost.Answer(handlers, e.copyHost)
	copyPeer.Answer(handlers, e.copyPeer)
	return handlers
}

func (e *engine) pong(context.Context, wire.Nothing) (wire.Pong, error) {
	return nic.GPUPong(time.Duration(e.grace.Load())), nil
}
