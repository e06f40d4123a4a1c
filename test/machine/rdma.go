package machine

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing/fstest"
)

// Port states, as a NIC's State.
const (
	Active = iota
	NoCable
	NoSubnetManager
	SwitchedOff // its interface is administratively down
)

// The sizes of the tables. Real ones are larger, and as empty.
const (
	gidSlots  = 8
	pkeySlots = 4
)

// NIC is an RDMA device of one port, as mlx5 makes one for each PCI function.
type NIC struct {
	Name, PCI string
	// Soft makes it a Soft-RoCE device on the interface of the function at PCI.
	Soft       bool
	InfiniBand bool
	State      int
	Gbps       int
	// Lanes is the link's width; 0 means 4.
	Lanes    int
	Firmware string
	VPD      string
	// NoFile leaves the device out of /dev/infiniband.
	NoFile bool
	// NoRoCE gives an Ethernet port a GID table of no slots.
	NoRoCE bool
	// ExtraPorts repeats the port, as a device does for XDR's planes and in switchdev mode.
	ExtraPorts int

	Netdev string
	MTU    int
	// Address is such as "10.0.0.1/24". Gateway, if set, leads everywhere else.
	Address, Gateway string
	// GIDGap leaves that many slots empty before the address's GIDs, which are otherwise 2 and 3.
	GIDGap    int
	ARPIgnore int
	// BondMembers makes Netdev a bond, and says whether each member is up.
	BondMembers   []bool
	CarrierLosses int

	PKeys    []uint16
	Counters map[string]uint64
	// OwnCounters names the counters that the driver has beside the usual ones.
	OwnCounters []string
	// NetdevGbps is the interface's speed, if it shows one.
	NetdevGbps int
}

// AddRoCE gives the function at a PCI address an active Ethernet RDMA device.
func (n *Node) AddRoCE(name, pci string, gbps int, address string) *NIC {
	nic := &NIC{
		Name: name, PCI: pci, Gbps: gbps, Firmware: "28.39.1002", Address: address, MTU: 9000,
		Netdev: "eth" + strconv.Itoa(len(n.NICs)), Counters: map[string]uint64{},
	}
	n.NICs = append(n.NICs, nic)
	return nic
}

// AddInfiniBand gives the function at a PCI address an active InfiniBand device.
func (n *Node) AddInfiniBand(name, pci string, gbps int) *NIC {
	nic := n.AddRoCE(name, pci, gbps, "")
	nic.InfiniBand, nic.Netdev, nic.MTU, nic.PKeys = true, "ib"+strings.TrimPrefix(nic.Netdev, "eth"), 2044, []uint16{0xffff}
	return nic
}

// NIC returns the device of that name, and panics if there is none.
func (n *Node) NIC(name string) *NIC {
	return n.NICs[slices.IndexFunc(n.NICs, func(nic *NIC) bool { return nic.Name == name })]
}

// RemoveNIC takes away an RDMA device and its interface, and leaves its PCI function.
func (n *Node) RemoveNIC(name string) {
	n.NICs = slices.DeleteFunc(n.NICs, func(nic *NIC) bool { return nic.Name == name })
}

// Unplug takes a card off the PCI bus, with its RDMA device if it has one.
func (n *Node) Unplug(address string) {
	at := func(f *Function) bool { return f.Address == address }
	if parent := n.At(address).parent; parent != nil {
		parent.children = slices.DeleteFunc(parent.children, at)
	}
	n.functions = slices.DeleteFunc(n.functions, at)
	n.NICs = slices.DeleteFunc(n.NICs, func(nic *NIC) bool { return nic.PCI == address })
}

func (nic *NIC) render(m *Machine, index int) {
	function := m.At(nic.PCI)
	dir := function.Dir() + "/infiniband/" + nic.Name
	if nic.Soft {
		dir = "sys/devices/virtual/infiniband/" + nic.Name
		m.File(dir+"/parent", nic.Netdev+"\n")
	} else {
		m.Symlink(dir+"/device", function.Dir())
		m.File(dir+"/hca_type", fmt.Sprintf("MT%d\n", function.Device))
		m.File(dir+"/fw_ver", nic.Firmware+"\n")
		m.File(function.Dir()+"/vpd", nic.VPD)
	}
	m.Symlink("sys/class/infiniband/"+nic.Name, dir)
	serial := crc32.ChecksumIEEE([]byte(m.Name + nic.PCI))
	guid := fmt.Sprintf("a088:c203:%04x:%04x", serial>>16, serial&0xffff)
	m.File(dir+"/node_guid", guid+"\n")
	m.File(dir+"/node_type", "1: CA\n")

	verbs := "uverbs" + strconv.Itoa(index)
	m.File("sys/class/infiniband_verbs/"+verbs+"/ibdev", nic.Name+"\n")
	m.File("dev/infiniband/rdma_cm", "")
	if !nic.NoFile {
		m.File("dev/infiniband/"+verbs, "")
	}
	attribute := func(name, format string, args ...any) {
		for port := range 1 + nic.ExtraPorts {
			m.File(fmt.Sprintf("%s/ports/%d/%s", dir, port+1, name), fmt.Sprintf(format+"\n", args...))
		}
	}
	nic.renderPort(attribute, index)
	if nic.NoRoCE {
		for port := range 1 + nic.ExtraPorts {
			m.files[fmt.Sprintf("%s/ports/%d/gids", dir, port+1)] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
		}
	} else {
		nic.renderGIDs(attribute, "fe80:0000:0000:0000:"+guid)
	}
	nic.renderNetdev(m, function)
}

