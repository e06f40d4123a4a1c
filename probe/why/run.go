package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe"
	jobcheck "fabricprobe/probe/internal/check/job"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/job"
	"fabricprobe/probe/internal/measure/jobwatch"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/read/evidence"
)

const (
	defaultStall, minStall = 5 * time.Minute, time.Second
	// A job is looked at this many times within Stall, unless it writes something.
	looksPerStall = 4
	// afterFailure bounds the time for which the job's caller is kept waiting.
	afterFailure = 10 * time.Second
)

// Run runs a command on this process's standard streams, passes signals on to it, and returns its exit status.
// The report is nil unless the job failed. If ctx ends, the command is terminated.
//
// If this process is itself a rank, only the first on its node watches, and the others report only a cause of their own.
func Run(ctx context.Context, command []string, options Options) (report *probe.Report, status int, err error) {
	if options.Stall = cmp.Or(options.Stall, defaultStall); options.Stall < minStall {
		return nil, 0, fmt.Errorf("--stall %v is under the limit of %v", options.Stall, minStall)
	}
	if options.Save != "" {
		if err := atomicfile.Check(options.Save); err != nil {
			return nil, 0, err
		}
	}
	j, err := job.Prepare(ctx, command)
	if err != nil {
		return nil, 0, err
	}
	taps, err := j.Listen(evidence.EndBytes)
	if err != nil {
		return nil, 0, err
	}
	if err := j.Start(); err != nil {
		return nil, 0, err
	}
	defer j.Release()
	w := wrapper{Options: options, taps: taps}
	w.PID, w.Duration = j.PID(), max(min(cmp.Or(options.Duration, defaultDuration), options.Stall/looksPerStall), jobwatch.MinWindow)

	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	var stallErr error
	if launcher.FirstOnNode(os.Getenv) && options.Stalled != nil {
		watcher.Go(func() { stallErr = w.awaitStall(watching) })
	}
	<-j.Done
	stop()
	watcher.Wait()
	select {
	case <-j.Signalled: // Whoever asked it to stop needs no explanation.
		return nil, j.Status, stallErr
	default:
	}
	if j.Status == 0 {
		return nil, 0, stallErr
	}
	report, err = w.explainFailure(context.WithoutCancel(ctx), j.Status, context.Cause(ctx))
	return report, j.Status, errors.Join(stallErr, err)
}

type wrapper struct {
	Options
	taps []*job.Tap
}

func (w wrapper) written() (total int64) {
	for _, tap := range w.taps {
		total += tap.Written()
	}
	return total
}

func (w wrapper) output(ctx context.Context) *joblog.Log {
	texts := evidence.NewTexts()
	for _, tap := range w.taps {
		start, end := tap.Text()
		if texts.Add(ctx, tap.Name, start); end != nil {
			texts.Add(ctx, evidence.EndOf(tap.Name), end)
		}
	}
	return texts.Log()
}

// awaitStall reports once the job has written nothing, and has stood still at every look, for Stall.
func (w wrapper) awaitStall(ctx context.Context) error {
	written, since := w.written(), time.Now()
	for ticks := time.Tick(w.Stall / looksPerStall); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		if now := w.written(); now != written {
			written, since = now, time.Now()
			continue
		}
		switch found, still := w.look(ctx, since, written); {
		case !still:
			since = time.Now()
		case found != nil && ctx.Err() == nil:
			report, err := w.conclude(found)
			w.Stalled(report)
			return err
		}
	}
}

// look returns the evidence only if the job has now stood still for long enough.
func (w wrapper) look(ctx context.Context, since time.Time, written int64) (_ *evidence.Evidence, still bool) {
	local, err := jobwatch.Start(ctx, nil)
	if err != nil {
		return nil, false
	}
	defer local.Close()
	party := w.newParty()
	party.Add(watched.Node{}, local)
	if party.Look(ctx, w.request()) != nil || w.written() != written {
		return nil, false
	}
	found := &evidence.Evidence{Log: &joblog.Log{}, Live: true, Watched: party.Nodes, StillFor: time.Since(since)}
	jobs := judgeEach(found)
	if len(jobs) == 0 || slices.ContainsFunc(jobs, func(j judged) bool { return !jobcheck.StandsStill(j.Watched) }) {
		return nil, false
	}
	if found.StillFor < w.Stall {
		return nil, true
	}
	w.addDetails(ctx, party, found)
	if !slices.ContainsFunc(party.Nodes[0].Jobs, func(j watched.Job) bool { return j.Log != nil && len(j.Log.Events) > 0 }) {
		found.Log = w.output(ctx)
	}
	return found, true
}

func (w wrapper) explainFailure(ctx context.Context, status int, timeUp error) (*probe.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, afterFailure)
	defer cancel()
	found := &evidence.Evidence{Log: w.output(ctx), Live: true}
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	end := &joblog.Event{
		Kind: joblog.Exited, Who: joblog.Who{Host: host, PID: w.PID, Rank: joblog.NoRank}, Number: status,
		Text: fmt.Sprintf("the command ended with status %d", status),
	}
	place, err := launcher.Find(os.Getenv)
	if err == nil {
		end.Rank = place.Rank
	}
	const firstSignal, lastSignal = 129, 128 + 31
	if timeUp != nil {
		end.Kind, end.Text = joblog.Cancelled, fmt.Sprint("the command was stopped, since ", timeUp)
	} else if status >= firstSignal && status <= lastSignal && len(found.Log.Of(joblog.Signalled, joblog.Exited)) == 0 {
		end.Kind, end.Number = joblog.Signalled, status-128
	}
	found.Log.Events = append(found.Log.Events, end)

	// What the output shows by itself tells a rank that only echoes another, and so need not read its node.
	if cause := judge(found).Cause; place.Rank > 0 && (cause == nil || cause.Confidence == probe.Possible) {
		return nil, nil
	}
	if node, err := live.Read(ctx, 0); err == nil {
		node.Name, found.Nodes = host, []*facts.Node{node}
	}
	return w.conclude(found)
}
