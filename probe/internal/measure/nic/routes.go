package nic

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"syscall"
	"time"

	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/verbs"
)

func (l *lane) sweep(ctx context.Context, request wire.SweepRequest) (wire.SweepReply, error) {
	if err := l.canSend(request.Size); err != nil {
		return wire.SweepReply{}, err
	}
	if _, err := l.fill(ctx, wire.FillRequest{Size: request.Size, Seed: request.Seed}); err != nil {
		return wire.SweepReply{}, err
	}
	flows := make([]verbs.Flow, len(l.qps))
	for i := range flows {
		flows[i] = l.flow(i)
	}
	swept, err := verbs.Sweep(ctx, flows, request.Size, request.Patience)
	return wire.SweepReply(swept), err
}

// arrivals goes by a new target being all zeroes.
func (l *lane) arrivals(context.Context, wire.Lane) (reply wire.ArrivalsReply, err error) {
	if l.target == nil {
		return reply, errors.New("the lane has no target")
	}
	for slot := range l.spec.Slots {
		var start [8]byte
		if _, err := l.target.ReadAt(start[:], int64(slot*l.spec.SlotBytes())); err != nil {
			return reply, err
		}
		reply.Arrived = append(reply.Arrived, start != [8]byte{})
	}
	return reply, nil
}

func (l *lane) race(ctx context.Context, request wire.RaceRequest) (reply wire.RaceReply, err error) {
	if err := l.canSend(request.Size); err != nil {
		return reply, err
	}
	if slices.Min(request.QPs) < 0 || slices.Max(request.QPs) >= len(l.qps) {
		return reply, errors.New("the lane has no such QP")
	}
	burst := func(qp, writes int) (time.Duration, error) {
		stream := verbs.Stream{
			Size: request.Size, Window: min(writes, l.spec.Depth), PostList: 1, CQMod: 1, Cells: 1,
			Count: uint64(writes), Duration: wire.MaxDuration, Patience: request.StallLimit, Polite: l.threads.oversubscribed,
		}
		results, err := stream.Run(ctx, []verbs.Flow{l.flow(qp)})
		if err != nil {
			return 0, stalledFor(err, request.StallLimit)
		}
		return max(results[0].End-results[0].Start, 1), nil
	}
	_, err = l.threads.run(1, func(int) (err error) {
		thread := proc.Self(machine).Thread(syscall.Gettid())
		waited := func() time.Duration {
			_, waited := thread.CPUTime()
			return waited
		}
		reply, err = (&racer{burst: burst, waited: waited, size: request.Size}).race(request.QPs)
		return err
	})
	return reply, err
}

const (
	// A burst should last this long, so that its rate and not its round trip sets its time.
	burstTime, longestBurst = 500 * time.Microsecond, 512
	longBurstTime           = 3 * time.Millisecond
	// On a slow link, raceTime bounds the first try of all flows, and confirmTime the further tries of the slow ones.
	raceTime, confirmTime = 1500 * time.Millisecond, 8 * time.Second
	// A flow is slow if it takes slowFactor times as long as a usual one in each of so many tries. Fewer do if it is far slower.
	slowFactor, slowTries       = 1.5, 8
	farSlowerFactor, quickTries = 8, 3
	// mostTries includes those that a wait for the CPU spoils.
	mostTries = 3 * slowTries
)

// racer finds the flows that are slower than the others.
type racer struct {
	burst func(qp, writes int) (time.Duration, error)
	// waited returns how long this thread has stood in the queue for its CPU so far.
	waited       func() time.Duration
	size, writes int
	// spent is the time of all bursts so far.
	spent time.Duration
}

func (r *racer) time(qp int) (time.Duration, error) {
	took, err := r.burst(qp, r.writes)
	r.spent += took
	return took, err
}

func (r *racer) gbps(took time.Duration) float64 {
	return pairrun.Flow{Writes: uint64(r.writes), Elapsed: took}.Gbps(r.size)
}

func (r *racer) race(qps []int) (wire.RaceReply, error) {
	if err := r.findBurst(qps[:min(len(qps), 3)]); err != nil {
		return wire.RaceReply{}, err
	}
	times := map[int]time.Duration{}
	r.spent = 0
	for _, qp := range qps {
		if r.spent > raceTime {
			break
		}
		took, err := r.time(qp)
		if err != nil {
			return wire.RaceReply{}, err
		}
		times[qp] = took
	}
	// The lower quartile is usual, so that even half of the routes may be slow.
	ranked := slices.SortedFunc(maps.Keys(times), func(a, b int) int { return int(times[a] - times[b]) })
	usual := ranked[len(ranked)/4]
	reply := wire.RaceReply{Timed: len(times), MedianGbps: r.gbps(times[ranked[len(ranked)/2]]), Slow: map[int]float64{}}
	r.spent = 0
	for _, qp := range slices.Backward(ranked) {
		if float64(times[qp]) <= slowFactor*float64(times[usual]) || r.spent > confirmTime {
			break
		}
		best, slow, err := r.confirm(qp, usual)
		if err != nil {
			return wire.RaceReply{}, err
		}
		if slow {
			reply.Slow[qp] = best
		}
	}
	return reply, nil
}

// findBurst doubles the writes until the fastest of a few flows takes long enough.
func (r *racer) findBurst(qps []int) error {
	for r.writes = 1; r.writes < longestBurst; r.writes *= 2 {
		fastest := wire.MaxDuration
		for _, qp := range slices.Concat(qps, qps) {
			took, err := r.time(qp)
			if err != nil {
				return err
			}
			fastest = min(fastest, took)
		}
		if fastest >= burstTime {
			break
		}
	}
	return nil
}

// confirm has a flow take turns with a usual one, so that whatever else slows the link or the CPU slows both.
// Short bursts grow from try to try, so that no fixed cost and no rhythm of the scheduler's can slow them all.
func (r *racer) confirm(qp, usual int) (bestGbps float64, slow bool, err error) {
	defer func(writes int) { r.writes = writes }(r.writes)
	least, slowIn := math.Inf(1), 0
	for range mostTries {
		before, errBefore := r.time(usual)
		waitedBefore := r.waited()
		took, errTook := r.time(qp)
		waited := r.waited() - waitedBefore
		after, errAfter := r.time(usual)
		if err := cmp.Or(errBefore, errTook, errAfter); err != nil {
			return 0, false, err
		}
		usualTime := min(before, after)
		bestGbps, least = max(bestGbps, r.gbps(took)), min(least, float64(took)/float64(usualTime))
		if least <= slowFactor {
			break
		}
		// The burst may have ended while the thread waited, so that time is no evidence.
		if float64(took-waited) > slowFactor*float64(usualTime) {
			slowIn++
		}
		if slowIn >= slowTries || slowIn >= quickTries && least > farSlowerFactor {
			return bestGbps, true, nil
		}
		if usualTime < longBurstTime {
			r.writes *= 2
		}
	}
	return bestGbps, false, nil
}
