package bpf

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
)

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
