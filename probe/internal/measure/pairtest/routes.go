package pairtest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// A sweep has so many QPs, each a flow either way. A peek asks only whether any works.
	sweepQPs, quickSweepQPs, peekQPs = wire.MaxQPs, 32, 12
	// The long sweep is several, and times each flow with this many writes in flight.
	longSweeps, raceDepth = 2, 16
	// A flow is sent again every 0.27 s, and has failed after seven tries. lateFlow has needed a second.
	sweepPatience, lateFlow = 2500 * time.Millisecond, 200 * time.Millisecond
)

// sweep is a connection of many QPs, and what each end's writes did.
type sweep struct {
	*connection
	replies [2]wire.SweepReply
}

// newSweep numbers the flows from first, so that a run tries the same routes as the last.
func (s *session) newSweep(t *trial, qps, size, first int) *sweep {
	c := &connection{
		session: s, trial: t, step: pairrun.StepRoutes, memory: probe.HostMemory, sends: [2]bool{true, true}, timeout: reachTimeout,
		spec: wire.OpenRequest{Layout: wire.Layout{MaxSize: size, Slots: qps}, QPs: qps, Depth: 1},
	}
	for i := 0; i < qps && t.OverUDP(); i++ {
		for at := range c.labels {
			c.labels[at] = append(c.labels[at], pairrun.FlowLabel(first+at*qps+i))
		}
	}
	return &sweep{connection: c}
}

// write opens the connection, with fewer QPs if memory is short, and writes on each, both ways at once.
func (w *sweep) write(ctx context.Context, size int, patience time.Duration) error {
	for err := w.open(ctx); err != nil; err = w.open(ctx) {
		if short, _ := errors.AsType[*pairrun.Failure](err); !short.Of(facts.FaultNoMemory) || w.spec.QPs == 1 {
			return err
		}
		if err := w.close(ctx); err != nil {
			return err
		}
		if w.spec.MaxSize > size {
			w.spec.MaxSize /= 2
		} else {
			w.spec.QPs, w.spec.Slots = w.spec.QPs/2, w.spec.QPs/2
		}
	}
	return w.atSenders(ctx, size, func(ctx context.Context, at int) (err error) {
		w.seeds[at] = w.newSeed() | 1 // Even an unchecked payload must show that it has arrived.
		request := wire.SweepRequest{Lane: w.lanes[at], Size: size, Seed: w.seeds[at], Patience: patience}
		w.replies[at], err = wire.Sweep.Ask(ctx, w.peers[at], request)
		if err == nil && len(w.replies[at].Took) != w.spec.QPs {
			return facts.Faultf(facts.FaultRefused, "it swept another number of QPs than it has")
		}
		return err
	})
}

// working returns the QPs on which both ends' writes completed.
func (w *sweep) working() (qps []int) {
	for qp := range min(len(w.replies[local].Took), len(w.replies[remote].Took)) {
		if w.replies[local].Took[qp] > 0 && w.replies[remote].Took[qp] > 0 {
			qps = append(qps, qp)
		}
	}
	return qps
}

// doubt says why the flows that failed need not be on bad routes, or returns "".
func (w *sweep) doubt() string {
	const standstill, lateOneIn = time.Second, 5 // With more loss than that, seven tries in a row fail by chance.
	late := lists.Filter(w.replies[local].Took, func(took time.Duration) bool { return took > lateFlow })
	switch working := len(w.working()); {
	case working == w.spec.QPs:
		return ""
	case working == 0 || max(w.replies[local].Stood, w.replies[remote].Stood) > standstill:
		return "the whole path stood still during the sweep"
	case len(late)*lateOneIn > working:
		return "packets were lost on many flows, and not on some routes alone"
	}
	return ""
}

func (w *sweep) badFlow(sender, qp int, gbps float64) pairrun.BadFlow {
	flow := pairrun.BadFlow{Sender: sender, QP: int(w.opened[sender].QPs[qp].Number), Gbps: gbps}
	if w.trial.OverUDP() {
		flow.FlowLabel = w.labels[sender][qp]
	}
	return flow
}

