package nic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/verbs"
)

func (l *lane) write(ctx context.Context, request wire.WriteRequest) (wire.WriteReply, error) {
	if err := l.canSend(request.Size); err != nil {
		return wire.WriteReply{}, err
	}
	if !l.reads() {
		if _, err := l.fill(ctx, wire.FillRequest{Size: request.Size, Seed: request.Seed}); err != nil {
			return wire.WriteReply{}, err
		}
	}
	began := time.Now()
	transfer, err := l.stream(ctx, request.Run, request.Loop, request.Pace)
	if err != nil && request.Partial && len(transfer.Flows) > 0 {
		fault := facts.AsFault(toFault(err, l.device))
		return wire.WriteReply{Transfer: transfer, Fault: fault, Silent: max(time.Since(began)-transfer.Elapsed, 0)}, nil
	}
	return wire.WriteReply{Transfer: transfer}, err
}

func (l *lane) fill(_ context.Context, request wire.FillRequest) (wire.Nothing, error) {
	if l.source == nil || request.Size < 1 || request.Size > l.spec.MaxSize {
		return wire.Nothing{}, errors.New("the lane has no source of that size")
	}
	return wire.Nothing{}, pattern(request.Seed).fill(l.source, wire.Layout{MaxSize: request.Size, Slots: l.spec.Slots}.SourceBytes())
}

// stream runs the bandwidth loop, with the QPs dealt out among its threads. After an error, it may still say what was done.
func (l *lane) stream(ctx context.Context, run wire.Run, loop pairrun.Loop, pace time.Duration) (pairrun.Transfer, error) {
	stream := verbs.Stream{
		Size: run.Size, Window: loop.Window, PostList: loop.PostList, CQMod: loop.CQMod,
		Cells: int(min(uint64(min(wire.Cells(run.Size), loop.PostList)), run.Count)), CellStride: wire.CellStride,
		Count: run.Count, Duration: run.Duration, Patience: run.StallLimit,
		Cover: max(pace, 0) * time.Duration(loop.Window), Polite: l.threads.oversubscribed,
	}
	if l.spec.Op == probe.OpSend {
		stream.Cells = 1
	}
	if pace > 0 {
		stream.Outage = pairrun.ShortestOutage + 2*pace*time.Duration(max(loop.PostList, loop.CQMod))
	}
	threads := min(loop.Threads, len(l.qps))
	flows := make([][]verbs.Flow, threads)
	for i := range l.qps {
		flows[i%threads] = append(flows[i%threads], l.flow(i))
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
	if slices.ContainsFunc(results, func(own []verbs.FlowResult) bool { return own == nil }) {
		return pairrun.Transfer{}, err
	}
	if cause := context.Cause(ctx); err != nil && cause != nil {
		err = cause // that of the thread which failed first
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
	return reply, stalledFor(err, run.StallLimit)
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
	if err := l.receiver.err(); err != nil {
		return pairrun.Damage{}, err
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
