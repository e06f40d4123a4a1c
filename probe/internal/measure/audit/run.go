package audit

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/job"
	"fabricprobe/probe/internal/measure/observe"
	"fabricprobe/probe/internal/measure/share"
)

const (
	// A leader waits this long from its start for copies that the launcher has announced, or for any others.
	announcedWait   = 30 * time.Second
	unannouncedWait = time.Second
	// waitAfterFailure applies once its own rank has failed, since the launcher may need to hear of that to end the rest.
	waitAfterFailure = 3 * time.Second
)

// Run runs and audits a command, and returns its exit status. A copy that has joined another's audit returns no history.
func Run(ctx context.Context, command []string, options Options) (*history.History, int, error) {
	j, err := job.Prepare(ctx, command)
	if err != nil {
		return nil, 0, err
	}
	header := history.Header{Mode: history.Command}
	var leader *share.Leader
	if step, isRank := launcher.FindStep(os.Getenv); isRank {
		header.Mode, header.Copies, header.Cpuset = history.Copies, step.Ranks, observe.Cpuset()
		if step.Ranks != 1 {
			var link io.Closer
			// A copy that can meet no other audits its own rank, and its report says that the rest are missing.
			leader, link, _ = share.Meet(ctx, step)
			if link != nil {
				defer link.Close()
				return follow(j)
			}
		}
	}
	if leader != nil {
		defer leader.Close()
	}
	a, err := begin(ctx, header, observe.Scope{}, bpf.Options{}, options)
	if err != nil {
		return nil, 0, err
	}
	a.addJobStarter(os.Getpid())
	a.announce()
	if err := j.Start(); err != nil {
		_, closeErr := a.finish()
		return nil, 0, errors.Join(err, closeErr)
	}
	defer j.Release()

	if leader != nil {
		a.serveCopies(ctx, j, leader)
	}
	a.stepUntil(j.Done, nil)
	h, err := a.finish()
	return h, j.Status, err
}

func follow(j *job.Job) (*history.History, int, error) {
	if err := j.Start(); err != nil {
		return nil, 0, err
	}
	defer j.Release()
	<-j.Done
	return nil, j.Status, nil
}

// addJobStarter traces what a process starts from now on.
func (a *audit) addJobStarter(pid int) {
	a.follow(pid)
	a.sampler.Scope.Roots = append(a.sampler.Scope.Roots, pid)
	e, _ := observe.Describe(affinity.Host, pid, pid)
	// What a copy inherits is its job's rank. What any other starter inherits is no news.
	if a.history.Mode != history.Copies {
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
	timeout := announcedWait
	if a.history.Copies == 0 {
		timeout = unannouncedWait
	}
	joinDeadline, left := time.After(timeout), make(chan struct{})
	ticker := time.NewTicker(readInterval)
	defer ticker.Stop()
	ownDone, signalled := own.Done, own.Signalled
	var giveUp <-chan time.Time

	for running := 1; running > 0 || joinDeadline != nil; {
		select {
		case follower := <-leader.Joined:
			a.addJobStarter(follower.PID)
			running++
			if a.history.JobStarters == a.history.Copies {
				leader.Close()
				joinDeadline = nil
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
				giveUp = time.After(waitAfterFailure)
			}
		case <-signalled:
			signalled, giveUp = nil, time.After(waitAfterFailure)
		case <-joinDeadline:
			joinDeadline = nil
		case <-ticker.C:
			a.step()
		case <-giveUp:
			return
		case <-ctx.Done():
			return
		}
	}
}
