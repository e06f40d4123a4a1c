package verbs

// #include <stdlib.h>
// #include "pingpong.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unsafe"
)

// PingPong is one end of a write ping-pong. The last byte of each message marks its round, and the
// bytes before it are the source buffer's. On QPs that take immediate data, that marks the round instead.
// One end calls Lead, once or more, and then Finish; the other calls Echo.
type PingPong struct {
	device     *Device
	game       *C.struct_fp_pingpong
	stallLimit time.Duration
}

// NewPingPong prepares to send size bytes along flow, and to watch the last byte of incoming, a
// PolledTarget, where the peer's messages must end. It gives up with ErrStalled after stallLimit without one.
// The QP needs a Depth of 16.
func NewPingPong(flow Flow, size int, incoming *Buffer, stallLimit time.Duration) (*PingPong, error) {
	write, err := flow.describe(size, size)
	if err != nil {
		return nil, err
	}
	if incoming.relaxed || flow.QP.config.Depth < C.FP_PINGPONG_DEPTH {
		return nil, fmt.Errorf("a ping-pong needs an ordered buffer and a QP of depth %d", C.FP_PINGPONG_DEPTH)
	}
	if !flow.QP.config.Immediate && (flow.Source.host == nil || incoming.host == nil) {
		return nil, errors.New("the CPU cannot watch a device's memory, so the QP must take immediate data")
	}
	game := (*C.struct_fp_pingpong)(C.calloc(1, C.sizeof_struct_fp_pingpong))
	if game == nil {
		return nil, errors.New("no memory for the samples")
	}
	game.write = write
	if !flow.QP.config.Immediate {
		game.outgoing = (*C.uint8_t)(&flow.Source.host[flow.Offset+size-1])
		game.incoming = (*C.uint8_t)(&incoming.host[incoming.size-1])
	}
	return &PingPong{device: flow.QP.device, game: game, stallLimit: stallLimit}, nil
}

// BePolite makes each wait give way, for a CPU that the other end shares.
func (p *PingPong) BePolite() { p.game.shares_cpu = true }

// Lead plays rounds until it has played count or duration has passed, and at least one. It calls
// record with each round trip, in batches between which no round is timed.
func (p *PingPong) Lead(ctx context.Context, count uint64, duration time.Duration, record func(time.Duration)) error {
	game := p.game
	game.rounds_left, game.stop_ns = C.uint64_t(max(count, 1)), C.fp_now_ns()+C.uint64_t(duration)
	return p.device.drive(ctx, &game.progress, p.stallLimit, func(slice C.uint64_t) {
		C.fp_pingpong_lead(game, slice)
		for _, nanoseconds := range game.round_trips_ns[:game.sample_count] {
			record(time.Duration(nanoseconds))
		}
		game.sample_count = 0
	})
}

// Finish ends the peer's Echo.
func (p *PingPong) Finish(ctx context.Context) error {
	return p.device.drive(ctx, &p.game.progress, p.stallLimit, func(slice C.uint64_t) { C.fp_pingpong_finish(p.game, slice) })
}

// Echo answers each message until the leader finishes.
func (p *PingPong) Echo(ctx context.Context) error {
	return p.device.drive(ctx, &p.game.progress, p.stallLimit, func(slice C.uint64_t) { C.fp_pingpong_echo(p.game, slice) })
}

// Close frees the samples. It may be called again.
func (p *PingPong) Close() {
	C.free(unsafe.Pointer(p.game))
	p.game = nil
}
