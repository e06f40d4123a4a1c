package verbs

// #include <stdlib.h>
// #include "sweep.h"
import "C"

import (
	"context"
	"errors"
	"math"
	"time"
	"unsafe"
)

// Swept is what became of one write on each of several flows.
type Swept struct {
	// Took has each write's time, or 0 if it failed or was given up.
	Took []time.Duration
	// Stood is the longest that a flow which works had to wait meanwhile. If that is long, the whole path was out.
	Stood time.Duration
}

// Sweep writes size bytes once on each of the flows, which share a device, and waits up to patience for each.
// The QPs of those that fail are of no further use.
func Sweep(ctx context.Context, flows []Flow, size int, patience time.Duration) (Swept, error) {
	if len(flows) == 0 {
		return Swept{}, errors.New("a sweep needs a flow")
	}
	sweep := C.struct_fp_sweep{patience_ns: C.uint64_t(patience), count: C.uint32_t(len(flows))}
	sweep.attempts = (*C.struct_fp_attempt)(C.calloc(C.size_t(len(flows)), C.sizeof_struct_fp_attempt))
	if sweep.attempts == nil {
		return Swept{}, errors.New("no memory for the sweep")
	}
	defer C.free(unsafe.Pointer(sweep.attempts))
	attempts := unsafe.Slice(sweep.attempts, len(flows))
	for i, flow := range flows {
		write, err := flow.describe(size, size)
		if err != nil {
			return Swept{}, err
		}
		attempts[i].write = write
	}
	err := flows[0].QP.device.drive(ctx, &sweep.progress, math.MaxInt64, func(slice C.uint64_t) { C.fp_sweep_run(&sweep, slice) })
	swept := Swept{Took: make([]time.Duration, len(flows)), Stood: time.Duration(sweep.longest_wait_ns)}
	if sweep.witness_failed {
		swept.Stood = patience
	}
	for i, attempt := range attempts {
		if attempt.status == C.IBV_WC_SUCCESS {
			swept.Took[i] = time.Duration(attempt.took_ns)
		}
	}
	return swept, err
}
