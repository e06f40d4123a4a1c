// Package verbs drives reliable-connection RDMA writes, reads and sends through libibverbs, which it loads at run time.
//
// A verbs call cannot be interrupted, and on broken hardware may never return. A program that must
// not hang makes these calls in a process that it can kill, and learns from Pending where it is stuck.
//
// Close things in the reverse of the order they were made: QPs and Buffers, then the Device.
package verbs

/*
#cgo CFLAGS: -D_GNU_SOURCE -Wall -Wextra -Werror -Wdeprecated-declarations
#cgo LDFLAGS: -ldl
#include "library.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"fabricprobe/internal/pending"
)

// ErrNoLibrary means that libibverbs could not be loaded.
var ErrNoLibrary = errors.New("libibverbs cannot be loaded")

var load = sync.OnceValue(func() error {
	if reason := C.fp_load(); reason != nil {
		return fmt.Errorf("%w: %s", ErrNoLibrary, C.GoString(reason))
	}
	return nil
})

// callSite names a call into libibverbs.
type callSite struct{ name, device string }

func (c callSite) failed(errno syscall.Errno) error { return &CallError{c.name, c.device, errno} }

// CallError is a call that failed.
type CallError struct {
	Name, Device string
	Errno        syscall.Errno
}

func (e *CallError) Error() string {
	if e.Device == "" {
		return fmt.Sprintf("%s: %v", e.Name, e.Errno)
	}
	return fmt.Sprintf("%s on %s: %v", e.Name, e.Device, e.Errno)
}

func (e *CallError) Unwrap() error { return e.Errno }

// PendingCall is a call that has not returned yet.
type PendingCall struct {
	Name, Device string
	Since        time.Time
}

var inProgress pending.List[PendingCall]

// Pending returns the calls that this process is in, the oldest first.
func Pending() []PendingCall { return inProgress.All() }

// run makes a call that returns 0 or an errno value, and lists it as pending meanwhile.
func (c callSite) run(call func() C.int) error {
	done := inProgress.Add(PendingCall{c.name, c.device, time.Now()})
	errno := call()
	done()
	if errno != 0 {
		return c.failed(syscall.Errno(errno))
	}
	return nil
}

// create makes a call that returns an object, or NULL with errno set.
func create[T any](c callSite, call func() (*T, error)) (object *T, err error) {
	err = c.run(func() C.int {
		var cause error
		object, cause = call()
		if object != nil {
			return 0
		}
		if errno, ok := errors.AsType[syscall.Errno](cause); ok {
			return C.int(errno)
		}
		return C.int(syscall.EIO)
	})
	return object, err
}

// destroy frees an object once.
func destroy[T any](c callSite, object **T, call func(*T) C.int) error {
	if *object == nil {
		return nil
	}
	freed := *object
	*object = nil
	return c.run(func() C.int { return call(freed) })
}
