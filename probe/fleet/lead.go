package fleet

import (
	"cmp"
	"context"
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
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
)

// describeAtOnce bounds the snapshots in memory.
const describeAtOnce = 64

// leader is rank 0's own part: it asks, and leaves what it learns in the record.
type leader struct {
	*record
	gathering *gathering
	// lines holds each node's rank, or nil if it never joined.
	lines []*rank

	progressing sync.Mutex
}

func lead(ctx context.Context, own *member, port string, options Options) (*probe.Report, error) {
	rec, err := newRecord(ctx, own, options)
	if err != nil {
		return nil, err
	}
	config, err := wire.NewServerTLS()
	if err != nil {
		return nil, err
	}
	listener, bound, err := listen(ctx, own.coordinator, port)
	if err != nil {
		return nil, fmt.Errorf("rank 0 cannot wait for the others: %w; --coordinator :PORT names another port", err)
	}
	defer listener.Close()
	own.listenHost, rec.address = bound, net.JoinHostPort(own.coordinator, port)

	// A frozen rank's partner gives up first, so that its round is not held up twice.
	l := &leader{record: rec, gathering: newGathering(own.place, own.secret, 2*nic.StallLimit(ctx))}
	go l.gathering.accept(ctx, listener, config)
	l.progressf("reading this node")
	own.probe(ctx)
	near, far := net.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() { _ = own.serve(ctx, far) })
	l.gathering.admit(ctx, near, "")

	l.gather(ctx)
	l.describeAll(ctx)
	l.compare()
	if !options.Passive {
		l.playRounds(ctx)
	}
	l.noteLosses(ctx)
	l.cutShort = context.Cause(ctx)
	l.gathering.dismissAll()
	_ = near.Close()
	serving.Wait()
	return l.report(), nil
}

// newRecord fails on whatever would otherwise spoil the run at its end.
func newRecord(ctx context.Context, own *member, options Options) (*record, error) {
	rec := &record{options: options, place: own.place}
	if options.Like != "" {
		like, err := source.Load(ctx, options.Like)
		if err != nil {
			return nil, fmt.Errorf("--like %w", err)
		}
		fabric := fabricOf(like, options.Fabric)
		rec.like, rec.standard = profile.New(like, fabric), stockOf(fabric)
	}
	if options.Save != "" {
		if err := os.MkdirAll(options.Save, 0o777); err != nil {
			return nil, fmt.Errorf("--save: %w", err)
		}
		if err := atomicfile.Check(filepath.Join(options.Save, "snapshot.json")); err != nil {
			return nil, fmt.Errorf("--save: %w", err)
		}
	}
	return rec, nil
}

func (l *leader) progressf(format string, args ...any) {
	l.progressing.Lock()
	defer l.progressing.Unlock()
	if l.options.Progress != nil {
		l.options.Progress(fmt.Sprintf(format, args...))
	}
}

func (l *leader) gather(ctx context.Context) {
	l.waited = l.options.JoinWait
	if deadline, ok := ctx.Deadline(); ok { // A short --timeout must leave time to test those that came.
		l.waited = min(l.waited, (time.Until(deadline) / 2).Round(time.Second/10))
	}
	joined := l.gathering.await(ctx, l.waited, func(count int) { l.progressf("%d of %d ranks have joined", count, l.place.Size) })
	introductions := make([]*introduction, len(joined))
	for i, r := range joined {
		if r != nil {
			introductions[i] = &r.introduction
		}
	}
	l.nodes, l.extraRanks = enrol(introductions, l.place.Nodes)
	for _, n := range l.nodes {
		l.lines = append(l.lines, joined[n.rank])
		if joined[n.rank] == nil && ctx.Err() != nil {
			n.absence = &absence{kind: notAwaited}
		} else if joined[n.rank] == nil {
			n.absence = &absence{kind: neverJoined}
		}
	}
}

// describeAll outlasts ctx as the ranks do, so that a run stopped while some are awaited still judges the rest.
func (l *leader) describeAll(ctx context.Context) {
	asking, stop := outlast(ctx)
	defer stop()
	var group errgroup.Group
	var done atomic.Int64
	group.SetLimit(describeAtOnce)
	for i, n := range l.nodes {
		if l.lines[i] == nil {
			continue
		}
		group.Go(func() error {
			described, err := askSnapshot.Ask(asking, l.lines[i], naming{n.name})
			if err == nil {
				err = n.learn(described, l.options)
			}
			if n.unread = err; err == nil && l.options.Save != "" {
				n.unsaved = atomicfile.Write(filepath.Join(l.options.Save, n.fileName()), append(described.Snapshot, '\n'))
			}
			l.progressf("%d of %d nodes are probed", done.Add(1), len(l.nodes))
			return nil
		})
	}
	_ = group.Wait() // Each node keeps its own error.
	close(l.gathering.described)
	l.noteLosses(ctx)
}

// noteLosses records the ranks that have gone since it was last called.
func (l *leader) noteLosses(ctx context.Context) {
	l.wrongSecrets = int(l.gathering.wrongSecrets.Load())
	for i, n := range l.nodes {
		switch line := l.lines[i]; {
		case line == nil && n.absence.kind == neverJoined:
			if why := l.gathering.refusal(n.rank); why != "" {
				n.absence = &absence{kind: turnedAway, detail: why}
			}
		case line == nil || n.absence != nil || line.Err() == nil:
		case ctx.Err() != nil && absenceOf(line.Err()).kind == toldToStop: // So was the whole run.
		default:
			n.absence = absenceOf(line.Err())
			if l.tournament != nil {
				n.absence.round = l.tournament.Rounds()
				l.tournament.Lose(i)
			}
		}
	}
}

func absenceOf(err error) *absence {
	if stop, ok := errors.AsType[*stopped](err); ok {
		return &absence{kind: toldToStop, detail: stop.cause}
	}
	if errors.Is(err, wire.ErrSilent) {
		return &absence{kind: froze, detail: err.Error()}
	}
	return &absence{kind: died, detail: err.Error()}
}

func (l *leader) playRounds(ctx context.Context) {
	l.startTournament()
	for ctx.Err() == nil {
		pairs := l.tournament.Next()
		if len(pairs) == 0 {
			return
		}
		stage := fmt.Sprintf("round %d of %d", l.tournament.Rounds(), l.tournament.OpeningRounds())
		if l.tournament.Rounds() > l.tournament.OpeningRounds() {
			stage = fmt.Sprintf("round %d, retesting", l.tournament.Rounds())
		}
		replies, errs := make([]testReply, len(pairs)), make([]error, len(pairs))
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
			l.enter(pair, replies[i], errs[i])
		}
	}
}

// test returns once both nodes have let go of their ports, or are lost.
func (l *leader) test(ctx context.Context, pair blame.Pair) (testReply, error) {
	caller, far := l.lines[pair.A], l.lines[pair.B]
	at, err := offer.Ask(ctx, far, wire.Nothing{})
	if err != nil {
		return testReply{}, err
	}
	reply, err := runTest.Ask(ctx, caller, testRequest{Host: far.host, Port: at.Port, Settings: l.options.Settings})
	_, farErr := withdraw.Ask(ctx, far, wire.Nothing{})
	return reply, cmp.Or(err, farErr)
}
