package probe

// GPUTests is the part of a report that gpu adds. GPUs are named by PCI address, and rates are in Gb/s as elsewhere.
type GPUTests struct {
	HostCopies    []HostCopy     `json:"host_copies,omitempty"`
	PeerCopies    []PeerCopy     `json:"peer_copies,omitempty"`
	Registrations []Registration `json:"registrations,omitempty"`
	Compute       []ComputeTest  `json:"compute,omitempty"`
}

// ComputeTest is what was measured of one GPU's arithmetic and memory. A wrong result makes its status corrupt.
type ComputeTest struct {
	GPU    string     `json:"gpu"`
	Name   string     `json:"name"`
	Status CopyStatus `json:"status"`
	// The rates are those of the test's own kernels, for comparing GPUs. They are not the card's peaks.
	ScalarGflops float64 `json:"scalar_gflops,omitempty"`
	TensorGflops float64 `json:"tensor_gflops,omitempty"`
	MemoryGbps   float64 `json:"memory_gbps,omitempty"`
	// MemoryBytes is how much of the memory was tested.
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
	// ClockMHz and Slowdowns were read under the load. GPUHealth names the slowdowns.
	ClockMHz  int      `json:"clock_mhz,omitempty"`
	Slowdowns []string `json:"slowdowns,omitempty"`
}

// CopyStatus is the outcome of a copy test.
type CopyStatus string

// The outcomes. A skipped test has its reason among the report's unchecked rules.
const (
	CopyOK      CopyStatus = "ok"
	CopySlow    CopyStatus = "slow"
	CopyCorrupt CopyStatus = "corrupt"
	CopyFailed  CopyStatus = "failed"
	CopyStuck   CopyStatus = "stuck"
	CopySkipped CopyStatus = "skipped"
	// CopyUnsupported means that the driver offers the two GPUs no direct route.
	CopyUnsupported CopyStatus = "unsupported"
)

// HostCopy is what was measured between pinned host memory and one GPU.
type HostCopy struct {
	GPU string `json:"gpu"`
	// Name is such as GPU0, as in topo.
	Name   string     `json:"name"`
	Status CopyStatus `json:"status"`
	// Size is that of each copy, in bytes.
	Size        int     `json:"size,omitempty"`
	ToGPUGbps   float64 `json:"to_gpu_gbps,omitempty"`
	FromGPUGbps float64 `json:"from_gpu_gbps,omitempty"`
	// Link is the GPU's own link as it ran under load, such as "Gen5 x16", or "C2C" beside a Grace CPU.
	Link string `json:"link,omitempty"`
	// CeilingGbps is null if a link is unknown, or the GPU is not attached by PCIe.
	CeilingGbps *float64 `json:"ceiling_gbps"`
	// LimitedBy is the function at the lower end of the link that sets the ceiling.
	LimitedBy string `json:"limited_by,omitempty"`
	// CPUs are those on which the host memory was allocated.
	CPUs string `json:"cpus,omitempty"`
}

// PeerCopy is what was measured as one GPU wrote to another.
type PeerCopy struct {
	From   string     `json:"from"`
	To     string     `json:"to"`
	Status CopyStatus `json:"status"`
	// Route is such as NV18 for 18 NVLinks, or else the class of the PCIe path, if that is known.
	Route       string   `json:"route,omitempty"`
	Gbps        float64  `json:"gbps,omitempty"`
	CeilingGbps *float64 `json:"ceiling_gbps"`
}

// Registration is one attempt to register a GPU's memory with a NIC.
type Registration struct {
	GPU    string `json:"gpu"`
	Device string `json:"device"`
	// Class is that of the PCIe path between them, if it is known.
	Class string `json:"class,omitempty"`
	// Route is "dma-buf" or "peermem", or empty if neither worked.
	Route string `json:"route"`
}

// NVIDIADriver describes the driver. What the source does not say is left out.
type NVIDIADriver struct {
	Version string `json:"version,omitempty"`
	// CUDA is the newest release that the driver runs.
	CUDA string `json:"cuda,omitempty"`
	// Module is "open" or "proprietary".
	Module string `json:"module,omitempty"`
}

// GPUState is what NVML adds to the description of a GPU. What the GPU lacks or NVML does not say is left out.
type GPUState struct {
	// Index is the GPU's number in nvidia-smi.
	Index int    `json:"index"`
	UUID  string `json:"uuid,omitempty"`
	VBIOS string `json:"vbios,omitempty"`
	// Gen and Width are those of the PCIe link when it was read. An idle GPU lowers Gen.
	Gen      int  `json:"pcie_gen,omitempty"`
	Width    int  `json:"pcie_width,omitempty"`
	MaxGen   int  `json:"pcie_max_gen,omitempty"`
	MaxWidth int  `json:"pcie_max_width,omitempty"`
	Replays  *int `json:"pcie_replays,omitempty"`

	Memory  *GPUSpace `json:"memory,omitempty"`
	BAR1    *GPUSpace `json:"bar1,omitempty"`
	NVLinks *NVLinks  `json:"nvlinks,omitempty"`
	// Fabric is the registration with Fabric Manager: "not-started", "in-progress", "completed" or "failed".
	Fabric string `json:"fabric,omitempty"`
	MIG    *bool  `json:"mig,omitempty"`
	// Virtualization is "none", "pass-through", "vgpu" or "vgpu-host".
	Virtualization string `json:"virtualization,omitempty"`
	// ComputeMode is "default", "exclusive" or "prohibited".
	ComputeMode string `json:"compute_mode,omitempty"`
	// PIDs lists the processes with a CUDA context.
	PIDs []int `json:"pids,omitempty"`

	Health *GPUHealth `json:"health,omitempty"`
}

// GPUHealth is what a GPU knows of its own faults.
type GPUHealth struct {
	// The ECC errors are those since the driver was loaded or the GPU reset.
	CorrectedErrors   *uint64 `json:"corrected_errors,omitempty"`
	UncorrectedErrors *uint64 `json:"uncorrected_errors,omitempty"`
	RemappedRows      *int    `json:"remapped_rows,omitempty"`
	// Repairs may hold "remap-pending", "retirement-pending", "spare-pending", "remap-failed", "sram-threshold" and "unrepairable".
	Repairs []string `json:"repairs,omitempty"`
	// Slowdowns may hold "power-cap", "software-thermal", "hardware", "hardware-thermal" and "power-brake".
	Slowdowns []string `json:"slowdowns,omitempty"`
	// SlowedSeconds is the total time under each of those that the driver counts.
	SlowedSeconds map[string]float64 `json:"slowed_seconds,omitempty"`
	ClockMHz      int                `json:"clock_mhz,omitempty"`
	Celsius       int                `json:"celsius,omitempty"`
	// Recovery is what the driver asks for, such as "none", "reset" or "reboot".
	Recovery string `json:"recovery,omitempty"`
	// NVLinkErrors sums the links' counts of "replays", "recoveries", "crc" and "bad-packets".
	NVLinkErrors map[string]uint64 `json:"nvlink_errors,omitempty"`
}

// GPUSpace is a GPU's memory, or the window onto it.
type GPUSpace struct {
	TotalBytes int64 `json:"total_bytes"`
	UsedBytes  int64 `json:"used_bytes"`
}

// NVLinks counts a GPU's links.
type NVLinks struct {
	Up    int `json:"up"`
	Total int `json:"total"`
}
