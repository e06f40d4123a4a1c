package pairtest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// A soak is a series of runs, each with a payload of its own. Counters are read every few.
	soakRunTime, counterPeriod = time.Second, 5 * time.Second
	// soakTimeout is half a second, which is how late the end of a short outage may be seen. After 4 s the QP fails.
	// Then new QPs try, with a timeout that has them send every 67 ms.
	soakTimeout, probeTimeout = 17, 14
	probePause                = 100 * time.Millisecond
)

// soakRails loads all rails at once for the whole time, and only then does the other tests, so that it starts at once.
func (s *session) soakRails(ctx context.Context, rails []*trial) {
	each(ctx, rails, s.prepareRail)
	l := load{memory: probe.HostMemory, sends: s.directions()[0], sizes: s.sizes(defaultSize)}
	if s.asksForGPU() {
		l.memory = probe.GPUMemory
	}
	if rails = lists.Filter(rails, func(t *trial) bool { return s.canTest(t, l.memory) }); l.memory == probe.GPUMemory {
		rails = s.oneForEachExclusiveGPU(rails)
	}
	if len(rails) == 0 {
		return
	}
	connections := lists.Map(rails, func(t *trial) *connection { return s.loadConnection(t, l) })
	shareCPUs(connections...)
	soak(ctx, connections, s.Soak, s.progressf)
	for _, t := range rails {
		for _, r := range t.Readings {
			r.AllRails, r.Other = len(rails) > 1, new(r.Gbps()) // It was repeated every second.
		}
		s.afterSoak(ctx, t, l, len(rails) > 1)
	}
	s.sweepRails(ctx, rails)
}

// afterSoak measures a rail that had others beside it alone, which its speed is judged by.
func (s *session) afterSoak(ctx context.Context, t *trial, l load, hadCompany bool) {
	if hadCompany && s.canTest(t, l.memory) {
		s.measure(ctx, []*trial{t}, l)
		s.repeatSlow(ctx, t)
	}
	s.testLatency(ctx, t, l.memory)
	s.repeatRegressed(ctx, t)
	t.Finished = !s.stopped()
}

// soaker keeps one connection loaded.
type soaker struct {
	*connection
	record *pairrun.Soak
	until  time.Time
	// moved is when something last got through, and counted when the counters were last read.
	moved, counted time.Time
	totals         [2]*pairrun.Reading
	// mutex guards what progress shows.
	mutex   sync.Mutex
	gbps    float64
	outages int
}

// soak opens connections, loads them for that long or until ctx ends, and closes them.
func soak(ctx context.Context, connections []*connection, length time.Duration, progressf func(string, ...any)) {
	inStep(connections, func(c *connection) error {
		c.step, c.timeout, c.vets, c.partial = pairrun.StepSoak, soakTimeout, true, true
		return c.openToFit(ctx)
	})
	soakOpened(ctx, connections, length, progressf)
}

func soakOpened(ctx context.Context, connections []*connection, length time.Duration, progressf func(string, ...any)) {
	start, soakers := time.Now(), []*soaker{}
	var running sync.WaitGroup
	for _, c := range connections {
		c.trial.Soak, c.trial.After = &pairrun.Soak{Start: start}, c.trial.Before
		k := &soaker{connection: c, record: c.trial.Soak, until: start.Add(length), moved: start, counted: start}
		soakers = append(soakers, k)
		running.Go(func() { k.keepLoaded(ctx) })
	}
	done := make(chan struct{})
	go func() { running.Wait(); close(done) }()
	for {
		gbps, outages := 0.0, 0
		for _, k := range soakers {
			k.mutex.Lock()
			gbps, outages = gbps+k.gbps, outages+k.outages
			k.mutex.Unlock()
		}
		of := fmt.Sprint(" of ", length)
		if length == wire.MaxSoak {
			of = ""
		}
		progressf("soak: %v%s, %s, %s", time.Since(start).Round(time.Second), of, prose.Rate(gbps), prose.Count(outages, "outage"))
		select {
		case <-done:
			return
		case <-time.After(time.Second):
		}
	}
}

func (k *soaker) keepLoaded(ctx context.Context) {
	err := k.err
	for {
		if err == nil {
			err = k.carry(ctx)
		}
		k.show(0)
		lost, _ := errors.AsType[*pairrun.Failure](err)
		if !isOutage(lost) || k.failureOr(k.close(ctx)) != nil {
			break
		}
		back := k.awaitPath(ctx)
		if back.IsZero() {
			break
		}
		k.noteSilence(ctx, back, false)
		if err = nil; time.Now().Before(k.until) {
			k.record.Reconnects++
			err = k.openToFit(ctx)
		}
	}
	// A run that was cut short has not said how far it got, so a silence counts only beyond its length.
	lost, failed := errors.AsType[*pairrun.Failure](err)
	if isOutage(lost) || err != nil && !failed && time.Since(k.moved) > 3*soakRunTime {
		k.noteSilence(ctx, time.Now(), true)
	}
	k.record.Length = time.Since(k.record.Start)
	k.trial.Readings = append(k.trial.Readings, lists.Filter(k.totals[:], func(r *pairrun.Reading) bool { return r != nil })...)
	k.readCounters(ctx)
	k.finish(ctx, err)
}

