package affinity

import (
	"time"

	"golang.org/x/sys/unix"
)

// EventKind says what an Event records.
type EventKind string

// The kinds of event. Those down to Exit can come from the kernel; the rest are read from /proc and /sys.
const (
	Fork   EventKind = "fork"   // By created the thread or process
	Exec   EventKind = "exec"   // the process started a program
	Call   EventKind = "call"   // By called sched_setaffinity on the thread
	Move   EventKind = "move"   // By moved the thread, or its whole process, into Cgroup
	Exit   EventKind = "exit"   // the thread ended
	Host   EventKind = "host"   // the process starts jobs, and is no part of one
	Found  EventKind = "found"  // the thread was already running
	Sample EventKind = "sample" // the thread's mask was read
	Open   EventKind = "open"   // the process holds Device open
	Queued EventKind = "queued" // the process's threads Waited since the last look, while Rivals ran on their CPUs
	Capped EventKind = "capped" // Quota is what the process's cgroup has counted since the process was first seen
	Memory EventKind = "memory" // NodeBytes is where the process's own memory is
	Online EventKind = "online" // Mask holds the CPUs that are now online
	Lost   EventKind = "lost"   // Count events were dropped
	Blind  EventKind = "blind"  // the tracer failed, and no later call was seen
	Tick   EventKind = "tick"   // time passed
	End    EventKind = "end"    // the trace is complete
)

// Task names a thread, by the IDs that it has in the observer's pid namespace.
type Task struct {
	PID  int    `json:"pid,omitempty"`
	TID  int    `json:"tid,omitempty"`
	Name string `json:"name,omitempty"`
}

// Event is one step in the history of a thread's mask. Its JSON form is a line of a saved trace.
type Event struct {
	Kind EventKind `json:"kind"`
	// Time is when the event was complete, on the clock of Now. For a Call or a Sample, which
	// take a while, Began is when it started. For a thread Found at the outset, it is the trace's start.
	Time  time.Duration `json:"ns"`
	Began time.Duration `json:"began_ns,omitempty"`

	// Task is the thread that the event is about. Parent is its process's parent.
	Task
	Parent int `json:"parent,omitempty"`
	// Mask is the thread's mask after the event. It is empty if that is unknown.
	Mask Set  `json:"mask,omitzero"`
	By   Task `json:"by,omitzero"`

	// Before, Asked and Errno describe a Call. One that named no living thread is an event of
	// its caller, with Missing set to the ID that it gave.
	Before  Set `json:"before,omitzero"`
	Asked   Set `json:"asked,omitzero"`
	Errno   int `json:"errno,omitempty"`
	Missing int `json:"missing,omitempty"`
	// Library is the file that holds the calling code. If that is hwloc or libnuma, Via is the
	// file that probably called it. Address is set instead when the file could not be looked up.
	Library string `json:"library,omitempty"`
	Via     string `json:"via,omitempty"`
	Address uint64 `json:"address,omitempty"`

	// Program is the name of the executable: for a script, its interpreter. FormerTID is set
	// when a thread other than the main one called exec, and so took the main thread's ID.
	Program   string `json:"program,omitempty"`
	FormerTID int    `json:"former_tid,omitempty"`
	// Ranks holds those of RankVariables that the process has. No other variable is ever read out.
	Ranks map[string]int `json:"ranks,omitempty"`

	// Ran and Waited are the thread's total time on a CPU and in the queue for one.
	Ran    time.Duration `json:"ran_ns,omitempty"`
	Waited time.Duration `json:"waited_ns,omitempty"`
	// Signal is the signal that ended the thread, if one did.
	Signal int `json:"signal,omitempty"`

	Cgroup string  `json:"cgroup,omitempty"`
	Device *Device `json:"device,omitempty"`
	Count  int     `json:"count,omitempty"`

	Rivals    []Rival       `json:"rivals,omitempty"`
	Quota     *Quota        `json:"quota,omitempty"`
	NodeBytes map[int]int64 `json:"node_bytes,omitempty"`
}

// Rival is a process that ran on another's CPUs.
type Rival struct {
	PID    int           `json:"pid"`
	Name   string        `json:"name,omitempty"`
	Cgroup string        `json:"cgroup,omitempty"`
	Ran    time.Duration `json:"ran_ns"`
}

// Quota is a cgroup's limit on CPU time, and how often it has held the cgroup back.
type Quota struct {
	Cgroup string `json:"cgroup"`
	// CPUs is the time that the cgroup may use, as a number of CPUs.
	CPUs float64 `json:"cpus"`
	// Periods counts those in which the cgroup ran, and Throttled those in which it used its quota up.
	Periods      int64         `json:"periods"`
	Throttled    int64         `json:"throttled"`
	ThrottledFor time.Duration `json:"throttled_ns"`
}

// Device is a GPU or a NIC.
type Device struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Near holds the CPUs of the device's NUMA node.
	Near Set `json:"near"`
}

// RankVariables lists the environment variables in which launchers number their ranks. Where a
// process is given several, the earliest in this list counts.
func RankVariables() []string {
	return []string{
		"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "FLUX_TASK_RANK",
		"RANK", "LOCAL_RANK", "SLURM_PROCID",
	}
}

// Now reads the clock that events carry, which is the kernel's monotonic one.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}
