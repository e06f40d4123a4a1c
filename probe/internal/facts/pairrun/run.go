// Package pairrun is the record of a pair test: what was tried, and what was measured.
package pairrun

import (
	"cmp"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The two ends of a test, as indices.
const (
	Local = iota
	Remote
)

// Run is one pair test.
type Run struct {
	Plan
	Ends [2]*End
	// Self is set when both ends are one node.
	Self   bool
	Trials []*Trial
	// Matched is set once the reach test is over and the rails are known.
	Matched bool
	// SparedBusy is set if a busy port was not tried against the other rails.
	SparedBusy bool
	// These are set if the far end lacks the route sweep, and reads.
	TooOldToSweep, TooOldToRead bool
	// Stop is nil for a run that got to its end.
	Stop *Stop
}

// Plan is what was asked for. pair.Options describes the fields.
type Plan struct {
	Addressing
	Devices                                         [2][]string
	Fabric                                          []string
	Port, Size                                      int
	QPs, TxDepth, PostList, CQMod                   int
	QPTimeout                                       *int
	Direction                                       probe.Direction
	Iterations                                      uint64
	Duration                                        time.Duration
	Memory                                          probe.Memory
	GPU                                             string
	MinGbps                                         float64
	Bandwidth, Latency, AllSizes, SkipVerify, Force bool
	Op                                              probe.Op
	// Sweep is the short route sweep, and Paths the long one.
	Sweep, Paths, LoadedLatency, Quick bool
	Soak                               time.Duration
	// Baseline is nil unless an earlier report was given.
	Baseline *Baseline
	// UCXOverTCP is set if the caller keeps UCX from RDMA, so that a list of ports would leave it nothing.
	UCXOverTCP bool
}

// Addressing is what a user or a job may set about a path. Nil and zero are left to be picked.
type Addressing struct {
	GIDIndex, PKeyIndex [2]*int
	SL, TrafficClass    *int
	MTU                 int
}

// Stop says why a run ended early: a signal, the deadline, or a peer that was lost, by hanging up or by falling silent.
type Stop struct {
	Cause                string
	PeerLost, PeerSilent bool
	// Step is what was being done, and Rail the one that was last put under load, if any.
	Step string
	Rail *Trial
}

// End is one node of a test, and what it said of itself.
type End struct {
	facts.VerbsInventory
	Node *facts.Node
	Tree *pcie.Tree
	// Job is nil unless the test took a job's settings.
	Job *Job
	// Chosen names the ports to test, and Named is set if a flag chose them for this end alone.
	Chosen []string
	Named  bool
	// Ports are those of them that can be tested, by PCI address as NCCL orders them.
	Ports []Port
	// Unsupported says of each other one that is active why it cannot be.
	Unsupported map[string]string
}

// Job is how NCCL would connect from one end.
type Job struct {
	// Ports are those that it would take. GIDIndex has the GID that it would use on each of the node's.
	Ports                                      []string
	GIDIndex                                   map[string]int
	TrafficClass, SL, PKeyIndex, QPs, CrossNIC int
	NCCLMinor                                  int
}

// Port is an active port that libibverbs can open.
type Port struct {
	*facts.VerbsPort
	End    *End
	Device *facts.VerbsDevice
}

// Name returns such as "mlx5_0:1".
func (p Port) Name() string { return rdma.PortName(p.Device.Name, p.Number) }

func (p Port) String() string { return p.End.Host + " " + p.Name() }

// Function returns nil if the port's place in the PCIe tree is unknown.
func (p Port) Function() *pcie.Function { return p.End.Tree.Function(pcie.Address(p.Device.PCI)) }

// Software reports whether the CPU does the NIC's work, so that the port's rate means nothing.
func (p Port) Software() bool { return p.Device.Parent != "" }

// MayRelax reports whether the port's driver acts on a request for relaxed ordering. The others drop it in silence.
func (p Port) MayRelax() bool {
	device, _ := lists.Find(p.End.Node.RDMA, func(d rdma.Device) bool { return d.Name == p.Device.Name })
	device.Name = p.Device.Name
	return !p.Software() && device.IsMLX5()
}

// BondedLinks returns how many links carry the port's traffic. Where each member of a bond keeps a port of its own, that is one.
func (p Port) BondedLinks() int {
	node := p.End.Node
	bond := node.Network.Netdev(p.Netdev)
	if bond != nil && bond.BondMode == "" && len(bond.Lower) == 1 { // a VLAN
		bond = node.Network.Netdev(bond.Lower[0])
	}
	sharing := lists.Filter(node.Ports(p.End.Tree), func(other facts.Port) bool { return other.Netdev == p.Netdev })
	if bond == nil || bond.BondMode == "" || bond.BondMode == "active-backup" || len(sharing) > 1 {
		return 1
	}
	return max(1, len(lists.Filter(bond.Lower, func(name string) bool {
		member := node.Network.Netdev(name)
		return member != nil && member.OperState == "up"
	})))
}

// Position is the port's place among those of its end.
func (p Port) Position() int { return slices.Index(p.End.Ports, p) }

// SameNode reports whether two ends have the same NICs, as when a caller dials its own node.
func (e *End) SameNode(other *End) bool {
	samePort := func(a, b facts.VerbsPort) bool { return a.LID == b.LID && slices.Equal(a.GIDs, b.GIDs) }
	return e.Kernel == other.Kernel && slices.EqualFunc(e.Devices, other.Devices, func(a, b facts.VerbsDevice) bool {
		return a.Name == b.Name && slices.EqualFunc(a.Ports, b.Ports, samePort)
	})
}

// Memories returns the kinds that were to be tested.
func (p *Plan) Memories() []probe.Memory {
	if p.Memory != "" {
		return []probe.Memory{p.Memory}
	}
	return []probe.Memory{probe.HostMemory, probe.GPUMemory}
}

// Nodes returns the ends that are different nodes.
func (r *Run) Nodes() []*End {
	if r.Self {
		return r.Ends[:1]
	}
	return r.Ends[:]
}

// Wanted reports whether each port of that end is to be tested. If only the other end's were named, they are just on offer.
func (r *Run) Wanted(at int) bool { return r.Ends[at].Named || !r.Ends[1-at].Named }

// WholeFabric reports whether two different nodes are tested on all their fabric ports.
func (r *Run) WholeFabric() bool { return !r.Self && !r.Ends[Local].Named && !r.Ends[Remote].Named }

// Rails returns the trials whose ports were matched with each other, those that share a port last.
func (r *Run) Rails() []*Trial {
	own := lists.Filter(r.Trials, func(t *Trial) bool { return t.IsRail && !t.SharesPort })
	return append(own, lists.Filter(r.Trials, func(t *Trial) bool { return t.IsRail && t.SharesPort })...)
}

// JudgedFabric narrows an end's fabric to what the user asked about, so that other ports raise nothing.
func (r *Run) JudgedFabric(at int) facts.Fabric {
	if !r.Ends[Local].Named && !r.Ends[Remote].Named {
		return r.Ends[at].Node.FabricOrDefault(r.Fabric)
	}
	var names []string
	for end, e := range r.Ends {
		if end == at || r.Self {
			if e.Named {
				names = append(names, e.Chosen...)
			}
			names = append(names, lists.Map(r.Rails(), func(t *Trial) string { return t.Sides[end].Name() })...)
		}
	}
	return r.Ends[at].Node.FabricOrDefault(names)
}

// PortKey identifies a port among both ends'.
type PortKey struct {
	at   int
	name string
}

// Keys returns those of a trial's two ports. Between a node's own ports, each has the same key on both sides.
func (r *Run) Keys(t *Trial) [2]PortKey {
	keys := [2]PortKey{{Local, t.Sides[Local].Name()}, {Remote, t.Sides[Remote].Name()}}
	if r.Self {
		keys[Remote].at = Local
	}
	return keys
}

// Crossings sorts the failed paths between the ports of two sound rails. Isolated ones join rails
// that were built apart, and broken ones should have worked.
func (r *Run) Crossings() (isolated, broken []*Trial) {
	sound, joined := map[PortKey]bool{}, map[PortKey]PortKey{}
	network := func(port PortKey) PortKey {
		for next, ok := joined[port]; ok; next, ok = joined[port] {
			port = next
		}
		return port
	}
	for _, t := range r.Trials {
		ports := r.Keys(t)
		if t.IsRail && t.Carries {
			sound[ports[Local]], sound[ports[Remote]] = true, true
		}
		if from, to := network(ports[Local]), network(ports[Remote]); t.Reached && from != to {
			joined[from] = to
		}
	}
	for _, t := range r.Trials {
		switch ports := r.Keys(t); {
		case t.IsRail || t.Carries || !sound[ports[Local]] || !sound[ports[Remote]]:
		case t.Unreachable() && (network(ports[Local]) != network(ports[Remote]) || !t.Routed()):
			isolated = append(isolated, t)
		default:
			broken = append(broken, t)
		}
	}
	return isolated, broken
}

// RailsShareSubnets reports whether the two ports of each working rail are in one subnet.
func (r *Run) RailsShareSubnets() bool {
	return !slices.ContainsFunc(r.Rails(), func(t *Trial) bool { return t.Reached && t.Sides[Local].Subnet() != t.Sides[Remote].Subnet() })
}

// Fastest returns the rails that a job should use. It must not mix link layers, and a slow rail would hold the others back.
func Fastest(rails []*Trial) []*Trial {
	best := slices.MaxFunc(rails, func(a, b *Trial) int { return cmp.Compare(a.Sides[Local].RateGbps, b.Sides[Local].RateGbps) })
	return lists.Filter(rails, func(t *Trial) bool {
		return t.Sides[Local].LinkLayer == best.Sides[Local].LinkLayer && t.Sides[Local].RateGbps == best.Sides[Local].RateGbps
	})
}

// InOrder reports whether the nth local port, by PCI address, is on a rail with the nth remote one.
func InOrder(rails []*Trial) bool {
	return slices.IsSortedFunc(rails, func(a, b *Trial) int { return a.Sides[Remote].Position() - b.Sides[Remote].Position() })
}

// KnownOutOfOrder is the opposite of InOrder, where every port's PCI address is known.
func KnownOutOfOrder(rails []*Trial) bool {
	unplaced := func(t *Trial) bool { return t.Sides[Local].Device.PCI == "" || t.Sides[Remote].Device.PCI == "" }
	return !InOrder(rails) && !slices.ContainsFunc(rails, unplaced)
}
