package watched

import (
	"fmt"
	"strings"

	"fabricprobe/internal/pattern"
	"fabricprobe/internal/prose"
)

// Activity is what a rank was doing.
type Activity int

// The activities. Those from Spinning on may be waits for another rank.
const (
	Stopped Activity = iota
	Blocked
	Transferring
	Computing
	// Sleeping is for a time, or on a file or pipe.
	Sleeping
	Spinning
	// Waiting is asleep on a lock or a socket.
	Waiting
	// Running is busy, with nothing to tell computing from spinning.
	Running
)

func (a Activity) String() string {
	return [...]string{"stopped", "blocked in I/O", "reading or writing", "computing", "asleep", "spinning", "waiting", "running"}[a]
}

// A kernel that waits for a peer keeps its GPU busy, and uses next to no memory or power.
const idleMemory, idlePower, idleGPU, busyGPU = 2, 45, 2, 90

// Computes reports whether there is a GPU, and it does real work.
func (g *GPU) Computes() bool {
	return g != nil && g.Busy > idleGPU && (g.MemoryBusy > idleMemory || g.Power > idlePower)
}

// Spins reports whether the GPU is busy with waiting, for this rank.
func (g *GPU) Spins() bool { return g != nil && !g.Shared && g.Busy >= busyGPU && !g.Computes() }

// Idles reports whether there is a GPU, and it runs nothing.
func (g *GPU) Idles() bool { return g != nil && g.Busy <= idleGPU }

var (
	timedWait = pattern.New(`nanosleep|timed select|pause|sigsuspend|sigtimedwait`)
	fileWait  = pattern.New(`pipe|fifo|tty|request_wait_answer|wait_for_partner|flock|lock_inode|locks_|setlk|freezer|do_wait$`)
)

// OnTimer reports whether the main thread sleeps for a time.
func (r *Rank) OnTimer() bool { return !r.MainBusy && timedWait.In(r.Wait) }

// Activity says what the rank was doing.
func (r *Rank) Activity() Activity {
	const fewBytes, fewSamples, strayOwn = 256 << 10, 20, 1
	p := r.Profile
	sampled := p.Samples >= fewSamples
	switch {
	case r.Stopped:
		return Stopped
	case r.IOBytes > fewBytes:
		return Transferring
	case r.ChildrenBusy, r.GPU.Computes() && (!r.GPU.Shared || r.Busy > 0), sampled && (p.Own > strayOwn || 20*p.Communicating < p.Samples):
		return Computing
	case r.Blocked && !r.MainBusy:
		return Blocked
	case r.GPU.Spins():
		return Spinning
	case r.OnTimer() || !r.MainBusy && (fileWait.In(r.Wait) || strings.HasPrefix(r.File, "/")):
		return Sleeping
	// CUDA spins for a kernel that computes, just as for one that waits.
	case sampled && (r.GPU != nil || !strings.HasPrefix(p.Library, "libcuda")):
		return Spinning
	case r.Busy > 0:
		return Running
	}
	return Waiting
}

// Doing words the activity, with what the rank is in.
func (r *Rank) Doing() string {
	a := r.Activity()
	switch {
	case a == Transferring:
		return a.String() + " " + prose.Bytes(r.IOBytes)
	case a == Spinning && r.Profile.Library != "":
		return a.String() + " in " + r.Profile.Library
	case a == Spinning:
		return "waiting for its GPU, which spins"
	case a == Stopped || a == Computing || a == Running || r.Wait == "":
		return a.String()
	case r.File != "":
		return fmt.Sprintf("%v on %s (%s)", a, r.File, r.Wait)
	}
	return fmt.Sprintf("%v (%s)", a, r.Wait)
}
