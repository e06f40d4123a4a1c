package jobcheck

import (
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	envcheck "fabricprobe/probe/internal/check/env"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/joblog"
)

// reason is what one kind of event proves by itself.
type reason struct {
	kind       joblog.Kind
	rule       check.Rule
	confidence probe.Confidence
	// summary takes the name of the ranks.
	summary string
	subject string
	fix     []string
	next    string
}

const moreShm = "Start the container with --shm-size=1g or --ipc=host. In Kubernetes, mount an emptyDir of medium Memory at /dev/shm."

const moreFiles = "ulimit -n $(ulimit -Hn)"

const reachDriver = "See that the job was given a node with GPUs, and its container those GPUs. If so, the node's nvidia module is " +
	"not loaded, as after an upgrade of the kernel."

func advice(text string, commands ...string) []string {
	return append([]string{prose.Advice("%s", text)}, commands...)
}

// reasons is in the order in which one explains the next.
var reasons = []reason{
	{joblog.GPUsWithdrawn, gpucheck.NoAccess, probe.Likely,
		"%.0sNVML cannot reach the GPUs, as when a running container has lost its right to them.", "",
		gpucheck.NoAccessFix(), probeNode},
	{joblog.DriverMismatch, gpucheck.Driver, probe.Shown,
		"the job died because %s has an NVIDIA library that does not fit the node's driver.", "",
		advice("After an upgrade of the driver, load the new module. In a container, use a CUDA release that the node's driver " +
			"supports."), ""},
	{joblog.NoDriver, gpucheck.Driver, probe.Likely, "the job died because %s finds no NVIDIA driver.", "", advice(reachDriver), probeNode},
	{joblog.SMIFailed, gpucheck.Driver, probe.Likely, "%.0sNVIDIA's driver does not answer nvidia-smi.", "",
		advice(reachDriver), probeNode},
	{joblog.NoFabricManager, gpucheck.FabricManager, probe.Likely,
		"the job died because CUDA could not start for %s: the NVLink fabric is not ready.", "",
		advice("Its version must be the driver's:", "systemctl enable --now nvidia-fabricmanager"), probeNode},
	{joblog.NoGPUs, RankFailed, probe.Likely, "the job died because CUDA could not start on any GPU for %s.", "",
		advice("See that the job was given GPUs, and look at CUDA_VISIBLE_DEVICES. If those are right, the fault is the node's."),
		probeNode},
	{joblog.NoGlooInterface, Bootstrap, probe.Shown, "the job died because Gloo was given an interface that %s does not have.",
		"GLOO_SOCKET_IFNAME", advice("Set it to an interface that every node has, with an address."), ""},
	{joblog.TooManyFiles, RankFailed, probe.Shown, "the job died because %s may open too few files for its sockets.", "",
		advice("Raise the limit in the job's shell:", moreFiles), ""},
	{joblog.DuplicateGPU, DuplicateGPU, probe.Shown, "the job died because %s took a GPU that another rank has.", "",
		advice(ofTheApplication + " Select the device by LOCAL_RANK before the first collective, and start no more ranks on a node than " +
			"it has GPUs."), ""},
	{joblog.OtherVersion, Bootstrap, probe.Shown, "%.0sthe job died because its ranks run different releases of NCCL.", "",
		advice("Use one image or environment on all nodes. `fabricprobe diff` compares them."), ""},
	{joblog.NoSuchGPU, RankFailed, probe.Shown, "the job died because %s asked for a GPU that it cannot see.", "",
		advice(ofTheApplication + " Start no more ranks on a node than it has GPUs, and look at CUDA_VISIBLE_DEVICES."), ""},
	{joblog.OlderLibrary, RankFailed, probe.Shown, "the job died because %s loaded an older NCCL than it was built for.", "",
		advice("Remove the second NCCL from the environment or from LD_LIBRARY_PATH. The node and the fabric need nothing."), ""},
	{joblog.NoPMI, Bootstrap, probe.Shown, "%.0sthe job did not start, because its MPI and srun have no PMI in common.", "",
		advice("Start it with mpirun, or with srun --mpi=pmix if `srun --mpi=list` shows that."), ""},
	{joblog.NoRemoteShell, Bootstrap, probe.Shown, "%.0sthe job did not start, because its launcher could not reach a node by its name.",
		"",
		advice("Every node must resolve the others' names, and the first must ssh to each with no question asked."), ""},
	{joblog.CannotLock, rdmacheck.Memlock, probe.Likely, "the job died because %s may lock too little memory for RDMA.", "",
		advice("Lift the limit: LimitMEMLOCK=infinity for slurmd, --ulimit memlock=-1 for a container, or in the job's shell:",
			"ulimit -l unlimited"),
		probeNode},
	{joblog.ShmFull, envcheck.Shm, probe.Shown, "the job died because /dev/shm is too small for %s.", "/dev/shm",
		advice(moreShm), ""},
	{joblog.ShmRemoved, envcheck.Shm, probe.Likely, "the job died because %s could not find its shared memory in /dev/shm.", "/dev/shm",
		advice("Set RemoveIPC=no in /etc/systemd/logind.conf. Ranks of one node that run in different containers need " +
			"--ipc=host."), probeSettings},
	{joblog.NoIBGDA, gpucheck.IBGDA, probe.Likely,
		"the job died because NVSHMEM could not start IBGDA for %s: the GPU cannot map the NIC's doorbell.", "",
		gpucheck.IBGDAFix(), "sudo NVSHMEM_IB_ENABLE_IBGDA=1 fabricprobe node"},
	{joblog.NoDMABuf, gpucheck.Direct, probe.Likely, "the job died because the NIC of %s takes no GPU memory as a dma-buf.",
		"NCCL_DMABUF_ENABLE",
		advice("Load nvidia-peermem, and have NCCL use that:", "export NCCL_DMABUF_ENABLE=0"), probeGPUs},
	{joblog.CannotRegisterGPU, gpucheck.Direct, probe.Likely, "the job died because the NIC of %s could not register GPU memory.", "",
		advice("GPUDirect RDMA needs a peer-memory module, or dma-buf:", "modprobe nvidia-peermem"), probeGPUs},
	{joblog.NoMulticast, gpucheck.Multicast, probe.Likely,
		"the job died because %s could not set up NVLS multicast, as after Fabric Manager is restarted under running GPUs.", "",
		gpucheck.MulticastFix(), probeGPUs},
	{joblog.NVLinkUnusable, gpucheck.NVLinkDown, probe.Likely, "the job died because the GPUs of %s cannot use their NVLinks.", "",
		advice("A link is down, or the NVLink fabric is not ready. The node's own checks tell which."), probeNode},
	{joblog.NoIMEX, gpucheck.FabricManager, probe.Likely, "the job died because %s cannot use NVLink between nodes.", "NCCL_MNNVL_ENABLE",
		advice("The node needs nvidia-imex, and the job a channel in /dev/nvidia-caps-imex-channels. To use the network meanwhile:",
			"export NCCL_MNNVL_ENABLE=0"), probeNode},
	{joblog.CannotBind, Bootstrap, probe.Shown, "%.0sthe job did not start, because srun was asked to bind to CPUs that it lacks.", "",
		advice("A job that is submitted from within another inherits its binding. Before srun:", "unset ${!SLURM_CPU_BIND@}"), ""},
	{joblog.NotLaunched, Bootstrap, probe.Likely, "the job did not start, because Slurm could not launch %s.", "",
		advice("That node's slurmd log says why. An expired credential means that its clock is wrong. Meanwhile, --exclude it."),
		probeNode},
	{joblog.NoPeerAccess, gpucheck.PeerCopy, probe.Likely, "the job died because the GPU of %s could not get direct access to another.", "",
		advice("Give each rank all of the node's GPUs to see. Meanwhile, at some cost in speed:", "export NCCL_P2P_DISABLE=1"), probeGPUs},
	{joblog.BadSetting, envcheck.BadValue, probe.Shown, "the job died because a setting of %s has a value that its library cannot use.", "",
		advice("Correct or unset it. For NCCL, look at NCCL_NET, NCCL_ALGO and NCCL_PROTO. `fabricprobe env` lists the settings."), ""},
	{joblog.TooFewSlots, Bootstrap, probe.Shown, "%.0sthe job did not start, because mpirun was asked for more ranks than it has slots.",
		"",
		advice("Give each host its slots, as in -H n1:8,n2:8, or start fewer ranks."), ""},
	{joblog.PortTaken, Bootstrap, probe.Likely, "the job died because the TCP port that %s wants is taken.", "",
		advice("End the earlier job that holds it, or choose another with --master_port or MASTER_PORT."), "ss -ltnp"},
	{joblog.WrongProvider, rdmacheck.Provider, probe.Likely,
		"the verbs library of %s does not match the node's driver, and so finds no RDMA device.", "",
		advice("Install the provider that matches the host's kernel module. Rebuild a UCX or HPC-X that was made for other " +
			"verbs."), probeNode},
	{joblog.NoRDMADevice, rdmacheck.NoAccess, probe.Likely, "%.0slibibverbs finds no RDMA device.", "", advice(giveDevices), probeNode},
	{joblog.CannotOpenNIC, rdmacheck.NoAccess, probe.Likely, "%s cannot open an RDMA device.", "", advice(giveDevices), probeNode},
	{joblog.UnknownDevice, envcheck.HCASelection, probe.Shown, "UCX_NET_DEVICES names a device that %s does not have.", jobenv.UCXDevices,
		advice("Name active ports exactly, as in mlx5_0:1, or unset it."), probeSettings},
	{joblog.UnknownTransport, envcheck.UCXTLS, probe.Shown, "UCX_TLS names a transport that the UCX of %s does not have.", jobenv.UCXTLS,
		advice("Unset it, or use a UCX that was built with that transport."), probeSettings},
	{joblog.NoTransport, envcheck.UCXTLS, probe.Likely, "the job died because %s has no transport in common with a peer.", jobenv.UCXTLS,
		advice("Unset UCX_TLS and UCX_NET_DEVICES, and see that every node has its RDMA devices."), probeSettings},
}

// lastResorts are what a healthy job's helpers also say. They count where a job failed, and no rank gave a reason.
var lastResorts = []reason{
	{joblog.CannotExecute, RankFailed, probe.Likely, "the job died because a program or library of %s could not be loaded.", "",
		advice("Every node needs it, on the PATH or LD_LIBRARY_PATH that the launcher passes on. The fabric needs nothing."),
		probeSettings},
	{joblog.CannotReadPeer, RankFailed, probe.Likely, "the job died because %s may not read the memory of the ranks beside it.", "",
		advice("Give the container the capability SYS_PTRACE, or do without cross-memory attach:",
			"export UCX_TLS=^cma OMPI_MCA_btl_vader_single_copy_mechanism=none"), probeSettings},
}
