package wire

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"time"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// The operations on a lane, which is one end's QPs and buffers for one test.
var (
	Open     = Op[OpenRequest, OpenReply]{"open", stepLimit}
	Connect  = Op[ConnectRequest, Nothing]{"connect", stepLimit}
	Tune     = Op[TuneRequest, TuneReply]{"tune", runLimit}
	Write    = Op[WriteRequest, WriteReply]{"write", runLimit}
	Fill     = Op[FillRequest, Nothing]{"fill", stepLimit}
	Check    = Op[CheckRequest, pairrun.Damage]{"check", stepLimit}
	PingPong = Op[PingPongRequest, PingPongReply]{"ping-pong", runLimit}
	Close    = Op[Lane, Nothing]{"close", stepLimit}
)

// Lane names a lane in each request about it. The caller picks the ID.
type Lane struct {
	Device string `json:"device"`
	ID     int    `json:"lane"`
}

// LaneID returns the ID from any request that embeds a Lane.
func (l Lane) LaneID() int { return l.ID }

// Share asks for one of several equal parts of the CPUs next to a NIC, so that loops which run at
// once on a node keep out of each other's way. The zero value asks for no pinning.
type Share struct {
	Index int `json:"index"`
	Of    int `json:"of"`
}

func (s Share) validate() error {
	return cmp.Or(Within("CPU shares", s.Of, 0, MaxLanes), Within("CPU share", s.Index, 0, max(s.Of-1, 0)))
}

// OpenRequest makes a lane.
type OpenRequest struct {
	Lane
	Layout
	Port      int `json:"port"`
	PKeyIndex int `json:"pkey_index"`
	QPs       int `json:"qps"`
	Depth     int `json:"depth"`
	Inline    int `json:"inline"`
	// Sends gives the lane a source buffer, and Receives a target. Polled makes the target fit for a ping-pong.
	Sends    bool  `json:"sends"`
	Receives bool  `json:"receives"`
	Polled   bool  `json:"polled"`
	CPUs     Share `json:"cpus"`
	// GPU is the PCI address of the GPU that holds the buffers. Without one they are in host memory.
	GPU pcie.Address `json:"gpu,omitempty"`
	// ReleaseGPU has the worker let go of the GPU when the lane closes, so that another can have its turn.
	ReleaseGPU bool `json:"release_gpu,omitempty"`
	// Op is how the data moves, and is empty for writes. For reads, the lane that Receives runs the loop.
	Op probe.Op `json:"op,omitempty"`
	// ReceiverCPUs is for the loop that takes sends, which runs from connect to close.
	ReceiverCPUs Share `json:"receiver_cpus,omitzero"`
}

// Validate holds the request to its limits.
func (r OpenRequest) Validate() error {
	if !slices.Contains([]probe.Op{"", probe.OpWrite, probe.OpRead, probe.OpSend}, r.Op) {
		return fmt.Errorf("there is no operation %.20q", r.Op)
	}
	return cmp.Or(
		Within("port", r.Port, 1, rdma.MaxPorts), Within("pkey index", r.PKeyIndex, 0, 1<<16-1),
		Within("QPs", r.QPs, 1, MaxQPs), Within("depth", r.Depth, 1, MaxDepth), Within("QPs times depth", r.QPs*r.Depth, 1, MaxQueued),
		Within("inline size", r.Inline, 0, MaxInline), Within("size", r.MaxSize, 1, MaxSize), Within("slots", r.Slots, 1, r.QPs),
		Within("target buffer", r.TargetBytes(), 1, MaxTargetBytes),
		r.CPUs.validate(), r.ReceiverCPUs.validate(),
	)
}

// Bytes returns the size of the lane's buffers.
func (r OpenRequest) Bytes() (total int) {
	if r.Sends {
		total += r.SourceBytes()
	}
	if r.Receives {
		total += r.TargetBytes()
	}
	return total
}

// Endpoint is what a peer needs to write to a lane, or to read from it.
type Endpoint struct {
	QPs     []QPAddress `json:"qps"`
	Address uint64      `json:"address,omitempty"`
	Key     uint32      `json:"key,omitempty"`
	// Reads is how many each QP answers at a time.
	Reads int `json:"reads,omitempty"`
}

// QPAddress is a QP's number and first packet sequence number.
type QPAddress struct {
	Number uint32 `json:"number"`
	PSN    uint32 `json:"psn"`
}

