package diffcheck

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rules about IP addresses and interfaces, which matter to RoCE.
var (
	Subnets = check.Define(check.Rule{
		Name:  "diff.subnets",
		Title: "RoCE ports that NCCL would pair cannot reach each other",
		Checks: "Takes each node's rails in PCI order, as NCCL does. Fails if two of one rail are in different subnets with no route " +
			"between them. Warns instead where the source lacks the routes, and /24 with no routing is assumed.",
		Why: "NCCL pairs NICs by position and ignores subnets, so the first transfer on that rail hangs. NCCL_IB_HCA filters and " +
			"never reorders.",
		Fix: "Route between the rails' subnets, or recable and readdress so that each rail is one subnet.",
	})
	GIDIndex = check.Define(check.Rule{
		Name:   "diff.gid-index",
		Title:  "the routable GID is at different indices",
		Checks: "Remarks if matched RoCE ports have their best GID at different indices.",
		Why: "Indices move with addresses and containers, which does no harm until a job sets NCCL_IB_GID_INDEX: that one number " +
			"is used on every NIC.",
		Fix: "Leave NCCL_IB_GID_INDEX unset with NCCL 2.21 or later, which picks by type and address.",
	})
	MTU = check.Define(check.Rule{
		Name:   "diff.mtu",
		Title:  "matched RoCE ports have different MTUs",
		Checks: "Warns if the interfaces' MTUs lead to different RDMA MTUs, and remarks if they differ without doing so.",
		Why:    "perftest takes the smaller MTU and passes. Some NCCL versions do not, and fail with a length or access error.",
		Fix:    "Set one MTU on every node's interfaces and on the switch ports.",
	})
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
	// gidRules are unchecked where a source has no GID tables.
	gidRules = check.Rules{Subnets, GIDIndex, DuplicateAddress}

	_ = eachNode.Add(matchCheck{Order: 50, Rules: gidRules, Applies: match.hasPorts, Run: func(m match) {
		if m.known(lacking("GID tables", anyRoCE(func(r rail) bool { return !r.GIDsKnown })), gidRules...) {
			m.subnets()
			m.gidIndices()
		}
	}})
	_ = eachNode.Add(matchCheck{Order: 60, Rules: check.Rules{MTU}, Applies: match.hasPorts, Run: match.mtus})
	_ = allNodes.Add(check.Check[*check.Pass]{Rules: check.Rules{Subnets}, Run: noteRouting})
	_ = allNodes.Add(check.Check[*check.Pass]{Rules: check.Rules{DuplicateAddress}, Run: duplicateAddresses})
)

func anyRoCE(holds func(rail) bool) func(*profile.Node) bool {
	return func(node *profile.Node) bool {
		return slices.ContainsFunc(node.Rails, func(r rail) bool { return r.RoCE && !r.Down && holds(r) })
	}
}

// asNCCLPairs returns the rails that a job would join: the nth with the nth. With unequal counts
// that is meaningless, and roles stand in.
func (m match) asNCCLPairs() (pairs []railPair) {
	theirs, ours := profile.Active(m.Theirs), profile.Active(m.Ours)
	if len(theirs) != len(ours) {
		return m.differing(func(rail, rail) bool { return true })
	}
	for i := range ours {
		pairs = append(pairs, railPair{theirs[i], ours[i]})
	}
	return pairs
}

func (m match) cutOff(p railPair) bool {
	switch {
	case !p.ours.RoCE || !p.theirs.RoCE:
		return false
	case !p.ours.Subnet.IsValid() || !p.theirs.Subnet.IsValid():
		return p.ours.Subnet != p.theirs.Subnet
	}
	return !m.Node.Network.Reaches(p.ours.GID, p.theirs.GID.Address) || !m.Reference.Network.Reaches(p.theirs.GID, p.ours.GID.Address)
}

