// Package diffcheck holds nodes against each other, or against the site file.
package diffcheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	NICNames = check.Define(check.Rule{
		Name:   "diff.nic-names",
		Title:  "the same rail has different device names on different nodes",
		Checks: "Matches fabric ports by role (nearest GPU, subnet, slot, rate), and warns if matched ports differ in name. That is a remark if the names are the same in other roles, or once each node's /etc/nccl.conf has its own list.",
		Why: "NCCL never compares names, so renaming cures nothing by itself. But one NCCL_IB_HCA for the whole job then selects " +
			"other NICs on each node, and without it the slow ports are counted in at other places.",
		Fix: "Give each node its own NCCL_IB_HCA in its /etc/nccl.conf, and keep the variable out of the job's environment, which overrides the file.",
	})
	NICCount = check.Define(check.Rule{
		Name:   "diff.nic-count",
		Title:  "a node has another number of active fabric ports",
		Checks: "Fails if the count differs from the reference node's, or is under expect.ports in the site file. Warns if it is over that.",
		Why:    "Ranks pair their NICs by position. With a different count they pair the wrong ones, or hang while connecting.",
		Fix:    "Run `fabricprobe node` there to see why a port is down or missing, or keep the node out of jobs with the others.",
	})
	GPUCount = check.Define(check.Rule{
		Name:   "diff.gpu-count",
		Title:  "a node has another number of GPUs",
		Checks: "Fails if the count of GPUs on the PCI bus differs from the reference node's, or is under expect.gpus in the site file. Warns if it is over that.",
		Why:    "A GPU has usually fallen off the bus. A job that asks for all of them fails to start, or numbers the rest differently.",
		Fix:    "Look for Xid 79 and PCIe errors in the kernel log, then power-cycle the node.",
	})
	Subnets = check.Define(check.Rule{
		Name:  "diff.subnets",
		Title: "RoCE ports that NCCL would pair cannot reach each other",
		Checks: "Takes each node's rails in PCI order, as NCCL does. Fails if two of one rail are in different subnets with no route between them. " +
			"Warns instead where the source lacks the routes, and /24 with no routing is assumed.",
		Why: "NCCL pairs NICs by position and ignores subnets, so the first transfer on that rail hangs. NCCL_IB_HCA filters and never reorders.",
		Fix: "Route between the rails' subnets, or recable and readdress so that each rail is one subnet.",
	})
	DuplicateAddress = check.Define(check.Rule{
		Name:  "diff.duplicate-address",
		Title: "two nodes have the same IP address",
		Checks: "Fails if a fabric port's address is also on another node's fabric. " +
			"Remarks if another interface that is up, such as docker0, has one address on several nodes.",
		Why: "Packets for that port reach either node. A shared address on a bridge misleads MPI's TCP start-up into connecting to itself.",
		Fix: "Readdress one of the ports. For a bridge, name the real interface in NCCL_SOCKET_IFNAME and Open MPI's btl_tcp_if_include.",
	})
	GIDIndex = check.Define(check.Rule{
		Name:   "diff.gid-index",
		Title:  "the routable GID is at different indices",
		Checks: "Remarks if matched RoCE ports have their best GID at different indices.",
		Why:    "Indices move with addresses and containers, which does no harm until a job sets NCCL_IB_GID_INDEX: that one number is used on every NIC.",
		Fix:    "Leave NCCL_IB_GID_INDEX unset with NCCL 2.21 or later, which picks by type and address.",
	})
	MTU = check.Define(check.Rule{
		Name:   "diff.mtu",
		Title:  "matched RoCE ports have different MTUs",
		Checks: "Warns if the interfaces' MTUs lead to different RDMA MTUs, and remarks if they differ without doing so.",
		Why:    "perftest takes the smaller MTU and passes. Some NCCL versions do not, and fail with a length or access error.",
		Fix:    "Set one MTU on every node's interfaces and on the switch ports.",
	})
	Link = check.Define(check.Rule{
		Name:  "diff.link",
		Title: "matched devices have different links",
		Checks: "Fails if one node's fabric is InfiniBand and the other's Ethernet. " +
			"Warns if matched ports differ in rate, or matched NICs or GPUs in PCIe speed or width. An idle GPU's low speed is not compared.",
		Why: "A job runs at the pace of its slowest node, and NCCL cannot connect InfiniBand to RoCE.",
		Fix: "Run `fabricprobe node` on the slower node to find the hop. Reseat the cable or card, or make the BIOS and firmware settings alike.",
	})
	Versions = check.Define(check.Rule{
		Name:  "diff.versions",
		Title: "drivers, firmware or libraries differ",
		Checks: "Warns if the GPU driver, a NIC's driver or firmware, libnccl or the loaded peer-memory module differs, or if the GPU driver is loaded on only one. " +
			"Remarks if the kernel or libibverbs does. What a source does not show is not compared.",
		Why: "Ranks with different NCCL versions cannot connect, and a node without the peer-memory module may go without GPUDirect. The rest marks a node that missed an update.",
		Fix: "Install the same versions everywhere, and load the same modules at boot.",
	})
	NetPlugin = check.Define(check.Rule{
		Name:   "diff.net-plugin",
		Title:  "an NCCL network plugin is on only some nodes",
		Checks: "Warns if the libnccl-net*.so files on the library path differ. With --pid, it is the job's path and file system.",
		Why:    "NCCL loads whichever plugin it finds, and ranks with different transports hang while connecting.",
		Fix:    "Install the plugin on every node, or set NCCL_NET_PLUGIN=none for the job.",
	})
)
