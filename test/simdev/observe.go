package simdev

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// The layout of the state file, from c/fabric.h and c/fabric.c.
const (
	writeCounters    = 1 << 18
	writeCounterSize = 64
	aliveLocks       = 1 << 32
)

// Place names the device on which something happened.
type Place struct{ Node, Device string }

// Failure is a call or a write that did not succeed.
type Failure struct {
	Place
	Verb   string
	Reason string
	Status int // of the write's completion; 0 if there was none
}

func (f Failure) String() string {
	return fmt.Sprintf("%s %s: %s: %s", f.Node, f.Device, f.Verb, f.Reason)
}

// Access holds the bits of enum ibv_access_flags.
type Access uint32

// The access flags.
const (
	LocalWrite      Access = 1 << 0
	RemoteWrite     Access = 1 << 1
	RemoteRead      Access = 1 << 2
	RemoteAtomic    Access = 1 << 3
	RelaxedOrdering Access = 1 << 20
)

// MR records one registration.
type MR struct {
	Place
	Length int
	Access Access
	Zeroed bool // every byte was 0 when it was registered
	Memory Memory
}

// Memory says where a region is, and how it was registered.
type Memory string

// The kinds of memory.
const (
	HostMemory Memory = ""
	PeerMemory Memory = "peermem"
	// DMABuf came as a descriptor that the kernel calls a dma-buf, and StandInDMABuf as a stand-in driver's plain file.
	DMABuf        Memory = "dma-buf"
	StandInDMABuf Memory = "stand-in dma-buf"
)

// QP records a queue pair that reached RTR, with its latest attributes.
type QP struct {
	Place
	Serial       int    // its place among all the QPs created on the fabric
	State        string // "RTR" or "RTS"
	Port         int
	Access       Access
	MTU          int // bytes
	SL           int
	TrafficClass int
	HopLimit     int
	PKeyIndex    int
	GIDIndex     int // -1 without a global route header
	Timeout      int
	Retries      int
	SendDepth    int
	MaxInline    int
	Writes       uint64 // posted so far
}

// Counts says how many objects of each kind exist.
type Counts struct{ Contexts, PDs, MRs, CQs, QPs int }

// event is one line of the log. One of its pointers is set.
type event struct {
	Process       int64
	Refusal, Loss *Failure
	MR            *MR
	QP            *QP
	Count         *struct {
		Place
		Counts
	}
}

// Refusals lists the programs' mistakes. A sound program causes none.
func (f *Fabric) Refusals() []Failure {
	f.t.Helper()
	return collect(f, func(e event) *Failure { return e.Refusal })
}

// Losses lists the writes that were given up through no fault of their sender: there was no
// cable, the peer had gone, or a planted fault took them.
func (f *Fabric) Losses() []Failure {
	f.t.Helper()
	return collect(f, func(e event) *Failure { return e.Loss })
}

// MRs lists every registration so far.
func (f *Fabric) MRs() []MR {
	f.t.Helper()
	return collect(f, func(e event) *MR { return e.MR })
}

// QPs lists every QP so far that reached RTR, in that order.
func (f *Fabric) QPs() []QP {
	f.t.Helper()
	state := f.openState()
	defer func() { _ = state.Close() }()
	var qps []QP
	position := map[int]int{}
	for _, qp := range collect(f, func(e event) *QP { return e.QP }) {
		var counter [8]byte
		_, err := state.ReadAt(counter[:], int64(qp.Serial%writeCounters*writeCounterSize))
		f.must(err)
		qp.Writes = binary.NativeEndian.Uint64(counter[:])
		if i, seen := position[qp.Serial]; seen {
			qps[i] = qp
			continue
		}
		position[qp.Serial] = len(qps)
		qps = append(qps, qp)
	}
	return qps
}

// Live counts the objects that a node's running processes hold.
func (f *Fabric) Live(node string) Counts {
	f.t.Helper()
	return f.count(node, true)
}

// Abandoned counts the objects that a node's processes had not freed when they ended.
func (f *Fabric) Abandoned(node string) Counts {
	f.t.Helper()
	return f.count(node, false)
}

func (f *Fabric) count(node string, ofRunning bool) Counts {
	f.t.Helper()
	state := f.openState()
	defer func() { _ = state.Close() }()
	var total Counts
	running := map[int64]bool{}
	for _, e := range collect(f, func(e event) *event { return &e }) {
		if e.Count == nil || e.Count.Node != node {
			continue
		}
		if _, asked := running[e.Process]; !asked {
			lock := unix.Flock_t{Type: unix.F_WRLCK, Start: aliveLocks + e.Process, Len: 1}
			f.must(unix.FcntlFlock(state.Fd(), unix.F_GETLK, &lock))
			running[e.Process] = lock.Type != unix.F_UNLCK
		}
		if running[e.Process] == ofRunning {
			total.Contexts += e.Count.Contexts
			total.PDs += e.Count.PDs
			total.MRs += e.Count.MRs
			total.CQs += e.Count.CQs
			total.QPs += e.Count.QPs
		}
	}
	return total
}

func (f *Fabric) openState() *os.File {
	f.t.Helper()
	state, err := os.Open(f.path(stateFile))
	f.must(err)
	return state
}

func collect[T any](f *Fabric, pick func(event) *T) []T {
	f.t.Helper()
	log, err := os.ReadFile(f.path(eventsFile))
	f.must(err)
	var picked []T
	for line := range bytes.Lines(log) {
		// A line is cut short if it is still being written, or if its writer was killed.
		line = line[max(0, bytes.LastIndex(line, []byte(`{"process"`))):]
		if !bytes.HasSuffix(line, []byte("\n")) {
			break
		}
		var e event
		f.must(json.Unmarshal(line, &e))
		if value := pick(e); value != nil {
			picked = append(picked, *value)
		}
	}
	return picked
}
