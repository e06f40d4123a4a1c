package rdma

import (
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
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

// ReadPort reads one port's state, rate and tables, without its counters.
func ReadPort(fsys fs.FS, device string, number int) (Port, error) {
	dir := openPort(fsys, device, number)
	if _, err := fs.Stat(fsys, dir.path); err != nil {
		return Port{}, fmt.Errorf("read port %s: %w", PortName(device, number), err)
	}
	port := readPort(dir, number)
	return port, *dir.first
}

func openPort(fsys fs.FS, device string, number int) directory {
	return openDir(fsys, path.Join(deviceClass, device, "ports", strconv.Itoa(number)))
}

func readPort(dir directory, number int) Port {
	port := Port{
		Number:    number,
		State:     stateName(dir.text("state")),
		PhysState: stateName(dir.text("phys_state")),
		LinkLayer: dir.text("link_layer"),
	}
	// Some drivers refuse to give the rate of a port that is down.
	port.RateGbps, port.Lanes, port.Speed = parseRate(dir.optional("rate"))
	if !port.IsEthernet() {
		port.LID = parseHex(dir.optional("lid"))
		port.SMLID = parseHex(dir.optional("sm_lid"))
		port.PKeys, port.PKeySlots = readPKeys(dir)
	}
	port.GIDs, port.GIDSlots = readGIDs(dir, port.IsEthernet())
	if len(port.GIDs) > 0 {
		port.Netdev = port.GIDs[0].Netdev
	}
	port.NoRoCE = port.GIDSlots == 0 && lacksRoCE(dir)
	return port
}

// lacksRoCE looks for an Ethernet port with a GID table of no slots. A capture that left the table
// out has no folder for it.
func lacksRoCE(dir directory) bool {
	slots, err := fs.ReadDir(dir.fsys, path.Join(dir.path, "gids"))
	return err == nil && len(slots) == 0 && dir.optional("link_layer") == Ethernet
}

// stateName turns "4: ACTIVE" into "ACTIVE".
func stateName(text string) string {
	_, name, _ := strings.Cut(text, ": ")
	return name
}

// maxRateGbps is far above any port, and keeps sums of rates finite.
const maxRateGbps = 1e6

// parseRate reads "400 Gb/sec (4X NDR)". Old kernels leave the speed out for SDR.
func parseRate(text string) (gbps float64, lanes int, speed string) {
	number, rest, ok := strings.Cut(text, " Gb/sec")
	gbps, err := strconv.ParseFloat(number, 64)
	if plausible := gbps >= 0 && gbps <= maxRateGbps; !ok || err != nil || !plausible {
		return 0, 0, ""
	}
	width, speed, _ := strings.Cut(strings.Trim(rest, " ()"), "X")
	if lanes, err = strconv.Atoi(width); err != nil {
		return gbps, 0, ""
	}
	return gbps, lanes, strings.TrimSpace(speed)
}

func parseHex(text string) uint32 {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 32)
	if err != nil {
		return 0
	}
	return uint32(n)
}

func readPKeys(dir directory) (keys []PKey, slots int) {
	indices := dir.numbered("pkeys")
	for _, index := range indices {
		text := dir.optional("pkeys/" + strconv.Itoa(index))
		if text != "" {
			slots++
		}
		if key := (PKey{Index: index, Key: uint16(parseHex(text) & 0xffff)}); key.Partition() != 0 {
			keys = append(keys, key)
		}
	}
	return keys, slots
}

// maxGIDGap is the longest run of empty slots that is read past. Tables are sparse once addresses
// have been removed, but the kernel fills the lowest free slot, and some tables have 1,024.
const maxGIDGap = 256

func readGIDs(dir directory, ethernet bool) (gids []GID, slots int) {
	indices, lastUsed := dir.numbered("gids"), 0
	for i, index := range indices {
		if i-lastUsed > maxGIDGap {
			break
		}
		slot := strconv.Itoa(index)
		address, err := netip.ParseAddr(dir.optional("gids/" + slot))
		if err != nil {
			continue
		}
		if slots = len(indices); unusedGID(address) {
			continue
		}
		lastUsed = i
		gid := GID{Index: index, Address: address.WithZone("").Unmap(), Type: GIDInfiniBand}
		if ethernet {
			gid.Type = roceType(dir.optional("gid_attrs/types/" + slot))
			gid.Netdev = dir.optional("gid_attrs/ndevs/" + slot)
		}
		gids = append(gids, gid)
	}
	return gids, slots
}

// unusedGID knows both forms of an empty slot: all zeros, and the default prefix with no GUID.
func unusedGID(address netip.Addr) bool {
	return address.IsUnspecified() || address == netip.AddrFrom16([16]byte{0xfe, 0x80})
}

func roceType(text string) GIDType {
	switch text {
	case "RoCE v2":
		return GIDRoCEv2
	case "IB/RoCE v1":
		return GIDRoCEv1
	}
	return ""
}
