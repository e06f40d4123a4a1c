package fleettest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
)

// describeAtOnce bounds the snapshots in memory.
const describeAtOnce = 64

// Leader is rank 0's own part: it asks, and leaves what it learns in the record.
type Leader struct {
	*fleetrun.Run
	// Save is a folder for the nodes' snapshots. It may be empty, and Progress nil.
	Save     string
	Progress func(string)
	// Inspect keeps what the record needs of one node's facts, and is called for several nodes at once.
	Inspect func(n *fleetrun.Node, read *facts.Node, slots map[string]string)
	// Compare is called once all nodes are inspected, to number their rails.
	Compare func()
	// Load is the plan of a pattern.
	Load pairtest.Options

	gathering *gathering
	// ranks holds each node's rank, or nil if it never joined.
	ranks       []*rank
	progressing sync.Mutex
}

// Lead is the whole run of rank 0, which is also a member. It fails only before the run has begun.
func (l *Leader) Lead(ctx context.Context, own *Member) error {
	if err := l.prepareSave(); err != nil {
		return fmt.Errorf("--save: %w", err)
	}
	config, err := wire.NewServerTLS()
	if err != nil {
		return err
	}
	listener, bound, err := listen(ctx, own.Host, own.Port)
	if err != nil {
		return fmt.Errorf("rank 0 cannot wait for the others: %w; --coordinator :PORT names another port", err)
	}
	defer listener.Close()
	own.listenHost, l.Address, l.Waited = bound, net.JoinHostPort(own.Host, own.Port), own.JoinWait

	// A frozen rank's partner gives up first, so that its round is not held up twice.
	l.gathering = newGathering(own.Place, own.Secret, 2*nic.StallLimit(ctx))
	l.gathering.needsLoad = l.Pattern != "" || l.Settings.Later()
	go l.gathering.accept(ctx, listener, config)
	l.progressf("reading this node")
	own.probe(ctx)
	near, far := net.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() { _ = own.serve(ctx, far) })
	l.gathering.admit(ctx, near, "")

	l.gather(ctx)
	l.describeAll(ctx)
	l.Compare()
	if !l.Passive {
		l.StartSeries()
		l.runPattern(ctx)
		l.runRounds(ctx)
		l.Verdict = l.Series.Conclude()
	}
	l.noteLosses(ctx)
	if cause := context.Cause(ctx); cause != nil {
		l.CutShort = cause.Error()
	}
	l.gathering.dismissAll()
	_ = near.Close()
	serving.Wait()
	return nil
}

func (l *Leader) prepareSave() error {
	if l.Save == "" {
		return nil
	}
	if err := os.MkdirAll(l.Save, 0o777); err != nil {
		return err
	}
	return atomicfile.Check(filepath.Join(l.Save, "snapshot.json"))
}

func (l *Leader) progressf(format string, args ...any) {
	l.progressing.Lock()
	defer l.progressing.Unlock()
	if l.Progress != nil {
		l.Progress(fmt.Sprintf(format, args...))
	}
}

func (l *Leader) gather(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); ok { // A short --timeout must leave time to test those that came.
		l.Waited = min(l.Waited, (time.Until(deadline) / 2).Round(time.Second/10))
	}
	joined := l.gathering.await(ctx, l.Waited, func(count int) { l.progressf("%d of %d ranks have joined", count, l.Place.Size) })
	l.AddNodes(lists.Map(joined, func(r *rank) *fleetrun.Identity {
		if r == nil {
			return nil
		}
		return &r.Identity
	}))
	for _, n := range l.Nodes {
		l.ranks = append(l.ranks, joined[n.Rank])
		if joined[n.Rank] == nil && ctx.Err() != nil {
			n.Absence = fleetrun.NotAwaited
		}
	}
}

// describeAll outlasts ctx as the ranks do, so that a run stopped while some are awaited still judges the rest.
func (l *Leader) describeAll(ctx context.Context) {
	asking, stop := withGrace(ctx)
	defer stop()
	var group errgroup.Group
	var done atomic.Int64
	group.SetLimit(describeAtOnce)
	for i, n := range l.Nodes {
		if l.ranks[i] == nil {
			continue
		}
		group.Go(func() error {
			if err := l.describe(asking, n, l.ranks[i]); err != nil {
				n.Unread = err.Error()
			}
			l.progressf("%d of %d nodes are probed", done.Add(1), len(l.Nodes))
			return nil
		})
	}
	_ = group.Wait() // Each node keeps its own error.
	close(l.gathering.described)
	l.noteLosses(ctx)
}

