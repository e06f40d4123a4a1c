package history

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
)

const (
	// startupTime is how long a process may take to start, and so a thread may sit on a borrowed mask unremarked.
	// Stock Open MPI takes 0.2 s.
	startupTime = time.Second

	// These keep a thread's record small, however many calls it makes.
	maxListed    = 8
	maxInherited = 4
)

// Cause is what changed a mask.
type Cause int

// Unexplained covers cpuset edits and hotplug, which raise no event, and calls that were not seen.
const (
	ByCall Cause = iota
	ByMove
	Unexplained
)

// Change is one change to a thread's mask, or a call that tried to make one.
type Change struct {
	Time     time.Duration
	Target   affinity.Task
	From, To affinity.Set
	Cause    Cause
	By       affinity.Task
	// Foreign is set when By is no part of the target's job.
	Foreign bool
	Cgroup  string
	// WasBound is set when From was the work of a call.
	WasBound bool

	Asked        affinity.Set
	Errno        unix.Errno
	Missing      int
	Library, Via string
	// JustCreated is the thread that the caller had just created, if it then bound itself.
	JustCreated *Lifetime
}

// Lifetime is when a thread ran. End is the end of the trace for one that outlived it.
type Lifetime struct {
	TID        int
	Start, End time.Duration
	Ended      bool
}

// Thread is one thread's mask over time, less the excursions that came back to where they began.
type Thread struct {
	*Lifetime
	Name        string
	Ran, Waited time.Duration

	// Failed holds the failed calls that no later call made good.
	Failed []*Change
	// Narrowed is the last call that got fewer CPUs than it asked for.
	Narrowed *Change
	// Outside holds the changes that the job did not make, lasting or not.
	Outside []*Change
	// Called is set once a call on the thread has succeeded.
	Called bool

	process *Process
	// base is the mask that the thread would have had without any call.
	base      affinity.Set
	inherited []*Change
	path
	execTime time.Duration
	// unconfirmed holds changes seen with no call. A call still in flight may yet explain them.
	unconfirmed []*Change
	lastEvent   time.Duration
	lastChild   *Lifetime
	killed      bool
	// ranBefore and waitedBefore are the time used before the trace began.
	ranBefore, waitedBefore time.Duration
}

// Mask returns the thread's latest mask: once its job is over, the settled one.
func (t *Thread) Mask() affinity.Set {
	if n := len(t.unconfirmed); n > 0 {
		return t.unconfirmed[n-1].To
	}
	return t.maskAfter(len(t.steps))
}

// Steps returns the lasting changes to this thread, oldest first.
func (t *Thread) Steps() []*Change { return t.steps }

// AllSteps returns Steps, after the last changes that the thread's creators passed on to it.
func (t *Thread) AllSteps() []*Change { return slices.Concat(t.inherited, t.steps) }

// Busy reports whether the thread wanted a CPU for much of its life. Time in the queue counts,
// or the threads of a pile would all look idle.
func (t *Thread) Busy() bool {
	wanted := t.Ran + t.Waited
	return t.Ran >= 10*time.Millisecond && wanted >= 100*time.Millisecond && wanted >= (t.End-t.Start)/4
}

func (t *Thread) hasChanges() bool {
	return len(t.steps)+len(t.unconfirmed)+len(t.Failed)+len(t.Outside)+len(t.LongExcursions) > 0 || t.Narrowed != nil || t.Undone != nil
}

func (t *Thread) task() affinity.Task {
	return affinity.Task{PID: t.process.PID, TID: t.TID, Name: t.Name}
}

// observe notes the mask that the thread was seen to have between two times.
func (t *Thread) observe(mask affinity.Set, began, ended time.Duration) {
	if began < t.lastEvent || mask.IsZero() || mask == t.Mask() {
		return
	}
	if len(t.unconfirmed) == maxListed {
		t.confirm()
	}
	c := &Change{Time: ended, Target: t.task(), From: t.Mask(), To: mask, Cause: Unexplained}
	if move := t.process.lastMove; move != nil && move.Time >= t.lastEvent && len(t.unconfirmed) == 0 {
		// The kernel tells of a move once, for the main thread.
		c.Time, c.Cause, c.By, c.Foreign, c.Cgroup = move.Time, ByMove, move.By, move.Foreign, move.Cgroup
	}
	t.unconfirmed = append(t.unconfirmed, c)
}

