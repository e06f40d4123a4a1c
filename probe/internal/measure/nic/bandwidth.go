package nic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/verbs"
)

func (l *lane) write(ctx context.Context, request wire.WriteRequest) (wire.WriteReply, error) {
	if err := l.canSend(request.Size); err != nil {
		return wire.WriteReply{}, err
	}
	used := wire.Layout{MaxSize: request.Size, Slots: l.spec.Slots}.SourceBytes()
	if err := pattern(request.Seed).fill(l.source, used); err != nil {
		return wire.WriteReply{}, err
	}
	transfer, err := l.stream(ctx, request.Run, request.Loop, request.Pace)
	return wire.WriteReply{Transfer: transfer}, err
}

// stream runs the bandwidth loop, with the QPs dealt out among its threads.
func (l *lane) stream(ctx context.Context, run wire.Run, loop pairrun.Loop, pace time.Duration) (pairrun.Transfer, error) {
	stream := verbs.Stream{
		Size: run.Size, Window: loop.Window, PostList: loop.PostList, CQMod: loop.CQMod,
		Cells: int(min(uint64(min(wire.Cells(run.Size), loop.PostList)), run.Count)), CellStride: wire.CellStride,
		Count: run.Count, Duration: run.Duration, Patience: run.StallLimit,
		Cover: max(pace, 0) * time.Duration(loop.Window), Polite: l.threads.oversubscribed,
	}
	if pace > 0 {
		stream.Outage = pairrun.ShortestOutage + 2*pace*time.Duration(max(loop.PostList, loop.CQMod))
	}
	threads := min(loop.Threads, len(l.qps))
	flows := make([][]verbs.Flow, threads)
	for i, qp := range l.qps {
		slot := i % l.spec.Slots
		target := verbs.Remote{Address: l.peer.Address + uint64(slot*l.spec.SlotBytes()), Key: l.peer.Key}
		flows[i%threads] = append(flows[i%threads], verbs.Flow{QP: qp, Source: l.source, Offset: l.spec.SourceOffset(slot), Target: target})
	}

	ctx, stopOthers := context.WithCancelCause(ctx)
	defer stopOthers(nil)
	results := make([][]verbs.FlowResult, threads)
	pinning, err := l.threads.run(threads, func(thread int) (err error) {
		results[thread], err = stream.Run(ctx, flows[thread])
		if err != nil {
			stopOthers(err)
		}
		return err
	})
	if err != nil {
		return pairrun.Transfer{}, stalledFor(err, run.StallLimit)
	}

	reply := pairrun.Transfer{Cells: stream.Cells, Inline: flows[0][0].Inlines(run.Size), Pinning: pinning}
	start, end := results[0][0].Start, results[0][0].End
	for i := range l.qps {
		result := results[i%threads][i/threads]
		start, end = min(start, result.Start), max(end, result.End)
		reply.Starved = max(reply.Starved, result.Starved)
		reply.Flows = append(reply.Flows, pairrun.Flow{Writes: result.Writes, Elapsed: max(result.End-result.Start, 1)})
	}
	// The QPs of one thread stand for all: an outage of the link stops every one.
	if outages := results[0][0].Outages; outages != nil {
		reply.Outages = lists.Map(*outages, func(o verbs.Outage) pairrun.Outage {
			return pairrun.Outage{At: max(o.Start-start, 0), Length: o.Length}
		})
	}
	reply.Elapsed = max(end-start, 1)
	reply.Starved = min(reply.Starved, reply.Elapsed-1)
	return reply, nil
}

func stalledFor(err error, stallLimit time.Duration) error {
	if errors.Is(err, verbs.ErrStalled) {
		return fmt.Errorf("%w for %v", err, stallLimit.Round(100*time.Millisecond))
	}
	return err
}

func (l *lane) check(_ context.Context, request wire.CheckRequest) (pairrun.Damage, error) {
	if l.target == nil || request.Size > l.spec.MaxSize {
		return pairrun.Damage{}, errors.New("the lane has no target of that size")
	}
	var spans []span
	for slot := range l.spec.Slots {
		for cell := range request.Cells {
			at, from := slot*l.spec.SlotBytes()+cell*wire.CellStride, l.spec.SourceOffset(slot)+cell*wire.CellStride
			spans = append(spans, span{slot: slot, at: at, from: from, length: request.Size})
		}
	}
	return pattern(request.Seed).inspect(l.target, spans)
}
