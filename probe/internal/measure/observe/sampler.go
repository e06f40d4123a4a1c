package observe

import (
	"errors"
	"maps"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/history"
)

// steadyPin is how long a mask of one CPU must last before it is believed with no tracer. Sweeps
// and start-up pins are all of one CPU, and Open MPI's take 0.2 s.
const steadyPin = 350 * time.Millisecond

// Sampler finds what raises no event: cpuset edits, hotplug and open devices. With NoTracer
// it also finds the threads themselves.
type Sampler struct {
	NoTracer bool
	Scope    Scope

	round     int
	sightings map[int]*sighting
	devices   deviceFinder
}

// sighting is a thread's mask and name, and how long they have been seen unchanged.
type sighting struct {
	mask         affinity.Set
	name         string
	since        time.Duration
	first, round int
	ran          time.Duration
}

// OnlineChange returns an event if the online CPUs are no longer the known ones.
func OnlineChange(known affinity.Set) (affinity.Event, bool) {
	text, readErr := os.ReadFile("/sys/devices/system/cpu/online")
	online, err := affinity.ParseList(string(text))
	return affinity.Event{Kind: affinity.Online, Time: affinity.Now(), Mask: online}, readErr == nil && err == nil && online != known
}

// Sample returns what differs from the history. The last one of a trace also has each thread's CPU time.
func (s *Sampler) Sample(h *history.History, last bool) (events []affinity.Event) {
	s.round++
	known, judged := map[int]bool{}, map[int]bool{}
	for t := range h.Live() {
		known[t.TID] = true
		if e, ok := s.sampleThread(t, last && t.Judged); ok {
			events = append(events, e)
		}
		if t.Judged && !judged[t.PID] {
			judged[t.PID] = true
			events = append(events, s.devices.newlyOpen(t.Task)...)
		}
	}
	maps.DeleteFunc(s.devices.told, func(open openDevice, _ bool) bool { return !judged[open.pid] })
	if s.NoTracer {
		events = append(events, s.discover(h, known)...)
		maps.DeleteFunc(s.sightings, func(_ int, seen *sighting) bool { return seen.round != s.round })
	}
	return events
}

func (s *Sampler) sampleThread(t history.LiveThread, withUsage bool) (affinity.Event, bool) {
	e := affinity.Event{Kind: affinity.Sample, Began: affinity.Now(), Task: t.Task}
	mask, err := affinity.OfThread(t.TID)
	e.Time = affinity.Now()
	gone := errors.Is(err, unix.ESRCH)
	if s.NoTracer && err == nil {
		stat, _ := Process(t.PID).Thread(t.TID).Stat()
		gone = stat.Dead
	}
	if gone {
		return affinity.Event{Kind: affinity.Exit, Time: e.Time, Task: t.Task}, true
	}
	if err != nil {
		return e, false
	}
	if mask != t.Mask {
		e.Mask = mask
	}
	if withUsage || s.NoTracer && t.Judged {
		e.Ran, e.Waited = Process(t.PID).Thread(t.TID).CPUTime()
	}
	if !s.NoTracer {
		return e, withUsage || !e.Mask.IsZero()
	}

	seen, steady := s.sight(t.Task, mask)
	if !steady {
		e.Mask = affinity.Set{}
	}
	// No event will tell the CPU time at exit, so it is passed on whenever it has grown by a tenth.
	grown := e.Ran > seen.ran+seen.ran/10
	if grown {
		seen.ran = e.Ran
	}
	return e, withUsage || grown || !e.Mask.IsZero()
}

// sight reports whether the thread has kept its mask and name for long enough to be believed.
func (s *Sampler) sight(task affinity.Task, mask affinity.Set) (*sighting, bool) {
	now := affinity.Now()
	seen := s.sightings[task.TID]
	if seen == nil || seen.mask != mask || seen.name != task.Name {
		if s.sightings == nil {
			s.sightings = map[int]*sighting{}
		}
		seen = &sighting{mask: mask, name: task.Name, since: now, first: s.round}
		s.sightings[task.TID] = seen
	}
	seen.round = s.round
	return seen, s.round > seen.first && (mask.Len() > 1 || now-seen.since >= steadyPin)
}

// discover introduces each new thread once it is steady, and each process after its parent.
func (s *Sampler) discover(h *history.History, known map[int]bool) (events []affinity.Event) {
	heldBack := map[int]bool{}
	for _, pid := range s.Scope.Processes() {
		if h.StartsJobs(pid) {
			continue
		}
		for _, tid := range Process(pid).Threads() {
			if known[tid] {
				continue
			}
			glance, ok := Describe(affinity.Sample, pid, tid)
			if !ok {
				continue
			}
			_, steady := s.sight(glance.Task, glance.Mask)
			if !steady || heldBack[pid] || heldBack[glance.Parent] {
				heldBack[tid] = true
			} else if e, ok := Describe(affinity.Found, pid, tid); ok && e.Mask == glance.Mask {
				events = append(events, e)
			}
		}
	}
	return events
}
