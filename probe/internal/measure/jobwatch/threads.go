package jobwatch

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/probe/internal/read/running"
)

// thread is a reading of one.
type thread struct {
	proc.Process
	proc.Stat
	// ran is finer than the Stat's, where the kernel keeps it.
	ran, queued time.Duration
	wakeups     int
}

// reading is a rank and the processes that it started, at one moment.
type reading struct {
	at time.Time
	// threads holds the rank's own by their IDs, and children the main thread of each process below it.
	threads, children map[int]thread
	ioBytes           int64
	quotas            []affinity.Quota
}

func readThread(p proc.Process) (t thread, alive bool) {
	t.Process = p
	t.Stat, alive = p.Stat()
	t.ran, t.queued = p.CPUTime()
	if t.ran = cmp.Or(t.ran, t.Ran); t.Blocked {
		t.wakeups = p.Wakeups()
	}
	return t, alive && !t.Dead
}

func read(member *running.Process) reading {
	r := reading{at: time.Now(), threads: map[int]thread{}, children: map[int]thread{}, quotas: member.CPUQuotas()}
	for _, tid := range member.Threads() {
		if t, alive := readThread(member.Thread(tid)); alive {
			if tid == member.PID {
				t.wakeups = t.Wakeups()
			}
			r.threads[tid] = t
		}
	}
	for _, p := range member.Tree() {
		r.ioBytes += p.IOBytes()
		if t, alive := readThread(p.Process); alive && p != member {
			r.children[p.PID] = t
		}
	}
	return r
}

// busyShare is the share of the time for which a busy thread wants a CPU.
const busyShare = 0.3

// busySince returns the threads that were busy between two readings, the busiest first.
func (r reading) busySince(earlier reading) (tids []int) {
	wanted := func(tid int) time.Duration {
		now, then := r.threads[tid], earlier.threads[tid]
		return now.ran - then.ran + now.queued - then.queued
	}
	for tid := range r.threads {
		if wanted(tid).Seconds() >= busyShare*r.at.Sub(earlier.at).Seconds() {
			tids = append(tids, tid)
		}
	}
	slices.SortFunc(tids, func(a, b int) int { return cmp.Compare(wanted(b), wanted(a)) })
	return tids
}

// stuck returns a thread that was in one wait at both readings, which no signal ends.
func stuck(first, last map[int]thread) (thread, bool) {
	for _, id := range slices.Sorted(maps.Keys(last)) {
		if then, now := first[id], last[id]; then.Blocked && now.Blocked && then.wakeups == now.wakeups {
			return now, true
		}
	}
	return thread{}, false
}

// compare fills in what a rank's threads did between two readings.
func compare(rank *watched.Rank, first, last reading) {
	then, now, busy := first.threads[rank.PID], last.threads[rank.PID], last.busySince(first)
	rank.Busy, rank.MainBusy, rank.Wakeups = len(busy), slices.Contains(busy, rank.PID), now.wakeups-then.wakeups
	// A tracer stops its process at each system call, and lets it go on.
	rank.Stopped = then.Stopped && now.Stopped && rank.Wakeups == 0
	rank.IOBytes, rank.Quota = max(last.ioBytes-first.ioBytes, 0), facts.MostThrottled(facts.QuotasSince(last.quotas, first.quotas))

	var ran, queued, inKernel time.Duration
	for _, tid := range busy {
		then, now := first.threads[tid], last.threads[tid]
		ran, queued, inKernel = ran+now.ran-then.ran, queued+now.queued-then.queued, inKernel+now.InKernel-then.InKernel
	}
	rank.Queued, rank.Profile.InKernel = float64(queued)/float64(max(ran+queued, 1)), float64(inKernel)/float64(max(ran, 1))
	for pid, child := range last.children {
		rank.ChildrenBusy = rank.ChildrenBusy || (child.Ran-first.children[pid].Ran).Seconds() >= busyShare/2*last.at.Sub(first.at).
			Seconds()
	}

	waiter, blocked := stuck(first.threads, last.threads)
	if !blocked {
		waiter, blocked = stuck(first.children, last.children)
	}
	if rank.Blocked = blocked; !blocked {
		waiter = now
	}
	if !rank.MainBusy && !rank.Stopped {
		rank.Wait, rank.File = awaitSleep(waiter.Process)
	}
}

// awaitSleep tries a few times, since a thread that polls is awake at some.
func awaitSleep(p proc.Process) (function, file string) {
	for range 3 {
		if function, file = p.Wait(); function != "" {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return function, file
}

// rivals returns the strangers that ran on the CPUs to which a rank is bound.
func rivals(pid int, runners []proc.Runner, own map[int]bool) (found []affinity.Rival) {
	var allowed unix.CPUSet
	online, _ := os.ReadFile("/sys/devices/system/cpu/online")
	all, _ := affinity.ParseList(strings.TrimSpace(string(online)))
	if unix.SchedGetaffinity(pid, &allowed) != nil || allowed.Count() >= all.Len() {
		return nil
	}
	for _, r := range runners {
		if allowed.IsSet(r.CPU) && !own[r.PID] && !proc.IsResident(r.Name) && r.PID != os.Getppid() {
			found = history.AddRival(found, r.Rival)
		}
	}
	return found
}
