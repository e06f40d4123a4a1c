// Package joblogs writes simulated logs of PyTorch jobs over NCCL, in the forms of NCCL 2.28 and PyTorch 2.11.
package joblogs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Job is ranks on the nodes n1, n2 and so on.
type Job struct {
	Ranks, PerNode int
	// Version is NCCL's, if it is not 2.28.9.
	Version string
}

// Host returns a rank's node.
func (j Job) Host(rank int) string { return fmt.Sprint("n", rank/j.PerNode+1) }

// Address returns that of a rank's node.
func (j Job) Address(rank int) string {
	node := rank/j.PerNode + 1
	return fmt.Sprintf("10.0.%d.%d", node>>8, node&0xff)
}

func (j Job) prefix(rank int) string {
	return fmt.Sprintf("%s:%d:%d [%d]", j.Host(rank), 1000+rank, 9000+rank, rank%j.PerNode)
}

// Info returns a line of NCCL_DEBUG=INFO.
func (j Job) Info(rank int, format string, args ...any) string {
	return j.prefix(rank) + " NCCL INFO " + fmt.Sprintf(format, args...) + "\n"
}

// Warn returns a warning of NCCL's.
func (j Job) Warn(rank int, text string) string {
	return "\n[2025-03-01 10:20:30] " + j.prefix(rank) + " transport/net.cc:100 NCCL WARN " + text + "\n"
}

// Stage returns the line in which a rank gets to "Init START", "Init COMPLETE" or "Destroy COMPLETE".
func (j Job) Stage(rank int, stage string) string {
	return j.Info(rank, "comm 0x55a0 rank %d nranks %d cudaDev %d busId %x000 - %s", rank, j.Ranks, rank%j.PerNode, 0x10+rank%j.PerNode, stage)
}

// StartOn returns what a rank says until its communicator works, over the network "IB" or "Socket".
func (j Job) StartOn(rank int, network string) string {
	nics := "NET/IB : No device found."
	if network == "IB" {
		nics = "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:" + j.Address(rank) + "<0>"
	}
	return j.Info(rank, "Bootstrap: Using eth0:%s<0>", j.Address(rank)) + j.Info(rank, "NCCL version %s+cuda13.0", cmp.Or(j.Version, "2.28.9")) +
		j.Info(rank, "%s", nics) + j.Info(rank, "Using network %s", network) + j.Stage(rank, "Init START") + j.Stage(rank, "Init COMPLETE") +
		j.Info(rank, "Channel 00/0 : %d[0] -> %d[0] [send] via NET/%s/0", rank, (rank+1)%j.Ranks, network)
}

// Start is StartOn for all ranks, over RDMA.
func (j Job) Start() string { return j.Each(func(rank int) string { return j.StartOn(rank, "IB") }) }

// End returns the lines of a job that ends in good order.
func (j Job) End() string {
	return j.Each(func(rank int) string { return j.Stage(rank, "Destroy COMPLETE") })
}

// Each joins what the ranks say, but for some.
func (j Job) Each(say func(rank int) string, except ...int) string {
	var text strings.Builder
	for rank := range j.Ranks {
		if !slices.Contains(except, rank) {
			text.WriteString(say(rank))
		}
	}
	return text.String()
}

// Unreached returns the warning of a rank that has run out of retries with a peer.
func (j Job) Unreached(rank, peer int) string {
	return j.Warn(rank, "NET/IB: Got completion from peer "+j.Address(peer)+
		"<4400> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_0")
}

func torch(rank int, text string) string {
	return fmt.Sprintf("[rank%d]:[E301 10:30:30.100000000 ProcessGroupNCCL.cpp:600] %s\n", rank, text)
}

// Progress returns the line that says how far a rank has got in its collectives.
func Progress(rank, enqueued, completed int) string {
	return torch(rank, fmt.Sprintf("[PG ID 0 PG GUID 0(default_pg) Rank %d] last enqueued work: %d, last completed work: %d", rank, enqueued, completed))
}

// TimeoutIn returns what a rank says when its fourth collective does not end.
func TimeoutIn(rank int, op string, elements int) string {
	return torch(rank, fmt.Sprintf("[Rank %d] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=%s, NumelIn=%d, "+
		"NumelOut=%[3]d, Timeout(ms)=600000) ran for 600010 milliseconds before timing out.", rank, op, elements)) + Progress(rank, 4, 3)
}

// Timeout is TimeoutIn for an all-reduce.
func Timeout(rank int) string { return TimeoutIn(rank, "ALLREDUCE", 1024) }

// Raise returns a Python traceback.
func Raise(rank int, exception string) string {
	return fmt.Sprintf("[rank%d]: Traceback (most recent call last):\n[rank%[1]d]:   File \"train.py\", line 9, in <module>\n[rank%[1]d]: %s\n",
		rank, exception)
}