// confirm accepts that no call explains what was observed.
func (t *Thread) confirm() {
	changes := t.unconfirmed
	t.unconfirmed = nil
	for _, c := range changes {
		c.WasBound = c.From != t.base
		// Putting a new process into its cgroup is part of starting it.
		startingUp := c.Cause == ByMove && !c.WasBound && (!c.Foreign || c.Time-max(t.Start, t.execTime) < startupTime)
		if !c.WasBound {
			t.base = c.To
		}
		if startingUp {
			t.process.confine(c)
		} else {
			t.Outside = appendBounded(t.Outside, c)
		}
		t.push(c)
		t.lastEvent = max(t.lastEvent, c.Time)
	}
}

// call records a sched_setaffinity on the thread, which began at that time. c.To is empty if the
// thread was gone when the call returned.
func (t *Thread) call(c *Change, began time.Duration, online affinity.Set) {
	seen := t.Mask()
	t.unconfirmed = slices.DeleteFunc(t.unconfirmed, func(u *Change) bool { return u.Time >= began })
	if t.Ended && seen == t.Mask() {
		return // too late to matter
	}
	t.observe(c.From, began, began)
	t.confirm()
	c.From, c.WasBound = t.Mask(), t.Mask() != t.base
	if t.Ended {
		c.To = seen
	}
	t.lastEvent = c.Time

	switch {
	case c.Errno == unix.EFAULT:
		// Runtimes pass a null mask to find out whether the call exists.
	case c.Errno == unix.EINVAL && c.Asked == affinity.Of(0) && t.process.execed && (c.Library == "" || isPSM(c.Library)):
		// Open MPI loads these, and they try CPU 0 for a moment, whatever the cpuset.
	case c.Errno != 0:
		c.To = c.From
		t.Failed = appendBounded(t.Failed, c)
	default:
		if c.To.IsZero() {
			c.To = c.Asked.Intersect(online)
		}
		t.succeed(c, online)
	}
}

func (t *Thread) succeed(c *Change, online affinity.Set) {
	t.Called = true
	// A sweep makes good its own failures, but not those of a launcher or of other code.
	t.Failed = slices.DeleteFunc(t.Failed, func(failed *Change) bool {
		return failed.Time > t.execTime && sameLibrary(failed, c)
	})
	// A request for every CPU means "whatever is allowed".
	if !c.Asked.SubsetOf(c.To) && !online.SubsetOf(c.Asked) {
		t.Narrowed = c
	}
	if c.To == c.From {
		return
	}
	if c.Foreign {
		t.Outside = appendBounded(t.Outside, c)
	}
	t.push(c)
}

// exec seals the steps so far, and returns the last one since the previous exec, if there is one.
func (t *Thread) exec(now time.Duration) *Change {
	t.confirm()
	t.execTime, t.lastEvent, t.lastChild = now, now, nil
	return t.seal()
}

// settle is called when the job is over. It forgives a thread that was stopped in mid-sweep.
func (t *Thread) settle(now time.Duration) {
	t.confirm()
	var grace time.Duration
	switch {
	case !t.Ended:
		t.End, grace = max(now, t.Start), startupTime/4
	case t.killed:
		grace = startupTime
	}
	inSweep := func(c *Change) bool {
		return c.Cause == ByCall && c.By.TID == t.TID && c.Asked.Len() == 1 && c.Time > t.execTime && t.End-c.Time < grace
	}
	t.takeBack(inSweep)
	t.Failed = slices.DeleteFunc(t.Failed, func(failed *Change) bool {
		return inSweep(failed) || slices.ContainsFunc(t.steps, func(step *Change) bool {
			return step.Cause == ByCall && step.Time > failed.Time && (failed.Time > t.execTime || isBindingTool(step.By.Name))
		})
	})
}

// appendBounded appends to a list that keeps its first items and its last.
func appendBounded[T any](list []T, item T) []T {
	return append(list[:min(len(list), maxListed-1)], item)
}
