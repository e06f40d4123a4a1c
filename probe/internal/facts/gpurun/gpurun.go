// Package gpurun is the record of the tests that `gpu` tried, and of what they measured.
package gpurun

import (
	"math"

	"fabricprobe/affinity"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// Run is the record of one node's tests.
type Run struct {
	Host          []HostTest
	Peer          []PeerTest
	Registrations []RegistrationTest
	Compute       []ComputeTest
	// Multicast is nil unless two or more of the GPUs offer it.
	Multicast *MulticastTest
}

// MulticastTest is the outcome of binding memory on several GPUs to one NVLS multicast address.
type MulticastTest struct {
	GPUs    []pcie.Address
	Skipped string
	Err     error
}

// CopySize is that of every copy. The gap between two copies then costs under 1% on PCIe Gen5.
const CopySize = 32 << 20

// The faults that say something other than "this GPU is broken", beside facts.FaultNoLibrary and facts.FaultNoMemory.
const (
	// NotReady means that Fabric Manager has not run.
	NotReady facts.FaultKind = "gpu-not-ready"
	// Mismatch means that libcuda and the kernel module differ in version.
	Mismatch facts.FaultKind = "gpu-mismatch"
	// NoStart is any other failure to start CUDA.
	NoStart facts.FaultKind = "gpu-no-start"
	// Unavailable is a GPU that is taken, or that has no memory of its own.
	Unavailable facts.FaultKind = "gpu-unavailable"
)

// Flow is the outcome of copying one way.
type Flow struct {
	Gbps float64 `json:"gbps"`
	// Wrong counts the bytes of the last copy that differ, and FirstWrong is the offset of the first.
	Wrong      int `json:"wrong"`
	FirstWrong int `json:"first_wrong"`
}

// HostCopies is the outcome of copying between the host and a GPU.
type HostCopies struct {
	ToGPU   Flow `json:"to_gpu"`
	FromGPU Flow `json:"from_gpu"`
	// Link was read while the copies ran, and Replays counts those that they caused.
	Link    gpuinfo.Link `json:"link"`
	Replays int          `json:"replays"`
	// CPUs are those on which the host memory was allocated. It is empty if none next to the GPU could be used.
	CPUs affinity.Set `json:"cpus,omitzero"`
}

// HostTest is the outcome of copying between the host and one GPU.
type HostTest struct {
	GPU pcie.Address
	HostCopies
	// Skipped says why the test was not run, and Err why it did not finish.
	Skipped string
	Err     error
}

// Measured reports whether the test ran to its end.
func (t HostTest) Measured() bool { return t.Skipped == "" && t.Err == nil }

// Sound reports whether the GPU moved data without fault, so that other tests can rely on it.
func (t HostTest) Sound() bool { return t.Measured() && t.ToGPU.Wrong+t.FromGPU.Wrong == 0 }

// StopsAll reports whether an error means that CUDA does not start, so that no GPU can be tested.
func StopsAll(err error) bool {
	return err != nil && (facts.AsFault(err).Call == "cuInit" || facts.AsFault(err).Kind == facts.FaultNoLibrary)
}

// LinkMode returns the PCIe mode of a generation and width from NVML.
func LinkMode(gen, width int) pcie.Mode {
	return pcie.Mode{Speed: pcie.Gen(max(min(gen, math.MaxUint8), 0)), Width: width}
}

// Ceiling returns what the GPU's path to the host carries and the device that limits it, or why that is unknown.
// It takes the GPU's own link as it ran under load, and the links above it from the tree.
func (t HostTest) Ceiling(tree *pcie.Tree) (gbps float64, limit pcie.Address, whyUnknown string) {
	// Beyond this share of the PCIe ceiling, the data took another way, such as Grace's C2C link.
	const impossibleShare = 1.15
	function, loaded := tree.Function(t.GPU), LinkMode(t.Link.Gen, t.Link.Width)
	gbps, limit = loaded.Gbps(0), t.GPU
	if function != nil {
		path := tree.HostPath(function)
		if !loaded.Known() {
			loaded = facts.OwnLink(tree, function)
		}
		gbps = loaded.Gbps(path.Payload)
		for _, hop := range path.Hops[min(len(path.Hops), 1):] {
			if above := hop.Gbps(path.Payload); above > 0 && above < gbps {
				gbps, limit = above, hop.Device.Address
			}
		}
	}
	switch {
	case function != nil && tree.OverC2C(function):
		return 0, "", "the speed of a Grace CPU's C2C link is unknown"
	case gbps == 0:
		return 0, "", "the speed of the GPU's link is unknown"
	case max(t.ToGPU.Gbps, t.FromGPU.Gbps) > impossibleShare*gbps:
		return 0, "", "the copies outran PCIe, so they take a link whose speed is unknown"
	}
	return gbps, limit, ""
}

// SlowestSlot is the oldest PCIe generation of a slot that holds a GPU.
const SlowestSlot = 3

// PeerTest is the outcome of one GPU writing to another.
type PeerTest struct {
	From, To pcie.Address
	// Flow is nil if the test did not finish, or the driver offers no direct route.
	Flow    *Flow
	Skipped string
	Err     error
}

// RegistrationTest is the outcome of registering a GPU's memory with an RDMA device.
type RegistrationTest struct {
	GPU      pcie.Address
	Device   string
	Distance pcie.Distance
	// Route is the one that worked.
	Route   string
	Skipped string
	Err     error
}

// DirectFailure is a GPU whose memory could not be used with an RDMA device.
type DirectFailure struct {
	GPU    pcie.Address
	Device string
	// Fault is of the kind facts.FaultGPUDirect.
	Fault *facts.Fault
}

// Refused reports whether the registration came as far as GPU memory and was refused there.
func (t RegistrationTest) Refused() bool {
	return t.Skipped == "" && facts.IsFault(t.Err, facts.FaultGPUDirect) && len(facts.AsFault(t.Err).Routes) > 0
}

// Refusals returns the failures of the registrations that were refused.
func (r *Run) Refusals() []DirectFailure {
	return lists.Map(lists.Filter(r.Registrations, RegistrationTest.Refused), func(t RegistrationTest) DirectFailure {
		return DirectFailure{GPU: t.GPU, Device: t.Device, Fault: facts.AsFault(t.Err)}
	})
}
