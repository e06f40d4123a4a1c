package cuda_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"sync"
	"testing"
	"time"

	"fabricprobe/cuda"
	"fabricprobe/test/fakegpu"
	"fabricprobe/test/harness"
)

const first, second = "0000:19:00.0", "0000:3b:00.0"

// inChild runs the test again in a process of its own, since a process loads the driver only once.
// It reports whether this is that process.
func inChild(t *testing.T, config fakegpu.Config, env ...string) bool {
	t.Helper()
	if os.Getenv("FAKEGPU_CONFIG") != "" {
		return true
	}
	t.Parallel()
	command := harness.Command{
		Path: os.Args[0], Args: []string{"-test.run=^" + t.Name() + "$"}, Env: append(fakegpu.Install(t, config).Env(), env...),
	}
	if result := command.Run(t); result.Status != 0 {
		t.Fatal(result)
	}
	return false
}

func twoGPUs(faults ...fakegpu.Fault) fakegpu.Config {
	return fakegpu.Config{GPUs: []fakegpu.GPU{fakegpu.H100(first), fakegpu.H100(second)}, Faults: faults}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestMemoryStartsZeroedAndKeepsWhatAnyGoroutineWrites(t *testing.T) {
	if !inChild(t, twoGPUs()) {
		return
	}
	const parts, part = 16, 1000
	memory := must(must(cuda.Open(second)).Allocate(parts * part))
	got := make([]byte, memory.Size())
	must(memory.ReadAt(got, 0))
	if !bytes.Equal(got, make([]byte, len(got))) {
		t.Error("new memory is not zeroed")
	}
	var want []byte
	var writers sync.WaitGroup
	for i := range parts {
		block := bytes.Repeat([]byte{byte(i + 1)}, part)
		want = append(want, block...)
		writers.Go(func() { must(memory.WriteAt(block, int64(i*part))) })
	}
	writers.Wait()
	must(memory.ReadAt(got, 0))
	if !bytes.Equal(got, want) {
		t.Error("the memory does not hold what was written")
	}
}

func TestMemoryRefusesWhatLiesOutsideIt(t *testing.T) {
	if !inChild(t, twoGPUs()) {
		return
	}
	device := must(cuda.Open(first))
	for _, size := range []int{0, -1, math.MaxInt} {
		if _, err := device.Allocate(size); err == nil {
			t.Errorf("allocated %d bytes", size)
		}
	}
	memory := must(device.Allocate(100))
	for _, offset := range []int64{-1, 91, math.MaxInt64} {
		if _, err := memory.ReadAt(make([]byte, 10), offset); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("reading at %d: %v", offset, err)
		}
		if _, err := memory.WriteAt(make([]byte, 10), offset); !errors.Is(err, io.ErrShortWrite) {
			t.Errorf("writing at %d: %v", offset, err)
		}
	}
	if _, err := memory.Upload(must(device.AllocatePinned(99)), 1); err == nil {
		t.Error("copied from a buffer that is too short")
	}
	if err := errors.Join(memory.Close(), memory.Close(), device.Close(), device.Close()); err != nil {
		t.Error(err)
	}
	if _, err := memory.ReadAt(make([]byte, 1), 0); !errors.Is(err, os.ErrClosed) {
		t.Errorf("reading after Close: %v", err)
	}
}

func TestHiddenAndAbsentGPUsAreInvalid(t *testing.T) {
	if !inChild(t, twoGPUs(), "CUDA_VISIBLE_DEVICES=0") {
		return
	}
	for _, address := range []string{second, "0000:ff:00.0"} {
		_, err := cuda.Open(address)
		if want := "cuDeviceGetByPCIBusId on " + address + ": CUDA_ERROR_INVALID_DEVICE"; err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestIntegratedGPUIsRefused(t *testing.T) {
	config := twoGPUs()
	config.GPUs[0].Integrated = true
	if !inChild(t, config) {
		return
	}
	if _, err := cuda.Open(first); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestDMABufCoversWholePages(t *testing.T) {
	if !inChild(t, twoGPUs()) {
		return
	}
	file := must(must(must(cuda.Open(first)).Allocate(100)).ExportDMABuf())
	if size := must(file.Seek(0, io.SeekEnd)); size != 2<<20 {
		t.Errorf("the dma-buf has %d bytes", size)
	}
}

func TestOldDriverCannotExport(t *testing.T) {
	config := twoGPUs()
	config.Old = true
	if !inChild(t, config) {
		return
	}
	if _, err := must(must(cuda.Open(first)).Allocate(100)).ExportDMABuf(); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestMissingLibraryIsATypedError(t *testing.T) {
	config := twoGPUs()
	config.NoCUDA = true
	if !inChild(t, config) {
		return
	}
	if _, err := cuda.Open(first); !errors.Is(err, cuda.ErrNoLibrary) {
		t.Errorf("got %v", err)
	}
}

func TestPendingNamesAStuckCall(t *testing.T) {
	if !inChild(t, twoGPUs(fakegpu.Hang("cuMemAlloc").On(second))) {
		return
	}
	device := must(cuda.Open(second))
	go func() { _, _ = device.Allocate(1) }()
	for len(cuda.Pending()) == 0 {
		time.Sleep(time.Millisecond)
	}
	if got := cuda.Pending()[0]; got.Name != "cuMemAlloc" || got.Device != second {
		t.Errorf("got %v", got)
	}
}
