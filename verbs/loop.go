package verbs

// #include "loop.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"
)

// timeSlice is how long a C loop runs before it returns to Go.
const timeSlice = 100 * time.Millisecond

// ErrStalled means that nothing completed or arrived for as long as the caller would wait.
var ErrStalled = errors.New("nothing completed")

// CompletionError is a write that ended in an error. Its QP is of no further use.
type CompletionError struct {
	// Status is an ibv_wc_status, such as 12 for retries exhausted.
	Status      int
	VendorError uint32
}

func (e *CompletionError) Error() string {
	meanings := map[int]string{
		C.IBV_WC_LOC_LEN_ERR:       "local length error",
		C.IBV_WC_LOC_QP_OP_ERR:     "local QP operation error",
		C.IBV_WC_LOC_PROT_ERR:      "local protection error",
		C.IBV_WC_WR_FLUSH_ERR:      "flushed, as the QP had failed",
		C.IBV_WC_BAD_RESP_ERR:      "bad response",
		C.IBV_WC_LOC_ACCESS_ERR:    "local access error",
		C.IBV_WC_REM_INV_REQ_ERR:   "the peer found the request invalid",
		C.IBV_WC_REM_ACCESS_ERR:    "the peer refused access",
		C.IBV_WC_REM_OP_ERR:        "the peer could not do the write",
		C.IBV_WC_RETRY_EXC_ERR:     "no acknowledgement after all retries",
		C.IBV_WC_RNR_RETRY_EXC_ERR: "the peer was never ready to receive",
		C.IBV_WC_FATAL_ERR:         "fatal device error",
	}
	text := fmt.Sprintf("completion status %d", e.Status)
	if meaning, ok := meanings[e.Status]; ok {
		text += " (" + meaning + ")"
	}
	if e.VendorError != 0 {
		text += fmt.Sprintf(", vendor error %d", e.VendorError)
	}
	return text
}

// Flow is the message that a loop repeats on one QP. A Read goes the other way, from Target into Source, and a Send needs no Target.
type Flow struct {
	QP     *QP
	Source *Buffer
	// Offset is where in Source the message starts.
	Offset int
	Target Remote
}

// Inlines reports whether a write of that size is copied into the work request, which takes a source that the CPU can read.
func (f Flow) Inlines(size int) bool {
	return f.Source.host != nil && f.QP.config.Op != Read && size <= f.QP.config.Inline
}

// describe checks that the span which the loop will read lies in the source.
func (f Flow) describe(size, span int) (C.struct_fp_write, error) {
	if size < 1 || !f.Source.holds(f.Offset, span) {
		return C.struct_fp_write{}, fmt.Errorf("%d bytes at %d do not fit a buffer of %d", span, f.Offset, f.Source.size)
	}
	return C.struct_fp_write{
		qp: f.QP.qp, cq: f.QP.cq,
		source: C.uint64_t(f.Source.address + uint64(f.Offset)), lkey: f.Source.mr.lkey,
		target: C.uint64_t(f.Target.Address), rkey: C.uint32_t(f.Target.Key),
		size: C.uint32_t(size), inlined: C.bool(f.Inlines(size)), opcode: f.QP.config.Op.opcode(),
	}, nil
}

// drive runs a C loop slice by slice until it ends, fails, stalls or is cancelled.
func (d *Device) drive(ctx context.Context, progress *C.struct_fp_progress, stallLimit time.Duration, step func(C.uint64_t)) error {
	progress.outcome, progress.moved_ns = C.FP_RUNNING, C.fp_now_ns()
	for progress.outcome == C.FP_RUNNING {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if time.Duration(C.fp_now_ns()-progress.moved_ns) > stallLimit {
			return ErrStalled
		}
		_ = d.call("ibv_post_send or ibv_poll_cq").run(func() C.int {
			step(C.uint64_t(timeSlice))
			return 0
		})
	}
	switch progress.outcome {
	case C.FP_POST_FAILED:
		return d.call("ibv_post_send").failed(syscall.Errno(max(progress.error, -progress.error)))
	case C.FP_RECEIVE_FAILED:
		return d.call("ibv_post_recv").failed(syscall.Errno(progress.error))
	case C.FP_POLL_FAILED:
		return d.call("ibv_poll_cq").failed(syscall.EIO)
	case C.FP_COMPLETION_FAILED:
		return &CompletionError{Status: int(progress.error), VendorError: uint32(progress.vendor_error)}
	default:
		return nil
	}
}