// isOutage reports whether a new connection may work where this one failed. What an end refuses would only recur.
func isOutage(f *pairrun.Failure) bool {
	const flushed = 5
	return f.PathDied() || f.Of(facts.FaultCompletion) && f.Fault.Status == flushed
}

// carry runs until the soak is over or the connection fails.
func (k *soaker) carry(ctx context.Context) error {
	for left := time.Until(k.until); left > 0; left = time.Until(k.until) {
		if k.tuned[local].Loop.Window+k.tuned[remote].Loop.Window == 0 {
			if err := k.tune(ctx, k.spec.MaxSize); err != nil {
				k.tuned = [2]wire.TuneReply{}
				return err
			}
			k.moved = time.Now()
		}
		duration := min(max(left, soakRunTime/10), soakRunTime)
		readings, err := k.run(ctx, k.timedRun(k.spec.MaxSize, duration))
		for i, r := range readings {
			k.addUp(&r.Reading)
			if i == 0 { // An outage stops both directions.
				k.addToTimeline(ctx, r)
			}
		}
		if err != nil {
			return err
		}
		if time.Since(k.counted) > counterPeriod {
			k.readCounters(ctx)
		}
	}
	return nil
}

func (k *soaker) addUp(r *pairrun.Reading) {
	total := k.totals[r.Sender]
	if total == nil {
		total = new(*r)
		total.Transfer = pairrun.Transfer{Flows: make([]pairrun.Flow, len(r.Flows)), Cells: r.Cells, Inline: r.Inline, Pinning: r.Pinning}
		k.totals[r.Sender] = total
	}
	total.Elapsed, total.Starved, total.Verified = total.Elapsed+r.Elapsed-r.Down(), total.Starved+r.Starved, total.Verified || r.Verified
	for i := range min(len(r.Flows), len(total.Flows)) {
		total.Flows[i].Writes, total.Flows[i].Elapsed = total.Flows[i].Writes+r.Flows[i].Writes, total.Elapsed
	}
}

func (k *soaker) addToTimeline(ctx context.Context, r *timedReading) {
	if r.Writes() == 0 {
		return
	}
	began, gbps := r.ended.Sub(k.record.Start)-r.Elapsed, r.GbpsWhileUp()
	from := began
	for _, outage := range r.Outages {
		outage.At += began
		k.record.Add(from, outage.At-from, gbps)
		k.noteOutage(ctx, pairrun.SoakOutage{Outage: outage})
		from = outage.At + outage.Length
	}
	k.record.Add(from, began+r.Elapsed-from, gbps)
	k.moved = r.ended
	k.show(gbps)
}

func (k *soaker) show(gbps float64) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.gbps, k.outages = gbps, k.record.OutageCount
}

// awaitPath tries new QPs until a full packet crosses, and returns when the path came back. It gives up,
// with the zero time, at the end of the soak or at a fault of either end.
func (k *soaker) awaitPath(ctx context.Context) time.Time {
	// Once the kernel has forgotten its neighbour it asks only so often, and the path comes back at some time in between.
	const arpPeriod = time.Second
	var lateness time.Duration
	for {
		try := &connection{
			session: k.session, trial: k.trial, step: pairrun.StepSoak, memory: probe.HostMemory, sends: k.sends, timeout: probeTimeout,
			spec: wire.OpenRequest{Layout: wire.Layout{MaxSize: k.trial.MTU, Slots: 1}, QPs: 1, Depth: 1}, labels: k.labels,
		}
		began, err := time.Now(), try.connect(ctx)
		if err == nil {
			err = try.tryOnce(ctx, k.trial.MTU, wire.MinStallLimit)
		}
		ended := time.Now()
		failure, closing := k.failureOr(err), k.failureOr(try.close(ctx))
		switch {
		case err == nil:
			return ended.Add(-lateness)
		case k.stopped() || closing != nil || failure.Of(facts.FaultStuck, facts.FaultCrashed) || ended.After(k.until):
			return time.Time{}
		case failure.Of(facts.FaultNoRoute) && ended.Sub(began) > arpPeriod/2:
			lateness = arpPeriod / 2
		case ended.Sub(began) < probePause:
			sleep(ctx, probePause)
		}
	}
}

// noteSilence records the time from when anything last got through, if that is long enough for an outage.
func (k *soaker) noteSilence(ctx context.Context, until time.Time, ongoing bool) {
	outage := pairrun.Outage{At: k.moved.Sub(k.record.Start), Length: until.Sub(k.moved)}
	if k.moved = until; outage.Length >= pairrun.ShortestOutage {
		k.noteOutage(ctx, pairrun.SoakOutage{Outage: outage, Ongoing: ongoing})
	}
}

func (k *soaker) noteOutage(ctx context.Context, outage pairrun.SoakOutage) {
	outage.Growth = k.readCounters(ctx)
	k.record.AddOutage(outage)
	k.show(0)
}

// readCounters returns how much those of trouble have grown since they were last read.
func (k *soaker) readCounters(ctx context.Context) (growth [2]rdma.Counters) {
	t, before := k.trial, k.trial.After
	k.askStateAfter(ctx, t)
	k.counted = time.Now()
	for at := range growth {
		if t.After[at].State == "" {
			t.After[at] = before[at]
		}
		growth[at] = pairrun.Trouble(t.After[at].Counters.Since(before[at].Counters))
	}
	return growth
}
