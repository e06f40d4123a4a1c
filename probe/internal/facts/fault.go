package facts

import (
	"errors"
	"fmt"
)

// FaultKind sorts faults by what the caller should make of them.
type FaultKind string

// The kinds of fault. A caller treats one that it does not know as FaultRefused.
const (
	// FaultRefused is a request that was malformed, over a limit or out of turn.
	FaultRefused FaultKind = "refused"
	// FaultUnsupported is an operation that this build does not have. The session goes on.
	FaultUnsupported FaultKind = "unsupported"
	// FaultBusy means that the server is running another caller's test.
	FaultBusy FaultKind = "busy"
	// FaultVersionClash means that the two builds share no protocol version.
	FaultVersionClash FaultKind = "version"
	// FaultNoLibrary means that libibverbs could not be loaded.
	FaultNoLibrary FaultKind = "no-library"
	// FaultNoAccess means that the device could not be opened.
	FaultNoAccess FaultKind = "no-access"
	// FaultNoMemory is memory that could not be allocated or pinned.
	FaultNoMemory FaultKind = "no-memory"
	// FaultGPUDirect is GPU memory that could not be allocated, or that the NIC would not register.
	FaultGPUDirect FaultKind = "gpu-direct"
	// FaultNoRoute means that the QP could not be pointed at its peer.
	FaultNoRoute FaultKind = "no-route"
	// FaultCallFailed is any other verbs call that returned an error.
	FaultCallFailed FaultKind = "call-failed"
	// FaultCompletion is a write that ended in an error.
	FaultCompletion FaultKind = "completion"
	// FaultStalled means that nothing completed or arrived in time.
	FaultStalled FaultKind = "stalled"
	// FaultStuck is a call that did not return, and FaultCrashed one that ended its process.
	FaultStuck   FaultKind = "stuck"
	FaultCrashed FaultKind = "crashed"
)

// Fault is the answer to a request that failed. It holds facts; the caller works out the finding and the fix.
type Fault struct {
	Kind    FaultKind `json:"kind"`
	Message string    `json:"message"`
	Device  string    `json:"device,omitempty"`
	Call    string    `json:"call,omitempty"`
	Errno   int       `json:"errno,omitempty"`
	// Status is the completion status.
	Status int `json:"status,omitempty"`
	// Memlock is the limit on locked memory in bytes, where one binds the process.
	Memlock *uint64 `json:"memlock,omitempty"`
	// Events are the device's asynchronous events since the last fault.
	Events []string `json:"events,omitempty"`
	// Routes says why each way of registering GPU memory failed. It is empty if none could be tried.
	Routes []RouteFailure `json:"routes,omitempty"`
}

// The ways to register GPU memory, in the order they are tried.
const (
	RouteDMABuf     = "dma-buf"
	RoutePeerMemory = "peermem"
)

// RouteFailure is the call that stopped one way of registering GPU memory.
type RouteFailure struct {
	Route string `json:"route"`
	Call  string `json:"call"`
	// Errno is that of a verbs call; ENOSYS means that libibverbs lacks it. CUDA is the result of a CUDA call.
	Errno   int    `json:"errno,omitempty"`
	CUDA    int    `json:"cuda,omitempty"`
	Message string `json:"message"`
}

func (f *Fault) Error() string { return f.Message }

// Faultf makes a fault that holds only a message.
func Faultf(kind FaultKind, format string, args ...any) *Fault {
	return &Fault{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// AsFault returns err as it would cross the wire.
func AsFault(err error) *Fault {
	if fault, ok := errors.AsType[*Fault](err); ok {
		return fault
	}
	return Faultf(FaultRefused, "%v", err)
}

// Hung reports whether err is a call that never returned, or that crashed.
func Hung(err error) bool { return IsFault(err, FaultStuck) || IsFault(err, FaultCrashed) }

// IsFault reports whether err is a fault of that kind.
func IsFault(err error, kind FaultKind) bool {
	fault, ok := errors.AsType[*Fault](err)
	return ok && fault.Kind == kind
}
