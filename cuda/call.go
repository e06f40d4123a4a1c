// Package cuda reaches NVIDIA GPUs through the CUDA driver and NVML, which it loads at run time.
// GPUs are named by PCI address throughout, as in 0000:3b:00.0.
//
// A call into either library cannot be interrupted, and on broken hardware may never return. A program
// that must not hang makes these calls in a process that it can kill, and learns from Pending where it is stuck.
//
// Any goroutine may call any method. Close a Device after its Memory and Pinned buffers.
package cuda

/*
#cgo CFLAGS: -D_GNU_SOURCE -Wall -Wextra -Werror -Wdeprecated-declarations
#cgo LDFLAGS: -ldl
#include "driver.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"time"

	"fabricprobe/internal/pending"
)

// The reasons for which CUDA or NVML does not start. Match them with errors.Is.
var (
	ErrNoLibrary       = errors.New("cannot be loaded")
	ErrDriverNotLoaded = errors.New("the NVIDIA kernel module is not loaded")
	ErrDriverMismatch  = errors.New("the NVIDIA kernel module and libraries differ in version")
)

// The values of CUresult that this package tells apart.
const (
	// With these five, the driver cannot or may not compile a kernel.
	noKernelImage      = 209
	invalidPTX         = 218
	noCompiler         = 221
	newerPTX           = 222
	compilerDisabled   = 223
	peerAlreadyEnabled = 704
	notSupported       = 801
	driverMismatch     = 803
	// compatUnsupported comes of a container's own libcuda, on a GPU that cannot run it over an older module.
	compatUnsupported = 804
)

// CallError is a call into the CUDA driver that failed.
type CallError struct {
	Name string
	// Device is empty for a call that concerns no one GPU.
	Device string
	// Result is the CUresult.
	Result int
}

func (e *CallError) Error() string {
	result := fmt.Sprintf("CUDA error %d", e.Result)
	if name := C.fp_cu_error_name(C.int(e.Result)); name != nil {
		result = C.GoString(name)
	}
	if e.Device == "" {
		return fmt.Sprintf("%s: %s", e.Name, result)
	}
	return fmt.Sprintf("%s on %s: %s", e.Name, e.Device, result)
}

// Is matches ErrDriverMismatch and errors.ErrUnsupported.
func (e *CallError) Is(target error) bool {
	switch e.Result {
	case driverMismatch, compatUnsupported:
		return target == ErrDriverMismatch
	case notSupported, noKernelImage, invalidPTX, noCompiler, newerPTX, compilerDisabled:
		return target == errors.ErrUnsupported
	}
	return false
}

// PendingCall is a call into the CUDA driver or NVML that has not returned yet.
type PendingCall struct {
	Name, Device string
	Since        time.Time
}

var inProgress pending.List[PendingCall]

// Pending returns the calls that this process is in, the oldest first.
func Pending() []PendingCall { return inProgress.All() }

func begin(name, device string) (done func()) {
	return inProgress.Add(PendingCall{Name: name, Device: device, Since: time.Now()})
}

// run makes a call that returns a CUresult.
func run(name, device string, call func() C.int) error {
	defer begin(name, device)()
	if result := call(); result != 0 {
		return &CallError{Name: name, Device: device, Result: int(result)}
	}
	return nil
}
