// Package gpucheck judges NVIDIA GPUs: their place, what NVML says of them, and how their tests went.
package gpucheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	FarNIC = check.Define(check.Rule{
		Name:  "gpu.far-nic",
		Title: "a GPU has no fabric NIC on its PCIe switch",
		Checks: "The distance from each GPU to its nearest working fabric NIC. Remarks if that is PHB, NODE or SYS and the " +
			"machine has none nearer. Warns if a nearer fabric NIC is down. Data Direct and Grace systems take another route and are spared.",
		Why: "By default NCCL uses GPUDirect RDMA only within PCIe switches, and otherwise copies through host memory. " +
			"Crossing to another socket can halve the rate again.",
		Fix: "Bring the nearer port up. Where there is none, run the ranks that use the network most on the GPUs nearest to a NIC.",
	})
	Direct = check.Define(check.Rule{
		Name:  "gpu.direct",
		Title: "GPU memory cannot be registered with a NIC",
		Checks: "`gpu` and `pair` register real GPU memory, first as a dma-buf and then through a peer-memory module. They fail if " +
			"neither works, and name the missing piece; for a GeForce card, which has neither, they warn. " +
			"`node` warns if no such module is loaded and a version rules dma-buf out. " +
			"Either route is enough.",
		Why: "Without GPUDirect RDMA, NCCL and UCX copy each message through host memory and say so only in their debug logs. " +
			"perftest stops with \"Couldn't allocate MR\".",
		Fix: "For dma-buf: NVIDIA's open kernel modules 515 or later, a Turing or newer GPU, Linux 5.12 and rdma-core 34. " +
			"For peer memory: DOCA-OFED or MLNX_OFED, and `modprobe nvidia-peermem`.",
	})
	BAR1 = check.Define(check.Rule{
		Name:  "gpu.bar1",
		Title: "a GPU has little room to show its memory to a NIC",
		Checks: "BAR1, the PCIe window through which a NIC reaches GPU memory, on nodes with a fabric port. " +
			"Warns if under 32 MiB of it is free. Remarks if it is 256 MiB or less in all.",
		Why: "Every registered GPU buffer takes its size in BAR1. Once that is full, registration fails with ENOMEM.",
		Fix: "End the processes that hold it. To enlarge it, turn on Above 4G Decoding and Resizable BAR in the firmware.",
	})
	NVLinkDown = check.Define(check.Rule{
		Name:  "gpu.nvlink-down",
		Title: "an NVLink that should be up is down",
		Checks: "Warns if a GPU has fewer active NVLinks than another of its model, if links to NVSwitches are down, or if SXM GPUs " +
			"have none up. Cards without a bridge, lone GPUs and GPUs in MIG mode are spared. Where all GPUs of a VM lack the same " +
			"number, it only remarks.",
		Why: "A collective runs at the pace of its slowest GPU. With no link left, that GPU's traffic falls back to PCIe or fails.",
		Fix: "Look for Xid 74 and SXid errors in the kernel log. Drain the node and reset the GPUs; if the link stays down, the board or bridge is faulty.",
	})
	FabricManager = check.Define(check.Rule{
		Name:  "gpu.fabric-manager",
		Title: "Fabric Manager has not set up the NVSwitches",
		Checks: "Fails if a GPU's registration with the NVLink fabric is unfinished or ended in an error, or if CUDA answers " +
			"\"system not yet initialized\". GPUs without NVSwitches need no Fabric Manager and are spared.",
		Why: "On an NVSwitch system, every CUDA program fails at its start until Fabric Manager has run.",
		Fix: "Start nvidia-fabricmanager, whose version must be the driver's; in a GB200 rack it runs on the switch trays. " +
			"If it was restarted under running GPUs, reset them or reboot.",
	})
	Driver = check.Define(check.Rule{
		Name:  "gpu.driver",
		Title: "the NVIDIA driver does not work",
		Checks: "Fails if NVML or CUDA cannot start on a node with NVIDIA GPUs: the kernel module is not loaded, or its version is not " +
			"the libraries'. A missing library, as in a container, leaves the GPUs unchecked instead.",
		Why: "No CUDA program starts. A version mismatch follows a driver upgrade without a reboot, while jobs that were running go on.",
		Fix: "Load the module, or reboot after an upgrade. After a kernel upgrade, build the module again.",
	})
	Missing = check.Define(check.Rule{
		Name:  "gpu.missing",
		Title: "the PCI bus and the driver disagree on which GPUs there are",
		Checks: "Fails if an NVIDIA GPU on the bus is absent from NVML, or NVML cannot reach it. GPUs that are passed to a VM are spared, " +
			"and those that a container or cgroup withholds are listed as unchecked. Remarks on a GPU that only NVML shows.",
		Why: "Jobs find fewer GPUs than they were given, and the numbers of the others shift.",
		Fix: "Look for Xid 79 (fallen off the bus) and RmInitAdapter in the kernel log. Drain the node and power-cycle it.",
	})
	Stuck = check.Define(check.Rule{
		Name:  "gpu.stuck",
		Title: "an NVML or CUDA call never returned, or crashed",
		Checks: "These calls run in a worker process that reports each call as it enters it. Fails if the worker dies, or stays " +
			"in one call past the deadline. The finding names the call and the GPU.",
		Why: "nvidia-smi and jobs hang in the same call, often where they cannot be killed.",
		Fix: "Look for Xid errors in the kernel log, such as 119 (GSP time-out). Drain the node, then reset the GPU or reboot.",
	})
	CopySlow = check.Define(check.Rule{
		Name:  "gpu.copy-slow",
		Title: "a GPU copies data well below what its links carry",
		Checks: "`gpu` times copies between pinned host memory and each GPU, and between GPUs joined by NVLink or a PCIe switch. " +
			"Warns under 60% of the path's ceiling, which comes from the links as they run under load. It only remarks where " +
			"a VM's hidden links or memory on another socket could explain the rate.",
		Why: "Loading batches, offloading and checkpoints all wait for these copies, and one slow GPU holds the other ranks back.",
		Fix: "Test again on an idle node. Then look at PCIe replays, ACS, the IOMMU's mode, and whether all memory channels are filled.",
	})
	CopyFailed = check.Define(check.Rule{
		Name:   "gpu.copy-failed",
		Title:  "a copy between the host and a GPU failed or changed the data",
		Checks: "`gpu` sends a pattern to each GPU and back. Fails if a CUDA call returns an error, or a byte differs.",
		Why:    "A job on this GPU crashes, or computes on wrong data without a sign.",
		Fix:    "Drain the node. Look for Xid and IOMMU faults in the kernel log, and for ECC errors in nvidia-smi.",
	})
	PeerCopy = check.Define(check.Rule{
		Name:  "gpu.peer-copy",
		Title: "a copy between two GPUs hung, failed or changed the data",
		Checks: "`gpu` has each GPU write a pattern to every other that the driver lets it reach. Fails if the copy does not end in " +
			"time, returns an error or delivers a wrong byte. The finding names the pair, and any port between them whose ACS redirects.",
		Why: "NCCL uses the same route, and hangs in its first collective or gives wrong sums.",
		Fix: "Clear ACS on the ports named, or put the IOMMU in pass-through mode. NCCL_P2P_DISABLE=1 lets jobs run meanwhile, more slowly.",
	})
)
