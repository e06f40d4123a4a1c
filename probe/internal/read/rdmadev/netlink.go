package rdmadev

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"time"

	"fabricprobe/probe/internal/facts/rdma"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	netlinkTimeout = 2 * time.Second
	// dumpAttempts allows for dumps that the kernel interrupts because the table changed.
	dumpAttempts = 3
)

// AskKernel replaces the addresses and routes that files gave with the running kernel's, and adds
// the policy rules. It looks into the network namespace of process pid, or its own if pid is 0.
// After an error the network is unchanged.
func AskKernel(n *rdma.Network, pid int) error {
	return InNamespaceOf(pid, func(moved bool) error {
		if err := askNetlink(n); err != nil || !moved {
			return err
		}
		// Any /proc/sys/net shows the namespace of the thread that reads it.
		for i := range n.Netdevs {
			n.Netdevs[i].ARP = readARP(os.DirFS("/"), n.Netdevs[i].Name)
		}
		return nil
	})
}

// InNamespaceOf does work on a thread in the network namespace of process pid, or in our own if pid is 0.
func InNamespaceOf(pid int, work func(moved bool) error) error {
	if pid == 0 {
		return work(false)
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		moved, err := enterNamespaceOf(pid)
		if err == nil {
			err = work(moved)
		}
		done <- err
	}()
	return <-done
}

// enterNamespaceOf moves the calling thread only if it must, since that takes CAP_SYS_ADMIN.
func enterNamespaceOf(pid int) (moved bool, _ error) {
	theirs, err := netns.GetFromPid(pid)
	if err != nil {
		return false, err
	}
	defer theirs.Close()
	ours, err := netns.Get()
	if err != nil {
		return false, err
	}
	defer ours.Close()
	if theirs.Equal(ours) {
		return false, nil
	}
	if err := netns.Set(theirs); err != nil {
		return false, fmt.Errorf("enter the network namespace of process %d: %w", pid, err)
	}
	return true, nil
}

func askNetlink(n *rdma.Network) error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer handle.Close()
	if err := handle.SetSocketTimeout(netlinkTimeout); err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	var dump kernelDump
	for range dumpAttempts {
		dump, err = dumpKernel(handle)
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return err
	}
	routes := unicastRoutes(dump.routes, setAddresses(n, dump))
	n.Routes = routes[:min(len(routes), rdma.MaxNetworkEntries)]
	n.Rules = sourceRules(dump.rules)
	n.PrefixesAssumed, n.Complete = false, len(routes) <= rdma.MaxNetworkEntries
	return nil
}

type kernelDump struct {
	links     []netlink.Link
	addresses []netlink.Addr
	routes    []netlink.Route
	rules     []netlink.Rule
}

func dumpKernel(handle *netlink.Handle) (dump kernelDump, err error) {
	dump.links, err = handle.LinkList()
	if err != nil {
		return dump, fmt.Errorf("list interfaces: %w", err)
	}
	dump.addresses, err = handle.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return dump, fmt.Errorf("list addresses: %w", err)
	}
	anyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	dump.routes, err = handle.RouteListFiltered(netlink.FAMILY_ALL, anyTable, netlink.RT_FILTER_TABLE)
	if err != nil {
		return dump, fmt.Errorf("list routes: %w", err)
	}
	// A kernel built without policy routing has no rules to list.
	dump.rules, err = handle.RuleList(netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EAFNOSUPPORT) {
		return dump, fmt.Errorf("list routing rules: %w", err)
	}
	return dump, nil
}

// setAddresses returns the interfaces' names by index.
func setAddresses(n *rdma.Network, dump kernelDump) map[int]string {
	addresses, linkLocal := map[int][]netip.Prefix{}, map[int][]netip.Prefix{}
	for _, address := range dump.addresses {
		if prefix := toPrefix(address.IPNet); prefix.Addr().IsLinkLocalUnicast() {
			linkLocal[address.LinkIndex] = append(linkLocal[address.LinkIndex], prefix)
		} else if prefix.IsValid() {
			addresses[address.LinkIndex] = append(addresses[address.LinkIndex], prefix)
		}
	}
	// A GID table also names the interfaces of containers, which are in other namespaces.
	n.Netdevs = slices.DeleteFunc(n.Netdevs, func(netdev rdma.Netdev) bool {
		return netdev.MTU == 0 && !slices.ContainsFunc(dump.links, func(link netlink.Link) bool { return link.Attrs().Name == netdev.Name })
	})
	names := map[int]string{}
	for _, link := range dump.links {
		attrs := link.Attrs()
		names[attrs.Index] = attrs.Name
		if n.Netdev(attrs.Name) == nil {
			n.Netdevs = append(n.Netdevs, rdma.Netdev{Name: attrs.Name, OperState: attrs.OperState.String()})
		}
		netdev := n.Netdev(attrs.Name)
		netdev.MTU = attrs.MTU
		netdev.VRF = link.Type() == "vrf"
		netdev.Index, netdev.Addresses, netdev.LinkLocal = attrs.Index, addresses[attrs.Index], linkLocal[attrs.Index]
	}
	return names
}

func unicastRoutes(all []netlink.Route, names map[int]string) []rdma.Route {
	var routes []rdma.Route
	for _, route := range all {
		to := toPrefix(route.Dst)
		if route.Type != unix.RTN_UNICAST || !to.IsValid() || to.Addr().IsLinkLocalUnicast() {
			continue
		}
		hops := route.MultiPath
		if len(hops) == 0 {
			hops = []*netlink.NexthopInfo{{LinkIndex: route.LinkIndex, Gw: route.Gw}}
		}
		for _, hop := range hops {
			gateway, _ := netip.AddrFromSlice(hop.Gw)
			routes = append(routes, rdma.Route{To: to, Gateway: gateway.Unmap(), Netdev: names[hop.LinkIndex], Table: route.Table})
		}
	}
	return routes
}

func sourceRules(all []netlink.Rule) []rdma.Rule {
	var rules []rdma.Rule
	for _, rule := range all {
		if from := toPrefix(rule.Src); from.IsValid() || rule.OifName != "" {
			rules = append(rules, rdma.Rule{From: from, Netdev: rule.OifName, Table: rule.Table})
		}
	}
	return rules
}

func toPrefix(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	address, _ := netip.AddrFromSlice(network.IP)
	length, _ := network.Mask.Size()
	return netip.PrefixFrom(address.Unmap(), length)
}
