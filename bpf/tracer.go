// Package bpf traces changes to threads' CPU masks from inside the kernel.
//
// It needs Linux 5.10 with BTF, and CAP_BPF with CAP_PERFMON. Nothing is pinned, so the hooks go
// when the Tracer is closed or its process ends, however it ends.
package bpf

//go:generate go tool bpf2go -cc clang-14 -strip llvm-strip-14 -target amd64,arm64 -type record -type kind trace trace.c -- -Wall -Wextra -Werror
//go:generate sh -c "LC_ALL=C; sha256sum *.c *.h trace_*_bpfel.* >trace.sha256"

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
)

// Options say which threads are traced. By default none is, until Follow names a process.
type Options struct {
	// All traces every process in the caller's pid namespace.
	All bool
	// Cgroup, if not 0, limits All to the cgroup with this ID and those below it. The ID is the
	// inode number of its folder in the cgroup v2 hierarchy.
	Cgroup uint64
	// User, if not 0, limits the trace to that user's processes and what they start. Another
	// user's environment and stack are then never read, not even in a process that this user starts.
	User uint32
}

// Tracer holds the kernel's hooks. It is not safe for concurrent use.
type Tracer struct {
	collection *ebpf.Collection
	hooks      []io.Closer
	method     string
	maskBytes  int
	ring       *ringbuf.Reader
	record     ringbuf.Record
	lostSoFar  uint64
}

// Start loads and attaches the hooks. Its error says what the kernel or the caller lacks.
func Start(options Options) (*Tracer, error) { return start(options, limits{}) }

// Method says in a few words how calls are being caught.
func (t *Tracer) Method() string { return t.method }

// Follow traces a running process, and whatever it starts from now on.
func (t *Tracer) Follow(pid int) error {
	if err := t.collection.Maps["roots"].Put(uint32(pid), uint8(1)); err != nil {
		return fmt.Errorf("follow process %d: %w", pid, err)
	}
	return nil
}

// Read appends waiting events to events, until there is none or events is at its capacity. It
// does not wait. The kernel holds about 100,000 between reads; any that it dropped or skipped are
// counted in an event of kind Lost.
func (t *Tracer) Read(events []affinity.Event) ([]affinity.Event, error) {
	t.ring.SetDeadline(time.Unix(1, 0))
	for len(events) < cap(events) {
		err := t.ring.ReadInto(&t.record)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return t.appendLost(events)
		}
		if err != nil {
			return events, fmt.Errorf("read the kernel's events: %w", err)
		}
		events = append(events, decode(t.record.RawSample, t.maskBytes))
	}
	return events, nil
}

func (t *Tracer) appendLost(events []affinity.Event) ([]affinity.Event, error) {
	var lost uint64
	if err := t.collection.Variables["lost"].Get(&lost); err != nil {
		return events, fmt.Errorf("read the count of lost events: %w", err)
	}
	// A kernel that can preempt a hook skips it for the other threads on that CPU meanwhile.
	for _, program := range t.collection.Programs {
		stats, err := program.Stats()
		if err != nil {
			return events, fmt.Errorf("read the count of skipped events: %w", err)
		}
		lost += stats.RecursionMisses
	}
	if lost > t.lostSoFar {
		events = append(events, affinity.Event{Kind: affinity.Lost, Time: affinity.Now(), Count: int(lost - t.lostSoFar)})
		t.lostSoFar = lost
	}
	return events, nil
}

// Close detaches the hooks and frees the kernel's memory. It may be called again.
func (t *Tracer) Close() error {
	// Each hook waits for an RCU grace period, and they can share one.
	errs := make([]error, len(t.hooks))
	var closing sync.WaitGroup
	for i, hook := range t.hooks {
		closing.Go(func() { errs[i] = hook.Close() })
	}
	closing.Wait()
	t.hooks = nil
	err := errors.Join(errs...)
	if t.ring != nil {
		err = errors.Join(err, t.ring.Close())
	}
	t.collection.Close()
	return err
}

// decode reads one record, which only our own programs can have written.
func decode(raw []byte, maskBytes int) affinity.Event {
	var r traceRecord
	masks := raw[copy(unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r)), raw):]
	e := affinity.Event{
		Time:   time.Duration(r.Time),
		Task:   affinity.Task{PID: int(r.Task.Pid), TID: int(r.Task.Tid), Name: unix.ByteSliceToString(r.Task.Name[:])},
		By:     affinity.Task{PID: int(r.By.Pid), TID: int(r.By.Tid), Name: unix.ByteSliceToString(r.By.Name[:])},
		Parent: int(r.Parent),
		Mask:   affinity.FromBitmap(masks[:maskBytes]),
	}
	switch r.Kind {
	case traceKindKIND_FORK:
		e.Kind = affinity.Fork
	case traceKindKIND_EXEC:
		e.Kind, e.FormerTID = affinity.Exec, int(r.OtherTid)
		e.Program, e.Ranks = unix.ByteSliceToString(r.Text[:]), decodeRanks(r.Ranks[:])
	case traceKindKIND_CALL:
		e.Kind, e.Began, e.Errno = affinity.Call, time.Duration(r.Began), int(-r.Status)
		e.Before, e.Asked = affinity.FromBitmap(masks[maskBytes:2*maskBytes]), affinity.FromBitmap(masks[2*maskBytes:])
		e.Library, e.Via = unix.ByteSliceToString(r.Text[:]), unix.ByteSliceToString(r.Text[len(r.Text)/2:])
		e.Address = r.Address
		if e.TID == e.By.TID {
			e.Missing = int(r.OtherTid)
		}
	case traceKindKIND_MOVE:
		e.Kind, e.Cgroup = affinity.Move, unix.ByteSliceToString(r.Text[:])
	default:
		e.Kind, e.Ran, e.Waited = affinity.Exit, time.Duration(r.Ran), time.Duration(r.Waited)
		if status := unix.WaitStatus(r.Status); status.Signaled() {
			e.Signal = int(status.Signal())
		}
	}
	return e
}

func decodeRanks(numbers []int32) map[string]int {
	var ranks map[string]int
	for i, name := range affinity.RankVariables() {
		if numbers[i] < 0 {
			continue
		}
		if ranks == nil {
			ranks = map[string]int{}
		}
		ranks[name] = int(numbers[i])
	}
	return ranks
}