func (m match) subnets() {
	found := lists.Filter(m.asNCCLPairs(), m.cutOff)
	if len(found) == 0 {
		return
	}
	f := Subnets.Finding(probe.Fail, fmt.Sprintf("%s cannot reach the same rail on %s: the subnets differ and no route joins them.",
		prose.Count(len(found), "fabric port"), m.Reference.Name), ourNames(found)...)
	advice := "Put each rail in one subnet, or add a route to the other through a gateway on the port's own interface."
	for _, p := range found {
		line := fmt.Sprintf("%s is paired with %s of %s", withAddress(p.ours), withAddress(p.theirs), m.Reference.Name)
		if other, crossed := lists.Find(m.Theirs, func(r rail) bool { return r.Subnet.IsValid() && r.Subnet == p.ours.Subnet }); crossed {
			line += ", and reaches " + other.Name
			advice = "NCCL_IB_HCA filters and never reorders, so no setting cures this. " +
				"Only routing between the rails' subnets, or recabling and readdressing these ports, can line the rails up."
		}
		f = f.WithEvidence(line + ".")
	}
	if !m.Node.Network.Complete || !m.Reference.Network.Complete {
		assumed := "The source lacks the policy routing tables, so none is assumed."
		if m.Node.Network.PrefixesAssumed || m.Reference.Network.PrefixesAssumed {
			assumed = "The source has no prefixes or routes, so /24 and no routing between subnets are assumed."
		}
		f.Severity, f.Evidence = probe.Warn, append(f.Evidence, assumed)
	}
	m.report(f.WithFix(prose.Advice("%s", advice)), "subnets")
}

func withAddress(r rail) string {
	if !r.Subnet.IsValid() {
		return r.Name + " (no IP address)"
	}
	return fmt.Sprintf("%s (%v)", r.Name, netip.PrefixFrom(r.GID.Address, r.Subnet.Bits()))
}

func noteRouting(pass *check.Pass) {
	reference := pass.Comparison[0].Node
	addressed := lists.Filter(reference.Rails, func(r rail) bool { return !r.Down && r.Subnet.IsValid() })
	if slices.ContainsFunc(addressed, func(r rail) bool { return !reference.Network.Reaches(addressed[0].GID, r.GID.Address) }) {
		pass.Notef("The rails of %s are in separate subnets with no route between them, so each reaches only "+
			"the same rail of another node. That is a valid design if jobs set NCCL_CROSS_NIC=0.", reference.Name)
	}
	if slices.ContainsFunc(pass.Comparison, func(m *profile.Match) bool { return m.Node.Network.PrefixesAssumed }) {
		pass.Notef("Where a source has addresses but no prefixes or routes, /24 and no routing between subnets are assumed.")
	}
}

func (m match) gidIndices() {
	summary := "the routable GID is at another index than on " + m.Reference.Name + ", so no one NCCL_IB_GID_INDEX fits both."
	f := GIDIndex.Finding(probe.Info, summary).
		WithFix(prose.Advice("NCCL 2.21 and later pick the GID on each port by themselves:"), "unset NCCL_IB_GID_INDEX")
	m.contrast(f, "gid", m.differing(func(theirs, ours rail) bool {
		return theirs.Subnet.IsValid() && ours.Subnet.IsValid() && theirs.GID.Index != ours.GID.Index
	}), func(r rail) string { return "index " + strconv.Itoa(r.GID.Index) })
}

func (m match) mtus() {
	m.known(lacking("interface MTUs", anyRoCE(func(r rail) bool { return r.MTU == 0 })), MTU)
	found := m.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.MTU, ours.MTU) })
	f := MTU.Finding(probe.Info, "fabric interfaces have another MTU than on "+m.Reference.Name+".").
		WithFix(prose.Advice("With the switch ports set to match, until the next boot:"))
	for _, p := range found {
		if rdma.RoCEMTU(p.theirs.MTU) != rdma.RoCEMTU(p.ours.MTU) {
			f.Severity = probe.Warn
		}
		f = f.WithFix(prose.Command("ip link set dev %s mtu %s", p.ours.Netdev, strconv.Itoa(p.theirs.MTU)))
	}
	m.contrast(f, "mtu", found, func(r rail) string { return fmt.Sprintf("%d (RDMA MTU %d)", r.MTU, rdma.RoCEMTU(r.MTU)) })
}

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