// findFailed tells which way a QP's packets are lost: a write that arrived has only lost its acknowledgement.
func (w *sweep) findFailed(ctx context.Context, size int, routes *pairrun.Routes) error {
	working := w.working()
	if len(working) == w.spec.QPs {
		return w.atEach(func(at int) error {
			if w.SkipVerify {
				return nil
			}
			return w.verify(ctx, 1-at, wire.Run{Size: size, Seed: w.seeds[at]}, 1)
		})
	}
	var arrivals [2]wire.ArrivalsReply
	err := w.atEach(func(at int) (err error) {
		arrivals[at], err = wire.Arrivals.Ask(ctx, w.peers[at], w.lanes[at])
		return err
	})
	for qp := 0; err == nil && qp < w.spec.QPs; qp++ {
		arrived := func(sender int) bool { return qp < len(arrivals[1-sender].Arrived) && arrivals[1-sender].Arrived[qp] }
		for sender, reply := range w.replies {
			if reply.Took[qp] == 0 && (!arrived(sender) || arrived(1-sender)) {
				routes.Bad = append(routes.Bad, w.badFlow(sender, qp, 0))
			}
		}
	}
	return err
}

// findSlow times the working flows, one direction at a time.
func (w *sweep) findSlow(ctx context.Context, routes *pairrun.Routes) (slow []int, err error) {
	for at := range w.sends {
		request := wire.RaceRequest{Lane: w.lanes[at], QPs: w.working(), Size: w.spec.MaxSize, StallLimit: w.options.StallLimit}
		reply, err := wire.Race.Ask(ctx, w.peers[at], request)
		if err != nil {
			return nil, w.asFailure(at, request.Size, err)
		}
		routes.Timed, routes.MedianGbps = routes.Timed+reply.Timed, min(cmp.Or(routes.MedianGbps, reply.MedianGbps), reply.MedianGbps)
		for _, qp := range request.QPs {
			if gbps := reply.Slow[qp]; gbps > 0 {
				routes.Bad, slow = append(routes.Bad, w.badFlow(at, qp, gbps)), append(slow, qp)
			}
		}
	}
	return slow, nil
}

// run adds one sweep to the routes, unless there is a doubt.
func (w *sweep) run(ctx context.Context, routes *pairrun.Routes, timed bool) (doubt string, err error) {
	if err := w.write(ctx, w.trial.MTU, sweepPatience); err != nil || w.doubt() != "" {
		return w.doubt(), err
	}
	routes.Flows += 2 * w.spec.QPs
	var slow []int
	if err = w.findFailed(ctx, w.trial.MTU, routes); err == nil && timed {
		slow, err = w.findSlow(ctx, routes)
	}
	for _, qp := range w.working() {
		for at, labels := range w.labels {
			if w.trial.OverUDP() && !slices.Contains(slow, qp) {
				routes.GoodLabels[at] = append(routes.GoodLabels[at], labels[qp])
			}
		}
	}
	return "", err
}

// sweepRoutes fills in the trial's routes. A sweep in doubt gets a second try.
func (s *session) sweepRoutes(ctx context.Context, t *trial, long bool) {
	qps, size, sweeps, routes := sweepQPs, t.MTU, 1, &pairrun.Routes{}
	if long {
		size, sweeps = min(defaultSize, t.Sides[local].MaxMessage, t.Sides[remote].MaxMessage), longSweeps
	} else if s.Quick {
		qps = quickSweepQPs
	}
	for done, doubts := 0, 0; done < sweeps && doubts < 2 && !s.stopped(); {
		w := s.newSweep(t, qps, size, 1+done*2*qps)
		if long {
			w.spec.Depth = raceDepth
			shareCPUs(w.connection)
		}
		doubt, err := w.run(ctx, routes, long)
		if short, _ := errors.AsType[*pairrun.Failure](err); short.Of(facts.FaultNoMemory) {
			doubt, err = "too little memory could be locked for a sweep", nil
		}
		w.finish(ctx, err)
		switch routes.Unsure = doubt; {
		case err != nil:
			routes.Unsure, done = "the sweep did not get to its end", sweeps
		case doubt != "":
			doubts++
		default:
			done++
		}
	}
	t.Routes = routes
}