// OpenReply describes a new lane.
type OpenReply struct {
	Endpoint
	Relaxed bool `json:"relaxed"`
	// MemoryNode is the NUMA node of the buffers, or -1 if that is unknown.
	MemoryNode int `json:"memory_node"`
	// Registration is DMABuf or PeerMemory for GPU memory, and empty for the host's.
	Registration string `json:"registration,omitempty"`
}

// ConnectRequest points a lane at its peer.
type ConnectRequest struct {
	Lane
	Peer Endpoint `json:"peer"`
	LID  uint16   `json:"lid,omitempty"`
	// GID is the peer's, and is absent within an InfiniBand subnet. GIDIndex is this end's.
	GID          netip.Addr `json:"gid,omitzero"`
	GIDIndex     int        `json:"gid_index"`
	TrafficClass int        `json:"traffic_class"`
	SL           int        `json:"sl"`
	MTU          int        `json:"mtu"`
	Timeout      int        `json:"timeout"`
	// FlowLabels are dealt out to the QPs in turn.
	FlowLabels []int `json:"flow_labels,omitempty"`
}

// Validate holds the request to its limits.
func (r ConnectRequest) Validate() error {
	for _, label := range r.FlowLabels {
		if err := Within("flow label", label, 0, 1<<20-1); err != nil {
			return err
		}
	}
	return cmp.Or(Within("GID index", r.GIDIndex, 0, 255), Within("traffic class", r.TrafficClass, 0, 255),
		Within("SL", r.SL, 0, 15), ValidMTU("MTU", r.MTU), Within("QP timeout", r.Timeout, 0, 31))
}

// ValidMTU returns an error unless mtu is one that RDMA has.
func ValidMTU(name string, mtu int) error {
	if mtu < 256 || mtu > 4096 || bits.OnesCount(uint(mtu)) != 1 {
		return fmt.Errorf("%s is %d, and must be 256, 512, 1024, 2048 or 4096", name, mtu)
	}
	return nil
}

// Run is what every timed request holds.
type Run struct {
	Size int `json:"size"`
	// It ends after Count writes on each QP or after Duration, whichever is first.
	Count      uint64        `json:"count"`
	Duration   time.Duration `json:"duration_ns"`
	StallLimit time.Duration `json:"patience_ns"`
	// Seed gives the payload's pattern. Zero leaves the buffer as it is.
	Seed uint64 `json:"seed,omitempty,string"`
}

// Validate holds the request to its limits.
func (r Run) Validate() error {
	return cmp.Or(Within("size", r.Size, 1, MaxSize), Within("count", r.Count, 1, MaxCount),
		Within("duration", r.Duration, 1, MaxDuration), Within("patience", r.StallLimit, MinStallLimit, MaxStallLimit))
}

// TuneRequest warms a lane up, and finds the settings that the caller left at zero.
type TuneRequest struct {
	Lane
	Size       int           `json:"size"`
	Fixed      pairrun.Loop  `json:"fixed"`
	PortGbps   float64       `json:"port_gbps"`
	StallLimit time.Duration `json:"patience_ns"`
}

// Validate holds the request to its limits.
func (r TuneRequest) Validate() error {
	return cmp.Or(Within("size", r.Size, 1, MaxSize), Within("patience", r.StallLimit, MinStallLimit, MaxStallLimit),
		Within("window", r.Fixed.Window, 0, MaxDepth), Within("post list", r.Fixed.PostList, 0, MaxPostList),
		Within("CQ moderation", r.Fixed.CQMod, 0, MaxDepth))
}

// TuneReply holds the settings to measure with.
type TuneReply struct {
	Loop pairrun.Loop `json:"loop"`
	// Pace is how long one write on every QP took at best.
	Pace time.Duration `json:"pace_ns"`
}

// WriteRequest runs the bandwidth loop.
type WriteRequest struct {
	Lane
	Run
	Loop pairrun.Loop `json:"loop"`
	// Pace is what tuning found, if anything. It lets the loop tell when it was starved of CPU.
	Pace time.Duration `json:"pace_ns,omitempty"`
	// Partial asks for what was done even if the loop then fails.
	Partial bool `json:"partial,omitempty"`
}