type attributeWriter func(name, format string, args ...any)

func (nic *NIC) renderPort(attribute attributeWriter, index int) {
	lanes := nic.Lanes
	if lanes == 0 {
		lanes = 4
	}
	speed := map[int]string{10: "QDR", 25: "EDR", 50: "HDR", 100: "NDR"}[nic.Gbps/lanes]
	state, physical, rate := "4: ACTIVE", "5: LinkUp", fmt.Sprintf("%d Gb/sec (%dX %s)", nic.Gbps, lanes, speed)
	switch nic.State {
	case NoCable, SwitchedOff:
		state, physical, rate = "1: DOWN", "3: Disabled", "40 Gb/sec (4X QDR)"
	case NoSubnetManager:
		state = "2: INIT"
	}
	attribute("state", "%s", state)
	attribute("phys_state", "%s", physical)
	attribute("rate", "%s", rate)
	attribute("link_layer", "Ethernet")
	if nic.InfiniBand {
		attribute("link_layer", "InfiniBand")
		attribute("lid", "%#x", index+1)
		attribute("sm_lid", "0x1")
		for slot, key := range append(slices.Clone(nic.PKeys), make([]uint16, pkeySlots)...)[:pkeySlots] {
			attribute("pkeys/"+strconv.Itoa(slot), "0x%04x", key)
		}
	}
	for _, name := range []string{"link_downed", "symbol_error", "port_rcv_errors", "port_xmit_wait", "port_rcv_packets", "port_xmit_data"} {
		attribute("counters/"+name, "%d", nic.Counters[name])
	}
	for _, name := range []string{"out_of_sequence", "packet_seq_err", "np_cnp_sent"} {
		attribute("hw_counters/"+name, "%d", nic.Counters[name])
	}
	for _, name := range nic.OwnCounters {
		attribute("hw_counters/"+name, "%d", nic.Counters[name])
	}
	attribute("hw_counters/lifespan", "12")
}

func (nic *NIC) renderGIDs(attribute attributeWriter, linkLocal string) {
	for slot := range gidSlots {
		attribute("gids/"+strconv.Itoa(slot), "0000:0000:0000:0000:0000:0000:0000:0000")
	}
	if nic.InfiniBand {
		attribute("gids/0", "%s", linkLocal)
		return
	}
	bothVersions := func(first int, gid string) {
		for i, version := range []string{"IB/RoCE v1", "RoCE v2"} {
			slot := strconv.Itoa(first + i)
			attribute("gids/"+slot, "%s", gid)
			attribute("gid_attrs/types/"+slot, "%s", version)
			attribute("gid_attrs/ndevs/"+slot, "%s", nic.Netdev)
		}
	}
	bothVersions(0, linkLocal)
	if nic.Address != "" {
		bothVersions(2+nic.GIDGap, netip.AddrFrom16(netip.MustParsePrefix(nic.Address).Addr().As16()).StringExpanded())
	}
}

func (nic *NIC) renderNetdev(m *Machine, function *Function) {
	netdev := func(dir, name string, up bool) {
		m.Symlink("sys/class/net/"+name, dir)
		m.File(dir+"/mtu", fmt.Sprintln(nic.MTU))
		m.File(dir+"/speed", fmt.Sprintln(cmp.Or(1000*nic.NetdevGbps, -1)))
		m.File(dir+"/operstate", map[bool]string{true: "up\n", false: "down\n"}[up])
		m.File(dir+"/flags", map[bool]string{true: "0x1002\n", false: "0x1003\n"}[nic.State == SwitchedOff])
		m.File(dir+"/carrier_down_count", fmt.Sprintln(nic.CarrierLosses))
		m.File("proc/sys/net/ipv4/conf/"+name+"/arp_ignore", fmt.Sprintln(nic.ARPIgnore))
	}
	if len(nic.BondMembers) == 0 {
		netdev(function.Dir()+"/net/"+nic.Netdev, nic.Netdev, nic.State == Active)
		return
	}
	bond := "sys/devices/virtual/net/" + nic.Netdev
	netdev(bond, nic.Netdev, nic.State == Active)
	m.File(bond+"/bonding/mode", "802.3ad 4\n")
	for i, up := range nic.BondMembers {
		name := fmt.Sprintf("%sp%d", nic.Netdev, i)
		dir := function.Dir() + "/net/" + name
		netdev(dir, name, up)
		m.Symlink(dir+"/master", bond)
		m.Symlink(bond+"/lower_"+name, dir)
	}
}

// routes returns the interface's lines of /proc/net/route.
func (nic *NIC) routes() string {
	prefix, err := netip.ParsePrefix(nic.Address)
	if err != nil || !prefix.Addr().Is4() {
		return ""
	}
	line := func(to netip.Prefix, gateway netip.Addr) string {
		var mask [4]byte
		binary.BigEndian.PutUint32(mask[:], ^uint32(0)<<(32-to.Bits()))
		hex := binary.LittleEndian.Uint32
		return fmt.Sprintf("%s\t%08X\t%08X\t0001\t0\t0\t0\t%08X\t0\t0\t0\n", nic.Netdev, hex(to.Addr().AsSlice()), hex(gateway.AsSlice()),
			hex(mask[:]))
	}
	lines := line(prefix.Masked(), netip.IPv4Unspecified())
	if nic.Gateway != "" {
		lines += line(netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.MustParseAddr(nic.Gateway))
	}
	return lines
}
