package rdma

import (
	"net/netip"
	"slices"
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
	// LinkLocal holds the addresses that no router passes, which Addresses leaves out.
	LinkLocal []netip.Prefix `json:"link_local,omitempty"`
	// Index is the kernel's number for the interface.
	Index    int      `json:"index,omitempty"`
	Master   string   `json:"master,omitempty"`    // its bond, bridge or VRF
	Lower    []string `json:"lower,omitempty"`     // a bond's members, or a VLAN's port
	BondMode string   `json:"bond_mode,omitempty"` // empty unless it is a bond
	VRF      bool     `json:"vrf,omitempty"`
	// CarrierLosses counts the times the link went down; nil if unknown.
	CarrierLosses *uint64 `json:"carrier_losses,omitempty"`
	// ARP holds the effective settings; nil if unknown.
	ARP *ARP `json:"arp,omitempty"`
	// Link is known only of a physical port beneath RoCE.
	Link Link `json:"link,omitzero"`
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
