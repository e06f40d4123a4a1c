package nic

import (
	"cmp"
	"context"
	"time"

	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// A window should last this long, to ride out a pause of the sending thread, and span this many
	// round trips. More would only lengthen the wait for the last writes of a run.
	windowTime       = 4 * time.Millisecond
	windowRoundTrips = 8
	maxWindowTime    = 200 * time.Millisecond

	// Past these, rarer completions save nothing, and longer lists cost: a provider walks a list as one
	// chain of dependent loads, while the walks of shorter ones overlap.
	bestPostList = 16
	bestCQMod    = 64
	burstBytes   = 1 << 20

	threadTrial = 20 * time.Millisecond
	maxThreads  = 16
)

// tuner finds a loop's settings by trying them, which is also the warm-up.
type tuner struct {
	request wire.TuneRequest
	qps     int
	depth   int
	cpus    int
	try     func(wire.Run, pairrun.Loop) (pairrun.Transfer, error)
}

func (l *lane) tune(ctx context.Context, request wire.TuneRequest) (wire.TuneReply, error) {
	if err := l.canSend(request.Size); err != nil {
		return wire.TuneReply{}, err
	}
	return tuner{
		request: request, qps: len(l.qps), depth: l.spec.Depth, cpus: len(l.threads.cpus),
		try: func(run wire.Run, loop pairrun.Loop) (pairrun.Transfer, error) { return l.stream(ctx, run, loop, 0) },
	}.tune()
}

func (t tuner) tune() (wire.TuneReply, error) {
	window, pace, err := t.findWindow()
	if err != nil {
		return wire.TuneReply{}, err
	}
	loop := shapeLoop(t.request.Size, window, t.depth, t.request.Fixed)
	// A link that fills before the window does is not waiting for the CPU.
	if window == t.depth {
		loop.Threads, err = t.findThreads(loop)
	}
	return wire.TuneReply{Loop: loop, Pace: pace}, err
}

// findWindow doubles the writes in flight until they take long enough. On a fast link that is the
// whole queue; on a slow one it keeps a run from ending in minutes of waiting.
func (t tuner) findWindow() (window int, pace time.Duration, err error) {
	if _, err := t.round(1, 0); err != nil { // The first write pays for cold caches.
		return 0, 0, err
	}
	took, err := t.round(1, 0)
	enough := min(max(windowRoundTrips*took, windowTime), maxWindowTime)
	for window, pace = 1, took; err == nil && window < t.depth; pace = min(pace, took/time.Duration(window)) {
		if took >= enough && window > 1 {
			// Once more, since a pause of this thread looks the same.
			took, err = t.round(window, pace)
			if err != nil || took >= enough {
				break
			}
		}
		window = min(2*window, t.depth)
		took, err = t.round(window, pace)
	}
	return window, pace, err
}

// round times one window of writes on every QP. A pace of zero is unknown.
func (t tuner) round(window int, pace time.Duration) (time.Duration, error) {
	const slowestByte = time.Microsecond // 8 Mb/s
	pace = cmp.Or(pace, time.Duration(t.request.Size*t.qps)*slowestByte)
	loop := shapeLoop(t.request.Size, window, t.depth, pairrun.Loop{})
	stallLimit := min(t.request.StallLimit+pace*time.Duration(loop.CQMod), wire.MaxStallLimit)
	reply, err := t.try(wire.Run{Size: t.request.Size, Count: uint64(window), Duration: wire.MaxDuration, StallLimit: stallLimit}, loop)
	return reply.Elapsed, err
}

// findThreads adds threads while the port is not full and they help.
func (t tuner) findThreads(loop pairrun.Loop) (int, error) {
	const full, worthwhile = 0.9, 1.1
	most := min(t.qps, t.cpus, maxThreads)
	run := wire.Run{Size: t.request.Size, Count: wire.MaxCount, Duration: threadTrial, StallLimit: t.request.StallLimit}
	best, bestGbps := 1, 0.0
	for loop.Threads = 1; most > 1; loop.Threads = min(2*loop.Threads, most) {
		reply, err := t.try(run, loop)
		if err != nil {
			return 0, err
		}
		gbps := reply.Gbps(t.request.Size)
		if gbps < worthwhile*bestGbps {
			break
		}
		best, bestGbps = loop.Threads, gbps
		if best == most || t.request.PortGbps > 0 && gbps >= full*t.request.PortGbps {
			break
		}
	}
	return best, nil
}

// shapeLoop fills in the settings that are not fixed. A burst is a quarter of the window, so that the
// NIC has work while the next is posted.
func shapeLoop(size, window, depth int, fixed pairrun.Loop) pairrun.Loop {
	window = cmp.Or(fixed.Window, max(window, 2*fixed.PostList, 2*fixed.CQMod))
	window = min(window, depth)
	burst := max(min(window/4, burstBytes/size), 1)
	loop := pairrun.Loop{
		Threads:  1,
		Window:   window,
		PostList: min(cmp.Or(fixed.PostList, min(burst, bestPostList)), window),
		CQMod:    min(cmp.Or(fixed.CQMod, min(burst, bestCQMod)), window),
	}
	if fixed.CQMod == 0 {
		loop.CQMod = max(loop.CQMod, loop.PostList)
	}
	// A moderation above the list must be a multiple of it. Whichever the user did not give yields.
	for loop.CQMod > loop.PostList && loop.CQMod%loop.PostList != 0 {
		if fixed.PostList == 0 {
			loop.PostList--
		} else {
			loop.CQMod--
		}
	}
	return loop
}
