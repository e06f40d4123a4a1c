package jobenv

import (
	"cmp"
	"net/netip"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/rdma"
)

// Loopback is the interface that every node has, whether or not its source shows it.
const Loopback = "lo"

// SocketList returns NCCL_SOCKET_IFNAME, or false if NCCL would choose by itself.
func (s *Settings) SocketList() (NameList, bool) {
	text := s.Text("NCCL_SOCKET_IFNAME")
	return ParseNameList(text), len(text) > 1
}

// Interface is one that NCCL could start up over. Address is the one that it would use, if the source shows that.
type Interface struct {
	Name    string
	Address netip.Addr
	index   int
}

// SocketInterfaces returns the interfaces that NCCL could start up over. It uses the one that the kernel lists first.
// ordered says that the source shows which that is. The loopback leads in any case.
func (s *Settings) SocketInterfaces() (found []Interface, ordered bool) {
	if list, named := s.SocketList(); named {
		// A capture knows the addresses of RoCE interfaces only.
		return s.interfaces(list, !s.Node.Network.Complete)
	}
	for _, text := range []string{"ib", "^docker,lo,virbr", "docker", Loopback} {
		found, ordered = s.interfaces(ParseNameList(text), false)
		if len(found) > 0 && (s.Node.Network.Complete || found[0].Name != Loopback) {
			return found, ordered
		}
	}
	return nil, false
}

// SocketNames returns the names of SocketInterfaces.
func (s *Settings) SocketNames() []string {
	found, _ := s.SocketInterfaces()
	return lists.Map(found, func(i Interface) string { return i.Name })
}

func (s *Settings) interfaces(list NameList, anyAddress bool) (found []Interface, ordered bool) {
	for _, netdev := range s.Node.Network.Netdevs {
		stopped := s.Version.Minor >= runningOnlySince && (netdev.AdminDown || netdev.OperState == "down")
		address := s.socketAddress(netdev)
		if netdev.Name != Loopback && !stopped && (anyAddress || address.IsValid()) && list.Takes(netdev.Name, -1) {
			found = append(found, Interface{netdev.Name, address, netdev.Index})
		}
	}
	// getifaddrs lists all IPv4 addresses before any IPv6 one, each by the index of its interface.
	ordered = !slices.ContainsFunc(found, func(i Interface) bool { return i.index == 0 || !i.Address.IsValid() })
	if ordered {
		slices.SortStableFunc(found, func(a, b Interface) int { return cmp.Or(a.Address.BitLen()-b.Address.BitLen(), a.index-b.index) })
	}
	if list.Takes(Loopback, -1) {
		found = slices.Insert(found, 0, Interface{Name: Loopback})
	}
	return found, ordered || len(found) == 1
}

// socketAddress prefers IPv4 to IPv6, and within each a routable address to a link-local one.
func (s *Settings) socketAddress(netdev rdma.Netdev) (best netip.Addr) {
	family := s.Text("NCCL_SOCKET_FAMILY")
	for _, prefix := range slices.Concat(netdev.Addresses, netdev.LinkLocal) {
		address := prefix.Addr()
		fits := address.Is4() && family != "AF_INET6" || address.Is6() && family != "AF_INET"
		if fits && (!best.IsValid() || address.BitLen() < best.BitLen()) {
			best = address
		}
	}
	return best
}
