package cuda

// #include "driver.h"
import "C"

import (
	"fmt"
	"os"
	"sync/atomic"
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

// Upload copies all of a host buffer into the memory, count times back to back, and waits for the last copy.
func (m *Memory) Upload(from *Pinned, count int) error {
	return m.copyWithHost(from, m.address, from.address(), count)
}

// Download is Upload the other way.
func (m *Memory) Download(to *Pinned, count int) error {
	return m.copyWithHost(to, to.address(), m.address, count)
}

func (m *Memory) copyWithHost(host *Pinned, to, from C.uint64_t, count int) error {
	if err := m.matches(len(host.memory), host.closed.Load()); err != nil {
		return err
	}
	return m.run("cuMemcpyAsync", func() C.int { return C.fp_cu_copy(m.device.context, to, from, C.size_t(m.size), C.int(count)) })
}

// CopyTo has this memory's GPU write all of it to another's, count times back to back, and waits for
// the last copy. Unless EnablePeer came first, the driver sends the bytes through the host.
func (m *Memory) CopyTo(peer *Memory, count int) error {
	if err := m.matches(peer.size, peer.closed.Load()); err != nil {
		return err
	}
	return m.run("cuMemcpyPeerAsync", func() C.int {
		return C.fp_cu_copy_peer(m.device.context, peer.device.context, peer.address, m.address, C.size_t(m.size), C.int(count))
	})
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
