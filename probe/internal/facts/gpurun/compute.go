package gpurun

import (
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
)

// Kernel is the outcome of one kernel whose answers are known. It is zero for one that the GPU cannot run.
type Kernel struct {
	// Rate is in billions a second: of floating-point operations, or for memory of bits read.
	Rate float64 `json:"rate"`
	// Wrong counts the results that differ, Of all that were checked, and Bits holds those that differed in any.
	Wrong int64  `json:"wrong"`
	Of    int64  `json:"of"`
	Bits  uint32 `json:"bits"`
	// Silent is set if the kernel wrote nothing at all.
	Silent bool `json:"silent"`
}

// Compute is the outcome of the kernels on one GPU.
type Compute struct {
	Scalar Kernel `json:"scalar"`
	Tensor Kernel `json:"tensor"`
	Memory Kernel `json:"memory"`

	SMs         int `json:"sms"`
	MemoryBytes int `json:"memory_bytes"`
	// Loaded was read while the kernels ran, and After once they were done.
	Loaded *gpuinfo.Clocks `json:"loaded"`
	After  gpuinfo.Health  `json:"after"`
}

// ComputeTest is the outcome of testing one GPU's arithmetic and memory.
type ComputeTest struct {
	GPU pcie.Address
	// Shared is set if another process was using the GPU, so that its speed says nothing.
	Shared bool
	Compute
	Skipped string
	Err     error
}

// Measured reports whether the test ran to its end.
func (t ComputeTest) Measured() bool { return t.Skipped == "" && t.Err == nil }
