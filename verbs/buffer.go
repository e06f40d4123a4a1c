package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Access says who may write to a buffer. No buffer can be read from afar.
type Access int

const (
	// Source is for the local NIC to read.
	Source Access = iota
	// Target takes a peer's writes, with PCIe relaxed ordering where the device has it.
	Target
	// PolledTarget takes a peer's writes in order, so that the last byte of one shows that the rest is there.
	PolledTarget
)

// Buffer is registered memory. It starts zeroed.
type Buffer struct {
	device  *Device
	memory  []byte
	mr      *C.struct_ibv_mr
	relaxed bool
}

// Remote is a place in a peer's buffer.
type Remote struct {
	Address uint64
	Key     uint32
}

// NewBuffer allocates and registers host memory, on the given NUMA node if it can. A node of -1 means any.
func (d *Device) NewBuffer(size int, access Access, node int) (*Buffer, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	b := &Buffer{device: d, memory: memory}
	preferNode(memory, node)
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Fewer pages spare the NIC's translation cache; small ones work too.

	var flags C.uint
	if access != Source {
		flags = C.IBV_ACCESS_LOCAL_WRITE | C.IBV_ACCESS_REMOTE_WRITE
	}
	b.relaxed = access == Target && b.register(flags|C.IBV_ACCESS_RELAXED_ORDERING) == nil
	if !b.relaxed {
		if err := b.register(flags); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return b, nil
}

func (b *Buffer) register(flags C.uint) (err error) {
	b.mr, err = create(b.device.call("ibv_reg_mr"), func() (*C.struct_ibv_mr, error) {
		mr, errno := C.fp_reg_mr(b.device.pd, unsafe.Pointer(&b.memory[0]), C.size_t(len(b.memory)), flags)
		return mr, errno
	})
	return err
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

// Node returns the NUMA node that holds the buffer's first page, or -1 if the kernel will not say.
func (b *Buffer) Node() int {
	const nodeOfAddress = 1 | 2 // MPOL_F_NODE | MPOL_F_ADDR
	var node int32
	_, _, errno := syscall.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0,
		uintptr(unsafe.Pointer(&b.memory[0])), nodeOfAddress, 0)
	if errno != 0 {
		return -1
	}
	return int(node)
}

// Size returns the buffer's length in bytes.
func (b *Buffer) Size() int { return len(b.memory) }

// Relaxed reports whether the buffer was registered with relaxed ordering.
func (b *Buffer) Relaxed() bool { return b.relaxed }

// Remote returns what a peer needs to write to the start of the buffer.
func (b *Buffer) Remote() Remote { return Remote{Address: b.address(0), Key: uint32(b.mr.rkey)} }

func (b *Buffer) address(offset int) uint64 {
	return uint64(uintptr(unsafe.Pointer(&b.memory[offset])))
}

func (b *Buffer) holds(offset, length int) bool {
	return offset >= 0 && length >= 0 && offset <= b.Size()-length
}

// ReadAt copies bytes out of the buffer. A range that leaves it is refused whole.
func (b *Buffer) ReadAt(p []byte, offset int64) (int, error) {
	if !b.holds(int(offset), len(p)) {
		return 0, io.ErrUnexpectedEOF
	}
	return copy(p, b.memory[offset:]), nil
}

// WriteAt copies bytes into the buffer. A range that leaves it is refused whole.
func (b *Buffer) WriteAt(p []byte, offset int64) (int, error) {
	if !b.holds(int(offset), len(p)) {
		return 0, io.ErrShortWrite
	}
	return copy(b.memory[offset:], p), nil
}

// Close deregisters and frees the memory. It may be called again.
func (b *Buffer) Close() error {
	err := destroy(b.device.call("ibv_dereg_mr"), &b.mr, func(mr *C.struct_ibv_mr) C.int { return C.fp_dereg_mr(mr) })
	if err != nil || b.memory == nil {
		return err // Memory that the NIC may still write to stays mapped.
	}
	memory := b.memory
	b.memory = nil
	return unix.Munmap(memory)
}
