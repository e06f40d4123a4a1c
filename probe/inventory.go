package probe

// Inventory is the part of a report that node and diff add.
type Inventory struct {
	Node       *Node       `json:"node,omitempty"`
	Comparison *Comparison `json:"comparison,omitempty"`
}

// Node describes the machine that was judged. What the source does not say is left out.
type Node struct {
	// Origin is "live", "sysfs" or "lspci". That of a snapshot is the one it was saved from.
	Origin  string `json:"origin"`
	Product string `json:"product,omitempty"`
	// Platform is "bare-metal" or "vm".
	Platform string `json:"platform,omitempty"`
	// IOMMU is "off", "passthrough" or "translating".
	IOMMU      string            `json:"iommu,omitempty"`
	CPUs       int               `json:"cpus,omitempty"`
	NUMANodes  int               `json:"numa_nodes,omitempty"` // those that have CPUs
	Versions   map[string]string `json:"versions,omitempty"`
	PeerMemory []string          `json:"peer_memory,omitempty"`
	NetPlugins []string          `json:"net_plugins,omitempty"`
	NVIDIA     *NVIDIADriver     `json:"nvidia,omitempty"`
	GPUs       []PCIDevice       `json:"gpus"`
	NICs       []PCIDevice       `json:"nics"`
	Ports      []Port            `json:"ports"`
	Limits     []ProcessLimits   `json:"limits,omitempty"`
	// KernelEvents holds what the kernel log has of GPUs, NICs, PCIe and the OOM killer.
	KernelEvents []KernelEvent `json:"kernel_events,omitempty"`
}

// KernelEvent is one thing that happened to one device, however many lines of the log said so.
type KernelEvent struct {
	// Kind is such as "xid", "sxid", "nic-firmware", "cable-unplugged", "aer-uncorrected", "iommu-fault" or "oom-kill".
	Kind string `json:"kind"`
	// Device is a PCI address, and Code the number of an Xid or SXid.
	Device string `json:"device,omitempty"`
	Code   int    `json:"code,omitempty"`
	Lines  int    `json:"lines"`
	// Last says in words when the last line was logged, and Detail is the start of the first.
	Last   string `json:"last,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Ended says what has made it history, such as "rebooted" or "reset".
	Ended string `json:"ended,omitempty"`
}

// PCIDevice is a GPU or a NIC's function.
type PCIDevice struct {
	PCI   string `json:"pci"`
	Model string `json:"model"`
	// Link is what the device's own link gives under load, such as "Gen5 x16".
	Link string `json:"link,omitempty"`
	// GPUState is nil unless this is a GPU that NVML described.
	*GPUState
}

// Port is one RDMA port.
type Port struct {
	Device string `json:"device"`
	Port   int    `json:"port"`
	// Fabric says whether jobs are meant to use it. Other ports raise no warning.
	Fabric    bool   `json:"fabric"`
	State     string `json:"state,omitempty"`
	LinkLayer string `json:"link_layer,omitempty"`
	// RateGbps is null while the link is down.
	RateGbps *float64 `json:"rate_gbps"`
	PCI      string   `json:"pci,omitempty"`
	NUMANode *int     `json:"numa_node"`
	CPUs     string   `json:"cpus,omitempty"`
	// GPU is the nearest GPU's index in Node.GPUs, and GPUClass the class of the path to it.
	GPU      *int   `json:"gpu,omitempty"`
	GPUClass string `json:"gpu_class,omitempty"`
	Firmware string `json:"firmware,omitempty"`
	Netdev   string `json:"netdev,omitempty"`
	// NetdevMTU is the interface's MTU, not the RDMA one.
	NetdevMTU int `json:"netdev_mtu,omitempty"`
	LID       int `json:"lid,omitempty"`
	// QoS is such as "PFC on priority 3, trust dscp", and FEC the active mode, such as "rs".
	QoS string `json:"qos,omitempty"`
	FEC string `json:"fec,omitempty"`
	// Optics holds the transceiver's readings.
	Optics []OpticalReading `json:"optics,omitempty"`
	// GIDIndex is that of the GID which a job should use.
	GIDIndex *int  `json:"gid_index,omitempty"`
	GIDs     []GID `json:"gids,omitempty"`
	// Counters holds the totals of the port's error and congestion counters, by the driver's names for them.
	Counters map[string]uint64 `json:"counters,omitempty"`
}

// OpticalReading is one of a transceiver's measurements.
type OpticalReading struct {
	// What is "temperature", in degrees Celsius, or "received light" or "sent light", in milliwatts.
	What  string  `json:"what"`
	Lane  int     `json:"lane,omitempty"`
	Value float64 `json:"value"`
}

// GID is a slot in use in a port's GID table.
type GID struct {
	Index int `json:"index"`
	// Address is an IPv4 address where the GID maps one.
	Address string `json:"address"`
	// Type is "IB", "RoCE v1" or "RoCE v2".
	Type   string `json:"type,omitempty"`
	Netdev string `json:"netdev,omitempty"`
}

// ProcessLimits are those of a process whose limits jobs inherit.
type ProcessLimits struct {
	// Role is "user", "slurmd" or "job".
	Role    string `json:"role"`
	PID     int    `json:"pid"`
	Command string `json:"command,omitempty"`
	// MemlockBytes is null where there is no limit, or CAP_IPC_LOCK lifts it.
	MemlockBytes *int64 `json:"memlock_bytes"`
	ShmBytes     int64  `json:"shm_bytes,omitempty"`
}

// Comparison sorts nodes into groups of the alike.
type Comparison struct {
	// Reference is the node that the others were held against: the most typical, or that of --like.
	Reference string `json:"reference"`
	// Groups starts with the reference's own, and goes on from the largest to the smallest.
	Groups []NodeGroup `json:"groups"`
}

// NodeGroup is a set of nodes that differ from the reference in the same ways.
type NodeGroup struct {
	Hosts []string `json:"hosts"`
	// Differs names the rules that tell the group from the reference.
	Differs []string `json:"differs"`
	// NCCLIBHCA is the value of NCCL_IB_HCA that selects exactly these nodes' active fabric ports.
	NCCLIBHCA string `json:"nccl_ib_hca,omitempty"`
	// Rails holds the fabric ports of the group's first host.
	Rails []Rail `json:"rails"`
}

// Rail is a fabric port in its role.
type Rail struct {
	// Rail is the position of the reference's port that plays the same role, or null if none does.
	Rail *int `json:"rail"`
	// Port is such as "mlx5_0:1", or the PCI address where the source has no RDMA devices.
	Port     string  `json:"port"`
	PCI      string  `json:"pci,omitempty"`
	Down     bool    `json:"down,omitempty"`
	RateGbps float64 `json:"rate_gbps,omitempty"`
	// GPU is the nearest GPU's position by PCI address.
	GPU    *int   `json:"gpu,omitempty"`
	Subnet string `json:"subnet,omitempty"`
}
