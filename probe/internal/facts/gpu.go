package facts

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
)

// ModuleFlavour tells NVIDIA's two kernel modules apart. It is empty when the source does not say.
type ModuleFlavour string

// The flavours. Only the open one exports dma-bufs.
const (
	OpenModule        ModuleFlavour = "open"
	ProprietaryModule ModuleFlavour = "proprietary"
)

// DriverTrouble is why NVML gave no inventory.
type DriverTrouble string

// The troubles.
const (
	NoNVML          DriverTrouble = "no-library"
	DriverNotLoaded DriverTrouble = "not-loaded"
	DriverMismatch  DriverTrouble = "mismatch" // the library and the kernel module differ in version
	DriverDenied    DriverTrouble = "denied"
	DriverFailed    DriverTrouble = "failed"
	// DriverCutOff is a container that has the driver's files, and may no longer open them.
	DriverCutOff DriverTrouble = "cut-off"
)

// NVIDIA is what NVIDIA's driver says of the node.
type NVIDIA struct {
	Flavour ModuleFlavour `json:"flavour,omitempty"`
	// Listed is set if NVML listed the GPUs. If it was asked and did not, Trouble or Stuck says why.
	Listed bool           `json:"listed,omitempty"`
	Driver gpuinfo.Driver `json:"driver,omitzero"`
	GPUs   []gpuinfo.GPU  `json:"gpus,omitempty"`
	// Partial is set for pasted output that may leave GPUs out.
	Partial bool `json:"partial,omitempty"`
	// Withheld lists the GPUs that a container, a cgroup or the driver's own settings keep from this process.
	Withheld []pcie.Address `json:"withheld,omitempty"`
	// OffBus lists the GPUs that only NVML shows. They stand among the node's PCI functions too, with no place in the tree.
	OffBus []pcie.Address `json:"off_bus,omitempty"`

	Trouble       DriverTrouble `json:"trouble,omitempty"`
	TroubleDetail string        `json:"trouble_detail,omitempty"`
	// Stuck holds the NVML calls that hung or crashed.
	Stuck []Stuck `json:"stuck,omitempty"`
}

// NVIDIAOptions are those of the kernel module's options that NVSHMEM cares for, from /proc/driver/nvidia/params.
type NVIDIAOptions struct {
	Known               bool `json:"known"`
	PeerMappingOverride bool `json:"peer_mapping_override,omitempty"`
	StreamMemOps        bool `json:"stream_mem_ops,omitempty"`
}

// The limits on a snapshot's GPUs, and on each one's NVLinks.
const (
	MaxGPUs    = 256
	MaxNVLinks = 128
)

// SecondLook is the time between the two readings of a GPU whose NVLinks look wrong.
const SecondLook = 200 * time.Millisecond

// GPU returns NVML's account of the GPU at a PCI address, or nil.
func (n *NVIDIA) GPU(address pcie.Address) *gpuinfo.GPU {
	for i := range n.GPUs {
		if address != "" && n.GPUs[i].Address == string(address) {
			return &n.GPUs[i]
		}
	}
	return nil
}

// NVLinks returns how many NVLinks join two GPUs, directly or through NVSwitches.
func (n *NVIDIA) NVLinks(a, b pcie.Address) int {
	first, second := n.GPU(a), n.GPU(b)
	if first == nil || second == nil {
		return 0
	}
	direct := countNVLinks(first, func(link gpuinfo.NVLink) bool { return link.Peer == second.Address })
	return direct + min(NVLinksToSwitch(first), NVLinksToSwitch(second))
}

// NVLinksUp returns how many of a GPU's links are active.
func NVLinksUp(gpu *gpuinfo.GPU) int {
	return countNVLinks(gpu, func(gpuinfo.NVLink) bool { return true })
}

// NVLinksToSwitch returns how many of a GPU's active links lead to an NVSwitch.
func NVLinksToSwitch(gpu *gpuinfo.GPU) int {
	return countNVLinks(gpu, func(link gpuinfo.NVLink) bool { return link.Switch })
}

func countNVLinks(gpu *gpuinfo.GPU, counts func(gpuinfo.NVLink) bool) int {
	return len(lists.Filter(gpu.NVLinks, func(link gpuinfo.NVLink) bool { return link.Up && counts(link) }))
}

// InMIGMode reports whether a GPU is known to be split into instances.
func InMIGMode(gpu *gpuinfo.GPU) bool { return gpu.MIG != nil && *gpu.MIG }

// Exclusive reports whether a GPU, which may be nil, takes only one process at a time.
func Exclusive(gpu *gpuinfo.GPU) bool {
	return gpu != nil && strings.HasPrefix(gpu.ComputeMode, "exclusive")
}

