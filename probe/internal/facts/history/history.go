// Package history turns a trace's events into jobs: their ranks or processes, and what became of
// each thread's mask. It does no I/O, and holds only what a verdict can depend on.
package history

import (
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
)

// maxThreads bounds memory. Events of further threads count as lost.
const maxThreads = 1 << 20

// Mode says what was traced.
type Mode string

// The modes.
const (
	Command Mode = "command" // a command that the audit started
	Copies  Mode = "copies"  // the ranks that a launcher started, each through a copy of the audit
	Attach  Mode = "pid"     // a job that was already running
	Watch   Mode = "watch"   // every job on the node, or in one cgroup
)

// Modes lists them all.
var Modes = []Mode{Command, Copies, Attach, Watch}

// Header is a trace's first line.
type Header struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Host    string    `json:"host"`
	Time    time.Time `json:"time"`
	// Start is Time on the events' clock.
	Start    time.Duration     `json:"start_ns"`
	Mode     Mode              `json:"mode"`
	Topology affinity.Topology `json:"topology"`
	// Method says how calls were caught. If none could be, NoCalls says why.
	Method  string `json:"method,omitempty"`
	NoCalls string `json:"no_calls,omitempty"`
	// Copies is how many copies the launcher started on the node, if it said.
	Copies int `json:"copies,omitempty"`
	// Cpuset holds the CPUs that the leading copy could have been bound to.
	Cpuset affinity.Set `json:"cpuset,omitzero"`
	// OwnOnly is set if other users' processes could not be seen.
	OwnOnly bool           `json:"own_only,omitempty"`
	Expect  []affinity.Set `json:"expect,omitempty"`
}

// History follows one trace.
type History struct {
	Header
	// Now is the time of the latest event.
	Now time.Duration
	// Calls counts the calls seen, and Lost the events that were dropped.
	Calls, Lost int
	// LeftOut counts the ended threads and processes that mattered but did not fit.
	LeftOut int
	// JobStarters counts the processes that started jobs.
	JobStarters int
	// Online holds the CPUs that are online now.
	Online affinity.Set
	// WithoutRanks names the launchers that were seen to start no rank.
	WithoutRanks []string
	// Launches and Members count the groups of the jobs that are over, and their ranks or processes.
	Launches, Members int
	// TracerFailed is set if that happened on the way, and CutShort if the trace turned out to lack its end.
	TracerFailed, CutShort bool

	jobEnded func(*History, *Job)
	lastKind affinity.EventKind
	lastLoss time.Duration
	// lastOffline holds, for each CPU that was switched off during the trace, when it was last seen off.
	lastOffline map[int]time.Duration
	// root stands for every parent that is outside the trace.
	root      *Process
	processes map[int]*Process
	threads   map[int]*Thread
	serial    int
	// waiting holds the launchers whose ranks have all ended, and that may yet start another.
	waiting []idleLauncher
	done    []*Job
}

// New starts the history of a trace. jobEnded gets each job: in a watch when it is over, and otherwise at the Finish.
func New(header Header, jobEnded func(*History, *Job)) *History {
	return &History{
		Header: header, Online: header.Topology.Online, Now: header.Start, jobEnded: jobEnded,
		root:      &Process{startsJobs: true, predatesWatch: true, children: map[*Process]struct{}{}},
		processes: map[int]*Process{}, threads: map[int]*Thread{}, lastOffline: map[int]time.Duration{},
	}
}

// Apply takes the next event.
func (h *History) Apply(e *affinity.Event) {
	h.Now, h.lastKind = max(h.Now, e.Time), e.Kind
	h.TracerFailed = h.TracerFailed || e.Kind == affinity.Blind
	switch {
	case e.Kind == affinity.Online && !e.Mask.IsZero():
		h.setOnline(e.Mask)
	case e.Kind == affinity.Lost:
		h.Lost, h.lastLoss = h.Lost+max(e.Count, 1), h.Now
	case e.PID <= 0 || e.TID <= 0:
	case len(h.threads) >= maxThreads && h.threads[e.TID] == nil:
		h.Lost, h.lastLoss = h.Lost+1, h.Now
	default:
		h.applyToThread(e)
	}
	h.closeIdleLaunchers()
	h.handOverJobs()
}

func (h *History) handOverJobs() {
	for _, job := range h.done {
		for _, group := range job.Groups {
			h.Launches, h.Members = h.Launches+1, h.Members+len(group.Members)
		}
		h.jobEnded(h, job)
	}
	h.done = nil
}

func (h *History) setOnline(online affinity.Set) {
	for cpu := range h.Online.Minus(online).All() {
		h.lastOffline[cpu] = math.MaxInt64
	}
	for cpu := range online.Minus(h.Online).All() {
		if _, wentOffline := h.lastOffline[cpu]; wentOffline {
			h.lastOffline[cpu] = h.Now
		}
	}
	h.Online = online
}

