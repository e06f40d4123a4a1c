// Package kernlog holds the events of a kernel log that bear on a job, and what each Xid means.
package kernlog

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
)

// The limits on what is kept of one node's log, however long it is.
const (
	MaxEvents    = 512
	MaxProcesses = 32
)

// Log is what a node's kernel has logged.
type Log struct {
	// Read is set if the log was read. If that was tried and failed, Unread says why.
	Read   bool   `json:"read,omitempty"`
	Unread string `json:"unread,omitempty"`
	// Events are in the order of their first lines. Dropped counts those over the limit, the least serious.
	Events  []Event `json:"events,omitempty"`
	Dropped int     `json:"dropped,omitempty"`
	// NVIDIAVersion is that of the driver which was loaded last.
	NVIDIAVersion string `json:"nvidia_version,omitempty"`
	// Age is the node's uptime when the log was read from the kernel. It is 0 for a pasted log.
	Age time.Duration `json:"age_ns,omitempty"`
	// Booted and Loaded are the latest starts of the kernel and of NVIDIA's driver that a pasted log dates.
	Booted Moment `json:"-"`
	Loaded Moment `json:"-"`
}

// Kind is what happened.
type Kind string

// The kinds of event.
const (
	Xid  Kind = "xid"  // Code is its number. A GPU off the bus is Xid 79, whether the line says so or not.
	SXid Kind = "sxid" // Code is its number.
	// InitFailed is a GPU that the driver could not start.
	InitFailed Kind = "gpu-init-failed"
	// OtherLibraries is a program whose NVIDIA libraries are of another version than the module.
	OtherLibraries Kind = "gpu-other-libraries"

	NICFirmware Kind = "nic-firmware"
	NICHot      Kind = "nic-hot"
	NICPower    Kind = "nic-power"
	Unplugged   Kind = "cable-unplugged"
	CableError  Kind = "cable-error"
	CableHot    Kind = "cable-hot"

	AERCorrected   Kind = "aer-corrected"
	AERUncorrected Kind = "aer-uncorrected"
	IOMMUFault     Kind = "iommu-fault"

	// OOMKill is a kill for want of the node's memory, and CgroupOOMKill one at a cgroup's limit.
	OOMKill       Kind = "oom-kill"
	CgroupOOMKill Kind = "cgroup-oom-kill"
)

// Ending says what has made an event history.
type Ending string

// The endings.
const (
	Rebooted     Ending = "rebooted"
	DriverLoaded Ending = "driver-loaded"
	WasReset     Ending = "reset"
	// Cleared is NVML's word that the GPU needs no recovery now.
	Cleared Ending = "cleared"
	// OlderLog is for a line that a bug report has only from a saved log, which spans many boots.
	OlderLog Ending = "older-log"
	// Recovered is the driver's own word: firmware that came back, or a cable that was plugged in.
	Recovered Ending = "recovered"
)

// Event is one thing that happened to one device, however many lines said so.
type Event struct {
	Kind   Kind         `json:"kind"`
	Device pcie.Address `json:"device,omitempty"`
	// Driver is the device's, if the log names it.
	Driver string `json:"driver,omitempty"`
	Code   int    `json:"code,omitempty"`
	// Action is the recovery that an Xid 154 last asked for, as NVML numbers it.
	Action int `json:"action,omitempty"`
	// AtProbe is set for a cable that was found absent as the driver started.
	AtProbe bool `json:"at_probe,omitempty"`
	// Fatal is set if the line itself says so.
	Fatal bool `json:"fatal,omitempty"`
	// Detail is the start of the first line's own words, and Errors the names of AER's errors.
	Detail string   `json:"detail,omitempty"`
	Errors []string `json:"errors,omitempty"`
	// Count is the number of lines.
	Count int    `json:"count"`
	First Moment `json:"first,omitzero"`
	Last  Moment `json:"last,omitzero"`
	// Processes holds the first process that the lines name, and the latest others.
	Processes []Process `json:"processes,omitempty"`
	// Ended is empty for an event that may still hold.
	Ended Ending `json:"ended,omitempty"`
}