func (l *Leader) describe(ctx context.Context, n *fleetrun.Node, r *rank) error {
	sent, err := askSnapshot.Ask(ctx, r, nodeName{n.Name})
	if err != nil {
		return err
	}
	read, err := source.DecodeSnapshot(sent.Snapshot)
	if err != nil {
		return err
	}
	read.Name, n.CPUs, n.OnlineCPUs = n.Name, sent.CPUs, read.CPU.Online.Len()
	l.Inspect(n, read, sent.Slots)
	if l.Save != "" {
		if err := atomicfile.Write(filepath.Join(l.Save, n.FileName()), append(sent.Snapshot, '\n')); err != nil {
			n.Unsaved = err.Error()
		}
	}
	return nil
}

// noteLosses records the ranks that have gone since it was last called.
func (l *Leader) noteLosses(ctx context.Context) {
	l.WrongSecrets = int(l.gathering.wrongSecrets.Load())
	for i, n := range l.Nodes {
		switch r := l.ranks[i]; {
		case n.Absence == fleetrun.NeverJoined && l.gathering.refusal(n.Rank) != "":
			n.Absence, n.AbsenceDetail = fleetrun.Refused, l.gathering.refusal(n.Rank)
		case n.Absence != fleetrun.Present || r.Err() == nil:
		case ctx.Err() != nil && absenceOf(r.Err()) == fleetrun.ToldToStop: // So was the whole run.
		default:
			err := r.Err()
			n.Absence, n.AbsenceDetail = absenceOf(err), err.Error()
			if l.Series != nil {
				n.AbsenceRound = l.Series.Rounds()
				l.Series.RemoveNode(i)
			}
		}
	}
}

func absenceOf(err error) fleetrun.Absence {
	switch {
	case errors.As(err, new(*stopped)):
		return fleetrun.ToldToStop
	case errors.Is(err, wire.ErrSilent):
		return fleetrun.Froze
	}
	return fleetrun.Died
}

// runPattern comes before the rounds, whose tries between rails raise the counters that it reads.
func (l *Leader) runPattern(ctx context.Context) {
	if l.Pattern == "" || ctx.Err() != nil {
		return
	}
	l.PlanFlows()
	l.Load.StallLimit, l.Load.Progress = nic.StallLimit(ctx), func(step string) { l.progressf("%s", step) }
	pairtest.RunFlows(ctx, l.Load, l.Run, lists.Map(l.ranks, func(r *rank) wire.End { return lentEnd{r} }))
	var all sync.WaitGroup
	for _, node := range l.Series.Order() {
		all.Go(func() { _, _ = withdraw.Ask(ctx, l.ranks[node], wire.Nothing{}) }) // One that fails has been lost.
	}
	all.Wait()
	l.noteLosses(ctx)
}

// lentEnd is a rank's NICs, as the end of a pair test.
type lentEnd struct{ *rank }

func (e lentEnd) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	reply, err := relay.Ask(ctx, e.rank, relayed{op, body})
	return reply.Body, err
}

func (l *Leader) runRounds(ctx context.Context) {
	for ctx.Err() == nil {
		pairs := l.Series.Next()
		if len(pairs) == 0 {
			return
		}
		stage := fmt.Sprintf("round %d of %d", l.Series.Rounds(), l.Series.OpeningRounds())
		if l.Series.Rounds() > l.Series.OpeningRounds() {
			stage = fmt.Sprintf("round %d, retesting", l.Series.Rounds())
		}
		replies, errs := make([]fleetrun.PairTest, len(pairs)), make([]error, len(pairs))
		var tests sync.WaitGroup
		var done atomic.Int64
		l.progressf("%s: 0 of %d pairs are done", stage, len(pairs))
		for i, pair := range pairs {
			tests.Go(func() {
				replies[i], errs[i] = l.test(ctx, pair)
				l.progressf("%s: %d of %d pairs are done", stage, done.Add(1), len(pairs))
			})
		}
		tests.Wait()
		l.noteLosses(ctx)
		for i, pair := range pairs {
			l.AddTest(pair, replies[i], errs[i])
		}
	}
}

// test returns once both nodes have let go of their ports, or are lost.
func (l *Leader) test(ctx context.Context, pair blame.Pair) (fleetrun.PairTest, error) {
	caller, far := l.ranks[pair.A], l.ranks[pair.B]
	at, err := offer.Ask(ctx, far, wire.Nothing{})
	if err != nil {
		return fleetrun.PairTest{}, err
	}
	asking := runTest
	if l.Settings.Duration > 0 || l.Settings.Iterations > 0 { // Its steps have limits of their own, and may add up to hours.
		asking.Limit = wire.MaxSession
	}
	reply, err := asking.Ask(ctx, caller, testRequest{Host: far.host, Port: at.Port, Settings: l.Settings})
	_, farErr := withdraw.Ask(ctx, far, wire.Nothing{})
	return reply, cmp.Or(err, farErr)
}
