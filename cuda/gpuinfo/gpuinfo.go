// Package gpuinfo holds what NVML says of a machine, as plain data that survives JSON and needs no cgo.
// A zero or nil field is one that the GPU does not have, or that GPU.Unread accounts for.
package gpuinfo

// Driver describes the NVIDIA driver.
type Driver struct {
	Version string `json:"version,omitempty"`
	// CUDA is the newest CUDA release that the driver runs, such as 12.4.
	CUDA string `json:"cuda,omitempty"`
}

// GPU is one physical or virtual GPU.
type GPU struct {
	// Index is the GPU's number in nvidia-smi.
	Index int `json:"index"`
	// Address is the PCI address as the kernel spells it. It is empty if the GPU could not be reached.
	Address string `json:"address,omitempty"`
	// Failure says why the GPU could not be read at all.
	Failure string `json:"failure,omitempty"`

	Model string `json:"model,omitempty"`
	UUID  string `json:"uuid,omitempty"`
	VBIOS string `json:"vbios,omitempty"`
	// Capability is the compute capability, with 7.5 as 75.
	Capability int `json:"capability,omitempty"`

	// Memory leaves what the driver reserves for itself out of Used.
	Memory *Space `json:"memory,omitempty"`
	BAR1   *Space `json:"bar1,omitempty"`
	Link   Link   `json:"link,omitzero"`
	// Replays counts the PCIe packets sent again since the driver was loaded.
	Replays *int `json:"replays,omitempty"`

	NVLinks []NVLink `json:"nvlinks,omitempty"`
	// NVLinkMBps is what one link carries in each direction.
	NVLinkMBps int    `json:"nvlink_mbps,omitempty"`
	Fabric     Fabric `json:"fabric,omitzero"`

	MIG            *bool          `json:"mig,omitempty"`
	Virtualization Virtualization `json:"virtualization,omitempty"`
	// ComputeMode says how many processes may use the GPU at once: "default", "exclusive" or "prohibited".
	ComputeMode string `json:"compute_mode,omitempty"`
	// PIDs lists the processes with a CUDA context. The driver may leave out those of other containers.
	PIDs []int `json:"pids,omitempty"`

	Health Health `json:"health,omitzero"`

	// Unread says why NVML gave no answer on a topic, as when the driver is older than the call.
	Unread map[Topic]string `json:"unread,omitempty"`
}

// Topic is a group of a GPU's fields: one of those below, or "identity", "memory", "link" or "modes".
type Topic string

// The topics whose fields, if unread, could be taken for healthy ones.
const (
	TopicBAR1    Topic = "bar1"
	TopicReplays Topic = "replays"
	TopicNVLinks Topic = "nvlinks"
	TopicFabric  Topic = "fabric"
	TopicPIDs    Topic = "pids"
)

// Space is memory or address space, in bytes.
type Space struct {
	Total int64 `json:"total"`
	Used  int64 `json:"used"`
}

// Link is a GPU's PCIe link. An idle GPU lowers Gen to save power.
type Link struct {
	Gen   int `json:"gen,omitempty"`
	Width int `json:"width,omitempty"`
	// MaxGen allows for the slot only where the driver sees it, which in a VM it does not.
	MaxGen   int `json:"max_gen,omitempty"`
	MaxWidth int `json:"max_width,omitempty"`
}

// NVLink is one link of a GPU.
type NVLink struct {
	Number int  `json:"number"`
	Up     bool `json:"up"`
	// Switch is set if the far end is an NVSwitch. Otherwise Peer is the far end's PCI address, if it has one.
	Switch bool   `json:"switch,omitempty"`
	Peer   string `json:"peer,omitempty"`
}

// Fabric is a GPU's registration with Fabric Manager. Only Hopper and later GPUs behind NVSwitches have one.
type Fabric struct {
	State FabricState `json:"state,omitempty"`
	// Error says why a completed registration failed.
	Error string `json:"error,omitempty"`
}

// FabricState is how far a registration has come.
type FabricState string

// The states.
const (
	FabricNotStarted FabricState = "not-started"
	FabricInProgress FabricState = "in-progress"
	FabricCompleted  FabricState = "completed"
)

// Virtualization says how a GPU is shared with virtual machines: "none", or one of those below.
type Virtualization string

// The kinds of virtualisation.
const (
	PassThrough Virtualization = "pass-through"
	VGPU        Virtualization = "vgpu"
	VGPUHost    Virtualization = "vgpu-host"
)

// Activity is what a GPU is doing.
type Activity struct {
	Address string `json:"address"`
	PIDs    []int  `json:"pids,omitempty"`
	// Busy and MemoryBusy are percentages of the last moment, and Power one of the limit.
	Busy       int `json:"busy"`
	MemoryBusy int `json:"memory_busy"`
	Power      int `json:"power,omitempty"`
}
