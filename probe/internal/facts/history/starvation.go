package history

import (
	"cmp"
	"slices"
	"time"

	"fabricprobe/affinity"
)

// LeastMemory is the least memory whose place can matter.
const LeastMemory = 16 << 20

// Starvation is what has kept a process from its work, as far as it was watched.
type Starvation struct {
	// Rivals holds those that ran most on its CPUs, over looks in which its threads were Queued for that long.
	Rivals []affinity.Rival
	Queued time.Duration
	Quota  *affinity.Quota
	// NodeBytes is where its memory was when it last held near its most.
	NodeBytes map[int]int64
}

// Bytes returns the memory on all nodes.
func (s *Starvation) Bytes() (total int64) {
	for _, bytes := range s.NodeBytes {
		total += bytes
	}
	return total
}

func (s *Starvation) apply(e *affinity.Event) {
	const maxRivals = 32
	s.Queued, s.Quota = s.Queued+e.Waited, cmp.Or(e.Quota, s.Quota)
	for _, rival := range e.Rivals[:min(len(e.Rivals), maxRivals)] {
		s.Rivals = AddRival(s.Rivals, rival)
	}
	s.Rivals = s.Rivals[:min(len(s.Rivals), maxRivals)]
	// What is left while a process frees its memory says nothing.
	if latest := (Starvation{NodeBytes: e.NodeBytes}); latest.Bytes() > s.Bytes()/2 {
		s.NodeBytes = e.NodeBytes
	}
}

// AddRival adds a process's time to a list that has the longest first.
func AddRival(rivals []affinity.Rival, rival affinity.Rival) []affinity.Rival {
	if i := slices.IndexFunc(rivals, func(r affinity.Rival) bool { return r.PID == rival.PID }); i >= 0 {
		rivals[i].Ran += rival.Ran
	} else {
		rivals = append(rivals, rival)
	}
	slices.SortStableFunc(rivals, func(a, b affinity.Rival) int { return cmp.Compare(b.Ran, a.Ran) })
	return rivals
}
