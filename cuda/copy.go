package cuda

// #include "driver.h"
import "C"

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"
)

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
