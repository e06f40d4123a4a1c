// Package trafficcheck judges what the ports carried.
package trafficcheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	IdlePorts = check.Define(check.Rule{
		Name:  "traffic.idle-ports",
		Title: "fabric ports sat idle while others were busy",
		Checks: "Warns of each active fabric port that carried under 1% of what the busiest did, once any port has carried 1 MiB in a second. " +
			"It goes by packets (256 in a second) where the driver counts no bytes. " +
			"IP over InfiniBand alone does not count, and for a job that Slurm gave one node or only some GPUs it is a remark.",
		Why: "The job gets only part of the node's bandwidth. The fabric is usually fine: a NIC list, a library's own choice, " +
			"or the placement of ranks leaves the other ports out.",
		Fix: "Run `fabricprobe env` on the job's settings. If they take every port, `fabricprobe pair` tells a dead rail from a library that does not use it.",
	})
	NoRDMA = check.Define(check.Rule{
		Name:  "traffic.no-rdma",
		Title: "a job sent nothing over RDMA",
		Checks: "Warns if no port carried more than management traffic, or than IP over InfiniBand explains, while the command ran. " +
			"It is a remark if the command failed, if Slurm gave it one node, or if the node has no RDMA port.",
		Why: "NCCL and UCX fall back to TCP in silence when they find no usable device, as in a container without /dev/infiniband.",
		Fix: "Run `fabricprobe env --pid` on a rank. With NCCL_DEBUG=INFO, NCCL says NET/IB or NET/Socket.",
	})
)
