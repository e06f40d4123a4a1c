// Package joblog holds what a job's logs, dumps and pasted tables say, as typed events. It judges nothing.
package joblog

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"fabricprobe/probe/internal/facts/rdma"
)

// NoRank stands for a rank that is not known.
const NoRank = -1

// Place is where in the input something stands. Line is 0 in a file that has none.
type Place struct {
	Source string `json:"source,omitempty"`
	Line   int    `json:"line,omitempty"`
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.Source
	}
	return p.Source + ":" + strconv.Itoa(p.Line)
}

// Who is a process, as far as it is known. Rank counts over the whole job.
type Who struct {
	Host string `json:"host,omitempty"`
	PID  int    `json:"pid,omitempty"`
	Rank int    `json:"rank"`
}

// Nobody is a Who of which nothing is known.
var Nobody = Who{Rank: NoRank}

// String returns such as "rank 1 on node2", or as much of that as is known.
func (w Who) String() string {
	switch {
	case w.Rank != NoRank && w.Host != "":
		return fmt.Sprintf("rank %d on %s", w.Rank, w.Host)
	case w.Rank != NoRank:
		return fmt.Sprintf("rank %d", w.Rank)
	case w.Host != "":
		return "a rank on " + w.Host
	}
	return "a rank"
}

// Is reports whether two are known to be one process.
func (w Who) Is(other Who) bool {
	if w.Rank != NoRank && other.Rank != NoRank {
		return w.Rank == other.Rank
	}
	return w.PID != 0 && w.PID == other.PID && w.Host == other.Host
}

// Log is all that was read of one job.
type Log struct {
	Read []Reading `json:"read,omitempty"`
	// Unread says of each source that was not read whole why that is.
	Unread []string `json:"unread,omitempty"`

	// Size is the number of ranks, or 0 if nothing says.
	Size      int        `json:"size,omitempty"`
	Processes []*Process `json:"processes,omitempty"`
	Events    []*Event   `json:"events,omitempty"`
	Progress  []Progress `json:"progress,omitempty"`
	Calls     []Call     `json:"calls,omitempty"`
	// Versions are those of NCCL.
	Versions []Version `json:"versions,omitempty"`
	// Pods holds the hosts that are pods, as `kubectl logs --prefix` names them.
	Pods map[string]bool `json:"pods,omitempty"`

	Launches   []Launch    `json:"launches,omitempty"`
	Benchmarks []Benchmark `json:"benchmarks,omitempty"`
	Bindings   []Binding   `json:"bindings,omitempty"`
}

// Reading is one kind of content in one source.
type Reading struct {
	Source string `json:"source"`
	Kind   string `json:"kind"`
}

// Process is what NCCL said of one of the job's GPUs, and of the process that drove it.
type Process struct {
	Who
	Place `json:"place"`
	// GPU is a PCI address.
	GPU string `json:"gpu,omitempty"`
	// Interface and Address are those over which it found the other ranks.
	Interface string `json:"interface,omitempty"`
	Address   string `json:"address,omitempty"`
	// Network is "IB", "Socket" or a plugin's name. NoNIC is set if it looked for an RDMA device in vain.
	Network string `json:"network,omitempty"`
	NoNIC   bool   `json:"no_nic,omitempty"`
	// NICs are those that it could use. Used has a bit for each that a channel goes through.
	NICs []NIC  `json:"nics,omitempty"`
	Used uint64 `json:"used,omitempty"`
	// Direct is set if one of those channels uses GPUDirect RDMA.
	Direct bool `json:"direct,omitempty"`
	// SendsTo and ReceivesFrom hold the first two ranks at the far ends of those channels.
	SendsTo      []int `json:"sends_to,omitempty"`
	ReceivesFrom []int `json:"receives_from,omitempty"`
	// PeerToPeer is set if a channel goes straight to another GPU, and Multicast if NVLS is there to use.
	PeerToPeer bool `json:"peer_to_peer,omitempty"`
	Multicast  bool `json:"multicast,omitempty"`
	// Settings are the variables that it said it had read.
	Settings map[string]string `json:"settings,omitempty"`
	Stage    Stage             `json:"stage,omitempty"`
	// Size is that of its largest communicator, in which it has its Rank. Last is its last line.
	Size int   `json:"size,omitempty"`
	Last Place `json:"last"`
}

// NIC is a port as NCCL lists it.
type NIC struct {
	Device string `json:"device"`
	Port   int    `json:"port"`
	RoCE   bool   `json:"roce,omitempty"`
}

// Stage is how far a process got with its largest communicator.
type Stage int

// The stages. A process that has Left destroyed its communicator in good order.
const (
	Starting Stage = iota + 1
	Running
	Left
)

// Progress is how far a rank got in one group's collectives. Completed is -1 if none has.
type Progress struct {
	Who
	Place     `json:"place"`
	Group     string `json:"group,omitempty"`
	Enqueued  int    `json:"enqueued"`
	Completed int    `json:"completed"`
}

// Waits reports whether the rank is inside a collective.
func (p Progress) Waits() bool { return p.Enqueued > max(p.Completed, 0) }

// Call is a collective that a rank had not finished.
type Call struct {
	Who
	Place `json:"place"`
	// Group is empty where the source does not name it.
	Group string `json:"group,omitempty"`
	// InSubgroup is set if the caller has another rank in its group than in the job.
	InSubgroup bool `json:"in_subgroup,omitempty"`
	Number     int  `json:"number"`
	// Op is in lower case, with no underscores. Size is the count of input elements, and perhaps their type.
	Op   string `json:"op"`
	Size string `json:"size,omitempty"`
}

// Version is a release of NCCL, such as {2, 21, 5}.
type Version [3]int

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }

// Before reports whether v is the older release.
func (v Version) Before(other Version) bool { return slices.Compare(v[:], other[:]) < 0 }

// Hosts lists every host that the job is known to have, in natural order.
func (l *Log) Hosts() []string {
	known := map[string]bool{}
	for _, p := range l.Processes {
		known[p.Host] = true
	}
	for _, e := range l.Events {
		known[e.Host] = true
	}
	for _, b := range l.Benchmarks {
		for _, host := range b.Hosts {
			known[host] = true
		}
	}
	delete(known, "")
	return slices.SortedFunc(maps.Keys(known), rdma.CompareNames)
}

// Of returns the events of those kinds, in the order of the input.
func (l *Log) Of(kinds ...Kind) (events []*Event) {
	for _, e := range l.Events {
		if slices.Contains(kinds, e.Kind) {
			events = append(events, e)
		}
	}
	return events
}
