// Package rdmacheck judges a node's RDMA ports, and whether a job could use them.
package rdmacheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	PortDown = check.Define(check.Rule{
		Name:  "rdma.port-down",
		Title: "a fabric port cannot carry traffic",
		Checks: "Fails if a fabric port is not ACTIVE, or if a port named by --fabric does not exist. " +
			"Warns if no port of the node has a link, or if a NIC on the PCI bus has no RDMA device though its twins have. " +
			"Management ports and uncabled second ports are not judged.",
		Why: "NCCL skips a port that is down, which shifts the numbers of the later ones, so that nodes pair the wrong NICs. " +
			"The job hangs, or runs without that rail.",
		Fix: "Polling or Disabled: check the cable, the transceiver and the switch port. INIT: start a subnet manager. " +
			"On Ethernet, bring the interface up. If the port is unused by design, name the real ones with --fabric.",
	})
	RateLow = check.Define(check.Rule{
		Name:  "rdma.rate-low",
		Title: "a fabric port runs slower than its twins",
		Checks: "Warns if a fabric port has trained below another of the same model in the same kind of place, " +
			"or if a bond under it has a member down.",
		Why: "A collective runs at the pace of its slowest rail, on every node of the job.",
		Fix: "Reseat or replace the cable, and check the speed and any split set on the switch port. Lost lanes point to the cable or a transceiver.",
	})
	GIDUnroutable = check.Define(check.Rule{
		Name:  "rdma.gid-unroutable",
		Title: "a RoCE port has no GID that can cross a router",
		Checks: "Warns if an active Ethernet fabric port has no RoCE v2 GID with an IPv4 or a global IPv6 address. " +
			"The index does not matter, only type and address. Warns too if the port has RoCE turned off. " +
			"Remarks if no fabric port has an address but all have virtual functions, as on a host that gives those to containers.",
		Why: "NCCL falls back to GID 0, which is link-local. That works under one switch, and ends in completion status 12 between switches.",
		Fix: "Give the port's interface an IP address; the kernel then adds the GID. In a container, the interface must be in the job's network namespace.",
	})
	SubnetShared = check.Define(check.Rule{
		Name:  "rdma.subnet-shared",
		Title: "a RoCE port shares its subnet with another interface",
		Checks: "Warns if a fabric port's IPv4 subnet is also on another interface that is up, and any interface may answer ARP for it. " +
			"Remarks if ARP is set up for that but source routing is not. Interfaces in different VRFs are not compared.",
		Why: "Linux answers ARP for any local address on any interface, so a peer may learn the wrong NIC's MAC address. Connections then time out, at random.",
		Fix: "Give each rail its own subnet. Otherwise set arp_ignore=1 and arp_announce=2, and give each address a routing table of its own.",
	})
	PKey = check.Define(check.Rule{
		Name:  "rdma.pkey",
		Title: "index 0 of the partition table does not work between nodes",
		Checks: "Warns if an active InfiniBand fabric port is a full member of some partition, but not at index 0; that is a remark once /etc/nccl.conf names the index. " +
			"Fails if it is a full member of none.",
		Why: "NCCL and most benchmarks use index 0. Two limited members cannot talk, and their packets are dropped without an error.",
		Fix: "Set NCCL_IB_PKEY to the index of the job's partition, or have the subnet manager put that partition first.",
	})
	Memlock = check.Define(check.Rule{
		Name:  "rdma.memlock",
		Title: "jobs may lock too little memory",
		Checks: "Reads the limits of slurmd and of the user who ran the command (before sudo), or of the process named by --pid. " +
			"Warns under 1 GiB. Fails at 64 MiB or less for slurmd or a job. A process with CAP_IPC_LOCK has no limit.",
		Why: "Queues and registered buffers are locked memory. ibv_reg_mr and ibv_create_cq fail with ENOMEM inside the job, while the same test passes as root.",
		Fix: "Set LimitMEMLOCK=infinity for slurmd, since services ignore limits.conf. For logins use limits.conf, and for containers --ulimit memlock=-1.",
	})
	NoAccess = check.Define(check.Rule{
		Name:  "rdma.no-access",
		Title: "a job cannot open a verbs device",
		Checks: "Fails if a fabric device has no file under /dev/infiniband, has one that the user may not read and write, " +
			"is not listed or opened by libibverbs, or if a job (--pid) sees none of the host's devices. " +
			"Warns if a job was given only some of them, or if the node has RDMA NICs and no RDMA device.",
		Why: "NCCL passes over the device without an error. The job falls back to TCP, or hangs because its ranks count different NICs.",
		Fix: "Load ib_uverbs and install rdma-core, whose udev rules make the files 0666. Give a container /dev/infiniband.",
	})
	CounterErrors = check.Define(check.Rule{
		Name:  "rdma.counter-errors",
		Title: "a fabric port's error counters are growing",
		Checks: "Runs with --since, because totals say nothing of when. Warns if damaged packets grew by one in a billion packets or more, " +
			"or lost and resent ones by one in 100,000; less is a remark. Congestion counters are not errors.",
		Why: "Each lost packet makes RC resend all that followed it, so a little loss costs much bandwidth.",
		Fix: "For damage, clean or replace the cable and transceivers. For loss on RoCE, check that the job's traffic class is the lossless one on every hop.",
	})
	LinkFlap = check.Define(check.Rule{
		Name:   "rdma.link-flap",
		Title:  "a fabric link has gone down and come back",
		Checks: "Runs with --since. Warns if link_downed, link_error_recovery or the interface's count of carrier losses has grown.",
		Why:    "A link that is down for longer than the retries last ends the job with completion status 12, at a random time.",
		Fix:    "Reseat or replace the cable and transceivers, and read the switch port's log.",
	})
)
