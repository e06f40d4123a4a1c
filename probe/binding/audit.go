package binding

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe"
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

// audit turns what happens on the machine into events, and records and judges those.
type audit struct {
	*verdicts
	options Options
	// kernel is nil if masks can only be polled.
	kernel     observe.Kernel
	batch      []affinity.Event
	sampler    observe.Sampler
	nextSample time.Duration
	file       *os.File
	writer     *trace.Writer
}

func begin(ctx context.Context, header trace.Header, scope observe.Scope, traced bpf.Options, options Options) (a *audit, err error) {
	if header.Topology, err = affinity.ReadTopology(os.DirFS("/")); err != nil {
		return nil, err
	}
	a = &audit{options: options, batch: make([]affinity.Event, 0, observe.Batch)}
	if options.Save != "" {
		if a.file, err = create(options.Save); err != nil {
			return nil, err
		}
	}
	if a.kernel, scope.OwnOnly, err = startKernel(ctx, traced, options.Elevate); err != nil {
		header.NoCalls = err.Error()
	} else {
		header.Method = a.kernel.Method()
	}
	header.OwnOnly = scope.OwnOnly
	header.Host, _ = os.Hostname() // a report may lack it
	header.Time, header.Start, header.Expect = time.Now().UTC().Truncate(time.Second), affinity.Now(), options.Expect
	if a.file != nil {
		a.writer = trace.NewWriter(a.file, header)
	}
	a.sampler = observe.Sampler{Blind: a.kernel == nil, Scope: scope}
	a.verdicts = newVerdicts(header, options.JobEnded)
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
	if kernel, err = observe.StartHelper(ctx, elevate, traced); err != nil {
		return nil, false, fmt.Errorf("BPF could not load through %s: %w", elevate[0], err)
	}
	return kernel, true, nil
}

func (a *audit) announce() {
	if a.options.Started != nil {
		a.options.Started(a.header.NoCalls)
	}
}

func (a *audit) apply(e *affinity.Event) {
	if a.writer != nil {
		a.writer.Write(e)
	}
	a.verdicts.apply(e)
}

// pause waits until the next step is due, and reports whether there is to be one.
func (a *audit) pause(stop <-chan struct{}) bool {
	select {
	case <-stop:
		return false
	case <-time.After(readInterval):
		return true
	}
}

func (a *audit) follow(pid int) {
	if a.kernel != nil && !a.sampler.Scope.All && a.kernel.Follow(pid) != nil {
		a.apply(&affinity.Event{Kind: affinity.Lost, Time: affinity.Now(), Count: 1})
	}
}

// takeInRunning adds the processes in the scope. It looks again until it finds no more, since
// each may start another before it is followed.
func (a *audit) takeInRunning() {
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
					e.Began = a.header.Start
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
	if a.sampler.Blind && ended-a.header.Start < maxSampleInterval {
		a.nextSample = ended + minSampleInterval // a short job would be missed
	}
	a.drain()
	for i := range samples {
		a.apply(&samples[i])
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
			a.kernel, a.sampler.Blind = nil, true
			a.apply(&affinity.Event{Kind: affinity.Blind, Time: affinity.Now()})
		}
		if len(events) < observe.Batch || events[len(events)-1].Time > until {
			return
		}
	}
}

// finish returns the report even with an error, which is then about the saved trace.
func (a *audit) finish() (*probe.Report, error) {
	a.nextSample = 1<<63 - 1
	a.step()
	a.sample(true)
	a.apply(&affinity.Event{Kind: affinity.End, Time: affinity.Now()})
	if a.kernel != nil {
		_ = a.kernel.Close() // whatever is left goes with the process
	}
	report := a.verdicts.finish()
	if a.file == nil {
		return report, nil
	}
	if err := errors.Join(a.writer.Flush(), a.file.Close()); err != nil {
		return report, fmt.Errorf("save the trace: %w", err)
	}
	return report, nil
}
