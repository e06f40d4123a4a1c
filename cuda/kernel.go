package cuda

// #include <stdlib.h>
// #include "driver.h"
import "C"

import (
	"time"
	"unsafe"
)

// Module is compiled kernels. It lasts as long as its GPU is open.
type Module struct {
	device *Device
	handle unsafe.Pointer
}

// Compile has the driver compile PTX, which takes no toolkit. The error matches errors.ErrUnsupported if the driver
// lacks its compiler, or the GPU is older than the PTX.
func (d *Device) Compile(ptx string) (*Module, error) {
	text := C.CString(ptx)
	defer C.free(unsafe.Pointer(text))
	var handle unsafe.Pointer
	if err := d.run("cuModuleLoadData", func() C.int { return C.fp_cu_compile(d.context, text, &handle) }); err != nil {
		return nil, err
	}
	return &Module{d, handle}, nil
}

// Launch is a call of a kernel, in one dimension. Each of the kernel's parameters is a .u64.
type Launch struct {
	Entry           string
	Blocks, Threads int
	Arguments       [4]uint64
}

// Run makes a launch count times back to back, and returns the time that this took by the GPU's clock.
func (m *Module) Run(launch Launch, count int) (time.Duration, error) {
	entry := C.CString(launch.Entry)
	defer C.free(unsafe.Pointer(entry))
	each := C.struct_fp_launch{blocks: C.uint(launch.Blocks), threads: C.uint(launch.Threads)}
	for i, argument := range launch.Arguments {
		each.arguments[i] = C.uint64_t(argument)
	}
	var milliseconds C.float
	err := m.device.run("cuLaunchKernel", func() C.int {
		return C.fp_cu_launch(m.device.context, m.handle, entry, each, C.int(count), &milliseconds)
	})
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}
