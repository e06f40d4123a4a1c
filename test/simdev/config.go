package simdev

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"math/bits"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

// Mode says how much of a NIC's work the device does.
type Mode int

// The modes. All three check the calls that set a connection up.
const (
	// Strict moves every byte, completes late at times, and refuses what a NIC would.
	Strict Mode = iota
	// Paced completes at the port's rate, and copies only the latest write to each place.
	Paced
	// Instant completes at once and moves nothing.
	Instant
)

func (m Mode) String() string { return [...]string{"strict", "paced", "instant"}[m] }

// Config describes one simulated node. Processes with the same Node share its ports' rates.
type Config struct {
	Node    string
	Mode    Mode
	Devices []Device
	Faults  []Fault

	// Seed fixes which writes are late in strict mode.
	Seed uint64
	// Memlock limits the bytes that one process may register. If it is 0 the kernel's rule
	// applies: RLIMIT_MEMLOCK, unless the process has CAP_IPC_LOCK.
	Memlock uint64
	// CatchUp lets a QP make up for a gap in its traffic that is shorter than this, so that a
	// sender short of CPU still reads the port's rate. A deliberate pause is made up for too.
	CatchUp time.Duration
	// OldLibrary stands in for a libibverbs without ibv_reg_mr_iova2, ibv_reg_dmabuf_mr, the
	// extended GID queries and the extended port query. perftest does not run on it.
	OldLibrary bool
}

// Device is one RDMA device. Its ports are numbered from 1.
type Device struct {
	Name      string
	MaxInline int // bytes
	PartID    int // the PCI device ID, which tells models apart
	Ports     []Port
}

// Port is one port of a device. Zero values give an active 400 Gb/s port with an MTU of 4096.
type Port struct {
	LinkLayer LinkLayer
	State     PortState
	Gbps      float64 // a rate that lanes can make, such as 25, 100 or 400; payload moves at all of it
	MTU       int
	Segment   string // ports reach each other only within a segment
	LID       uint16
	PKeys     []uint16 // if empty, the default partition alone
	GIDs      []GID
}

// LinkLayer is a port's kind of network.
type LinkLayer int

// The link layers.
const (
	Ethernet LinkLayer = iota
	InfiniBand
)

// PortState is a port's logical state.
type PortState int

// The port states.
const (
	Active PortState = iota
	Down
	Initializing // the link is up, but no subnet manager has configured it
)

// GID is one filled slot of a port's GID table, which has 256 slots on Ethernet and 8 on InfiniBand.
type GID struct {
	Index int
	Type  GIDType
	Addr  netip.Addr
}

// GIDType has the values of enum ibv_gid_type.
type GIDType int

// The GID types.
const (
	GIDInfiniBand GIDType = iota
	RoCEv1
	RoCEv2
)

const defaultMaxInline = 256

// RoCEDevice returns a one-port device with the GID table that Linux would make: the link-local
// address at indices 0 (v1) and 1 (v2), then each given IPv4 or IPv6 address as v1 and v2.
func RoCEDevice(name string, addrs ...string) Device {
	all := []netip.Addr{linkLocal(hash(name, strings.Join(addrs, " ")))}
	for _, addr := range addrs {
		all = append(all, netip.MustParseAddr(addr))
	}
	var gids []GID
	for i, addr := range all {
		gids = append(gids, GID{2 * i, RoCEv1, addr}, GID{2*i + 1, RoCEv2, addr})
	}
	return Device{Name: name, MaxInline: defaultMaxInline, Ports: []Port{{GIDs: gids}}}
}

// InfiniBandDevice returns a one-port InfiniBand device.
func InfiniBandDevice(name string, lid uint16) Device {
	port := Port{LinkLayer: InfiniBand, LID: lid, GIDs: []GID{{0, GIDInfiniBand, linkLocal(hash(name, lid))}}}
	return Device{Name: name, MaxInline: defaultMaxInline, Ports: []Port{port}}
}

