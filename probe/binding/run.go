package binding

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/job"
	"fabricprobe/probe/internal/measure/observe"
	"fabricprobe/probe/internal/measure/share"
	"fabricprobe/probe/internal/read/trace"
)

const (
	// A leader waits this long from its start for copies that the launcher has announced, or for any others.
	announcedPatience   = 30 * time.Second
	unannouncedPatience = time.Second
	// failedPatience bounds its wait once its own rank has failed, since the launcher may need to hear of that to end the rest.
	failedPatience = 3 * time.Second
)

// Run runs a command on this process's standard streams, and audits it. It returns the command's
// exit status, and passes signals on to it. If ctx ends, the command is terminated.
//
// If this process is itself a rank, the copies on the node share one audit. One of them returns
// the report, and the others nil.
func Run(ctx context.Context, command []string, options Options) (report *probe.Report, status int, err error) {
	j, err := job.Prepare(ctx, command)
	if err != nil {
		return nil, 0, err
	}
	header := trace.Header{Mode: trace.Command}
	var leader *share.Leader
	if step, isRank := launcher.FindStep(os.Getenv); isRank {
		header.Mode, header.Copies, header.Cpuset = trace.Copies, step.Ranks, observe.Cpuset()
		if step.Ranks != 1 {
			var link io.Closer
			// A copy that can meet no other audits its own rank, and its report says that the rest are missing.
			if leader, link, _ = share.Meet(ctx, step); link != nil {
				defer link.Close()
				return follow(j)
			}
		}
	}
	if leader != nil {
		defer leader.Close()
	}
	return lead(ctx, j, header, leader, options)
}

func follow(j *job.Job) (*probe.Report, int, error) {
	if err := j.Start(); err != nil {
		return nil, 0, err
	}
	defer j.Release()
	<-j.Done
	return nil, j.Status, nil
}

func lead(ctx context.Context, j *job.Job, header trace.Header, leader *share.Leader, options Options) (*probe.Report, int, error) {
	a, err := begin(ctx, header, observe.Scope{}, bpf.Options{}, options)
	if err != nil {
		return nil, 0, err
	}
	a.host(os.Getpid())
	a.announce()
	if err := j.Start(); err != nil {
		_, closeErr := a.finish()
		return nil, 0, errors.Join(err, closeErr)
	}
	defer j.Release()

	if leader != nil {
		a.serveCopies(ctx, j, leader)
	}
	for a.pause(j.Done) {
		a.step()
	}
	report, err := a.finish()
	if ctx.Err() != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("The job was stopped, since %v.", context.Cause(ctx)))
	}
	return report, j.Status, err
}

// host traces what a process starts from now on.
func (a *audit) host(pid int) {
	a.follow(pid)
	a.sampler.Scope.Roots = append(a.sampler.Scope.Roots, pid)
	e, _ := observe.Describe(affinity.Host, pid, pid)
	// What a copy inherits is its job's rank. What any other host inherits is no news.
	if a.header.Mode != trace.Copies {
		e.Ranks = observe.RanksIn(os.Environ())
	}
	e.Kind = affinity.Host
	a.apply(&e)
}

// serveCopies goes on until the leader's own job and those of all its followers have ended.
func (a *audit) serveCopies(ctx context.Context, own *job.Job, leader *share.Leader) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer leader.Close()
	patience := announcedPatience
	if a.header.Copies == 0 {
		patience = unannouncedPatience
	}
	lastCall, left := time.After(patience), make(chan struct{})
	ticker := time.NewTicker(readInterval)
	defer ticker.Stop()
	ownDone, signalled := own.Done, own.Signalled
	var giveUp <-chan time.Time

	for running := 1; running > 0 || lastCall != nil; {
		select {
		case follower := <-leader.Joined:
			a.host(follower.PID)
			running++
			if a.history.Hosts == a.header.Copies {
				leader.Close()
				lastCall = nil
			}
			go func() {
				follower.Run(ctx)
				select {
				case left <- struct{}{}:
				case <-ctx.Done():
				}
			}()
		case <-left:
			running--
		case <-ownDone:
			running, ownDone = running-1, nil
			if own.Status != 0 {
				giveUp = time.After(failedPatience)
			}
		case <-signalled:
			signalled, giveUp = nil, time.After(failedPatience)
		case <-lastCall:
			lastCall = nil
		case <-ticker.C:
			a.step()
		case <-giveUp:
			return
		case <-ctx.Done():
			return
		}
	}
}
