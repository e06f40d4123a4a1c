// Package cuda reaches NVIDIA GPUs through the CUDA driver and NVML, which it loads at run time.
// GPUs are named by PCI address throughout, as in 0000:3b:00.0.
//
// A call into either library cannot be interrupted, and on broken hardware may never return. A program
// that must not hang makes these calls in a process that it can kill, and learns from Pending where it is stuck.
//
// Any goroutine may call any method. Close a Device after its Memory and Pinned buffers.
package cuda

/*
#cgo CFLAGS: -D_GNU_SOURCE -Wall -Wextra -Werror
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

// ErrNoLibrary means that the CUDA driver's library could not be loaded.
var ErrNoLibrary = errors.New("libcuda cannot be loaded")

// Result is a CUresult other than success. Match it with errors.Is.
type Result int

// The results that callers tell apart.
const (
	ErrOutOfMemory    Result = 2
	ErrUnavailable    Result = 46  // the compute mode keeps this process out
	ErrInvalidDevice  Result = 101 // the driver does not show this process that GPU
	ErrNotSupported   Result = 801
	ErrSystemNotReady Result = 802 // Fabric Manager has not set up the NVSwitches
	ErrDriverMismatch Result = 803 // the library and the kernel module differ in version

	errPeerAlreadyEnabled Result = 704
)

// Error returns the driver's name for the result, such as CUDA_ERROR_OUT_OF_MEMORY.
func (r Result) Error() string {
	if name := C.fp_cu_error_name(C.int(r)); name != nil {
		return C.GoString(name)
	}
	return fmt.Sprintf("CUDA error %d", int(r))
}

// Call names a call into the CUDA driver or NVML.
type Call struct {
	Name string
	// Device is empty for a call that concerns no one GPU.
	Device string
}

// CallError is a call into the CUDA driver that failed.
type CallError struct {
	Call
	Result Result
}

func (e *CallError) Error() string {
	if e.Device == "" {
		return fmt.Sprintf("%s: %v", e.Name, e.Result)
	}
	return fmt.Sprintf("%s on %s: %v", e.Name, e.Device, e.Result)
}

func (e *CallError) Unwrap() error { return e.Result }

// PendingCall is a call that has not returned yet.
type PendingCall struct {
	Call
	Since time.Time
}

var inProgress pending.List[PendingCall]

// Pending returns the calls that this process is in, the oldest first.
func Pending() []PendingCall { return inProgress.All() }

func (c Call) begin() (done func()) { return inProgress.Add(PendingCall{Call: c, Since: time.Now()}) }

// run makes a call that returns a CUresult.
func (c Call) run(call func() C.int) error {
	defer c.begin()()
	if result := call(); result != 0 {
		return &CallError{Call: c, Result: Result(result)}
	}
	return nil
}
