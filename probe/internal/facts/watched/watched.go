// Package watched holds what was seen of running jobs from outside, over a moment.
package watched

import (
	"errors"
	"fmt"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/launcher"
)

// Node is one node's share.
type Node struct {
	Host string `json:"host"`
	// Silence says how a node failed to answer. Unasked says why it could not be asked, which is no fault of its own.
	Silence string `json:"silence,omitempty"`
	Unasked string `json:"unasked,omitempty"`

	For  time.Duration `json:"for_ns,omitempty"`
	Jobs []Job         `json:"jobs,omitempty"`
	// Ports holds those whose counters grew.
	Ports []Port `json:"ports,omitempty"`
	// Gaps say what could not be seen.
	Gaps []string `json:"gaps,omitempty"`
	// Troubled is set if the node's own checks found something that can stop or slow a job.
	Troubled bool `json:"troubled,omitempty"`
}

// Port is the growth of an RDMA port's counters.
type Port struct {
	Device   string        `json:"device"`
	Sent     uint64        `json:"sent,omitempty"`
	Received uint64        `json:"received,omitempty"`
	Trouble  rdma.Counters `json:"trouble,omitempty"`
}

// Job is a job's part on one node.
type Job struct {
	// Key is the same on all of the job's nodes, and tells nothing else.
	Key      string `json:"key"`
	Title    string `json:"title"`
	SlurmJob string `json:"slurm_job,omitempty"`
	// Size counts the ranks of the whole job, and LocalSize those started on this node. Each is 0 if no launcher says.
	Size      int    `json:"size,omitempty"`
	LocalSize int    `json:"local_size,omitempty"`
	Ranks     []Rank `json:"ranks"`
	// Ended counts those that ended while they were watched.
	Ended int `json:"ended,omitempty"`
	// NCCL is the release that it has loaded. RAS is set if a rank that could answer listens for queries.
	NCCL joblog.Version `json:"nccl,omitzero"`
	RAS  bool           `json:"ras,omitempty"`
	// Log is what its output, dumps and settings say. It is read only where that is of use.
	Log *joblog.Log `json:"log,omitempty"`
}

// Rank is a process, and those that it started.
type Rank struct {
	joblog.Who
	LocalRank int    `json:"local_rank,omitempty"`
	Command   string `json:"command,omitempty"`
	// Stopped is set if it was so throughout, and Blocked if one of its threads was in one wait that nothing interrupts.
	Stopped bool `json:"stopped,omitempty"`
	Blocked bool `json:"blocked,omitempty"`
	// Wait is the kernel's function in which that thread, or else the main one, sleeps. File is what it called that on.
	Wait string `json:"wait,omitempty"`
	File string `json:"file,omitempty"`
	// Wakeups counts the main thread's.
	Wakeups int `json:"wakeups,omitempty"`
	// Busy counts the threads that wanted a CPU for much of the time. Of that time, they were Queued for a share.
	Busy     int     `json:"busy,omitempty"`
	MainBusy bool    `json:"main_busy,omitempty"`
	Queued   float64 `json:"queued,omitempty"`
	Profile  Profile `json:"profile,omitzero"`
	// ChildrenBusy is set if a process that it started is at work. IOBytes is what they all read and wrote.
	ChildrenBusy bool  `json:"children_busy,omitempty"`
	IOBytes      int64 `json:"io_bytes,omitempty"`

	// HoldsNIC is set if it has an RDMA device open. Packets is the most that one of its listed QPs sent or received.
	HoldsNIC  bool `json:"holds_nic,omitempty"`
	ListedQPs int  `json:"listed_qps,omitempty"`
	Packets   int  `json:"packets,omitempty"`
	// StillQPs are those that did not move.
	StillQPs []rdma.QP `json:"still_qps,omitempty"`
	TCPBytes int64     `json:"tcp_bytes,omitempty"`
	// Unacknowledged holds the addresses to which TCP kept sending in vain.
	Unacknowledged []string `json:"unacknowledged,omitempty"`

	HoldsGPU bool            `json:"holds_gpu,omitempty"`
	GPU      *GPU            `json:"gpu,omitempty"`
	Quota    *affinity.Quota `json:"quota,omitempty"`
	// Rivals are the strangers that ran on the CPUs that it is bound to.
	Rivals []affinity.Rival `json:"rivals,omitempty"`
}

// Profile counts samples of where the busy threads ran. The rest of Samples were in the C library and its like.
type Profile struct {
	Samples int `json:"samples,omitempty"`
	Own     int `json:"own,omitempty"`
	// Communicating were in MPI, NCCL, CUDA and the libraries below them, most of them in Library.
	Communicating int    `json:"communicating,omitempty"`
	Library       string `json:"library,omitempty"`
	// InKernel is the share of their time that was the kernel's.
	InKernel float64 `json:"in_kernel,omitempty"`
}

// GPU is the most that was seen of a rank's GPU, in percent. Shared is set if that may be another process's doing.
type GPU struct {
	Address    string `json:"address,omitempty"`
	Busy       int    `json:"busy"`
	MemoryBusy int    `json:"memory_busy"`
	Power      int    `json:"power,omitempty"`
	Shared     bool   `json:"shared,omitempty"`
}

// Validate holds a node from a peer or a file to what checks rely on.
func (n *Node) Validate() error {
	if n == nil {
		return errors.New("a node is null")
	}
	for _, job := range n.Jobs {
		if min(job.Size, job.LocalSize) < 0 || max(job.Size, job.LocalSize) > launcher.MaxSize || len(job.Ranks) == 0 {
			return fmt.Errorf("a job has no ranks, or more than the limit of %d", launcher.MaxSize)
		}
		if err := job.Log.Validate(); err != nil {
			return err
		}
	}
	return nil
}
