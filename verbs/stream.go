package verbs

// #include <stdlib.h>
// #include "stream.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"fabricprobe/internal/lists"
)

// Stream describes a run of the bandwidth loop.
type Stream struct {
	Size int
	// Window is how many writes each QP keeps outstanding, PostList how many go in one post, and
	// CQMod how many share one completion. A CQMod above PostList must be a multiple of it.
	Window, PostList, CQMod int
	// The writes of one post go to Cells places in turn, CellStride bytes apart, since writes to one
	// cache line wait for each other. Cells is from 1 to PostList.
	Cells, CellStride int
	// Each QP posts until it has done Count writes or Duration has passed, whichever is first.
	Count    uint64
	Duration time.Duration
	// Patience is how long to go without a completion before giving up with ErrStalled.
	Patience time.Duration
	// Cover is how long a full window keeps the link busy, if that is known. Polite is for a CPU that other loops share.
	Cover  time.Duration
	Polite bool
	// Outage is the shortest time without a completion that counts as one. Zero counts none.
	Outage time.Duration
}

// Outage is a time in which no write completed, though the thread was there to see it.
type Outage struct{ Start, Length time.Duration }

// FlowResult is what one QP did. The times are on the system's monotonic clock, so those of
// different threads can be compared.
type FlowResult struct {
	Writes     uint64
	Start, End time.Duration
	// Starved is how long the link sat idle because the thread was away for longer than Cover.
	Starved time.Duration
	// Outages are those of all the flows together, or nil. A pointer keeps the type comparable.
	Outages *[]Outage
}

// Run drives the flows, which share a device, on the calling thread until all their writes have completed.
// After an error, writes may still be outstanding, and the QPs should be closed. The results, if any, then end at the last completion.
func (s Stream) Run(ctx context.Context, flows []Flow) ([]FlowResult, error) {
	writes, err := s.describe(flows)
	if err != nil {
		return nil, err
	}
	shape := C.struct_fp_shape{
		window: C.uint32_t(s.Window), post_list: C.uint32_t(s.PostList), cq_mod: C.uint32_t(s.CQMod),
		cells: C.uint32_t(s.Cells), cell_stride: C.uint32_t(s.CellStride), cover_ns: C.uint64_t(s.Cover), shares_cpu: C.bool(s.Polite),
		outage_ns: C.uint64_t(s.Outage),
	}
	stream := C.fp_stream_new(&writes[0], C.uint32_t(len(writes)), shape, C.uint64_t(s.Count), C.uint64_t(s.Duration))
	if stream == nil {
		return nil, errors.New("no memory for the work requests")
	}
	defer C.free(unsafe.Pointer(stream))

	err = flows[0].QP.device.drive(ctx, &stream.progress, s.Patience, func(slice C.uint64_t) { C.fp_stream_run(stream, slice) })
	var outages *[]Outage
	if stream.outage_count > 0 {
		outages = new(lists.Map(stream.outages[:stream.outage_count], func(o C.struct_fp_outage) Outage {
			return Outage{time.Duration(o.start_ns), time.Duration(o.length_ns)}
		}))
	}
	results, start := make([]FlowResult, len(flows)), cmp.Or(stream.start_ns, stream.progress.moved_ns)
	for i, flow := range unsafe.Slice(stream.flows, len(flows)) {
		results[i] = FlowResult{
			Writes: uint64(flow.completed), Starved: time.Duration(stream.starved_ns),
			Start: time.Duration(start), End: time.Duration(cmp.Or(flow.done_ns, max(stream.progress.moved_ns, start))), Outages: outages,
		}
	}
	return results, err
}

func (s Stream) describe(flows []Flow) ([]C.struct_fp_write, error) {
	switch {
	case len(flows) == 0 || s.Count == 0 || s.Duration <= 0:
		return nil, errors.New("a stream needs a flow, a count and a duration")
	case min(s.PostList, s.CQMod) < 1 || max(s.PostList, s.CQMod) > s.Window || s.CQMod > s.PostList && s.CQMod%s.PostList != 0:
		return nil, fmt.Errorf("lists of %d with a completion every %d do not fit a window of %d", s.PostList, s.CQMod, s.Window)
	case s.Cells < 1 || s.Cells > s.PostList || s.CellStride < 0:
		return nil, fmt.Errorf("lists of %d cannot fill %d cells", s.PostList, s.Cells)
	}
	writes := make([]C.struct_fp_write, len(flows))
	for i, flow := range flows {
		if s.Window > flow.QP.config.Depth {
			return nil, fmt.Errorf("a window of %d does not fit a QP of depth %d", s.Window, flow.QP.config.Depth)
		}
		write, err := flow.describe(s.Size, (s.Cells-1)*s.CellStride+s.Size)
		if err != nil {
			return nil, err
		}
		writes[i] = write
	}
	return writes, nil
}
