// Package envcheck holds a job's NCCL and UCX settings against the hardware.
package envcheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	HCASelection = check.Define(check.Rule{
		Name:  "env.hca-selection",
		Title: "the job would take the wrong RDMA ports",
		Checks: "Applies NCCL_IB_HCA and UCX_NET_DEVICES by each library's own matching rules. Warns if, on any node, that takes in a port " +
			"outside the fabric or misses an active fabric port, or if RDMA is switched off. Beside NCCL, UCX's list is only a remark. " +
			"So is an unset NCCL_IB_HCA where each GPU has a rail of its own beside it, and the other ports are further off.",
		Why: "Without a list NCCL takes every active port, storage and management ones too, and without a leading = its mlx5_1 also means mlx5_10. " +
			"Such ports are slow or cannot reach the rails, and the job hangs or crawls.",
		Fix: "Set NCCL_IB_HCA to the exact list that the finding prints. Where names differ between nodes, put it in each node's /etc/nccl.conf.",
	})
	GIDIndex = check.Define(check.Rule{
		Name:  "env.gid-index",
		Title: "the job would use a GID that does not work",
		Checks: "Works out each RoCE port's GID as NCCL and UCX do. Fails on a forced index whose slot is empty. " +
			"Warns on a link-local or RoCE v1 GID beside a routable one, and on a mix of IPv4 and IPv6 GIDs.",
		Why: "Such a GID does not cross a router, so connections succeed and the first transfer ends with status 12. " +
			"Indices move with addresses and containers, so one that is right on one node can be wrong on the next.",
		Fix: "From NCCL 2.21, leave NCCL_IB_GID_INDEX unset. Before that, set it to the index of the routable RoCE v2 GID.",
	})
	CrossNIC = check.Define(check.Rule{
		Name:  "env.cross-nic",
		Title: "NCCL may connect rails that have no route to each other",
		Checks: "Looks for a route from each RoCE rail to the others' subnets. Without one, NCCL_CROSS_NIC=1 is a warning, " +
			"and the default of 2 is a remark.",
		Why: "Rails that are apart are a valid design if NCCL is told so. Otherwise it connects one node's rail to another's, and hangs.",
		Fix: "Set NCCL_CROSS_NIC=0 and leave PXN on, or route between the rails.",
	})
	SocketIfname = check.Define(check.Rule{
		Name:  "env.socket-ifname",
		Title: "NCCL would start up over the wrong interface",
		Checks: "Fails if NCCL_SOCKET_IFNAME matches no interface with an address. Warns if it leads to the loopback or to a container bridge. " +
			"Unset, with several interfaces to choose from, it is a remark.",
		Why: "Ranks find each other over TCP first. A list such as ^docker0 replaces NCCL's own exclusions, which lets the loopback in.",
		Fix: "Name the interface over which all nodes reach each other: NCCL_SOCKET_IFNAME==eth0.",
	})
	GDROff = check.Define(check.Rule{
		Name:  "env.gdr-off",
		Title: "the settings keep GPUDirect RDMA from being used",
		Checks: "Warns if NCCL_NET_GDR_LEVEL rules out ports that the default allows, if dma-buf is off with no peer-memory module loaded, " +
			"or if UCX_IB_GPU_DIRECT_RDMA is off. Ports beyond the level in any case are a remark. Distances follow NCCL_TOPO_FILE.",
		Why: "Every message is then staged through host memory. Such settings are often left over from working around ACS.",
		Fix: "Remove the setting. If the job then hangs, `fabricprobe node` shows the ACS or IOMMU fault that it was hiding.",
	})
	TrafficClass = check.Define(check.Rule{
		Name:  "env.traffic-class",
		Title: "RoCE traffic may miss the lossless class",
		Checks: "Warns if NCCL_IB_TC is outside 0 to 255 or differs between nodes. It is a remark if it is unset on RoCE NICs, " +
			"or so low that it looks like a DSCP or a priority.",
		Why: "Switches pause or mark only the classes set up for it. Other traffic is dropped under load, and jobs slow down or end with status 12.",
		Fix: "Set NCCL_IB_TC to four times the fabric's RoCE DSCP, plus 2 for ECN: 106 for DSCP 26.",
	})
	Shm = check.Define(check.Rule{
		Name:  "env.shm",
		Title: "ranks of one node cannot use shared memory",
		Checks: "Warns if /dev/shm holds 64 MiB or less, or if NCCL_SHM_DISABLE and NCCL_P2P_DISABLE are both set on a node with several GPUs. " +
			"Either of them alone is a remark.",
		Why: "NCCL fails to start when /dev/shm fills up. With both transports off, GPUs of one node talk through the network.",
		Fix: "Start the container with --shm-size=1g or --ipc=host, and remove the two settings.",
	})
	UCXTLS = check.Define(check.Rule{
		Name:  "env.ucx-tls",
		Title: "UCX_TLS leaves out transports that the job needs",
		Checks: "Warns if the list has no RDMA transport on a node with a fabric, no shared memory, or not cuda_copy and cuda_ipc on a node with GPUs, " +
			"or a name that UCX does not know. Beside NCCL it is a remark, since UCX then carries little.",
		Why: "UCX uses only what is listed. rc,cuda_copy sends traffic between the GPUs of one node through the NICs, and a list without cuda_copy cannot handle GPU buffers.",
		Fix: "Unset UCX_TLS, or list rc,sm,self,cuda.",
	})
	Misspelt = check.Define(check.Rule{
		Name:  "env.misspelt",
		Title: "a variable's name is a slip for a real one",
		Checks: "Warns on a name that no release of NCCL or UCX, no common plugin and no framework reads, and that is one slip from a name that they do. " +
			"Other unknown names are only noted.",
		Why: "The setting has no effect, and NCCL says nothing about it.",
		Fix: "Correct the name.",
	})
	Misread = check.Define(check.Rule{
		Name:  "env.misread",
		Title: "a setting is written so that it is lost or changed",
		Checks: "Warns on a word where NCCL wants a number, a level that it does not know, quotes or spaces that become part of a value, " +
			"shell syntax in nccl.conf, a list cut short by srun --export, and an option after mpirun's program.",
		Why: "NCCL reads `true` as 0, ignores unknown levels, and takes nccl.conf literally, all in silence.",
		Fix: "Write the setting as the finding says.",
	})
	NotForwarded = check.Define(check.Rule{
		Name:   "env.not-forwarded",
		Title:  "a setting may not reach every rank",
		Checks: "Remarks on variables that a job script never exports, and on those that Open MPI's mpirun is not given with -x. They are still judged as set.",
		Why:    "Ranks with different settings choose different NICs or algorithms, and hang.",
		Fix:    "Export the variable and add -x NAME, or put it in /etc/nccl.conf on every node.",
	})
	PKey = check.Define(check.Rule{
		Name:   "env.pkey",
		Title:  "NCCL_IB_PKEY names an empty slot",
		Checks: "Fails if an InfiniBand port that NCCL would take has no partition key at that index.",
		Why:    "The variable is an index into the port's table, not the key itself. With a wrong one no connection works.",
		Fix:    "Set it to the index at which the port holds the job's partition.",
	})
	TopoFile = check.Define(check.Rule{
		Name:   "env.topo-file",
		Title:  "NCCL_TOPO_FILE cannot be used, or is for another machine",
		Checks: "Warns if the job's user cannot read the file, if it is not an NCCL topology, or if it lists none of the node's GPUs.",
		Why:    "NCCL goes on without a missing file. In a virtual machine it then sees a flat PCI tree, pairs GPUs with far NICs and turns GPUDirect RDMA off.",
		Fix:    "Mount the vendor's file for this machine type into the container, at the path that the variable names.",
	})
)
