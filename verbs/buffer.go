package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Access says what a peer may do with a buffer. Only a ReadSource can be read from afar.
type Access int

const (
	// Source is for the local NIC to read.
	Source Access = iota
	// Target takes a peer's writes, with PCIe relaxed ordering where the device has it.
	Target
	// PolledTarget takes a peer's writes in order, so that the last byte of one shows that the rest is there.
	PolledTarget
	// ReadSource is for a peer to read, and not to write.
	ReadSource
	// LocalTarget takes this end's reads and receives. No peer can address it.
	LocalTarget
)

// Buffer is registered memory.
type Buffer struct {
	device  *Device
	address uint64
	size    int
	// One of these two holds the bytes.
	host    []byte
	foreign DeviceMemory
	mr      *C.struct_ibv_mr
	relaxed bool
}

// DeviceMemory is memory that the CPU cannot address, such as a GPU's. Its owner frees it after the Buffer.
type DeviceMemory interface {
	io.ReaderAt
	io.WriterAt
	Address() uint64
	Size() int
}

// Remote is a place in a peer's buffer.
type Remote struct {
	Address uint64
	Key     uint32
}

// NewBuffer allocates and registers zeroed host memory, on the given NUMA node if it can. A node of -1 means any.
func (d *Device) NewBuffer(size int, access Access, node int) (*Buffer, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	preferNode(memory, node)
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Fewer pages spare the NIC's translation cache; small ones work too.
	b := &Buffer{device: d, address: uint64(uintptr(unsafe.Pointer(&memory[0]))), size: size, host: memory}
	return b.register(access, b.byAddress)
}

// RegisterPeerMemory registers device memory by its address, which takes a peer-memory module in the kernel.
func (d *Device) RegisterPeerMemory(memory DeviceMemory, access Access) (*Buffer, error) {
	b := &Buffer{device: d, address: memory.Address(), size: memory.Size(), foreign: memory}
	return b.register(access, b.byAddress)
}

// RegisterDMABuf registers device memory through a dma-buf whose offset 0 is the memory's start.
// It fails with ENOSYS on a library older than rdma-core 34.
func (d *Device) RegisterDMABuf(memory DeviceMemory, dmaBuf *os.File, access Access) (*Buffer, error) {
	b := &Buffer{device: d, address: memory.Address(), size: memory.Size(), foreign: memory}
	return b.register(access, func(flags C.uint) (*C.struct_ibv_mr, error) {
		return create(d.call("ibv_reg_dmabuf_mr"), func() (*C.struct_ibv_mr, error) {
			mr, errno := C.fp_reg_dmabuf_mr(d.pd, C.uint64_t(b.address), C.size_t(b.size), C.int(dmaBuf.Fd()), flags)
			return mr, errno
		})
	})
}

func (b *Buffer) byAddress(flags C.uint) (*C.struct_ibv_mr, error) {
	return create(b.device.call("ibv_reg_mr"), func() (*C.struct_ibv_mr, error) {
		mr, errno := C.fp_reg_mr(b.device.pd, C.uint64_t(b.address), C.size_t(b.size), flags)
		return mr, errno
	})
}

// register asks for relaxed ordering wherever it is safe, and does without where it is refused.
func (b *Buffer) register(access Access, call func(flags C.uint) (*C.struct_ibv_mr, error)) (_ *Buffer, err error) {
	var flags C.uint
	switch access {
	case Target, PolledTarget:
		flags = C.IBV_ACCESS_LOCAL_WRITE | C.IBV_ACCESS_REMOTE_WRITE
	case ReadSource:
		flags = C.IBV_ACCESS_REMOTE_READ
	case LocalTarget:
		flags = C.IBV_ACCESS_LOCAL_WRITE
	}
	if access != PolledTarget {
		b.mr, err = call(flags | C.IBV_ACCESS_RELAXED_ORDERING)
		b.relaxed = err == nil
	}
	if !b.relaxed {
		b.mr, err = call(flags)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// preferNode may fail inside a cpuset or under seccomp. Node tells where the pages really went.
func preferNode(memory []byte, node int) {
	const preferred, maxNodes = 1, 1024
	if node < 0 || node >= maxNodes {
		return
	}
	var mask [maxNodes / 64]uint64
	mask[node/64] = 1 << (node % 64)
	_, _, _ = syscall.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)),
		preferred, uintptr(unsafe.Pointer(&mask)), maxNodes+1, 0)
}

// Node returns the NUMA node that holds the buffer's first page, or -1 if it is a device's or the kernel will not say.
func (b *Buffer) Node() int {
	const nodeOfAddress = 1 | 2 // MPOL_F_NODE | MPOL_F_ADDR
	if b.host == nil {
		return -1
	}
	var node int32
	_, _, errno := syscall.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0,
		uintptr(b.address), nodeOfAddress, 0)
	if errno != 0 {
		return -1
	}
	return int(node)
}

// Relaxed reports whether the buffer was registered with relaxed ordering.
func (b *Buffer) Relaxed() bool { return b.relaxed }

// Remote returns what a peer needs to address the start of the buffer.
func (b *Buffer) Remote() Remote { return Remote{Address: b.address, Key: uint32(b.mr.rkey)} }

func (b *Buffer) holds(offset, length int) bool {
	return offset >= 0 && length >= 0 && offset <= b.size-length
}

// ReadAt copies bytes out of the buffer. A range that leaves it is refused whole.
func (b *Buffer) ReadAt(p []byte, offset int64) (int, error) {
	if !b.holds(int(offset), len(p)) {
		return 0, io.ErrUnexpectedEOF
	}
	if b.foreign != nil {
		return b.foreign.ReadAt(p, offset)
	}
	return copy(p, b.host[offset:]), nil
}

// WriteAt copies bytes into the buffer. A range that leaves it is refused whole.
func (b *Buffer) WriteAt(p []byte, offset int64) (int, error) {
	if !b.holds(int(offset), len(p)) {
		return 0, io.ErrShortWrite
	}
	if b.foreign != nil {
		return b.foreign.WriteAt(p, offset)
	}
	return copy(b.host[offset:], p), nil
}

// Close deregisters the memory, and frees it if it is the host's. It may be called again.
func (b *Buffer) Close() error {
	err := destroy(b.device.call("ibv_dereg_mr"), &b.mr, func(mr *C.struct_ibv_mr) C.int { return C.fp_dereg_mr(mr) })
	if err != nil || b.host == nil {
		return err // Memory that the NIC may still write to stays mapped.
	}
	memory := b.host
	b.host = nil
	return unix.Munmap(memory)
}
