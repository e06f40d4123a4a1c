package pair

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/remote/wire"
)

// Test is one of the things that a pair test can do.
type Test string

// The reach test always runs, since the others need to know which ports connect.
const (
	Reach     Test = "reach"
	Bandwidth Test = "bw"
	Latency   Test = "lat"
	// LoadedLatency is latency beside a full load. Paths tries and times many flows, which switches spread over their routes.
	LoadedLatency Test = "loaded-lat"
	Paths         Test = "paths"
)

// Forever is the longest soak, for one that is to end when its context does.
const Forever = wire.MaxSoak

// Options says what to test. Whatever is zero or nil is picked from the hardware.
type Options struct {
	// Devices and RemoteDevices name the ports to test at each end: devices (mlx5_0), ports (mlx5_0:1),
	// interfaces or PCI addresses. Fabric names them for both ends. Port keeps only local ports of that number.
	Devices, RemoteDevices, Fabric []string
	Port                           int

	GIDIndex, RemoteGIDIndex, PKeyIndex *int
	SL, TrafficClass                    *int
	MTU                                 int
	// QPTimeout sets the wait for an acknowledgement to 4.096 µs × 2^QPTimeout.
	QPTimeout *int

	// Tests is Reach, Bandwidth and Latency by default. Those three together include a short sweep of the routes.
	Tests []Test
	// Op is the operation of the bandwidth tests. By default it is a write.
	Op probe.Op
	// Quick measures for no longer than it takes to judge.
	Quick bool
	// Soak keeps all rails loaded for that long, and goes on through outages.
	Soak time.Duration
	// Baseline is an earlier report of pair or fleet, to hold the readings against.
	Baseline *probe.Report
	// Size is in bytes. AllSizes sweeps the powers of two from 2 bytes to 8 MiB.
	Size     int
	AllSizes bool
	// Direction is Send or Receive for that one alone, or Both for the two at once. By default it
	// sends and then receives, but only sends if Size, AllSizes, Iterations or Duration is set.
	Direction probe.Direction
	// Iterations counts the writes on each QP. It and Duration are for each measurement.
	Iterations                    uint64
	Duration                      time.Duration
	QPs, TxDepth, PostList, CQMod int

	// Memory tests only that kind. By default it is the host's, and then a GPU's where both ends have a free one.
	Memory probe.Memory
	// GPU is the number or PCI address of the GPU to use at both ends in place of each NIC's nearest.
	GPU string

	// FromEnv takes the ports, GIDs, traffic class, SL, pkey and QP count that the options above leave
	// open from a job's NCCL settings: those of Launch, a command line that is parsed and never run, of the
	// running process PID, or else of this process. NCCLVersion is the job's, such as 2.21.5.
	FromEnv             bool
	Launch, NCCLVersion string
	PID                 int

	// MinGbps replaces the pass mark that the hardware gives.
	MinGbps float64
	// SkipVerify leaves out the payload checks.
	SkipVerify bool
	// Force loads ports and GPUs that a job is using.
	Force bool

	// Progress, if set, is told of each step.
	Progress func(string)
}

func (o Options) runs(test Test) bool {
	return slices.Contains(o.Tests, test) || len(o.Tests) == 0 && (test == Bandwidth || test == Latency)
}

func (o Options) plan() pairrun.Plan {
	plan := pairrun.Plan{
		Addressing: pairrun.Addressing{
			GIDIndex: [2]*int{o.GIDIndex, o.RemoteGIDIndex}, PKeyIndex: [2]*int{o.PKeyIndex},
			SL: o.SL, TrafficClass: o.TrafficClass, MTU: o.MTU,
		},
		Devices: [2][]string{o.Devices, o.RemoteDevices}, Fabric: o.Fabric, Port: o.Port, Memory: o.Memory, GPU: o.GPU,
		Bandwidth: o.runs(Bandwidth), Latency: o.runs(Latency), Size: o.Size, AllSizes: o.AllSizes, Direction: o.Direction,
		Iterations: o.Iterations, Duration: o.Duration, QPs: o.QPs, TxDepth: o.TxDepth, PostList: o.PostList, CQMod: o.CQMod,
		QPTimeout: o.QPTimeout, MinGbps: o.MinGbps, SkipVerify: o.SkipVerify, Force: o.Force,
		Op: cmp.Or(o.Op, probe.OpWrite), Quick: o.Quick, Soak: o.Soak,
		Sweep: o.runs(Bandwidth) && o.runs(Latency), Paths: o.runs(Paths), LoadedLatency: o.runs(LoadedLatency),
	}
	if o.Baseline != nil {
		plan.Baseline = pairrun.NewBaseline(o.Baseline)
	}
	return plan
}