// AnyInMIGMode reports whether a GPU is split into instances. CUDA may then show no whole GPU.
func (n *NVIDIA) AnyInMIGMode() bool {
	return slices.ContainsFunc(n.GPUs, func(gpu gpuinfo.GPU) bool { return InMIGMode(&gpu) })
}

// idleMemory is the most that a GPU with no CUDA context holds. One context takes more.
const idleMemory = 128 << 20

// InUse says what shows that a process was using a GPU when the facts were read, or that this is
// unknown, in words that follow the GPU's name. It returns "" for a GPU that is free.
func InUse(gpu *gpuinfo.GPU) string {
	switch {
	case len(gpu.PIDs) > 0:
		return "is in use by process " + prose.List(lists.Map(gpu.PIDs, strconv.Itoa))
	// A vGPU counts its own overhead as used.
	case gpu.Memory != nil && gpu.Memory.Used > idleMemory && gpu.Virtualization != gpuinfo.VGPU:
		return fmt.Sprintf("is in use by a process that cannot be seen from here, and holds %s", prose.Bytes(gpu.Memory.Used))
	case gpu.Unread[gpuinfo.TopicPIDs] != "":
		return "may be in use: " + gpu.Unread[gpuinfo.TopicPIDs]
	}
	return ""
}

// Unusable says why no test can run on a GPU even if forced, in words that follow the GPU's name, or returns "".
func Unusable(gpu *gpuinfo.GPU) string {
	switch {
	case gpu.Failure != "":
		return "cannot be read: " + gpu.Failure
	case InMIGMode(gpu):
		return "is split into MIG instances"
	case gpu.ComputeMode == "prohibited":
		return "has its compute mode set to prohibited"
	case gpu.Virtualization == gpuinfo.VGPUHost:
		return "is set aside for virtual machines"
	}
	return ""
}

// NVIDIAVendor is NVIDIA's PCI vendor ID.
const NVIDIAVendor = 0x10de

// NVIDIAOnBus returns the NVIDIA GPUs that are this kernel's to drive, by address.
func NVIDIAOnBus(tree *pcie.Tree) []*pcie.Function {
	return lists.Filter(tree.GPUs(), func(f *pcie.Function) bool { return f.Vendor == NVIDIAVendor && !f.PassedThrough() })
}

// GPULabel returns such as GPU0, by rank on the bus. In a container that differs from NVML's index.
func GPULabel(tree *pcie.Tree, address pcie.Address) string {
	if rank := slices.IndexFunc(tree.GPUs(), func(f *pcie.Function) bool { return f.Address == address }); rank >= 0 {
		return fmt.Sprintf("GPU%d", rank)
	}
	return "GPU"
}

// GPUName returns such as "GPU0 (0000:19:00.0)".
func GPUName(tree *pcie.Tree, address string) string {
	if address == "" { // An excerpt of nvidia-smi's output may not say.
		return "A GPU"
	}
	if tree.Function(pcie.Address(address)) == nil {
		return "GPU " + address
	}
	return fmt.Sprintf("%s (%s)", GPULabel(tree, pcie.Address(address)), address)
}

// Addresses returns each function's PCI address.
func Addresses(functions []*pcie.Function) []string {
	return lists.Map(functions, func(f *pcie.Function) string { return string(f.Address) })
}

// NVLinkGbps returns what the NVLinks between two GPUs carry each way, or 0 if there are none or that is unknown.
func (n *NVIDIA) NVLinkGbps(a, b pcie.Address) float64 {
	links := n.NVLinks(a, b)
	if links == 0 {
		return 0
	}
	return float64(links*min(n.GPU(a).NVLinkMBps, n.GPU(b).NVLinkMBps)) * 8 / 1000
}

// Find returns the GPU that a user names by its number or label (see GPULabel), PCI address or UUID.
func (n *NVIDIA) Find(tree *pcie.Tree, name string) (*gpuinfo.GPU, error) {
	wanted, _ := pcie.ParseAddress(name)
	wantedLabel := "GPU" + strings.TrimPrefix(strings.ToUpper(name), "GPU")
	var known []string
	for i, gpu := range n.GPUs {
		if gpu.Address == "" {
			continue
		}
		label := GPULabel(tree, pcie.Address(gpu.Address))
		if gpu.Address == string(wanted) || label == wantedLabel || name != "" && strings.EqualFold(name, gpu.UUID) {
			return &n.GPUs[i], nil
		}
		known = append(known, fmt.Sprintf("%s (%s)", label, gpu.Address))
	}
	return nil, fmt.Errorf("there is no GPU %q; the driver shows %s", name, cmp.Or(strings.Join(known, ", "), "none"))
}

// HasNoGPU reports whether the machine is known to have none. A sandbox may show an empty bus.
func (n *Node) HasNoGPU(tree *pcie.Tree) bool {
	return len(n.PCI.Functions) > 0 && len(tree.GPUs()) == 0 && len(n.NVIDIA.GPUs) == 0
}
