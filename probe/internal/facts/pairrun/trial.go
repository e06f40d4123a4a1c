package pairrun

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// Side is a port, and how a path addresses it.
type Side struct {
	Port
	GID       rdma.GID
	PKeyIndex int
}

// Subnet is that of the side's GID.
func (s Side) Subnet() netip.Prefix { return s.End.Node.Network.Prefix(s.GID).Masked() }

// DescribeGID returns such as "RoCE v2 10.0.0.1 (index 3)".
func DescribeGID(gid rdma.GID) string {
	return strings.TrimSpace(fmt.Sprintf("%s %v (index %d)", gid.Type, gid.Address, gid.Index))
}

// Path is all that it takes to connect two ports of one link layer.
type Path struct {
	Sides                 [2]Side
	MTU, SL, TrafficClass int
	// Global is set when packets carry a global route header.
	Global   bool
	Obstacle Obstacle
}

// Obstacle says why two ports cannot even be tried. With no kind, they can.
type Obstacle struct {
	Kind ObstacleKind
	// At is the end that lacks something, and Forced is set if only the index that was given was looked at.
	At     int
	Forced bool
}

// ObstacleKind is what two ports lack.
type ObstacleKind int

// The kinds of obstacle.
const (
	NoGID ObstacleKind = iota + 1
	GIDsDiffer
	NoPartition
)

// String returns such as "n1 mlx5_0:1 and n2 mlx5_3:1".
func (p *Path) String() string { return fmt.Sprintf("%v and %v", p.Sides[Local], p.Sides[Remote]) }

// PortNames returns each name once.
func (p *Path) PortNames() []string { return slices.Compact(lists.Map(p.Sides[:], Side.Name)) }

// Routed reports whether each end has a route to the other through the port under test.
func (p *Path) Routed() bool {
	from, to := p.Sides[Local], p.Sides[Remote]
	return from.End.Node.Network.Reaches(from.GID, to.GID.Address) && to.End.Node.Network.Reaches(to.GID, from.GID.Address)
}

// Loopback reports whether both sides are the one port.
func (p *Path) Loopback() bool {
	return len(p.PortNames()) == 1 && p.Sides[Local].End.SameNode(p.Sides[Remote].End)
}

// Trial is a path and everything that happened on it.
type Trial struct {
	Path
	// Reached is set once a small write has been confirmed each way, and Carries once a full packet has.
	Reached, Carries bool
	// IsRail is set on a path that is to be measured, and SharesPort if another rail has one of its ports.
	IsRail, SharesPort bool
	// ReachesOthers says which ports of a dead rail do work with some other port.
	ReachesOthers [2]bool
	// Finished is set when all that was asked for has been done or refused.
	Finished bool

	// Failure is the first thing that went wrong, other than with GPU memory.
	Failure, GPUFailure *Failure
	// LargestWrite is the most that still crossed where a full packet did not.
	LargestWrite int
	// Alternative is the same ports, addressed as we would have picked, if that worked where the given addressing did not.
	Alternative *Path

	// Usage is empty if nothing was to be loaded, or if that was forced.
	Usage [2]rdma.Usage
	// Before is after the reach test, and After follows the last test. Either may be empty.
	Before, After [2]PortState
	// Events are each device's asynchronous events since the reach test.
	Events [2][]string

	// GPUs are set when GPU memory is to be tested. GPUSkipped says why an end's GPU was left alone.
	GPUs                     [2]*pcie.Function
	GPUSkipped, Registration [2]string

	// Routes is nil unless many flows were tried, and Soak unless the link was soaked.
	Routes *Routes
	Soak   *Soak
	// Retried is set if the reach test failed and other QPs worked, and SweptForLoss if others were tried after a later test failed.
	Retried, SweptForLoss bool
	// Interrupted holds the runs that had outages, whether or not they are among the readings that were kept.
	Interrupted []Reading
	Readings    []*Reading
	Latencies   []probe.Latency
	Pinning     [2]Pinning
	MemoryNode  [2]*int
	// ShrunkSize and ShrunkDepth are set if writes were cut down to fit the memory that could be had.
	ShrunkSize, ShrunkDepth int
}

// Grade is a rail's own share of what the checks found. probe.Link describes the fields.
type Grade struct {
	Faults   []probe.LinkFault
	Unjudged string
	Slow     bool
}

