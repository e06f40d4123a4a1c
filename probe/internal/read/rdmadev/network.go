package rdmadev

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

	"fabricprobe/probe/internal/facts/rdma"
)

// ReadNetwork reads what files can tell: the interfaces, the addresses in the devices' GID tables,
// and the main IPv4 routing table. On a running machine, follow it with AskKernel.
func ReadNetwork(fsys fs.FS, devices []rdma.Device) rdma.Network {
	network := rdma.Network{Routes: readProcRoutes(fsys)}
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
					addAddress(&network, gid, lengths)
				}
			}
		}
	}
	slices.SortFunc(network.Netdevs, func(a, b rdma.Netdev) int { return rdma.CompareNames(a.Name, b.Name) })
	return network
}

// addAddress gives a GID's interface its address, with the prefix of the on-link route that holds it.
func addAddress(n *rdma.Network, gid rdma.GID, lengths map[netip.Addr]int) {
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
		n.Netdevs = append(n.Netdevs, rdma.Netdev{Name: gid.Netdev})
	}
	if netdev := n.Netdev(gid.Netdev); !slices.Contains(netdev.Addresses, prefix) {
		netdev.Addresses = append(netdev.Addresses, prefix)
	}
}

func readNetdev(fsys fs.FS, name string) (rdma.Netdev, bool) {
	dir := openDir(fsys, path.Join(netClass, name))
	mtu, err := strconv.Atoi(dir.optional("mtu"))
	if err != nil { // bonding_masters is a file among the interfaces
		return rdma.Netdev{}, false
	}
	const flagUp = 1
	flags := dir.optional("flags")
	netdev := rdma.Netdev{
		Name:      name,
		MTU:       mtu,
		OperState: dir.optional("operstate"),
		AdminDown: flags != "" && parseHex(flags)&flagUp == 0,
		Master:    dir.linkName("master"),
		Lower:     lowerNetdevs(dir),
		ARP:       readARP(fsys, name),
	}
	if trust := rdma.Trust(dir.optional("qos/trust")); trust == rdma.TrustDSCP || trust == rdma.TrustPCP { // MLNX_OFED has this file
		netdev.Link.QoS.Trust = trust
	}
	netdev.BondMode, _, _ = strings.Cut(dir.optional("bonding/mode"), " ")
	if losses, err := strconv.ParseUint(dir.optional("carrier_down_count"), 10, 64); err == nil {
		netdev.CarrierLosses = &losses
	}
	return netdev, true
}

// readARP takes the larger of the interface's setting and the one for all, as the kernel does.
func readARP(fsys fs.FS, netdev string) *rdma.ARP {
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
	return &rdma.ARP{Ignore: setting("arp_ignore"), Filter: setting("arp_filter"), Announce: setting("arp_announce")}
}

// readProcRoutes parses /proc/net/route, whose addresses are hex in little-endian order.
func readProcRoutes(fsys fs.FS) []rdma.Route {
	const netdevField, toField, gatewayField, maskField = 0, 1, 2, 7
	address := func(field string) netip.Addr {
		var raw [4]byte
		binary.LittleEndian.PutUint32(raw[:], parseHex(field))
		return netip.AddrFrom4(raw)
	}
	var routes []rdma.Route
	for line := range strings.Lines(openDir(fsys, "proc/net").optional("route")) {
		fields := strings.Fields(line)
		if len(fields) <= maskField || fields[netdevField] == "Iface" || len(routes) == rdma.MaxNetworkEntries {
			continue
		}
		to := netip.PrefixFrom(address(fields[toField]), bits.OnesCount32(parseHex(fields[maskField])))
		route := rdma.Route{To: to, Netdev: fields[netdevField], Table: rdma.MainTable}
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
