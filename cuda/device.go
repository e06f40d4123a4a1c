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

// has reports whether an attribute is set. A driver refuses those that are newer than itself.
func (d *Device) has(attribute C.int) bool {
	var value C.int
	err := d.run("cuDeviceGetAttribute", func() C.int { return C.fp_cu_attribute(d.ordinal, attribute, &value) })
	return err == nil && value != 0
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
