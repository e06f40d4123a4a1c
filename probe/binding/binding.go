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
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
	"fabricprobe/probe"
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
		if sets = append(sets, set); len(sets) > affinity.MaxCPUs {
			return nil, fmt.Errorf("it has more than %d entries", affinity.MaxCPUs)
		}
	}
	return sets, nil
}

// Watch audits the jobs that others start, until ctx ends: on the whole node, or in one cgroup.
func Watch(ctx context.Context, cgroup string, options Options) (*probe.Report, error) {
	scope, traced := observe.Scope{All: true}, bpf.Options{All: true}
	if cgroup != "" {
		var err error
		if scope.Cgroup, traced.Cgroup, err = observe.FindCgroup(cgroup); err != nil {
			return nil, err
		}
	}
	a, err := begin(ctx, trace.Header{Mode: trace.Watch}, scope, traced, options)
	if err != nil {
		return nil, err
	}
	a.takeInRunning()
	a.announce()
	for a.pause(ctx.Done()) {
		a.step()
	}
	return a.finish()
}

// Attach audits a running process and its descendants, until it ends or ctx does. The masks that
// they have now count as the intended ones.
func Attach(ctx context.Context, pid int, options Options) (*probe.Report, error) {
	top, running := observe.Describe(affinity.Host, pid, pid)
	if pid <= 0 || !running {
		return nil, fmt.Errorf("there is no process %d", pid)
	}
	if errors.Is(unix.Tgkill(pid, pid, 0), unix.ESRCH) {
		return nil, fmt.Errorf("%d is a thread: give the ID of its process", pid)
	}
	if owner, _ := observe.Process(pid).Owner("."); len(options.Elevate) > 0 && os.Geteuid() != 0 && owner != os.Getuid() {
		return nil, fmt.Errorf("process %d is another user's, and --sudo shows only your own: run fabricprobe itself as root", pid)
	}
	a, err := begin(ctx, trace.Header{Mode: trace.Attach}, observe.Scope{Roots: []int{pid}}, bpf.Options{}, options)
	if err != nil {
		return nil, err
	}
	if parent, ok := observe.Describe(affinity.Host, top.Parent, top.Parent); ok && top.Parent != 0 {
		a.apply(&parent)
	}
	a.takeInRunning()
	a.announce()
	for a.history.Running(pid) && a.pause(ctx.Done()) {
		a.step()
	}
	return a.finish()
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
	v := newVerdicts(reader.Header, nil)
	for ctx.Err() == nil {
		e, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return v.finish(), nil
		}
		if err != nil {
			return nil, err
		}
		v.apply(&e)
	}
	return nil, context.Cause(ctx)
}

// ServeTracer is what Options.Elevate has to run, on its standard input and output. It opens no
// file for its caller. It shows only the processes of the user in SUDO_UID, which must be set.
func ServeTracer(in io.Reader, out io.Writer) error { return observe.Serve(in, out) }
