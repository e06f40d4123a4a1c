package gpuwork

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/cuda"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/gpurun"
)

// A rate is the best of a few batches. The first ones also wake the link and the clocks up.
const (
	hostBatches, hostBatch = 5, 30 * time.Millisecond
	peerBatches, peerBatch = 2, 10 * time.Millisecond
	// maxQueued keeps a batch within the driver's queue.
	maxQueued = 512
)

// newPattern has no zero byte, so that every byte which fails to arrive in a cleared buffer shows.
func newPattern() []byte {
	pattern, random := make([]byte, gpurun.CopySize), rand.NewPCG(1, 2)
	for i := 0; i < len(pattern); i += 8 {
		word := random.Uint64()
		const ones = 0x0101010101010101
		zeros := (word - ones) &^ word & (ones << 7)
		binary.LittleEndian.PutUint64(pattern[i:], word|zeros)
	}
	return pattern
}

// timer makes count copies or launches, and returns how long they took.
type timer func(count int) (time.Duration, error)

var errClockStill = errors.New("the GPU's clock did not move while it worked")

// bestRate returns how many steps a second the fastest batch made, and the number that fill a batch.
func bestRate(steps timer, batches int, length time.Duration) (perSecond float64, count int, err error) {
	count = 1
	for batch := range batches + 1 {
		took, err := steps(count)
		if err != nil {
			return 0, 0, err
		}
		if took <= 0 {
			return 0, 0, errClockStill
		}
		if batch > 0 {
			perSecond = max(perSecond, float64(count)/took.Seconds())
		}
		count = min(int(length*time.Duration(count)/took)+1, maxQueued)
	}
	return perSecond, count, nil
}

func copyRate(copies timer, batches int, length time.Duration) (gbps float64, count int, err error) {
	perSecond, count, err := bestRate(copies, batches, length)
	return perSecond * gpurun.CopySize * 8 / 1e9, count, err
}

func checkFlow(f *gpurun.Flow, got, want []byte) {
	if bytes.Equal(got, want) {
		return
	}
	for i, wanted := range slices.Backward(want) {
		if got[i] != wanted {
			f.Wrong, f.FirstWrong = f.Wrong+1, i
		}
	}
}

func (w *workerState) copyHost(_ context.Context, target Target) (gpurun.HostCopies, error) {
	b, err := w.buffersOn(target)
	if err != nil {
		return gpurun.HostCopies{}, toFault(err)
	}
	result := gpurun.HostCopies{CPUs: b.cpus}
	_, before := w.link(target.GPU)
	result.ToGPU, result.Link, err = w.upload(b, target.GPU)
	if err != nil {
		return result, toFault(err)
	}
	clear(b.host.Bytes())
	download := func(count int) (time.Duration, error) { return b.source.Download(b.host, count) }
	result.FromGPU.Gbps, _, err = copyRate(download, hostBatches, hostBatch)
	if err != nil {
		return result, toFault(err)
	}
	checkFlow(&result.FromGPU, b.host.Bytes(), w.pattern())
	if _, after := w.link(target.GPU); before != nil && after != nil {
		result.Replays = *after - *before
	}
	return result, nil
}

func (w *workerState) upload(b *buffers, gpu pcie.Address) (flow gpurun.Flow, link gpuinfo.Link, err error) {
	copy(b.host.Bytes(), w.pattern())
	var count int
	upload := func(count int) (time.Duration, error) { return b.target.Upload(b.host, count) }
	flow.Gbps, count, err = copyRate(upload, hostBatches, hostBatch)
	if err != nil {
		return flow, link, err
	}
	// This batch is not timed, since asking NVML could disturb it.
	var reader sync.WaitGroup
	reader.Go(func() { link, _ = w.link(gpu) })
	_, err = upload(count)
	reader.Wait()
	if err != nil {
		return flow, link, err
	}
	return flow, link, w.checkTarget(b, &flow)
}

// checkTarget reads back with another call than those under test.
func (w *workerState) checkTarget(b *buffers, flow *gpurun.Flow) error {
	clear(b.host.Bytes())
	if _, err := b.target.ReadAt(b.host.Bytes(), 0); err != nil {
		return err
	}
	checkFlow(flow, b.host.Bytes(), w.pattern())
	return nil
}

func (w *workerState) link(gpu pcie.Address) (link gpuinfo.Link, replays *int) {
	if nvml, err := w.nvml(); err == nil {
		link, replays = nvml.Link(string(gpu))
	}
	return link, replays
}

func (w *workerState) copyPeer(_ context.Context, ends [2]Target) (*gpurun.Flow, error) {
	from, err := w.buffersOn(ends[0])
	if err != nil {
		return nil, toFault(err)
	}
	to, err := w.buffersOn(ends[1])
	if err != nil {
		return nil, toFault(err)
	}
	if direct, err := from.device.EnablePeer(to.device); err != nil || !direct {
		return nil, toFault(err)
	}
	if err := to.target.Zero(); err != nil {
		return nil, toFault(err)
	}
	flow := &gpurun.Flow{}
	write := func(count int) (time.Duration, error) { return from.source.CopyTo(to.target, count) }
	flow.Gbps, _, err = copyRate(write, peerBatches, peerBatch)
	if err != nil {
		return nil, toFault(err)
	}
	return flow, toFault(w.checkTarget(to, flow))
}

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
	b.device, err = cuda.Open(string(target.GPU))
	if err != nil {
		return err
	}
	b.source, err = b.device.Allocate(gpurun.CopySize)
	if err != nil {
		return err
	}
	b.target, err = b.device.Allocate(gpurun.CopySize)
	if err != nil {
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
		allowed, err := affinity.OfThread(0)
		if both := allowed.Intersect(wanted); err == nil && !both.IsZero() && affinity.BindThread(0, both) == nil {
			used = both
		}
		work()
	})
	done.Wait()
	return used
}
