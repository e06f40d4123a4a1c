package fakegpu

import (
	"fmt"
	"slices"

	"fabricprobe/test/machine"
)

// What an NVLink leads to, unless it is a GPU's PCI address.
const (
	Down   = ""
	Switch = "switch"
)

// NVML's numbers for the fields of a GPU.
const (
	Prohibited = 2 // ComputeMode
	Exclusive  = 3

	FabricInProgress = 2 // FabricState
	FabricCompleted  = 3
)

// GPU is one GPU. Start from H100.
type GPU struct {
	Address, Model string
	Capability     int // 90 for 9.0
	// Gen is the link's speed once the process has copied something. Until then it idles at Gen1.
	Gen, MaxGen, Width int
	// ReplaysPerCopy makes the replay counter grow under load.
	ReplaysPerCopy int

	UploadGbps, DownloadGbps, PeerGbps float64

	NVLinks                   []string
	FabricState, FabricStatus int

	// PID is a process that is using the GPU, and MemoryUsed what such processes hold.
	PID                        int
	MemoryUsed, BAR1, BAR1Used int64

	MIG         bool
	ComputeMode int
	Integrated  bool
	// NoDMABuf is how the proprietary kernel module behaves.
	NoDMABuf     bool
	NoPeerAccess bool
	Multicast    bool

	Health
}

// Health is what is wrong with a GPU. The zero value is nothing.
type Health struct {
	UncorrectedErrors         int
	RemapPending, RemapFailed bool
	// Reasons and ReasonsUnderLoad are NVML's bits for lowered clocks, and Recovery its number for an action.
	Reasons, ReasonsUnderLoad, Recovery int
	// LinkReplays is the first NVLink's total, which grows by ReplaysPerLook each time that it is read.
	LinkReplays, ReplaysPerLook int
	// Slower is the share of its speed that the GPU's kernels lack.
	Slower float64
}

// H100 returns a healthy, idle GPU on a Gen5 x16 link, without NVLink.
func H100(address string) GPU {
	return GPU{
		Address: address, Model: "NVIDIA H100 80GB HBM3", Capability: 90, Gen: 5, MaxGen: 5, Width: 16,
		UploadGbps: 426, DownloadGbps: 434, PeerGbps: 400, BAR1: 128 << 30, BAR1Used: 1 << 20,
	}
}

// HGX returns the eight GPUs of machine.HGX, joined by NVSwitches.
func HGX() []GPU {
	gpus := make([]GPU, 8)
	for i := range gpus {
		gpus[i] = H100(machine.HGXGPU(i))
		gpus[i].NVLinks, gpus[i].PeerGbps, gpus[i].FabricState = slices.Repeat([]string{Switch}, 18), 3000, FabricCompleted
		gpus[i].Multicast = true
	}
	return gpus
}

func (g GPU) encode() string {
	bit := map[bool]int{true: 1}
	return fmt.Sprintf("gpu %s %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %g %g %g %s",
		g.Address, g.Capability, g.Gen, g.MaxGen, g.Width, bit[g.MIG], g.ComputeMode, g.PID,
		g.FabricState, g.FabricStatus, bit[g.Integrated], bit[!g.NoDMABuf], bit[!g.NoPeerAccess], g.ReplaysPerCopy,
		g.MemoryUsed, g.BAR1, g.BAR1Used, g.UploadGbps, g.DownloadGbps, g.PeerGbps, g.Model) +
		fmt.Sprintf(";health %d %d %d %d %d %d %d %d %d %g", g.UncorrectedErrors, bit[g.RemapPending], bit[g.RemapFailed], g.Reasons,
			g.ReasonsUnderLoad, g.Recovery, g.LinkReplays, g.ReplaysPerLook, bit[g.Multicast], 1-g.Slower)
}

// The copies that a fault can be planted in. Any other call goes by its own name, without _v2 or the like.
const (
	Upload   = "upload"
	Download = "download"
	PeerCopy = "cuMemcpyPeerAsync"
)

// Fault is something wrong with a call. It hits every GPU unless On or Between narrows it.
type Fault struct {
	kind, call, gpu, peer string
	value                 int
}

// Hang makes a call never return.
func Hang(call string) Fault { return Fault{kind: "hang", call: call} }

// Crash makes a call end the process with SIGSEGV.
func Crash(call string) Fault { return Fault{kind: "crash", call: call} }

// Fail makes a call return a CUresult or an nvmlReturn_t.
func Fail(call string, code int) Fault { return Fault{kind: "fail", call: call, value: code} }

// FlipByte makes a copy invert the byte at an offset.
func FlipByte(call string, offset int) Fault { return Fault{kind: "flip", call: call, value: offset} }

// The kernels that a fault can be planted in.
const (
	ScalarKernel = "scalar"
	TensorKernel = "tensor"
	MemoryKernel = "check"
)

// FlipBit makes a kernel get one bit of one result wrong.
func FlipBit(kernel string, bit int) Fault { return Fault{kind: "flip", call: kernel, value: bit} }

// On narrows the fault to one GPU.
func (f Fault) On(address string) Fault { return f.Between(address, "") }

// Between narrows the fault to copies from one GPU to another.
func (f Fault) Between(from, to string) Fault {
	f.gpu, f.peer = from, to
	return f
}
