package gpuwork

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"fabricprobe/cuda"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

var (
	//go:embed basic.ptx
	basicPTX string
	//go:embed tensor.ptx
	tensorPTX string
)

const (
	// A kernel's rate is that of the best of its batches.
	kernelBatches                         = 4
	scalarBatch, tensorBatch, memoryBatch = 25 * time.Millisecond, 100 * time.Millisecond, 5 * time.Millisecond
	// blocksPerSM fills every SM several times over, so that none is left out or idles at the end.
	blocksPerSM = 32
	// testedMemory is far beyond any cache. Beside another process, the test takes only sharedMemory.
	testedMemory, sharedMemory = 2 << 30, 256 << 20
)

// computeRequest is a GPU to test. Shared says that another process is using it.
type computeRequest struct {
	Target
	Shared bool `json:"shared,omitempty"`
}

// kernels runs the tests of one GPU. They use the buffers of the copies, and so come after those.
type kernels struct {
	*buffers
	blocks int
}

func (w *workerState) compute(_ context.Context, request computeRequest) (result gpurun.Compute, _ error) {
	b, err := w.buffersOn(request.Target)
	if err != nil {
		return result, toFault(err)
	}
	basic, err := b.device.Compile(basicPTX)
	if err != nil {
		return result, toFault(err)
	}
	// The answers must fit in the buffers of the copies.
	result.SMs = b.device.Multiprocessors()
	k := kernels{b, min(cmp.Or(result.SMs, 128)*blocksPerSM, gpurun.CopySize/4/blockThreads)}

	const scalarOps, tensorOps = 2, 2 * (2 * 16 * 8 * 16) / warpThreads
	if result.Scalar, err = k.solve(basic, "scalar", scalarProblem(), scalarOps, scalarBatch); err != nil {
		return result, toFault(err)
	}
	if result.Scalar.Silent {
		return result, facts.Faultf(gpurun.Unavailable, "the driver takes a kernel and runs nothing")
	}
	// The clocks are read under the heaviest load that this GPU can be given.
	load := func() (err error) {
		_, err = k.solve(basic, "scalar", scalarProblem(), scalarOps, tensorBatch)
		return err
	}
	if tensor, err := b.device.Compile(tensorPTX); err == nil {
		load = func() (err error) {
			result.Tensor, err = k.solve(tensor, "tensor", tensorProblem(), tensorOps, tensorBatch)
			return err
		}
	} else if !errors.Is(err, errors.ErrUnsupported) {
		return result, toFault(err)
	}
	if result.Loaded, err = w.clocksUnder(string(request.GPU), load); err != nil {
		return result, toFault(err)
	}
	if result.Memory, result.MemoryBytes, err = k.testMemory(basic, request.Shared); err != nil {
		return result, toFault(err)
	}
	if nvml, err := w.nvml(); err == nil {
		result.After = nvml.Health(string(request.GPU))
	}
	return result, nil
}

// clocksUnder returns the clocks in the midst of a load, with each reason that held at two looks or more.
func (w *workerState) clocksUnder(gpu string, load func() error) (*gpuinfo.Clocks, error) {
	const interval = 60 * time.Millisecond
	nvml, err := w.nvml()
	if err != nil {
		return nil, load()
	}
	var looks []*gpuinfo.Clocks
	look := func() {
		if clocks := nvml.Health(gpu).Clocks; clocks != nil {
			looks = append(looks, clocks)
		}
	}
	ended := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for {
			select {
			case <-ended:
				return
			case <-time.After(interval):
				look()
			}
		}
	})
	err = load()
	close(ended)
	watcher.Wait()
	if len(looks) == 0 {
		look()
	}
	if len(looks) == 0 {
		return nil, err
	}
	loaded, seen := *looks[len(looks)/2], map[gpuinfo.Slowdown]int{}
	loaded.Reasons = nil
	for _, clocks := range looks {
		for _, reason := range clocks.Reasons {
			if seen[reason]++; seen[reason] == min(2, len(looks)) {
				loaded.Reasons = append(loaded.Reasons, reason)
			}
		}
	}
	return &loaded, err
}

// timeLaunches returns the best rate in launches a second, and how many were made in all.
func timeLaunches(module *cuda.Module, launch cuda.Launch, batch time.Duration) (perSecond float64, made int, err error) {
	perSecond, _, err = bestRate(func(count int) (time.Duration, error) {
		made += count
		return module.Run(launch, count)
	}, kernelBatches, batch)
	return perSecond, made, err
}

