// Package audit traces a running machine for `bind`. It turns what happens into events, saves them, and keeps their history.
// Its functions return the history even with an error, which is then about the saved trace.
package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/measure/observe"
	"fabricprobe/probe/internal/read/trace"
)

const (
	readInterval = 25 * time.Millisecond
	// Sampling takes a fiftieth of one CPU at most, unless that would leave longer than maxSampleInterval between samples.
	sampleShare       = 50
	minSampleInterval = 50 * time.Millisecond
	maxSampleInterval = 2 * time.Second
)

// Options are those of binding.Options, which describes them.
type Options struct {
	Expect   []affinity.Set
	Save     string
	Elevate  []string
	Started  func(noCalls string)
	JobEnded func(*history.History, *history.Job)
}

type audit struct {
	history *history.History
	options Options
	// kernel is nil if masks can only be polled.
	kernel     observe.Kernel
	batch      []affinity.Event
	sampler    observe.Sampler
	nextSample time.Duration
	starvation observe.Starvation
	file       *os.File
	writer     *trace.Writer
}

// Watch audits the jobs that others start, until ctx ends: on the whole node, or in one cgroup.
func Watch(ctx context.Context, cgroup string, options Options) (*history.History, error) {
	scope, traced := observe.Scope{All: true}, bpf.Options{All: true}
	if cgroup != "" {
		var err error
		scope.Cgroup, traced.Cgroup, err = observe.FindCgroup(cgroup)
		if err != nil {
			return nil, err
		}
	}
	a, err := begin(ctx, history.Header{Mode: history.Watch}, scope, traced, options)
	if err != nil {
		return nil, err
	}
	a.addRunning()
	a.announce()
	a.stepUntil(ctx.Done(), nil)
	return a.finish()
}

// Attach audits a running process and its descendants, until it ends or ctx does. The masks that
// they have now count as the intended ones.
func Attach(ctx context.Context, pid int, options Options) (*history.History, error) {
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
	a, err := begin(ctx, history.Header{Mode: history.Attach}, observe.Scope{Roots: []int{pid}}, bpf.Options{}, options)
	if err != nil {
		return nil, err
	}
	if parent, ok := observe.Describe(affinity.Host, top.Parent, top.Parent); ok && top.Parent != 0 {
		a.apply(&parent)
	}
	a.addRunning()
	a.announce()
	a.stepUntil(ctx.Done(), func() bool { return !a.history.Running(pid) })
	return a.finish()
}

func begin(ctx context.Context, header history.Header, scope observe.Scope, traced bpf.Options, options Options) (*audit, error) {
	topology, err := affinity.ReadTopology(os.DirFS("/"))
	if err != nil {
		return nil, err
	}
	a := &audit{options: options, batch: make([]affinity.Event, 0, observe.Batch)}
	if options.Save != "" {
		a.file, err = create(options.Save)
		if err != nil {
			return nil, err
		}
	}
	a.kernel, scope.OwnOnly, err = startKernel(ctx, traced, options.Elevate)
	if err != nil {
		header.NoCalls = err.Error()
	} else {
		header.Method = a.kernel.Method()
	}
	header.Topology, header.OwnOnly = topology, scope.OwnOnly
	header.Host, _ = os.Hostname() // a report may lack it
	header.Time, header.Start, header.Expect = time.Now().UTC().Truncate(time.Second), affinity.Now(), options.Expect
	if a.file != nil {
		a.writer = trace.NewWriter(a.file, header)
	}
	a.sampler = observe.Sampler{NoTracer: a.kernel == nil, Scope: scope}
	a.history = history.New(header, options.JobEnded)
	return a, nil
}

