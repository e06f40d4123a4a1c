package gpuwork

import (
	"context"
	"errors"
	"runtime"
	"sync"

	"fabricprobe/affinity"
	"fabricprobe/cuda"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/remote/wire"
)

// buffers holds an open GPU and the memory that its tests need. The worker's end frees them.
type buffers struct {
	opened sync.Once
	err    error

	device *cuda.Device
	// source always holds the pattern, and target takes the copies.
	source, target *cuda.Memory
	host           *cuda.Pinned
	cpus           affinity.Set
}

func (w *workerState) open(_ context.Context, target Target) (wire.Nothing, error) {
	_, err := w.buffersOn(target)
	return wire.Nothing{}, toFault(err)
}

func (w *workerState) buffersOn(target Target) (*buffers, error) {
	w.mutex.Lock()
	if w.opened[target.GPU] == nil {
		w.opened[target.GPU] = &buffers{}
	}
	b := w.opened[target.GPU]
	w.mutex.Unlock()
	b.opened.Do(func() { b.err = b.open(target, w.pattern) })
	return b, b.err
}

func (b *buffers) open(target Target, pattern func() []byte) (err error) {
	if b.device, err = cuda.Open(string(target.GPU)); err != nil {
		return err
	}
	if b.source, err = b.device.Allocate(gpurun.CopySize); err != nil {
		return err
	}
	if b.target, err = b.device.Allocate(gpurun.CopySize); err != nil {
		return err
	}
	b.cpus = onCPUs(target.CPUs, func() { b.host, err = b.device.AllocatePinned(gpurun.CopySize) })
	if err != nil {
		return err
	}
	_, err = b.source.WriteAt(pattern(), 0)
	return err
}

// onCPUs runs work on those of the CPUs that this process was given, and returns them.
func onCPUs(wanted affinity.Set, work func()) (used affinity.Set) {
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread() // It is never unlocked, so the bound thread ends here.
		if allowed, err := affinity.OfThread(0); err == nil && allowed.Overlaps(wanted) && affinity.BindThread(0, allowed.Intersect(wanted)) == nil {
			used = allowed.Intersect(wanted)
		}
		work()
	})
	done.Wait()
	return used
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
