package verbs

// #include <stdlib.h>
// #include "receiver.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math"
	"unsafe"
)

// Receiver takes a peer's sends.
type Receiver struct {
	device  *Device
	inboxes []C.struct_fp_inbox
}

// NewReceiver posts the Receives of the flows' QPs, which share a device. Each message of up to size bytes
// lands at its flow's Offset in Source, a LocalTarget.
func NewReceiver(flows []Flow, size int) (*Receiver, error) {
	if len(flows) == 0 {
		return nil, errors.New("a receiver needs a flow")
	}
	memory := (*C.struct_fp_inbox)(C.calloc(C.size_t(len(flows)), C.sizeof_struct_fp_inbox))
	if memory == nil {
		return nil, errors.New("no memory for the receives")
	}
	r := &Receiver{device: flows[0].QP.device, inboxes: unsafe.Slice(memory, len(flows))}
	for i, flow := range flows {
		if err := r.fill(&r.inboxes[i], flow, size); err != nil {
			r.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *Receiver) fill(inbox *C.struct_fp_inbox, flow Flow, size int) error {
	place, err := flow.describe(size, size)
	if err != nil {
		return err
	}
	if flow.QP.inbound == nil {
		return fmt.Errorf("QP %d has no room for receives", flow.QP.Address().Number)
	}
	inbox.qp, inbox.cq = flow.QP.qp, flow.QP.inbound
	inbox.place = C.struct_ibv_sge{addr: place.source, length: place.size, lkey: place.lkey}
	return r.device.call("ibv_post_recv").run(func() C.int { return C.fp_inbox_fill(inbox, C.uint32_t(flow.QP.config.Receives)) })
}

// Run replaces each receive that is used, until ctx ends or one fails. Polite is for a CPU that other loops share.
func (r *Receiver) Run(ctx context.Context, polite bool) error {
	var progress C.struct_fp_progress
	return r.device.drive(ctx, &progress, math.MaxInt64, func(slice C.uint64_t) {
		// Only ctx ends this loop, so short slices let it go soon.
		C.fp_receive(&r.inboxes[0], C.uint32_t(len(r.inboxes)), C.bool(polite), &progress, slice/50)
	})
}

// Close frees the work requests. It may be called again.
func (r *Receiver) Close() {
	C.free(unsafe.Pointer(unsafe.SliceData(r.inboxes)))
	r.inboxes = nil
}