// AtBoot reports whether the event is known to have been over within minutes of the boot, before any job ran.
func (e Event) AtBoot() bool { return e.AtProbe || 0 < e.Last.Uptime && e.Last.Uptime < 3*time.Minute }

// Process is one that an event hit.
type Process struct {
	PID  int    `json:"pid"`
	Name string `json:"name,omitempty"`
	At   Moment `json:"at,omitzero"`
	// Cgroup and ResidentBytes are known of a process that was killed for memory.
	Cgroup        string `json:"cgroup,omitempty"`
	ResidentBytes int64  `json:"resident_bytes,omitempty"`
}

func (p Process) String() string {
	if p.Name == "" {
		return fmt.Sprintf("process %d", p.PID)
	}
	return fmt.Sprintf("process %d (%s)", p.PID, p.Name)
}

// Moment is when a line was logged, as far as it says.
type Moment struct {
	Uptime time.Duration `json:"uptime_ns,omitempty"`
	// Clock is as the line gives it: often in no known zone, and in the year 0 if it names none.
	Clock time.Time `json:"clock,omitzero"`
	// Source and Line say where it stands in a pasted log.
	Source string `json:"-"`
	Line   int    `json:"-"`
}

// String returns such as "at Feb 7 13:20:05" or "9120 s after boot", or "" for a line with no time.
func (m Moment) String() string {
	switch {
	case !m.Clock.IsZero():
		return "at " + m.Clock.Format("Jan 2 15:04:05")
	case m.Uptime > 0:
		return fmt.Sprintf("%.0f s after boot", m.Uptime.Seconds())
	}
	return ""
}

// Since returns the time from an earlier moment of the same log, if both tell it.
func (m Moment) Since(earlier Moment) (_ time.Duration, known bool) {
	switch {
	case !m.Clock.IsZero() && !earlier.Clock.IsZero() && (m.Clock.Year() == 0) == (earlier.Clock.Year() == 0):
		return m.Clock.Sub(earlier.Clock), true
	case m.Uptime > 0 && earlier.Uptime > 0:
		return m.Uptime - earlier.Uptime, true
	}
	return 0, false
}

// Precedes reports whether both have clocks, and this one's is earlier. A log with no years may have run into the next.
func (m Moment) Precedes(other Moment) bool {
	const longestWithoutYears = 90 * 24 * time.Hour
	after, known := Moment{Clock: other.Clock}.Since(m)
	return known && after > 0 && (m.Clock.Year() != 0 || after < longestWithoutYears)
}

// Later returns the other moment, unless that has no clock or precedes this one.
func (m Moment) Later(other Moment) Moment {
	if other.Clock.IsZero() || other.Precedes(m) {
		return m
	}
	return other
}

// IsOfGPUs reports whether a load of NVIDIA's driver ends the event.
func (e *Event) IsOfGPUs() bool {
	return e.Kind == Xid || e.Kind == SXid || e.Kind == InitFailed || e.Kind == OtherLibraries
}

// EndByClock makes history of what came before the latest boot or load, wherever its lines stand: rotated logs come newest first.
func (l *Log) EndByClock() {
	l.Events = slices.Clone(l.Events)
	for i := range l.Events {
		switch e := &l.Events[i]; {
		case e.Ended != "":
		case e.Last.Precedes(l.Booted):
			e.Ended = Rebooted
		case e.Last.Precedes(l.Loaded) && e.IsOfGPUs():
			e.Ended = DriverLoaded
		}
	}
}

// Of returns the events of those kinds.
func (l *Log) Of(kinds ...Kind) []Event {
	return lists.Filter(l.Events, func(e Event) bool { return slices.Contains(kinds, e.Kind) })
}

// OlderThan reports whether an event's last line is known to have been that old when the log was read.
func (l *Log) OlderThan(e Event, age time.Duration) bool {
	return l.Age > 0 && e.Last.Uptime > 0 && l.Age-e.Last.Uptime > age
}
