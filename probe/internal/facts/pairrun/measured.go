package pairrun

import (
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/rdma"
)

// The types of this file cross the wire as they are, so their JSON is part of the peer protocol.

// PortState is a port at one moment.
type PortState struct {
	State    string        `json:"state"`
	Counters rdma.Counters `json:"counters,omitempty"`
	// Events are the device's asynchronous events since they were last told.
	Events []string `json:"events,omitempty"`
}

// Loop is how the bandwidth loop drives its QPs.
type Loop struct {
	Threads  int `json:"threads"`
	Window   int `json:"window"`
	PostList int `json:"post_list"`
	CQMod    int `json:"cq_mod"`
}

// Transfer is what the bandwidth loop did.
type Transfer struct {
	// Elapsed runs from the first post to the last completion.
	Elapsed time.Duration `json:"elapsed_ns"`
	Flows   []Flow        `json:"flows"`
	// Starved is how much of it the link sat idle for want of CPU.
	Starved time.Duration `json:"starved_ns,omitempty"`
	Outages []Outage      `json:"outages,omitempty"`
	// Cells is how many places of each slot were written.
	Cells  int  `json:"cells"`
	Inline bool `json:"inline"`
	Pinning
}

// ShortestOutage is under the time after which a loaded QP first sends again.
const ShortestOutage = time.Second

// Outage is a time in which no write completed. At counts from the start of the run.
type Outage struct {
	At     time.Duration `json:"at_ns"`
	Length time.Duration `json:"length_ns"`
}

// Down returns the length of all outages.
func (t Transfer) Down() (total time.Duration) {
	for _, outage := range t.Outages {
		total += outage.Length
	}
	return min(total, t.Elapsed-1)
}

// Flow is what one QP did.
type Flow struct {
	Writes  uint64        `json:"writes"`
	Elapsed time.Duration `json:"elapsed_ns"`
}

// Writes returns the writes of all QPs.
func (t Transfer) Writes() (total uint64) {
	for _, flow := range t.Flows {
		total += flow.Writes
	}
	return total
}

// Gbps returns the rate of the payload, if each write was of that size.
func (t Transfer) Gbps(size int) float64 { return Flow{t.Writes(), t.Elapsed}.Gbps(size) }

// Gbps returns the rate of the payload, if each write was of that size.
func (f Flow) Gbps(size int) float64 {
	return float64(f.Writes) * float64(size) * 8 / float64(f.Elapsed.Nanoseconds())
}

// Pinning says where a loop ran.
type Pinning struct {
	CPUs affinity.Set `json:"cpus,omitzero"`
	// Far is set when the process may use no free CPU next to the NIC.
	Far bool `json:"far,omitempty"`
	// Oversubscribed is set when the node ran more loops than it has CPUs for.
	Oversubscribed bool `json:"crowded,omitempty"`
	// Unpinned says why a thread was not, or did not stay, on its CPU.
	Unpinned string `json:"unpinned,omitempty"`
}

// Damage counts the bytes that are wrong, and describes the first.
type Damage struct {
	Checked int  `json:"checked"`
	Wrong   int  `json:"wrong"`
	Slot    int  `json:"slot,omitempty"`
	Offset  int  `json:"offset,omitempty"`
	Got     byte `json:"got,omitempty"`
	Want    byte `json:"want,omitempty"`
}
