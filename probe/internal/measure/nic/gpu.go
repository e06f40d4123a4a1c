package nic

import (
	"errors"
	"os"
	"slices"
	"time"

	"fabricprobe/cuda"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/verbs"
)

// WakeGrace is the extra time for wakingCalls.
const WakeGrace = 30 * time.Second

// wakingCalls take seconds on a healthy node that is not in persistence mode.
var wakingCalls = []string{"nvmlInit", "nvmlDeviceGetHandleByIndex_v2", "cuInit", "cuDevicePrimaryCtxRetain"}

// scatterToCQE lets mlx5 put a small message in its completion, from where the CPU copies it. That cannot be done to GPU memory.
const scatterToCQE = "MLX5_SCATTER_TO_CQE"

// ShowAllGPUs lets a worker open any GPU by its address. It must come before the first call into CUDA.
func ShowAllGPUs() { _ = os.Unsetenv("CUDA_VISIBLE_DEVICES") }

// GPUPong answers a heartbeat with the oldest NVML or CUDA call in progress.
func GPUPong(grace time.Duration) wire.Pong {
	calls := cuda.Pending()
	if len(calls) == 0 {
		return wire.Pong{}
	}
	pong := wire.Pong{Call: calls[0].Name, Device: calls[0].Device, For: time.Since(calls[0].Since)}
	// Any call may be waiting for a lock that a slow one holds.
	if slices.ContainsFunc(calls, func(call cuda.PendingCall) bool { return slices.Contains(wakingCalls, call.Name) }) {
		pong.Grace = grace
	}
	return pong
}

// openGPU returns nil for a lane in host memory. Unless the lane is to release it, a GPU stays open for the
// worker's life, since opening one is slow.
func (w *workerState) openGPU(request wire.OpenRequest) (gpu *cuda.Device, err error) {
	w.opening.Lock()
	defer w.opening.Unlock()
	if gpu = w.gpus[request.GPU]; request.GPU == "" || gpu != nil && !request.ReleaseGPU {
		return gpu, nil
	}
	_ = os.Setenv(scatterToCQE, "0")
	if gpu, err = cuda.Open(string(request.GPU)); err != nil {
		return nil, gpuFault(err)
	}
	if !request.ReleaseGPU {
		w.gpus[request.GPU] = gpu
	}
	return gpu, nil
}

func gpuFault(err error) *facts.Fault {
	fault := facts.Faultf(facts.FaultGPUDirect, "%v", err)
	if call, ok := errors.AsType[*cuda.CallError](err); ok {
		fault.Device, fault.Call = call.Device, call.Name
	}
	return fault
}

// gpuBuffers is the GPU memory of a lane.
type gpuBuffers struct {
	device   *cuda.Device
	memories []*cuda.Memory
	route    string
}

// add allocates GPU memory, and registers it by the first route that works.
func (g *gpuBuffers) add(nic *verbs.Device, size int, access verbs.Access) (*verbs.Buffer, error) {
	memory, err := g.device.Allocate(size)
	if err != nil {
		return nil, gpuFault(err)
	}
	g.memories = append(g.memories, memory)

	buffer, dmaBufErr := registerDMABuf(nic, memory, access)
	if dmaBufErr == nil {
		g.route = facts.RouteDMABuf
		return buffer, nil
	}
	buffer, peerErr := nic.RegisterPeerMemory(memory, access)
	if peerErr == nil {
		g.route = facts.RoutePeerMemory
		return buffer, nil
	}
	fault := facts.Faultf(facts.FaultGPUDirect, "the NIC registers GPU memory neither as a dma-buf nor as peer memory")
	fault.Routes = []facts.RouteFailure{routeFailure(facts.RouteDMABuf, dmaBufErr), routeFailure(facts.RoutePeerMemory, peerErr)}
	return nil, fault
}

func registerDMABuf(nic *verbs.Device, memory *cuda.Memory, access verbs.Access) (*verbs.Buffer, error) {
	dmaBuf, err := memory.ExportDMABuf()
	if err != nil {
		return nil, err
	}
	defer dmaBuf.Close()
	return nic.RegisterDMABuf(memory, dmaBuf, access)
}

func routeFailure(route string, err error) facts.RouteFailure {
	failure := facts.RouteFailure{Route: route, Message: err.Error()}
	if call, ok := errors.AsType[*verbs.CallError](err); ok {
		failure.Call, failure.Errno = call.Name, int(call.Errno)
	} else if call, ok := errors.AsType[*cuda.CallError](err); ok {
		failure.Call, failure.CUDA = call.Name, call.Result
	}
	return failure
}