// Waiting reports whether the mere passing of time could end a job.
func (h *History) Waiting() bool { return len(h.waiting) > 0 }

// LiveThread is a thread as the history last knew it.
type LiveThread struct {
	affinity.Task
	Mask affinity.Set
	// Judged is set unless the thread's process is outside every job.
	Judged bool
}

// Live yields the threads that have not ended.
func (h *History) Live() iter.Seq[LiveThread] {
	return func(yield func(LiveThread) bool) {
		for _, t := range h.threads {
			p := t.process
			if !t.Ended && !p.startsJobs && !yield(LiveThread{t.task(), t.Mask(), !p.predatesWatch || p.rankRoot() != nil}) {
				return
			}
		}
	}
}

// Running reports whether the process is known and has not ended.
func (h *History) Running(pid int) bool {
	p := h.processes[pid]
	return p != nil && !p.ended
}

// StartsJobs reports whether the process only starts jobs.
func (h *History) StartsJobs(pid int) bool {
	p := h.processes[pid]
	return p != nil && p.startsJobs
}

func (h *History) applyToThread(e *affinity.Event) {
	// The kernel keeps offline CPUs in some masks.
	mask := e.Mask.Intersect(h.Online)
	switch e.Kind {
	case affinity.Host:
		p := h.thread(e, mask).process
		p.startsJobs, p.variables = true, e.Ranks
		h.JobStarters++
	case affinity.Found:
		h.found(e, mask)
	case affinity.Fork:
		h.fork(e, mask)
	case affinity.Exec:
		h.exec(e, mask)
	case affinity.Call:
		h.call(e, mask)
	case affinity.Move:
		t := h.thread(e, mask)
		t.process.lastMove = &Change{Time: e.Time, By: e.By, Foreign: h.isForeign(e.By, t.process), Cgroup: e.Cgroup}
		t.observe(mask, e.Time, e.Time)
		t.confirm()
		t.lastEvent = e.Time + 1 // the move explains no later change to this thread
	case affinity.Sample, affinity.Exit:
		h.sample(e, mask)
	case affinity.Open:
		if p := h.processes[e.PID]; p != nil && e.Device != nil && !slices.Contains(p.Devices, *e.Device) && len(p.Devices) < 256 {
			p.Devices = append(p.Devices, *e.Device)
		}
	case affinity.Queued, affinity.Capped, affinity.Memory:
		if p := h.processes[e.PID]; p != nil {
			p.apply(e)
		}
	default: // a kind from a later build
	}
}

// thread returns the living thread that the event is about, adding it if it is new.
func (h *History) thread(e *affinity.Event, mask affinity.Set) *Thread {
	if t := h.threads[e.TID]; t != nil && !t.Ended && t.process.PID == e.PID {
		return t
	}
	return h.addThread(e, mask)
}

func (h *History) addThread(e *affinity.Event, mask affinity.Set) *Thread {
	if stale := h.threads[e.TID]; stale != nil && !stale.Ended {
		h.endThread(stale, e.Time) // its exit was lost
	}
	p := h.processes[e.PID]
	if p == nil || p.ended {
		p = h.addProcess(e, mask)
	}
	t := &Thread{Lifetime: &Lifetime{TID: e.TID, Start: e.Time}, Name: e.Name, process: p, path: path{first: mask}, base: mask}
	h.threads[e.TID], p.live[t] = t, struct{}{}
	if p.Main == nil || e.TID == e.PID {
		p.Main = t
	}
	return t
}

func (h *History) addProcess(e *affinity.Event, mask affinity.Set) *Process {
	parent := h.processes[e.Parent]
	if parent == nil || parent.ended {
		parent = h.root
	}
	h.serial++
	p := &Process{
		PID: e.PID, Name: e.Name, Start: e.Time, Intent: parent.Intent, serial: h.serial, program: parent.program,
		parent: parent, variables: parent.variables, children: map[*Process]struct{}{}, live: map[*Thread]struct{}{},
	}
	if h.outsideJobs(parent) {
		p.Intent = Intent{Mask: mask, Since: e.Time, Available: mask}
	}
	parent.children[p], h.processes[e.PID] = struct{}{}, p
	return p
}

func (h *History) fork(e *affinity.Event, mask affinity.Set) {
	if known := h.threads[e.TID]; known != nil && known.Start >= e.Time {
		return // /proc showed it first
	}
	creator := h.threads[e.By.TID]
	t := h.addThread(e, mask)
	if creator == nil {
		return
	}
	// A new process may start in another cgroup, so only a thread's mask says what its creator's is.
	if creator.process == t.process {
		creator.observe(mask, e.Time, e.Time)
		creator.lastChild, t.base = t.Lifetime, creator.base
	}
	if creator.Mask() == mask {
		steps := slices.Concat(creator.AllSteps(), creator.unconfirmed)
		t.inherited = slices.Clone(steps[max(0, len(steps)-maxInherited):])
	} else if t == t.process.Main && t.process.rankRoot() == nil {
		t.process.Intent = Intent{Mask: mask, Since: e.Time, Available: mask}
	}
}

