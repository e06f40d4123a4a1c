package diffcheck

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/profile"
)

// The rule about addresses that nodes share.
var (
	DuplicateAddress = check.Define(check.Rule{
		Name:  "diff.duplicate-address",
		Title: "two nodes have the same IP address",
		Checks: "Fails if a fabric port's address is also on another node's fabric. Remarks if another interface that is up, such as " +
			"docker0, has one address on several nodes.",
		Why: "Packets for that port reach either node. A shared address on a bridge misleads MPI's TCP start-up into connecting to " +
			"itself.",
		Fix: "Readdress one of the ports. For a bridge, name the real interface in NCCL_SOCKET_IFNAME and Open MPI's " +
			"btl_tcp_if_include.",
	})
	_ = allNodes.Add(check.Check[*check.Pass]{Rules: check.Rules{DuplicateAddress}, Run: duplicateAddresses})
)

// holder is the fabric port or the interface on which a node has an address.
type holder struct {
	node, name string
	fabric     bool
}

func duplicateAddresses(pass *check.Pass) {
	holders, seen := map[netip.Addr][]holder{}, map[string]bool{}
	for _, m := range pass.Comparison {
		addresses := addressesOf(m.Node)
		// Two captures of one machine share its addresses, as they should.
		identity := m.Node.Host + "\x00" + m.Node.GUIDs
		if m.Node.Host == "" {
			identity += fmt.Sprint(slices.SortedFunc(maps.Keys(addresses), netip.Addr.Compare))
		}
		if !seen[identity] {
			for address, h := range addresses {
				holders[address] = append(holders[address], h)
			}
		}
		seen[identity] = true
	}
	maps.DeleteFunc(holders, func(_ netip.Addr, all []holder) bool { return len(all) < 2 })
	for _, address := range slices.SortedFunc(maps.Keys(holders), netip.Addr.Compare) {
		pass.Report(duplicate(address, holders[address]))
	}
}

// addressesOf leaves out loopback, and the host addresses (/32) that Kubernetes puts on every node.
func addressesOf(node *profile.Node) map[netip.Addr]holder {
	found := map[netip.Addr]holder{}
	for _, netdev := range node.Network.Netdevs {
		for _, prefix := range netdev.Addresses {
			if !netdev.AdminDown && prefix.Addr().IsGlobalUnicast() && !prefix.IsSingleIP() && netdev.Name != "lo" {
				found[prefix.Addr()] = holder{node: node.Name, name: netdev.Name}
			}
		}
	}
	for _, r := range node.Rails {
		if r.Subnet.IsValid() {
			found[r.GID.Address] = holder{node: node.Name, name: r.Name, fabric: true}
		}
	}
	return found
}

func duplicate(address netip.Addr, holders []holder) check.Finding {
	f := DuplicateAddress.Finding(probe.Fail, fmt.Sprintf("%d nodes have the address %s.", len(holders), address)).
		WithEvidence("It is on " + prose.List(lists.Map(holders, func(h holder) string { return h.name + " of " + h.node })) + ".")
	for _, h := range holders {
		f.Subjects, f.Nodes = lists.AddNew(f.Subjects, h.name), append(f.Nodes, h.node)
	}
	if len(lists.Filter(holders, func(h holder) bool { return h.fabric })) > 1 {
		return f.WithFix(prose.Advice("Give all but one of these ports another address."))
	}
	f.Severity = probe.Info
	return f.WithFix(prose.Advice("If jobs hang at start-up, name the real interface in NCCL_SOCKET_IFNAME and btl_tcp_if_include."))
}