// Check returns the error that Run would give for options that no hardware could honour.
// It names the flags, since those are what most users see.
func (o Options) Check() error {
	for _, test := range o.Tests {
		if !slices.Contains([]Test{Reach, Bandwidth, Latency, LoadedLatency, Paths}, test) {
			return fmt.Errorf("--test has %q, and takes reach, bw, lat, loaded-lat and paths", test)
		}
	}
	if o.MTU != 0 {
		if err := wire.ValidMTU("--mtu", o.MTU); err != nil {
			return err
		}
	}
	return cmp.Or(
		ifSet("--port", o.Port, rdma.MaxPorts), ifSet("--size", o.Size, wire.MaxSize), ifSet("--qps", o.QPs, wire.MaxQPs),
		ifSet("--tx-depth", o.TxDepth, wire.MaxDepth), ifSet("--post-list", o.PostList, wire.MaxPostList),
		ifSet("--cq-mod", o.CQMod, wire.MaxDepth), ifSet("--iters", o.Iterations, wire.MaxCount),
		o.checkDuration(), ifGiven("--sl", o.SL, 15), ifGiven("--tclass", o.TrafficClass, 255),
		ifGiven("--gid-index", o.GIDIndex, 255), ifGiven("--remote-gid-index", o.RemoteGIDIndex, 255),
		ifGiven("--pkey-index", o.PKeyIndex, math.MaxUint16), ifGiven("--qp-timeout", o.QPTimeout, 31),
		ifSet("--soak", o.Soak, wire.MaxSoak), o.checkTogether(), o.checkLoad(),
	)
}

func ifSet[T int | uint64 | time.Duration](flag string, value, most T) error {
	if value == 0 {
		return nil
	}
	return wire.Within(flag, value, 1, most)
}

func ifGiven(flag string, value *int, most int) error {
	if value == nil {
		return nil
	}
	return wire.Within(flag, *value, 0, most)
}

func (o Options) checkDuration() error {
	if o.Duration > wire.MaxDuration {
		return fmt.Errorf("--duration is %v, and must be at most %v: --soak runs for longer", o.Duration, wire.MaxDuration)
	}
	return ifSet("--duration", o.Duration, wire.MaxDuration)
}

func (o Options) checkTogether() error {
	switch {
	case !slices.Contains([]probe.Direction{"", probe.Send, probe.Receive, probe.Both}, o.Direction):
		return fmt.Errorf("there is no direction %q", o.Direction)
	case !slices.Contains([]probe.Memory{"", probe.HostMemory, probe.GPUMemory}, o.Memory):
		return fmt.Errorf("there is no memory %q", o.Memory)
	case !(o.MinGbps >= 0) || math.IsInf(o.MinGbps, 0):
		return fmt.Errorf("--min-gbps is %v, and must be a rate above zero", o.MinGbps)
	case o.MinGbps > 0 && !o.runs(Bandwidth):
		return errors.New("--min-gbps needs the bw test")
	case o.GPU != "" && o.Memory == probe.HostMemory:
		return errors.New("--gpu and --memory host contradict each other")
	case !o.FromEnv && (o.Launch != "" || o.PID != 0 || o.NCCLVersion != ""):
		return errors.New("--launch, --pid and --nccl-version go with --from-env")
	case o.AllSizes && o.Size != 0:
		return errors.New("give --size or --all-sizes, not both")
	case o.Iterations != 0 && o.Duration != 0:
		return errors.New("give --iters or --duration, not both")
	case o.TxDepth != 0 && o.PostList > o.TxDepth:
		return fmt.Errorf("--post-list %d does not fit --tx-depth %d", o.PostList, o.TxDepth)
	}
	return pairtest.CheckQueued(o.QPs, o.TxDepth, o.PostList)
}

func (o Options) checkLoad() error {
	switch {
	case !slices.Contains([]probe.Op{"", probe.OpWrite, probe.OpRead, probe.OpSend}, o.Op):
		return fmt.Errorf("there is no operation %q", o.Op)
	case cmp.Or(o.Op, probe.OpWrite) != probe.OpWrite && !o.runs(Bandwidth) && !o.runs(LoadedLatency):
		return fmt.Errorf("--op %s needs the bw or loaded-lat test: the others always write", o.Op)
	case o.Soak != 0 && !o.runs(Bandwidth):
		return errors.New("--soak needs the bw test")
	case o.Soak != 0 && (o.Quick || o.AllSizes || o.Iterations != 0 || o.Duration != 0):
		return errors.New("--soak runs one size for its own time, so it cannot go with --quick, --all-sizes, --iters or --duration")
	case o.Baseline != nil && len(pairrun.NewBaseline(o.Baseline).Links) == 0:
		return fmt.Errorf("--baseline is a report of %.20q with no rail in it: give one that pair or fleet saved with --json",
			o.Baseline.Command)
	}
	return nil
}
