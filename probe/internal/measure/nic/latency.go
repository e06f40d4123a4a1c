package nic

import (
	"context"
	"errors"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/verbs"
)

const (
	warmUpRounds = 1000
	warmUpTime   = 10 * time.Millisecond
	// A run that may stretch goes on for this many samples, within this time.
	fewestSamples = 100
	longestRun    = time.Second
)

func (l *lane) pingPong(ctx context.Context, request wire.PingPongRequest) (reply wire.PingPongReply, err error) {
	if err := l.canSend(request.Size); err != nil {
		return reply, err
	}
	if !l.spec.Polled || l.target == nil {
		return reply, errors.New("the lane has no polled target")
	}
	if err := pattern(request.Seed).fill(l.source, request.Size); err != nil {
		return reply, err
	}
	// Messages end where the target does, so that every size is watched at the same byte.
	start := l.spec.TargetBytes() - request.Size
	flow := verbs.Flow{QP: l.qps[0], Source: l.source, Target: verbs.Remote{Address: l.peer.Address + uint64(start), Key: l.peer.Key}}
	loop, err := verbs.NewPingPong(flow, request.Size, l.target, request.StallLimit)
	if err != nil {
		return reply, err
	}
	defer loop.Close()
	if l.threads.oversubscribed {
		loop.BePolite()
	}

	pinning, err := l.threads.run(1, func(int) (err error) {
		if !request.Leads {
			return loop.Echo(ctx)
		}
		reply, err = lead(ctx, loop, request)
		return err
	})
	if err != nil {
		return reply, stalledFor(err, request.StallLimit)
	}
	reply.Pinning = pinning
	if request.PeerSeed != 0 {
		payload := span{at: start, length: request.Size}
		if !l.onGPU() {
			payload.length-- // the mark
		}
		reply.Damage, err = pattern(request.PeerSeed).inspect(l.target, []span{payload})
	}
	return reply, err
}

func lead(ctx context.Context, loop *verbs.PingPong, request wire.PingPongRequest) (wire.PingPongReply, error) {
	// The first round also waits for the echo to start.
	if err := loop.Lead(ctx, warmUpRounds, warmUpTime, func(time.Duration) {}); err != nil {
		return wire.PingPongReply{}, err
	}
	trips := newRoundTrips()
	if err := loop.Lead(ctx, request.Count, request.Duration, trips.record); err != nil {
		return wire.PingPongReply{}, err
	}
	if samples := uint64(trips.histogram.TotalCount()); request.Stretch && samples < fewestSamples {
		if err := loop.Lead(ctx, fewestSamples-samples, max(longestRun-request.Duration, 0), trips.record); err != nil {
			return wire.PingPongReply{}, err
		}
	}
	return trips.summary(), loop.Finish(ctx)
}

// roundTrips takes the same memory however long the run. Percentiles are good to 0.1%, and the extremes exact.
type roundTrips struct {
	histogram *hdrhistogram.Histogram
	min, max  time.Duration
}

func newRoundTrips() *roundTrips {
	const digits = 3
	return &roundTrips{histogram: hdrhistogram.New(1, int64(wire.MaxDuration), digits), min: wire.MaxDuration}
}

func (r *roundTrips) record(trip time.Duration) {
	r.min, r.max = min(r.min, trip), max(r.max, trip)
	_ = r.histogram.RecordValue(int64(min(trip, wire.MaxDuration))) // It fails only out of range.
}

func (r *roundTrips) summary() wire.PingPongReply {
	at := func(percent float64) time.Duration {
		return min(max(time.Duration(r.histogram.ValueAtPercentile(percent)), r.min), r.max)
	}
	return wire.PingPongReply{Samples: uint64(r.histogram.TotalCount()), Min: r.min, P50: at(50), P99: at(99), P999: at(99.9), Max: r.max}
}