func linkLocal(id uint64) netip.Addr {
	addr := [16]byte{0xfe, 0x80}
	for i := range 8 {
		addr[8+i] = byte(id >> (8 * i))
	}
	return netip.AddrFrom16(addr)
}

// hash gives a stable identifier that is never 0.
func hash(parts ...any) uint64 {
	sum := fnv.New64a()
	_, _ = fmt.Fprintln(sum, parts...)
	return max(sum.Sum64(), 1)
}

// Names travel unquoted, in the configuration and in the event log.
var plainName = regexp.MustCompile(`^[\w.:-]{1,63}$`)

// encode writes the records that c/config.c reads.
func (c Config) encode() (string, error) {
	if !plainName.MatchString(c.Node) {
		return "", fmt.Errorf("node name %q does not match %s", c.Node, plainName)
	}
	records := []string{fmt.Sprintf("node %s %d %d %d %d", c.Node, c.Mode, c.Seed, c.Memlock, c.CatchUp.Nanoseconds())}
	for _, device := range c.Devices {
		if !plainName.MatchString(device.Name) {
			return "", fmt.Errorf("device name %q does not match %s", device.Name, plainName)
		}
		records = append(records, fmt.Sprintf("device %s %d %d %d", device.Name, hash(c.Node, device.Name),
			device.MaxInline, device.PartID))
		for i, port := range device.Ports {
			more, err := port.encode(hash(c.Node, device.Name, i))
			if err != nil {
				return "", fmt.Errorf("%s:%d: %w", device.Name, i+1, err)
			}
			records = append(records, more...)
		}
	}
	for _, fault := range c.Faults {
		record := fault.record()
		if err := record.check(c); err != nil {
			return "", fmt.Errorf("fault %T: %w", fault, err)
		}
		records = append(records, record.encode())
	}
	return strings.Join(records, ";"), nil
}

func (p Port) encode(id uint64) ([]string, error) {
	gbps, mtu := cmp.Or(p.Gbps, 400), cmp.Or(p.MTU, 4096)
	speed, width, err := lanes(gbps)
	if err != nil {
		return nil, err
	}
	if mtu < 256 || mtu > 4096 || mtu&(mtu-1) != 0 {
		return nil, errors.New("the MTU must be a power of two from 256 to 4096")
	}
	state := [...]int{Active: 4, Down: 1, Initializing: 2}[p.State]
	linkLayer := [...]int{InfiniBand: 1, Ethernet: 2}[p.LinkLayer]
	mtuCode := bits.Len(uint(mtu)) - 8
	records := []string{fmt.Sprintf("port %d %d %g %d %d %d %d %d %d",
		id, hash(p.Segment), gbps, speed, width, state, linkLayer, mtuCode, p.LID)}
	if len(p.PKeys) == 0 {
		p.PKeys = []uint16{0xffff}
	}
	for _, pkey := range p.PKeys {
		records = append(records, fmt.Sprintf("pkey %d", pkey))
	}
	for _, gid := range p.GIDs {
		records = append(records, fmt.Sprintf("gid %d %d %s", gid.Index, gid.Type, netip.AddrFrom16(gid.Addr.As16())))
	}
	return records, nil
}

// lanes finds the active_speed and active_width codes that make a rate.
func lanes(gbps float64) (speed, width int, err error) {
	type code struct {
		value int
		means float64
	}
	for _, count := range []code{{2, 4}, {1, 1}, {16, 2}, {4, 8}} {
		for _, lane := range []code{{1, 2.5}, {2, 5}, {4, 10}, {16, 14}, {32, 25}, {64, 50}, {128, 100}} {
			if count.means*lane.means == gbps {
				return lane.value, count.value, nil
			}
		}
	}
	return 0, 0, fmt.Errorf("no lanes make %g Gb/s; a SlowPort fault gives any rate", gbps)
}
