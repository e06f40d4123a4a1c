package rdma

import (
	"net/netip"
	"slices"
)

// Port states and link layers, as sysfs spells them.
const (
	StateActive = "ACTIVE"
	StateInit   = "INIT"
	StateDown   = "DOWN"

	InfiniBand = "InfiniBand"
	Ethernet   = "Ethernet"
)

// GIDType is the wire format that a GID selects.
type GIDType string

// The GID types. A kernel or capture without gid_attrs leaves the type of a RoCE GID empty.
const (
	GIDInfiniBand GIDType = "IB"
	GIDRoCEv1     GIDType = "RoCE v1"
	GIDRoCEv2     GIDType = "RoCE v2"
)

// Port is one port of a device.
type Port struct {
	Number    int    `json:"number"`
	State     string `json:"state,omitempty"`      // ACTIVE, ARMED, INIT or DOWN; empty if unknown
	PhysState string `json:"phys_state,omitempty"` // LinkUp, Polling, Disabled ...
	LinkLayer string `json:"link_layer,omitempty"`
	// RateGbps is a placeholder while the link is down.
	RateGbps float64 `json:"rate_gbps,omitempty"`
	Lanes    int     `json:"lanes,omitempty"`
	Speed    string  `json:"speed,omitempty"` // EDR, HDR, NDR ...
	LID      uint32  `json:"lid,omitempty"`
	SMLID    uint32  `json:"sm_lid,omitempty"`
	Netdev   string  `json:"netdev,omitempty"`
	// NoRoCE marks an Ethernet port whose driver has RoCE turned off.
	NoRoCE bool `json:"no_roce,omitempty"`
	// GIDs and PKeys hold the slots in use. GIDSlots and PKeySlots are the tables' sizes, and are
	// zero when the source lacks the table.
	GIDs      []GID    `json:"gids,omitempty"`
	GIDSlots  int      `json:"gid_slots,omitempty"`
	PKeys     []PKey   `json:"pkeys,omitempty"`
	PKeySlots int      `json:"pkey_slots,omitempty"`
	Counters  Counters `json:"counters,omitempty"`
}

// GID is one slot of a port's GID table.
type GID struct {
	Index   int        `json:"index"`
	Address netip.Addr `json:"address"` // an IPv4-mapped GID is held as its IPv4 address
	Type    GIDType    `json:"type,omitempty"`
	Netdev  string     `json:"netdev,omitempty"`
}

// PKey is one slot of a port's partition table.
type PKey struct {
	Index int    `json:"index"`
	Key   uint16 `json:"key"`
}

const fullMemberBit = 0x8000

// FullMember reports whether the key can talk to every member. Two limited members cannot talk.
func (k PKey) FullMember() bool { return k.Key&fullMemberBit != 0 }

// Partition is the key without its membership bit.
func (k PKey) Partition() uint16 { return k.Key &^ fullMemberBit }

// Routable reports whether packets from this GID can cross an IP router.
func (g GID) Routable() bool { return g.Type == GIDRoCEv2 && !g.Address.IsLinkLocalUnicast() }

// Active reports whether the port can carry traffic.
func (p Port) Active() bool { return p.State == StateActive || p.State == "ACTIVE_DEFER" }

// MayBeActive also holds for a port whose state the source leaves out, as show_gids does.
func (p Port) MayBeActive() bool { return p.Active() || p.State == "" }

// LinkUp reports whether the physical link has trained, so that the rate is real.
func (p Port) LinkUp() bool { return p.Active() || p.PhysState == "LinkUp" }

// IsInfiniBand reports whether the link layer is InfiniBand.
func (p Port) IsInfiniBand() bool { return p.LinkLayer == InfiniBand }

// IsEthernet reports whether the link layer is Ethernet.
func (p Port) IsEthernet() bool { return p.LinkLayer == Ethernet }

// Addressed reports whether one of an Ethernet port's GIDs comes from an IP address that is not link-local.
func (p Port) Addressed() bool {
	return p.IsEthernet() && slices.ContainsFunc(p.GIDs, func(gid GID) bool { return !gid.Address.IsLinkLocalUnicast() })
}

// BestGID returns the GID a job should use: on InfiniBand the first, and on Ethernet a routable
// IPv4 one, else a routable IPv6 one, else the first of the newest RoCE version.
func (p Port) BestGID() (GID, bool) {
	var best GID
	bestRank := -1
	for _, gid := range p.GIDs {
		rank := 0
		switch {
		case gid.Routable() && gid.Address.Is4():
			rank = 4
		case gid.Routable():
			rank = 3
		case p.IsEthernet() && !gid.Address.IsLinkLocalUnicast():
			rank = 2
		case gid.Type == GIDRoCEv2:
			rank = 1
		}
		if rank > bestRank {
			best, bestRank = gid, rank
		}
	}
	return best, bestRank >= 0
}

// Usage is the evidence that a job is using a port.
type Usage struct {
	Holders []Holder `json:"holders,omitempty"`
	// Gbps is the port's traffic in its busier direction; nil if it counts no bytes.
	Gbps *float64 `json:"gbps,omitempty"`
	// Unlisted says why the holders could not be listed.
	Unlisted string `json:"unlisted,omitempty"`
}

// Holder is a process with connected QPs on a port, or with none that are listed and the device open. PID is 0 for one in
// another pid namespace.
type Holder struct {
	PID     int    `json:"pid"`
	Command string `json:"command,omitempty"`
	QPs     int    `json:"qps"`
}

// Counters holds a port's counters and hw_counters by file name. A counter that the driver lacks,
// or that could not be read, is absent rather than zero.
type Counters map[string]uint64

// Since returns how much each counter has grown, leaving out those that have not. A counter that
// went down was reset or has wrapped, so its whole present value is growth.
func (c Counters) Since(earlier Counters) Counters {
	growth := Counters{}
	for name, now := range c {
		before, known := earlier[name]
		switch {
		case !known || now == before || now == 0:
		case now > before:
			growth[name] = now - before
		default:
			growth[name] = now
		}
	}
	return growth
}