// create never writes through a link. The trace is written in place, so that a killed audit leaves what it had.
func create(path string) (*os.File, error) {
	if err := atomicfile.Check(path); err != nil {
		return nil, err
	}
	mode := fs.FileMode(0o644)
	if old, err := os.Lstat(path); err == nil {
		mode = old.Mode().Perm()
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

func startKernel(ctx context.Context, traced bpf.Options, elevate []string) (kernel observe.Kernel, elevated bool, err error) {
	tracer, err := bpf.Start(traced)
	switch {
	case err == nil:
		return tracer, false, nil
	case !errors.Is(err, os.ErrPermission) || os.Geteuid() == 0:
		return nil, false, fmt.Errorf("BPF could not load: %w", err)
	case len(elevate) == 0:
		return nil, false, fmt.Errorf("BPF could not load: %w (add --sudo)", err)
	}
	kernel, err = observe.StartHelper(ctx, elevate, traced)
	if err != nil {
		return nil, false, fmt.Errorf("BPF could not load through %s: %w", elevate[0], err)
	}
	return kernel, true, nil
}

func (a *audit) announce() {
	if a.options.Started != nil {
		a.options.Started(a.history.NoCalls)
	}
}

func (a *audit) apply(e *affinity.Event) {
	if a.writer != nil {
		a.writer.Write(e)
	}
	a.history.Apply(e)
}

// stepUntil goes on until stop is closed, or the job is over if there is a way to tell.
func (a *audit) stepUntil(stop <-chan struct{}, over func() bool) {
	for over == nil || !over() {
		select {
		case <-stop:
			return
		case <-time.After(readInterval):
			a.step()
		}
	}
}

func (a *audit) follow(pid int) {
	if a.kernel != nil && !a.sampler.Scope.All && a.kernel.Follow(pid) != nil {
		a.apply(&affinity.Event{Kind: affinity.Lost, Time: affinity.Now(), Count: 1})
	}
}

// addRunning adds the processes in the scope. It looks again until it finds no more, since
// each may start another before it is followed.
func (a *audit) addRunning() {
	const maxLooks = 8
	taken := map[int]bool{}
	for look, before := 0, -1; look < maxLooks && len(taken) > before; look++ {
		before = len(taken)
		for _, pid := range a.sampler.Scope.Processes() {
			if taken[pid] {
				continue
			}
			taken[pid] = true
			a.follow(pid)
			for _, tid := range observe.Process(pid).Threads() {
				if e, ok := observe.Describe(affinity.Found, pid, tid); ok {
					e.Began = a.history.Start
					a.apply(&e)
				}
			}
		}
		if a.sampler.Scope.All {
			return // the kernel tells of the rest
		}
	}
}

func (a *audit) step() {
	if e, changed := observe.OnlineChange(a.history.Online); changed {
		a.apply(&e)
	}
	a.drain()
	if affinity.Now() >= a.nextSample {
		a.sample(false)
	}
	a.lookForStarvation(false)
	if a.history.Waiting() {
		a.apply(&affinity.Event{Kind: affinity.Tick, Time: affinity.Now()})
	}
	if a.writer != nil {
		_ = a.writer.Flush() // finish reports the error
	}
}

// sample drains the kernel's events in between, so that a thread found gone has had its exit told.
func (a *audit) sample(last bool) {
	began := affinity.Now()
	samples := a.sampler.Sample(a.history, last)
	ended := affinity.Now()
	a.nextSample = ended + min(max(sampleShare*(ended-began), minSampleInterval), maxSampleInterval)
	if a.sampler.NoTracer && ended-a.history.Start < maxSampleInterval {
		a.nextSample = ended + minSampleInterval // a short job would be missed
	}
	a.drain()
	for i := range samples {
		a.apply(&samples[i])
	}
}

func (a *audit) lookForStarvation(last bool) {
	for _, e := range a.starvation.Look(a.history, last) {
		a.apply(&e)
	}
}

// drain applies the kernel's events up to now.
func (a *audit) drain() {
	until, libraries := affinity.Now(), observe.Libraries{}
	for a.kernel != nil {
		events, err := a.kernel.Read(a.batch)
		for i := range events {
			libraries.Name(&events[i])
			a.apply(&events[i])
		}
		if err != nil {
			_ = a.kernel.Close() // it has failed already
			a.kernel, a.sampler.NoTracer = nil, true
			a.apply(&affinity.Event{Kind: affinity.Blind, Time: affinity.Now()})
		}
		if len(events) < observe.Batch || events[len(events)-1].Time > until {
			return
		}
	}
}

func (a *audit) finish() (*history.History, error) {
	a.nextSample = 1<<63 - 1
	a.step()
	a.sample(true)
	a.lookForStarvation(true)
	a.apply(&affinity.Event{Kind: affinity.End, Time: affinity.Now()})
	if a.kernel != nil {
		_ = a.kernel.Close() // whatever is left goes with the process
	}
	a.history.Finish()
	if a.file == nil {
		return a.history, nil
	}
	if err := errors.Join(a.writer.Flush(), a.file.Close()); err != nil {
		return a.history, fmt.Errorf("save the trace: %w", err)
	}
	return a.history, nil
}
