package verbs

// #include "library.h"
import "C"

import (
	"net/netip"
	"unsafe"
)

// Port is the state of one port of a device.
type Port struct {
	// State is DOWN, INIT, ARMED or ACTIVE, and empty for any other.
	State    string
	Ethernet bool
	// RateGbps is 0 for a speed or width that is not known here.
	RateGbps float64
	// MTU is the active one, in bytes.
	MTU        int
	MaxMessage int
	LID        uint16
	// NeedsGRH is set on an InfiniBand port that must be addressed by GID, as some virtual functions are.
	NeedsGRH bool
	// GIDs and PKeys hold the slots that are in use.
	GIDs  []GID
	PKeys []PKey
}

// GID is one slot of a port's address table. An IPv4-mapped GID is held as its IPv4 address.
type GID struct {
	Index   int
	Address netip.Addr
	// RoCE is the version that the slot selects: 1 or 2. It is 0 on InfiniBand, and before rdma-core 32, which cannot tell.
	RoCE int
}

// PKey is one slot of a port's partition table.
type PKey struct {
	Index int
	Key   uint16
}

// Port queries a port. They are numbered from 1.
func (d *Device) Port(number int) (Port, error) {
	var attr C.struct_ibv_port_attr
	var speed C.uint32_t
	err := d.call("ibv_query_port").run(func() C.int { return C.fp_query_port(d.context, C.uint8_t(number), &attr, &speed) })
	if err != nil {
		return Port{}, err
	}
	states := map[C.enum_ibv_port_state]string{
		C.IBV_PORT_DOWN: "DOWN", C.IBV_PORT_INIT: "INIT", C.IBV_PORT_ARMED: "ARMED", C.IBV_PORT_ACTIVE: "ACTIVE",
	}
	return Port{
		State:      states[attr.state],
		Ethernet:   attr.link_layer == C.IBV_LINK_LAYER_ETHERNET,
		RateGbps:   rateGbps(int(speed), int(attr.active_width)),
		MTU:        128 << attr.active_mtu,
		MaxMessage: int(attr.max_msg_sz),
		LID:        uint16(attr.lid),
		NeedsGRH:   attr.flags&C.IBV_QPF_GRH_REQUIRED != 0,
		GIDs:       d.gids(number, int(attr.gid_tbl_len)),
		PKeys:      d.pkeys(number, int(attr.pkey_tbl_len)),
	}, nil
}

func rateGbps(speedCode, widthCode int) float64 {
	laneGbps := map[int]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100, 256: 200}
	lanes := map[int]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	return laneGbps[speedCode] * lanes[widthCode]
}

// gids reads every slot, since tables are sparse. An empty slot fails to read or has no interface ID.
func (d *Device) gids(port, slots int) []GID {
	var gids []GID
	for index := range min(slots, maxGIDSlots) {
		var raw [16]byte
		var kind C.int
		err := d.call("ibv_query_gid").run(func() C.int {
			return C.fp_query_gid(d.context, C.uint8_t(port), C.int(index), (*C.union_ibv_gid)(unsafe.Pointer(&raw)), &kind)
		})
		address := netip.AddrFrom16(raw)
		placeholder := [8]byte(raw[8:]) == [8]byte{} && (address.IsUnspecified() || address.IsLinkLocalUnicast())
		if err == nil && !placeholder {
			gids = append(gids, GID{Index: index, Address: address.Unmap(), RoCE: max(int(kind), 0)})
		}
	}
	return gids
}

// maxGIDSlots is how many slots a QP can name: its source GID index has 8 bits.
const maxGIDSlots = 256

func (d *Device) pkeys(port, slots int) []PKey {
	const membershipBit = 0x8000
	var pkeys []PKey
	for index := range slots {
		var key C.uint16_t
		err := d.call("ibv_query_pkey").run(func() C.int { return C.fp_query_pkey(d.context, C.uint8_t(port), C.int(index), &key) })
		if err == nil && key&^membershipBit != 0 {
			pkeys = append(pkeys, PKey{Index: index, Key: uint16(key)})
		}
	}
	return pkeys
}
