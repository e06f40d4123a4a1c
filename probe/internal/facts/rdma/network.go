package rdma

import (
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"math/bits"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

// MainTable is the routing table that applies when no policy rule picks another.
const MainTable = 254

// The prefix lengths assumed where a source has addresses only.
const (
	assumedBits4 = 24
	assumedBits6 = 64
)

// Network is the IP configuration of a node.
type Network struct {
	Netdevs []Netdev `json:"netdevs,omitempty"`
	Routes  []Route  `json:"routes,omitempty"`
	Rules   []Rule   `json:"rules,omitempty"`
	// PrefixesAssumed is set when some address came without its prefix, and /24 (/64) was assumed.
	PrefixesAssumed bool `json:"prefixes_assumed,omitempty"`
	// Complete is set when addresses, all routing tables and the policy rules came from the kernel.
	Complete bool `json:"complete,omitempty"`
}

// Netdev is one network interface.
type Netdev struct {
	Name      string         `json:"name"`
	OperState string         `json:"oper_state,omitempty"` // up, down, unknown ...
	AdminDown bool           `json:"admin_down,omitempty"`
	MTU       int            `json:"mtu,omitempty"`
	Addresses []netip.Prefix `json:"addresses,omitempty"` // with their host bits
	Master    string         `json:"master,omitempty"`    // its bond, bridge or VRF
	Lower     []string       `json:"lower,omitempty"`     // a bond's members, or a VLAN's port
	BondMode  string         `json:"bond_mode,omitempty"` // empty unless it is a bond
	VRF       bool           `json:"vrf,omitempty"`
	// CarrierLosses counts the times the link went down; nil if unknown.
	CarrierLosses *uint64 `json:"carrier_losses,omitempty"`
	// ARP holds the effective settings; nil if unknown.
	ARP *ARP `json:"arp,omitempty"`
}

// ARP holds the sysctls that decide which interface answers for an address.
type ARP struct {
	Ignore   int `json:"ignore"`
	Filter   int `json:"filter"`
	Announce int `json:"announce"`
}

// Route is one unicast route. A multipath route is held as one for each next hop.
type Route struct {
	To      netip.Prefix `json:"to"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	Netdev  string       `json:"netdev"`
	Table   int          `json:"table"`
}

// Rule is a policy rule that picks a routing table by source address or outgoing interface.
type Rule struct {
	From   netip.Prefix `json:"from,omitzero"`
	Netdev string       `json:"netdev,omitempty"`
	Table  int          `json:"table"`
}

// Netdev finds an interface by name, or returns nil.
func (n *Network) Netdev(name string) *Netdev {
	for i := range n.Netdevs {
		if n.Netdevs[i].Name == name {
			return &n.Netdevs[i]
		}
	}
	return nil
}

// Prefix returns a GID's address with the prefix length that its interface gives it.
func (n *Network) Prefix(gid GID) netip.Prefix {
	if netdev := n.Netdev(gid.Netdev); netdev != nil {
		for _, prefix := range netdev.Addresses {
			if prefix.Addr() == gid.Address {
				return prefix
			}
		}
	}
	if gid.Address.Is4() {
		return netip.PrefixFrom(gid.Address, assumedBits4)
	}
	return netip.PrefixFrom(gid.Address, assumedBits6)
}

// Reaches reports whether a route leads from a GID to an address through the GID's own interface,
// which is the only way RoCE will send.
func (n *Network) Reaches(from GID, to netip.Addr) bool {
	return n.Prefix(from).Contains(to) || slices.ContainsFunc(n.Routes, func(route Route) bool {
		return route.Netdev == from.Netdev && route.To.Contains(to)
	})
}

// ReadNetwork reads what files can tell: the interfaces, the addresses in the devices' GID tables,
// and the main IPv4 routing table. On a running machine, follow it with AskKernel.
func ReadNetwork(fsys fs.FS, devices []Device) Network {
	network := Network{Routes: readProcRoutes(fsys)}
	for _, name := range openDir(fsys, netClass).list(".") {
		if netdev, ok := readNetdev(fsys, name); ok {
			network.Netdevs = append(network.Netdevs, netdev)
		}
	}
	lengths := readProcPrefixLengths(fsys)
	for _, device := range devices {
		for _, port := range device.Ports {
			for _, gid := range port.GIDs {
				if port.IsEthernet() && !gid.Address.IsLinkLocalUnicast() {
					network.addAddress(gid, lengths)
				}
			}
		}
	}
	slices.SortFunc(network.Netdevs, func(a, b Netdev) int { return CompareNames(a.Name, b.Name) })
	return network
}

// addAddress gives a GID's interface its address, with the prefix of the on-link route that holds it.
func (n *Network) addAddress(gid GID, lengths map[netip.Addr]int) {
	length := lengths[gid.Address]
	for _, route := range n.Routes {
		onLink := route.Netdev == gid.Netdev && !route.Gateway.IsValid()
		if onLink && route.To.Contains(gid.Address) {
			length = max(length, route.To.Bits())
		}
	}
	prefix := netip.PrefixFrom(gid.Address, length)
	if length == 0 {
		prefix = n.Prefix(gid)
		n.PrefixesAssumed = true
	}
	if gid.Netdev == "" {
		return
	}
	if n.Netdev(gid.Netdev) == nil {
		n.Netdevs = append(n.Netdevs, Netdev{Name: gid.Netdev})
	}
	if netdev := n.Netdev(gid.Netdev); !slices.Contains(netdev.Addresses, prefix) {
		netdev.Addresses = append(netdev.Addresses, prefix)
	}
}

func readNetdev(fsys fs.FS, name string) (Netdev, bool) {
	dir := openDir(fsys, path.Join(netClass, name))
	mtu, err := strconv.Atoi(dir.optional("mtu"))
	if err != nil { // bonding_masters is a file among the interfaces
		return Netdev{}, false
	}
	const flagUp = 1
	flags := dir.optional("flags")
	netdev := Netdev{
		Name:      name,
		MTU:       mtu,
		OperState: dir.optional("operstate"),
		AdminDown: flags != "" && parseHex(flags)&flagUp == 0,
		Master:    dir.linkName("master"),
		Lower:     lowerNetdevs(dir),
		ARP:       readARP(fsys, name),
	}
	netdev.BondMode, _, _ = strings.Cut(dir.optional("bonding/mode"), " ")
	if losses, err := strconv.ParseUint(dir.optional("carrier_down_count"), 10, 64); err == nil {
		netdev.CarrierLosses = &losses
	}
	return netdev, true
}

// readARP takes the larger of the interface's setting and the one for all, as the kernel does.
func readARP(fsys fs.FS, netdev string) *ARP {
	dir := openDir(fsys, "proc/sys/net/ipv4/conf")
	if dir.optional(netdev+"/arp_ignore") == "" {
		return nil
	}
	setting := func(name string) int {
		largest := 0
		for _, scope := range []string{"all", netdev} {
			if n, err := strconv.Atoi(dir.optional(scope + "/" + name)); err == nil {
				largest = max(largest, n)
			}
		}
		return largest
	}
	return &ARP{Ignore: setting("arp_ignore"), Filter: setting("arp_filter"), Announce: setting("arp_announce")}
}

// readProcRoutes parses /proc/net/route, whose addresses are hex in little-endian order.
func readProcRoutes(fsys fs.FS) []Route {
	const netdevField, toField, gatewayField, maskField = 0, 1, 2, 7
	address := func(field string) netip.Addr {
		var raw [4]byte
		binary.LittleEndian.PutUint32(raw[:], parseHex(field))
		return netip.AddrFrom4(raw)
	}
	var routes []Route
	for line := range strings.Lines(openDir(fsys, "proc/net").optional("route")) {
		fields := strings.Fields(line)
		if len(fields) <= maskField || fields[netdevField] == "Iface" || len(routes) == MaxNetworkEntries {
			continue
		}
		to := netip.PrefixFrom(address(fields[toField]), bits.OnesCount32(parseHex(fields[maskField])))
		route := Route{To: to, Netdev: fields[netdevField], Table: MainTable}
		if gateway := address(fields[gatewayField]); !gateway.IsUnspecified() {
			route.Gateway = gateway
		}
		routes = append(routes, route)
	}
	return routes
}

// readProcPrefixLengths parses /proc/net/if_inet6: address, interface index, prefix length ...
func readProcPrefixLengths(fsys fs.FS) map[netip.Addr]int {
	lengths := map[netip.Addr]int{}
	for line := range strings.Lines(openDir(fsys, "proc/net").optional("if_inet6")) {
		fields := strings.Fields(line)
		if len(fields) < 3 {
			continue
		}
		raw, err := hex.DecodeString(fields[0])
		address, ok := netip.AddrFromSlice(raw)
		if length := int(parseHex(fields[2])); err == nil && ok && length <= address.BitLen() {
			lengths[address] = length
		}
	}
	return lengths
}

// RoCEMTU returns the largest RDMA MTU that fits an interface's MTU, or 0 if none does.
func RoCEMTU(netdevMTU int) int {
	// The kernel leaves room for GRH, UDP, BTH, XRC and atomic headers, and the ICRC.
	const headers = 40 + 8 + 12 + 4 + 28 + 4
	for mtu := 4096; mtu >= 256; mtu /= 2 {
		if mtu+headers <= netdevMTU {
			return mtu
		}
	}
	return 0
}
