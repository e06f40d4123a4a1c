package pair

import (
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// trial is a path and everything that happened on it: the facts that the rules judge.
type trial struct {
	path
	// reached is set once a small write has been confirmed each way, and carries once a full packet has.
	reached, carries bool
	// rail is set on a path that is to be measured. A spare one shares a port with another rail.
	rail, spare bool
	// reachesOthers says which ports of a dead rail do work with some other port.
	reachesOthers [2]bool
	// finished is set when all that was asked for has been done or refused.
	finished bool

	// failure is the first thing that went wrong, other than with GPU memory.
	failure, gpuFailure *failure
	// largestWrite is the most that still crossed where a full packet did not.
	largestWrite int
	// alternative is the same ports, addressed as we would have picked, if that worked where the given addressing did not.
	alternative *path

	usage [2]rdma.Usage
	// before is after the reach test, and after follows the last test. Either may be empty.
	before, after [2]pairrun.PortState

	// events are each device's asynchronous events since the reach test.
	events [2][]string

	// gpus are set when GPU memory is to be tested, and gpuSkipped says why a node with GPUs was not.
	gpus         [2]*pcie.Function
	gpuSkipped   *probe.Unchecked
	registration [2]string

	readings   []*reading
	latencies  []probe.Latency
	pinning    [2]pairrun.Pinning
	memoryNode [2]*int
	// shrunk says what was cut down to fit the memory that could be had.
	shrunk string
}

// step names the part of a test that failed.
type step string

const (
	stepConnect    step = "the set-up"
	stepSmallWrite step = "the first small write"
	stepFullWrite  step = "the first full-sized packet"
	stepCounters   step = "the reading of its counters"
	stepBandwidth  step = "the bandwidth test"
	stepLatency    step = "the latency test"
)

// failure is a fault that an end reported, or damage that it found.
type failure struct {
	step step
	// at is the end that reported it.
	at     int
	size   int
	fault  *facts.Fault
	damage *pairrun.Damage
}

func (f *failure) Error() string {
	if f.fault != nil {
		return f.fault.Message
	}
	return "the payload is damaged"
}

// reading is one run of the bandwidth loop at one end.
type reading struct {
	pairrun.Transfer
	memory probe.Memory
	sender int
	size   int
	loop   pairrun.Loop
	// duplex is set if the other end was sending too, and allRails if the other rails were.
	duplex, allRails  bool
	relaxed, verified bool
	// counted is set if the run was of a set number of writes, and not of a set time.
	counted bool
	// other is the rate of a second run, made because this one looked slow. The better of the two is kept.
	other *float64
}

func (r *reading) gbps() float64 { return r.Gbps(r.size) }

// unstarvedGbps is what the run would have read, had the loop always had a CPU.
func (r *reading) unstarvedGbps() float64 {
	return pairrun.Flow{Writes: r.Writes(), Elapsed: r.Elapsed - r.Starved}.Gbps(r.size)
}

// like reports whether two readings differ only in the rail or in the company that they ran in.
func (r *reading) like(other *reading) bool {
	return r.memory == other.memory && r.sender == other.sender && r.size == other.size && r.duplex == other.duplex
}

// busy reports whether a job seems to be using the port at that end.
func (t *trial) busy(at int) bool {
	const share = 0.05 // Less is the hum of storage and monitoring.
	usage := t.usage[at]
	return len(usage.Holders) > 0 || usage.Gbps != nil && *usage.Gbps > share*t.sides[at].RateGbps
}

// growth returns how much the counters at that end grew during the tests.
func (t *trial) growth(at int) rdma.Counters {
	return t.after[at].Counters.Since(t.before[at].Counters)
}

func (t *trial) fail(f *failure, memory probe.Memory) {
	if f.fault != nil && t.carries {
		t.events[f.at] = lists.AddNew(t.events[f.at], f.fault.Events...)
	}
	if memory == probe.GPUMemory && t.gpuFailure == nil {
		t.gpuFailure = f
	} else if memory == probe.HostMemory && t.failure == nil {
		t.failure = f
	}
}

// broken reports whether tests of that memory are over.
func (t *trial) broken(memory probe.Memory) bool {
	return t.failure != nil || memory == probe.GPUMemory && (t.gpuFailure != nil || t.gpus[local] == nil)
}

func halfInMicroseconds(roundTrip time.Duration) float64 {
	return float64(roundTrip.Nanoseconds()) / 2000
}