// Step names the part of a test that failed.
type Step string

// The steps, in their order.
const (
	StepConnect    Step = "the set-up"
	StepSmallWrite Step = "the first small write"
	StepFullWrite  Step = "the first full-sized packet"
	StepCounters   Step = "the reading of its counters"
	StepBandwidth  Step = "the bandwidth test"
	StepLatency    Step = "the latency test"
	StepGPURead    Step = "the read of GPU memory"
	StepRoutes     Step = "the route sweep"
	StepSoak       Step = "the soak"
)

// Failure is a fault that the end At reported, or damage that it found.
type Failure struct {
	Step     Step
	At, Size int
	Fault    *facts.Fault
	Damage   *Damage
}

func (f *Failure) Error() string {
	if f.Fault != nil {
		return f.Fault.Message
	}
	return "the payload is damaged"
}

// Of reports whether there is a failure, and it is a fault of one of those kinds.
func (f *Failure) Of(kinds ...facts.FaultKind) bool {
	return f != nil && f.Fault != nil && slices.Contains(kinds, f.Fault.Kind)
}

// PathDied reports whether packets stopped getting through, as opposed to an end refusing something.
func (f *Failure) PathDied() bool {
	const retriesExhausted = 12
	return f.Of(facts.FaultStalled, facts.FaultNoRoute) || f != nil && f.Fault != nil && f.Fault.Status == retriesExhausted
}

// Unreachable reports whether nothing crossed, though neither end refused anything.
func (t *Trial) Unreachable() bool { return !t.Reached && (t.Failure == nil || t.Failure.PathDied()) }

// Busy reports whether a job seems to be using the port at that end.
func (t *Trial) Busy(at int) bool {
	const share = 0.05 // Less is the hum of storage and monitoring.
	usage := t.Usage[at]
	return len(usage.Holders) > 0 || usage.Gbps != nil && *usage.Gbps > share*t.Sides[at].RateGbps
}

// Growth returns how much the counters at that end grew during the tests.
func (t *Trial) Growth(at int) rdma.Counters {
	return t.After[at].Counters.Since(t.Before[at].Counters)
}

// Grew returns the most that a counter of those kinds grew at either end.
func (t *Trial) Grew(kinds rdma.CounterKind) uint64 {
	return max(t.Growth(Local).Largest(kinds), t.Growth(Remote).Largest(kinds))
}

// FewestErrors tells a fault from a stray event.
const FewestErrors = 3

// Lossy reports whether enough was lost to cost speed: RC sends everything after a lost packet again.
// What a bad route or a soak's outages lose has a finding of its own.
func (t *Trial) Lossy() bool {
	if t.Routes.Faulty() {
		return false
	}
	// The end of an outage causes some errors too. Steady loss seldom stops a link for more than two time-outs.
	const afterOutage, longOutage = 8, 2500 * time.Millisecond
	enough := LossMark(t.Packets())
	if t.Soak != nil {
		enough += t.Soak.ResentInOutages
	}
	for _, r := range t.Interrupted {
		enough += afterOutage * uint64(len(r.Flows)*len(lists.Filter(r.Outages, func(o Outage) bool { return o.Length > longOutage })))
	}
	return t.Grew(rdma.Resent) >= enough
}

// Packets returns how many carried the payload of the readings.
func (t *Trial) Packets() (packets uint64) {
	for _, r := range t.Readings {
		packets += r.Writes() * uint64((r.Size+t.MTU-1)/t.MTU)
	}
	return packets
}

// LossMark returns how many of so many packets must be sent again for that to count.
func LossMark(packets uint64) uint64 {
	const oneIn = 100_000
	return max(FewestErrors, packets/oneIn)
}

// Software reports whether either port is.
func (p *Path) Software() bool { return p.Sides[Local].Software() || p.Sides[Remote].Software() }

// DownEnd returns the end whose port went down during the tests, or -1.
func (t *Trial) DownEnd() int {
	return slices.IndexFunc([]int{Local, Remote}, func(at int) bool {
		return cmp.Or(t.After[at].State, rdma.StateActive) != rdma.StateActive ||
			t.Growth(at)["link_downed"] > 0 || slices.Contains(t.Events[at], "PORT_ERR")
	})
}