// solve has every block work the problem out, again and again. The results add up, so one wrong launch shows.
func (k kernels) solve(module *cuda.Module, entry string, p problem, ops float64, batch time.Duration) (result gpurun.Kernel, _ error) {
	input, _ := binary.Append(nil, binary.LittleEndian, p.input) // numbers always encode
	if _, err := k.source.WriteAt(input, 0); err != nil {
		return result, err
	}
	if err := k.target.Zero(); err != nil {
		return result, err
	}
	launch := cuda.Launch{Entry: entry, Blocks: k.blocks, Threads: blockThreads}
	launch.Arguments = [4]uint64{k.source.Address(), k.target.Address(), rounds}
	perSecond, made, err := timeLaunches(module, launch, batch)
	if err != nil && !errors.Is(err, errClockStill) {
		return result, err
	}
	words, err := k.results(k.blocks * blockThreads)
	result.Rate, result.Of = perSecond*float64(len(words))*rounds*ops/1e9, int64(len(words))
	result.Silent = !slices.ContainsFunc(words, func(word uint32) bool { return word != 0 })
	for i, got := range words {
		if want := p.answers[i%blockThreads] * uint32(made); got != want {
			result.Wrong, result.Bits = result.Wrong+1, result.Bits|(got^want)
		}
	}
	return result, err
}

func (k kernels) results(count int) ([]uint32, error) {
	bytes, words := k.host.Bytes()[:4*count], make([]uint32, count)
	if _, err := k.target.ReadAt(bytes, 0); err != nil {
		return nil, err
	}
	_, err := binary.Decode(bytes, binary.LittleEndian, words)
	return words, err
}

// testMemory writes a pattern and then its inverse, and has the GPU read each back many times.
func (k kernels) testMemory(module *cuda.Module, shared bool) (result gpurun.Kernel, size int, _ error) {
	const vector = 16
	if size = testedMemory; shared {
		size = sharedMemory
	}
	memory, err := k.device.Allocate(size)
	for ; facts.IsFault(toFault(err), facts.FaultNoMemory) && size > sharedMemory; memory, err = k.device.Allocate(size) {
		size /= 2
	}
	if err != nil {
		return result, 0, err
	}
	defer memory.Close()
	if err := k.target.Zero(); err != nil {
		return result, 0, err
	}
	launches := 0
	for _, seed := range []uint64{0, 0xffffffff} {
		launch := cuda.Launch{Entry: "fill", Blocks: k.blocks, Threads: blockThreads}
		launch.Arguments = [4]uint64{memory.Address(), k.target.Address(), uint64(size / vector), seed}
		if _, err := module.Run(launch, 1); err != nil {
			return result, 0, err
		}
		launch.Entry = "check"
		perSecond, made, err := timeLaunches(module, launch, memoryBatch)
		if err != nil {
			return result, 0, err
		}
		result.Rate, launches = max(result.Rate, perSecond*float64(size)*8/1e9), launches+made
	}
	tally, err := k.results(4)
	if err != nil {
		return result, 0, err
	}
	result.Of, result.Wrong, result.Bits = int64(launches)*int64(size/vector), int64(tally[1]), tally[3]
	if tally[0] != uint32(launches*k.blocks) { // Then a count of no errors proves nothing.
		result.Wrong = max(result.Wrong, 1)
	}
	return result, size, nil
}

// multicast tries the GPUs that offer it, and returns them. It tries nothing unless two do.
func (w *workerState) multicast(_ context.Context, targets []Target) (reply multicastReply, _ error) {
	var devices []*cuda.Device
	for _, target := range targets {
		b, err := w.buffersOn(target)
		if err != nil {
			return reply, toFault(err)
		}
		if b.device.OffersMulticast() {
			devices, reply.Offered = append(devices, b.device), append(reply.Offered, target)
		}
	}
	if len(devices) < 2 {
		return multicastReply{}, nil
	}
	if err := toFault(devices[0].TryMulticast(devices[1:]...)); err != nil {
		reply.Fault = facts.AsFault(err)
	}
	return reply, nil
}

type multicastReply struct {
	Offered []Target     `json:"offered"`
	Fault   *facts.Fault `json:"fault"`
}