// mayBeBadRoute reports whether the packets of one connection vanished, which another flow's need not.
func (s *session) mayBeBadRoute(f *pairrun.Failure) bool {
	return f.PathDied() && !f.Of(facts.FaultNoRoute) && !s.TooOldToSweep && !s.stopped()
}

// anyFlowWorks tries a few flows with writes of that size.
func (s *session) anyFlowWorks(ctx context.Context, t *trial, size int, patience time.Duration) bool {
	w := s.newSweep(t, peekQPs, t.MTU, 1)
	_ = s.failureOr(cmp.Or(w.write(ctx, min(size, t.MTU), patience), w.close(ctx))) // The path has its failure already.
	return len(w.working()) > 0
}

// retryReach tries other flows before a path is called dead. Where ports reach others, it is likely a rail apart, and gets less time.
func (s *session) retryReach(ctx context.Context) {
	patience := map[*trial]time.Duration{}
	failed := lists.Filter(s.Trials, func(t *trial) bool { return s.mayBeBadRoute(t.Failure) })
	for _, t := range failed {
		if patience[t] = time.Second; s.hurries(t) || s.reachesAny(t, local) && s.reachesAny(t, remote) {
			patience[t] = 150 * time.Millisecond
		}
	}
	each(ctx, failed, func(ctx context.Context, t *trial) {
		if !s.anyFlowWorks(ctx, t, t.Failure.Size, patience[t]) {
			return
		}
		t.Failure, t.Retried = nil, true
		if s.sweepRoutes(ctx, t, false); t.Failure == nil {
			s.reach(ctx, t)
		}
	})
}

// sweepRails sweeps the rails that are to be, and then looks into those that lost a connection.
func (s *session) sweepRails(ctx context.Context, rails []*trial) {
	due := lists.Filter(rails, func(t *trial) bool {
		return t.Failure == nil && !s.TooOldToSweep && !s.stopped() && (s.Paths || s.Sweep && t.Routes == nil)
	})
	if s.Paths { // Flows are timed with nothing beside them.
		for _, t := range due {
			s.progressf("%v: route sweep", t)
			s.sweepRoutes(ctx, t, true)
		}
	} else if len(due) > 0 {
		s.progressf("route sweep")
		each(ctx, due, func(ctx context.Context, t *trial) { s.sweepRoutes(ctx, t, false) })
	}
	s.sweepLost(ctx, rails)
}

// sweepLost tries other flows before a link is called lost. A rail that lost its connection to a bad route is tested again.
func (s *session) sweepLost(ctx context.Context, rails []*trial) {
	lost := lists.Filter(rails, func(t *trial) bool {
		return s.mayBeBadRoute(cmp.Or(t.Failure, t.GPUFailure)) && t.DownEnd() < 0 && !t.SweptForLoss && t.Soak == nil
	})
	each(ctx, lost, func(ctx context.Context, t *trial) {
		if t.SweptForLoss = true; !t.Routes.Faulty() && s.anyFlowWorks(ctx, t, t.MTU, time.Second) {
			s.sweepRoutes(ctx, t, false)
		}
	})
	for _, t := range lists.Filter(lost, func(t *trial) bool { return t.Routes.Faulty() }) {
		t.Failure, t.GPUFailure, t.Readings, t.Latencies, t.Interrupted, t.Finished = nil, nil, nil, nil, nil, false
		if s.testRail(ctx, t); s.Paths && t.Routes.Timed == 0 && t.Failure == nil {
			s.sweepRoutes(ctx, t, true)
		}
	}
}