// Validate holds the request to its limits.
func (r WriteRequest) Validate() error {
	return cmp.Or(r.Run.Validate(), Within("threads", r.Loop.Threads, 1, MaxQPs), Within("post list", r.Loop.PostList, 1, MaxPostList))
}

// WriteReply is what the bandwidth loop did.
type WriteReply struct {
	pairrun.Transfer
	// Fault is what ended a Partial run, and Silent how long nothing had completed by then.
	Fault  *facts.Fault  `json:"fault,omitempty"`
	Silent time.Duration `json:"silent_ns,omitempty"`
}

// Validate keeps a reply from making a rate infinite.
func (r WriteReply) Validate() error {
	for _, flow := range r.Flows {
		if flow.Elapsed <= 0 || flow.Elapsed > r.Elapsed {
			return errors.New("a QP's time lies outside the run")
		}
	}
	for _, outage := range r.Outages {
		if min(outage.At, outage.Length) < 0 || max(outage.At, outage.Length) > runLimit {
			return errors.New("an outage lies outside the run")
		}
	}
	return cmp.Or(Within("the number of QPs", len(r.Flows), 1, MaxQPs), Within("the time starved", r.Starved, 0, r.Elapsed-1),
		Within("the silence", r.Silent, 0, runLimit))
}

// FillRequest puts a payload in a lane's source, for the peer to read.
type FillRequest struct {
	Lane
	Size int    `json:"size"`
	Seed uint64 `json:"seed,string"`
}

// CheckRequest holds a lane's target against what the peer's Write should have left there.
type CheckRequest struct {
	Lane
	Size  int    `json:"size"`
	Cells int    `json:"cells"`
	Seed  uint64 `json:"seed,string"`
}

// Validate holds the request to its limits.
func (r CheckRequest) Validate() error {
	return cmp.Or(Within("size", r.Size, 1, MaxSize), Within("cells", r.Cells, 1, Cells(r.Size)))
}

// PingPongRequest plays one end of the latency loop. The leader's Run says when it ends.
type PingPongRequest struct {
	Lane
	Run
	Leads bool `json:"leads"`
	// Stretch lets the leader go on for longer than Duration on a link too slow for enough samples.
	Stretch bool `json:"stretch,omitempty"`
	// PeerSeed is the pattern to expect. Zero skips the check.
	PeerSeed uint64 `json:"peer_seed,omitempty,string"`
}

// PingPongReply holds the leader's round trips, and each end's check of what it received.
type PingPongReply struct {
	Samples uint64         `json:"samples,omitempty"`
	Min     time.Duration  `json:"min_ns,omitempty"`
	P50     time.Duration  `json:"p50_ns,omitempty"`
	P99     time.Duration  `json:"p99_ns,omitempty"`
	P999    time.Duration  `json:"p999_ns,omitempty"`
	Max     time.Duration  `json:"max_ns,omitempty"`
	Damage  pairrun.Damage `json:"damage"`
	pairrun.Pinning
}

// CellStride is the distance between the places that small writes go to in turn: a cache line.
const CellStride = 64

// PingPongDepth is the depth of a lane that plays ping-pong.
const PingPongDepth = 16

// pageBytes aligns the slots. It is the protocol's, and the same whatever the size of either end's pages.
const pageBytes = 4096

// Layout is the shape of a lane's buffers, which both ends share.
//
// The target has Slots slots, and QP n writes to slot n mod Slots. Each slot's bytes come from its
// own offset in the source, so a write that lands in the wrong slot is caught.
type Layout struct {
	MaxSize int `json:"max_size"`
	Slots   int `json:"slots"`
}

// SlotBytes returns the distance between slots.
func (l Layout) SlotBytes() int { return (l.MaxSize + pageBytes - 1) / pageBytes * pageBytes }

// TargetBytes returns the size of the buffer that takes writes.
func (l Layout) TargetBytes() int { return l.Slots * l.SlotBytes() }

// SourceBytes returns the size of the buffer that writes are read from.
func (l Layout) SourceBytes() int { return l.SourceOffset(l.Slots-1) + l.SlotBytes() }

// SourceOffset returns where the bytes for a slot start in the source.
func (Layout) SourceOffset(slot int) int { return slot * CellStride }

// Cells returns how many places in its slot a write of that size may go to.
func Cells(size int) int {
	if size > CellStride {
		return 1
	}
	return pageBytes / CellStride
}
