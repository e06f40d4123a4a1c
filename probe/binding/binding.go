// Package binding audits CPU binding: what each rank of a job was meant to run on, what it ended
// up with, and who changed it.
//
// Calls are traced with BPF. Where that cannot load, masks are polled instead, and the verdict is
// at best incomplete.
package binding

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/measure/audit"
	"fabricprobe/probe/internal/measure/observe"
	"fabricprobe/probe/internal/read/trace"
)

// Options are common to every kind of audit.
type Options struct {
	// Expect holds the CPUs for a node's ranks, in order of rank. It repeats if there are more ranks.
	Expect []affinity.Set
	// Save is the file to record the trace in, for Replay.
	Save string
	// Elevate is a command that runs ServeTracer with the privileges for BPF. It is used only if
	// this process lacks them.
	Elevate []string
	// Started is called once tracing has begun, with the reason if masks can only be polled.
	Started func(noCalls string)
	// JobEnded is called by Watch with the report of each job, and a way to get that of all so far.
	JobEnded func(job *probe.Report, total func() *probe.Report)
}

// ParseExpect reads lists as MPICH's -bind-to user: does. Commas part the ranks, and "+" joins
// the CPUs and ranges of one, as in "0-7+16-23,8-15+24-31".
func ParseExpect(spec string) ([]affinity.Set, error) {
	var sets []affinity.Set
	for list := range strings.SplitSeq(strings.TrimPrefix(spec, "user:"), ",") {
		set, err := affinity.ParseList(strings.ReplaceAll(strings.TrimSpace(list), "+", ","))
		if err == nil && set.IsZero() {
			err = errors.New("it names no CPU")
		}
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", len(sets)+1, err)
		}
		sets = append(sets, set)
		if len(sets) > affinity.MaxCPUs {
			return nil, fmt.Errorf("it has more than %d entries", affinity.MaxCPUs)
		}
	}
	return sets, nil
}

// Run runs a command on this process's standard streams, and audits it. It returns the command's
// exit status, and passes signals on to it. If ctx ends, the command is terminated.
//
// If this process is itself a rank, the copies on the node share one audit. One of them returns
// the report, and the others nil.
func Run(ctx context.Context, command []string, options Options) (report *probe.Report, status int, err error) {
	r := &reporter{Options: options}
	h, status, err := audit.Run(ctx, command, r.auditOptions())
	report = r.total(h)
	if report != nil && ctx.Err() != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("The job was stopped, since %v.", context.Cause(ctx)))
	}
	return report, status, err
}

// Watch audits the jobs that others start, until ctx ends: on the whole node, or in one cgroup.
func Watch(ctx context.Context, cgroup string, options Options) (*probe.Report, error) {
	r := &reporter{Options: options}
	h, err := audit.Watch(ctx, cgroup, r.auditOptions())
	return r.total(h), err
}

// Attach audits a running process and its descendants, until it ends or ctx does. The masks that
// they have now count as the intended ones.
func Attach(ctx context.Context, pid int, options Options) (*probe.Report, error) {
	r := &reporter{Options: options}
	h, err := audit.Attach(ctx, pid, r.auditOptions())
	return r.total(h), err
}

// Replay judges a saved trace. Of the options only Expect counts, in place of the saved one.
func Replay(ctx context.Context, from io.Reader, options Options) (*probe.Report, error) {
	reader, err := trace.NewReader(ctx, from)
	if err != nil {
		return nil, err
	}
	if len(options.Expect) > 0 {
		reader.Header.Expect = options.Expect
	}
	r := &reporter{}
	h := history.New(reader.Header, r.judge)
	for ctx.Err() == nil {
		e, err := reader.Next()
		if errors.Is(err, io.EOF) {
			h.Finish()
			return r.total(h), nil
		}
		if err != nil {
			return nil, err
		}
		h.Apply(&e)
	}
	return nil, context.Cause(ctx)
}

// ServeTracer is what Options.Elevate has to run, on its standard input and output. It opens no
// file for its caller. It shows only the processes of the user in SUDO_UID, which must be set.
func ServeTracer(in io.Reader, out io.Writer) error { return observe.Serve(in, out) }
