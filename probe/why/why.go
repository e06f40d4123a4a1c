// Package why names the one cause of a job that died, hangs or is slow.
package why

import (
	"cmp"
	"context"
	"errors"
	"time"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/read/evidence"
	"fabricprobe/probe/internal/read/source"
)

// Options says what is explained. With no Sources it is the jobs that are running: on this node, on the nodes of SSH, or on
// all nodes if a launcher has started this process on each.
type Options struct {
	// Sources are logs, dumps, pasted output, snapshots, saved evidence, folders and tar archives. "-" is standard input.
	Sources []string
	// PID picks the job that a process of this node is part of, or has started.
	PID int
	// SSH is a list of hosts, such as n[1-4]. Program and Copy mean what they do in pair.Peer.
	SSH, Program, Copy string
	// Secret and Coordinator mean what they do in fleet.Options.
	Secret, Coordinator string
	// JoinWait is how long the last nodes are waited for after another has answered. It is 5 s if zero.
	JoinWait time.Duration
	// Duration is how long running jobs are watched. It is 2 s if zero.
	Duration time.Duration
	// RAS lets NCCL itself be asked, which has crashed some of its releases.
	RAS bool
	// Save is a file for the evidence.
	Save string

	// Stall is how long a job of Run may stand still, 5 minutes if zero. Stalled is then given a report, once.
	Stall   time.Duration
	Stalled func(*probe.Report)
}

// Explain gathers the evidence and judges it. Behind a launcher, all ranks but one return no report.
// If the evidence cannot be saved, it returns the report and an error.
func Explain(ctx context.Context, options Options) (*probe.Report, error) {
	found, err := options.gather(ctx)
	if found == nil {
		return nil, err
	}
	return options.conclude(found)
}

func (o Options) gather(ctx context.Context) (*evidence.Evidence, error) {
	switch {
	case len(o.Sources) > 0 && (o.PID != 0 || o.SSH != "" || o.RAS || o.Duration != 0):
		return nil, errors.New("--pid, --ssh, --ras and --duration are for a running job, so they go with no file")
	case o.PID != 0 && o.SSH != "":
		return nil, errors.New("--pid is for this node, so it cannot go with --ssh")
	case o.SSH == "" && (o.Program != "" || o.Copy != ""):
		return nil, errors.New("--copy and --remote-path go with --ssh")
	}
	if err := cmp.Or(o.request().Validate(), source.CheckStdinOnce(o.Sources...)); err != nil {
		return nil, err
	}
	place, launched := o.place()
	if o.Save != "" && o.Leads() {
		if err := atomicfile.Check(o.Save); err != nil {
			return nil, err
		}
	}
	switch {
	case len(o.Sources) > 0:
		return evidence.Read(ctx, o.Sources)
	case o.SSH != "":
		return o.watchOverSSH(ctx)
	case launched:
		return o.watchAsRank(ctx, place)
	}
	return o.watchHere(ctx)
}

func (o Options) conclude(found *evidence.Evidence) (report *probe.Report, err error) {
	if o.Save != "" {
		err = found.Save(o.Save)
	}
	return judge(found), err
}
