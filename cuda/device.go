package cuda

// #include <stdlib.h>
// #include "driver.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"
)

var start = sync.OnceValue(func() error {
	defer begin("cuInit", "")() // Loading runs the library's own start-up code.
	if reason := C.fp_cu_load(); reason != nil {
		return fmt.Errorf("libcuda %w: %s", ErrNoLibrary, C.GoString(reason))
	}
	return run("cuInit", "", func() C.int { return C.fp_cu_init() })
})

// Device is an open GPU. While it is open, this process is listed among the GPU's users.
type Device struct {
	address string
	ordinal C.int
	context C.fp_context
	closed  atomic.Bool
}

// Open opens the GPU at a PCI address. A GPU may be opened many times over. The error matches
// errors.ErrUnsupported for an integrated GPU, whose memory is the host's.
//
// The driver reads CUDA_VISIBLE_DEVICES at the first Open, and hides for good the GPUs that it leaves out.
func Open(address string) (*Device, error) {
	if err := start(); err != nil {
		return nil, err
	}
	d := &Device{address: address}
	name := C.CString(address)
	defer C.free(unsafe.Pointer(name))
	if err := d.run("cuDeviceGetByPCIBusId", func() C.int { return C.fp_cu_find(name, &d.ordinal) }); err != nil {
		return nil, err
	}
	const integrated = 18
	if d.has(integrated) {
		return nil, fmt.Errorf("%s is integrated and shares the host's memory: %w", address, errors.ErrUnsupported)
	}
	if err := d.run("cuDevicePrimaryCtxRetain", func() C.int { return C.fp_cu_retain(d.ordinal, &d.context) }); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Device) run(name string, call func() C.int) error { return run(name, d.address, call) }

// attribute returns 0 for those that a driver refuses, as it does any that are newer than itself.
func (d *Device) attribute(attribute C.int) int {
	var value C.int
	if d.run("cuDeviceGetAttribute", func() C.int { return C.fp_cu_attribute(d.ordinal, attribute, &value) }) != nil {
		return 0
	}
	return int(value)
}

func (d *Device) has(attribute C.int) bool { return d.attribute(attribute) != 0 }

// Multiprocessors returns the number of SMs, or 0 if the driver does not say.
func (d *Device) Multiprocessors() int {
	const multiprocessorCount = 16
	return d.attribute(multiprocessorCount)
}

// OffersMulticast reports whether the GPU says that it can join an NVLink multicast (NVLS) group.
func (d *Device) OffersMulticast() bool {
	const multicastSupported = 132
	return d.has(multicastSupported)
}

// TryMulticast binds a page on this GPU and each of the others to one multicast address, as NCCL does, and undoes that.
func (d *Device) TryMulticast(others ...*Device) error {
	ordinals := []C.int{d.ordinal}
	for _, other := range others {
		ordinals = append(ordinals, other.ordinal)
	}
	defer begin("cuMulticastBindMem", "")()
	var call *C.char
	if result := C.fp_cu_multicast(d.context, &ordinals[0], C.int(len(ordinals)), &call); result != 0 {
		return &CallError{Name: C.GoString(call), Result: int(result)}
	}
	return nil
}

// EnablePeer lets this GPU reach another's memory directly. It returns false if the driver offers no
// such route, in which case copies between the two go through the host.
func (d *Device) EnablePeer(peer *Device) (bool, error) {
	var can C.int
	err := d.run("cuDeviceCanAccessPeer", func() C.int { return C.fp_cu_can_reach(d.ordinal, peer.ordinal, &can) })
	if err != nil || can == 0 {
		return false, err
	}
	err = d.run("cuCtxEnablePeerAccess", func() C.int {
		if result := C.fp_cu_enable_peer(d.context, peer.context); result != peerAlreadyEnabled {
			return result
		}
		return 0
	})
	return err == nil, err
}

// Close lets go of the GPU. It may be called again.
func (d *Device) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	return d.run("cuDevicePrimaryCtxRelease", func() C.int { return C.fp_cu_release(d.ordinal) })
}