// found adds a thread whose start was not seen, so that its mask has to be taken on trust.
func (h *History) found(e *affinity.Event, mask affinity.Set) {
	isNew := !h.Running(e.PID)
	t := h.thread(e, mask)
	t.ranBefore, t.waitedBefore, t.lastEvent = e.Ran, e.Waited, e.Time
	p := t.process
	if !isNew {
		// OpenMP spreads threads over the process's CPUs, of which the main thread keeps only one place.
		if p.Found && !p.Main.first.SubsetOf(mask) {
			p.Intent.Mask = p.Intent.Mask.Union(mask)
		}
		t.base = p.Main.base
		return
	}
	p.Found, p.execed, p.program = true, true, e.Program
	p.predatesWatch = h.Mode == Watch && e.Began == h.Start
	available := h.Online
	if p.parent != h.root {
		available = p.parent.Intent.Available.Union(mask)
	}
	p.Intent = Intent{Mask: mask, Since: e.Time, Available: available}
	if rank := newRank(p.variables, e.Ranks); rank != nil && p.becomeRank(rank) && p.parent != h.root && !p.parent.startsJobs {
		p.Intent.Available = p.parent.Main.Mask().Union(mask)
	}
	p.variables, t.base = e.Ranks, p.Intent.Available
}

func (h *History) exec(e *affinity.Event, mask affinity.Set) {
	if p := h.processes[e.PID]; p != nil && !p.ended {
		h.promoteSurvivor(p, e)
	}
	t := h.thread(e, mask)
	t.observe(mask, e.Time, e.Time)
	t.Name = e.Name
	t.process.exec(e)
}

// promoteSurvivor deals with an exec by another thread than the main one, which takes over its ID.
func (h *History) promoteSurvivor(p *Process, e *affinity.Event) {
	survivor := h.threads[e.FormerTID]
	if survivor == nil && p.Main.Ended && len(p.live) == 1 {
		survivor = slices.Collect(maps.Keys(p.live))[0]
	}
	if survivor == nil || survivor.process != p || survivor.Ended {
		return
	}
	delete(h.threads, survivor.TID)
	survivor.TID = p.PID
	p.Main, h.threads[p.PID] = survivor, survivor
}

func (h *History) call(e *affinity.Event, mask affinity.Set) {
	h.Calls++
	before := e.Before.Intersect(h.Online)
	t := h.threads[e.TID]
	if t == nil || t.process.PID != e.PID {
		if e.By.TID != e.TID && mask.IsZero() {
			return // the target has ended and been forgotten
		}
		t = h.addThread(e, before)
	}
	c := &Change{
		Time: e.Time, Target: e.Task, From: before, To: mask, By: e.By, Foreign: h.isForeign(e.By, t.process),
		Asked: e.Asked, Errno: unix.Errno(e.Errno), Missing: e.Missing, Library: e.Library, Via: e.Via,
	}
	if isLauncher(e.By.Name) && e.Library != e.By.Name && (pinsBriefly(e.Library) || strings.HasPrefix(e.Library, "task_")) {
		c.Via = e.By.Name // and not one of its plug-ins
	}
	if caller := h.threads[e.By.TID]; caller != nil {
		if caller == t {
			c.JustCreated = t.lastChild
		}
		caller.lastChild = nil
	}
	t.call(c, e.Began, h.Online)

	// A process that was found in mid-sweep shows its true mask only now.
	if p := t.process; p.Found && t == p.Main && e.Errno == 0 && e.Time-p.Start < startupTime && pinsBriefly(e.Library) {
		p.Intent.Mask, p.Intent.Since = t.Mask(), e.Time
		t.path = path{first: t.Mask()}
	}
}

// isForeign reports whether the caller is neither an ancestor of p, nor started by p or by one of those.
func (h *History) isForeign(by affinity.Task, p *Process) bool {
	if by.PID == p.PID {
		return false
	}
	caller := h.processes[by.PID]
	for above := p; above != h.root && caller != nil; above = above.parent {
		if above == caller || caller.descendsFrom(above) && !h.outsideJobs(above) {
			return false
		}
	}
	return true
}

func (h *History) sample(e *affinity.Event, mask affinity.Set) {
	t := h.threads[e.TID]
	if t == nil || t.Ended {
		return
	}
	if e.Ran > 0 {
		t.Ran, t.Waited = e.Ran-t.ranBefore, e.Waited-t.waitedBefore
	}
	if e.Kind == affinity.Sample {
		t.observe(mask, e.Began, e.Time)
		return
	}
	t.observe(mask, e.Time, e.Time)
	t.killed = e.Signal != 0
	if e.Name != "" && t != t.process.Main {
		t.Name = e.Name
	}
	h.endThread(t, e.Time)
}
