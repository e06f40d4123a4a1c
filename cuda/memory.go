package cuda

// #include "driver.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// gpuPage is the unit of allocation. The driver packs smaller requests into shared pages, and
// both ways of registering GPU memory with a NIC work on whole pages.
const gpuPage = 2 << 20

// Memory is memory on a GPU: never managed memory, which a NIC would register as host pages.
type Memory struct {
	device  *Device
	address C.uint64_t
	size    int
	closed  atomic.Bool
}

// Allocate returns zeroed memory that starts on a page boundary.
func (d *Device) Allocate(size int) (*Memory, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	m := &Memory{device: d, size: size}
	if err := d.run("cuMemAlloc", func() C.int { return C.fp_cu_alloc(d.context, m.span(), &m.address) }); err != nil {
		return nil, err
	}
	// A NIC knows nothing of CUDA's queues, so a copy must be complete when its call returns.
	err := d.run("cuPointerSetAttribute", func() C.int { return C.fp_cu_make_synchronous(d.context, m.address) })
	if err == nil {
		err = m.Zero()
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func checkSize(size int) error {
	if size <= 0 || size > math.MaxInt-gpuPage {
		return fmt.Errorf("cannot allocate %d bytes", size)
	}
	return nil
}

func (m *Memory) span() C.size_t { return C.size_t((m.size + gpuPage - 1) / gpuPage * gpuPage) }

// Address returns the device pointer. The CPU cannot follow it.
func (m *Memory) Address() uint64 { return uint64(m.address) }

// Size returns the length in bytes that was asked for.
func (m *Memory) Size() int { return m.size }

func (m *Memory) run(name string, call func() C.int) error {
	if m.closed.Load() {
		return fmt.Errorf("%s on %s: %w", name, m.device.address, os.ErrClosed)
	}
	return m.device.run(name, call)
}

func (m *Memory) holds(offset int64, length int) bool {
	return offset >= 0 && offset <= int64(m.size-length)
}

// Zero clears the memory.
func (m *Memory) Zero() error {
	return m.run("cuMemsetD8", func() C.int { return C.fp_cu_zero(m.device.context, m.address, m.span()) })
}

// ReadAt copies bytes out of the GPU. A range that leaves the memory is refused whole.
func (m *Memory) ReadAt(p []byte, offset int64) (int, error) {
	if !m.holds(offset, len(p)) {
		return 0, io.ErrUnexpectedEOF
	}
	return m.transfer("cuMemcpyDtoH", p, func(host unsafe.Pointer) C.int {
		return C.fp_cu_read(m.device.context, host, m.address+C.uint64_t(offset), C.size_t(len(p)))
	})
}

// WriteAt copies bytes into the GPU, and returns once they are there. A range that leaves the memory is refused whole.
func (m *Memory) WriteAt(p []byte, offset int64) (int, error) {
	if !m.holds(offset, len(p)) {
		return 0, io.ErrShortWrite
	}
	return m.transfer("cuMemcpyHtoD", p, func(host unsafe.Pointer) C.int {
		return C.fp_cu_write(m.device.context, m.address+C.uint64_t(offset), host, C.size_t(len(p)))
	})
}

func (m *Memory) transfer(name string, p []byte, call func(host unsafe.Pointer) C.int) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if err := m.run(name, func() C.int { return call(unsafe.Pointer(&p[0])) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

// ExportDMABuf returns a dma-buf whose offset 0 is at Address. The caller closes it, and may do so as
// soon as a NIC has registered it. The error matches errors.ErrUnsupported if the GPU, the kernel
// module or a driver older than CUDA 11.7 cannot export.
func (m *Memory) ExportDMABuf() (*os.File, error) {
	var fd C.int
	err := m.run("cuMemGetHandleForAddressRange", func() C.int {
		const dmaBufSupported = 124
		if !m.device.has(dmaBufSupported) {
			return notSupported
		}
		return C.fp_cu_export(m.device.context, m.address, m.span(), &fd)
	})
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(int(fd))
	return os.NewFile(uintptr(fd), "dma-buf"), nil
}

// Close frees the memory. Deregister it from any NIC first. It may be called again.
func (m *Memory) Close() error {
	if m.closed.Swap(true) {
		return nil
	}
	return m.device.run("cuMemFree", func() C.int { return C.fp_cu_free(m.device.context, m.address) })
}

// Pinned is host memory that a GPU's copy engines reach directly.
type Pinned struct {
	device *Device
	memory []byte
	closed atomic.Bool
}

// AllocatePinned takes its pages by the calling thread's memory policy: by default, from the NUMA node that it runs on.
func (d *Device) AllocatePinned(size int) (*Pinned, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	var address unsafe.Pointer
	if err := d.run("cuMemHostAlloc", func() C.int { return C.fp_cu_alloc_pinned(d.context, C.size_t(size), &address) }); err != nil {
		return nil, err
	}
	return &Pinned{device: d, memory: unsafe.Slice((*byte)(address), size)}, nil
}

// Bytes returns the memory itself, which lasts until Close.
func (p *Pinned) Bytes() []byte { return p.memory }

func (p *Pinned) address() C.uint64_t { return C.uint64_t(uintptr(unsafe.Pointer(&p.memory[0]))) }

// Close frees the memory. It may be called again.
func (p *Pinned) Close() error {
	if p.closed.Swap(true) {
		return nil
	}
	return p.device.run("cuMemFreeHost", func() C.int { return C.fp_cu_free_pinned(p.device.context, unsafe.Pointer(&p.memory[0])) })
}

// Upload copies all of a host buffer into the memory, count times back to back. It returns the time
// that this took by the GPU's clock, which a busy CPU does not disturb.
func (m *Memory) Upload(from *Pinned, count int) (time.Duration, error) {
	if err := m.matches(len(from.memory), from.closed.Load()); err != nil {
		return 0, err
	}
	return m.timeCopies("cuMemcpyAsync", C.struct_fp_copy{to: m.address, from: from.address()}, count)
}

// Download is Upload the other way.
func (m *Memory) Download(to *Pinned, count int) (time.Duration, error) {
	if err := m.matches(len(to.memory), to.closed.Load()); err != nil {
		return 0, err
	}
	return m.timeCopies("cuMemcpyAsync", C.struct_fp_copy{to: to.address(), from: m.address}, count)
}

// CopyTo is like Download, to another GPU's memory. Unless EnablePeer came first, the driver sends
// the bytes through the host.
func (m *Memory) CopyTo(peer *Memory, count int) (time.Duration, error) {
	if err := m.matches(peer.size, peer.closed.Load()); err != nil {
		return 0, err
	}
	return m.timeCopies("cuMemcpyPeerAsync", C.struct_fp_copy{to: peer.address, from: m.address, peer: peer.device.context}, count)
}

func (m *Memory) timeCopies(name string, each C.struct_fp_copy, count int) (time.Duration, error) {
	each.context, each.size = m.device.context, C.size_t(m.size)
	var milliseconds C.float
	err := m.run(name, func() C.int { return C.fp_cu_copy(&each, C.int(count), &milliseconds) })
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}

func (m *Memory) matches(size int, closed bool) error {
	if closed {
		return fmt.Errorf("copying on %s: %w", m.device.address, os.ErrClosed)
	}
	if size != m.size {
		return fmt.Errorf("cannot copy between buffers of %d and %d bytes", m.size, size)
	}
	return nil
}
