package compare

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/rules"
)

// roce judges the rules about addresses, which InfiniBand has no use for.
func (p *pair) roce() {
	lacks := func(what string, lacking func(rail) bool) func(*Profile) string {
		return func(n *Profile) string {
			if slices.ContainsFunc(n.rails, func(r rail) bool { return r.roce && !r.down && lacking(r) }) {
				return "the source has no " + what
			}
			return ""
		}
	}
	if p.known(lacks("GID tables", func(r rail) bool { return !r.gidsKnown }), rules.DiffSubnets, rules.DiffGIDIndex, rules.DiffDuplicateAddress) {
		p.subnets()
		p.gidIndices()
	}
	p.known(lacks("interface MTUs", func(r rail) bool { return r.mtu == 0 }), rules.DiffMTU)
	p.mtus()
}

// asNCCLPairs returns the rails that a job would join: the nth with the nth. With unequal counts
// that is meaningless, and roles stand in.
func (p *pair) asNCCLPairs() []twins {
	theirs, ours := active(p.theirs), active(p.ours)
	if len(theirs) != len(ours) {
		return p.differing(func(rail, rail) bool { return true })
	}
	pairs := make([]twins, len(ours))
	for i := range ours {
		pairs[i] = twins{theirs[i], ours[i]}
	}
	return pairs
}

func (p *pair) cutOff(t twins) bool {
	switch {
	case !t.ours.roce || !t.theirs.roce || (!t.ours.subnet.IsValid() && !t.theirs.subnet.IsValid()):
		return false
	case !t.ours.subnet.IsValid() || !t.theirs.subnet.IsValid():
		return true
	}
	return !p.node.network.Reaches(t.ours.gid, t.theirs.gid.Address) || !p.reference.network.Reaches(t.theirs.gid, t.ours.gid.Address)
}

func (p *pair) subnets() {
	d := difference{rule: rules.DiffSubnets, severity: probe.Fail}
	crossed := false
	for _, t := range p.asNCCLPairs() {
		if !p.cutOff(t) {
			continue
		}
		d.subjects = append(d.subjects, t.ours.name)
		line := fmt.Sprintf("%s (%s) is paired with %s (%s) of %s", t.ours.name, describeAddress(t.ours), t.theirs.name, describeAddress(t.theirs), p.reference.name)
		if i := slices.IndexFunc(p.theirs, func(r rail) bool { return r.subnet.IsValid() && r.subnet == t.ours.subnet }); i >= 0 {
			crossed = true
			line += ", and reaches " + p.theirs[i].name
		}
		d.evidence = append(d.evidence, line+".")
	}
	if len(d.subjects) == 0 {
		return
	}
	d.clause = fmt.Sprintf("%s cannot reach the same rail on %s: the subnets differ and no route joins them.", prose.Count(len(d.subjects), "fabric port"), p.reference.name)
	if !p.node.network.Complete || !p.reference.network.Complete {
		d.severity = probe.Warn
		assumed := "The source lacks the policy routing tables, so none is assumed."
		if p.node.network.PrefixesAssumed || p.reference.network.PrefixesAssumed {
			assumed = "The source has no prefixes or routes, so /24 and no routing between subnets are assumed."
		}
		d.evidence = append(d.evidence, assumed)
	}
	d.fix = []string{prose.Advice("Put each rail in one subnet, or add a route to the other through a gateway on the port's own interface.")}
	if crossed {
		d.fix = []string{prose.Advice("NCCL_IB_HCA filters and never reorders, so no setting cures this. " +
			"Only routing between the rails' subnets, or recabling and readdressing these ports, can line the rails up.")}
	}
	p.add(d)
}

// railsIsolated reports whether the node's first rail has no route to one of its others' subnets.
func (p *Profile) railsIsolated() bool {
	addressed := slices.DeleteFunc(active(p.rails), func(r rail) bool { return !r.subnet.IsValid() })
	return slices.ContainsFunc(addressed, func(r rail) bool { return !p.network.Reaches(addressed[0].gid, r.gid.Address) })
}

func describeAddress(r rail) string {
	if !r.subnet.IsValid() {
		return "no IP address"
	}
	return netip.PrefixFrom(r.gid.Address, r.subnet.Bits()).String()
}

func (p *pair) gidIndices() {
	addressed := func(theirs, ours rail) bool { return theirs.subnet.IsValid() && ours.subnet.IsValid() }
	p.contrast(difference{
		rule: rules.DiffGIDIndex, severity: probe.Info,
		clause: fmt.Sprintf("the routable GID is at another index than on %s, so no one NCCL_IB_GID_INDEX fits both.", p.reference.name),
		fix:    []string{prose.Advice("NCCL 2.21 and later pick the GID on each port by themselves:"), "unset NCCL_IB_GID_INDEX"},
	}, p.differing(func(theirs, ours rail) bool { return addressed(theirs, ours) && theirs.gid.Index != ours.gid.Index }),
		func(r rail) string { return "index " + strconv.Itoa(r.gid.Index) })
}

func (p *pair) mtus() {
	found := p.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.mtu, ours.mtu) })
	d := difference{
		rule: rules.DiffMTU, severity: probe.Info,
		clause: fmt.Sprintf("fabric interfaces have another MTU than on %s.", p.reference.name),
		fix:    []string{prose.Advice("With the switch ports set to match, until the next boot:")},
	}
	for _, t := range found {
		if rdma.RoCEMTU(t.theirs.mtu) != rdma.RoCEMTU(t.ours.mtu) {
			d.severity = probe.Warn
		}
		d.fix = append(d.fix, prose.Command("ip link set dev %s mtu %s", t.ours.netdev, strconv.Itoa(t.theirs.mtu)))
	}
	p.contrast(d, found, func(r rail) string { return fmt.Sprintf("%d (RDMA MTU %d)", r.mtu, rdma.RoCEMTU(r.mtu)) })
}

// holder is where an address was seen.
type holder struct {
	node   *Profile
	name   string // a fabric port, or an interface
	fabric bool
}

func duplicateAddresses(nodes []*Profile) []probe.Finding {
	holders := map[netip.Addr][]holder{}
	seen := map[string]bool{}
	for _, node := range nodes {
		addresses := node.addresses()
		// Two captures of one machine share its addresses, as they should.
		identity := node.host + "\x00" + node.guids
		if node.host == "" {
			identity += fmt.Sprint(slices.SortedFunc(maps.Keys(addresses), netip.Addr.Compare))
		}
		if seen[identity] {
			continue
		}
		seen[identity] = true
		for address, h := range addresses {
			holders[address] = append(holders[address], h)
		}
	}
	maps.DeleteFunc(holders, func(_ netip.Addr, all []holder) bool { return len(all) < 2 })
	var findings []probe.Finding
	for _, address := range slices.SortedFunc(maps.Keys(holders), netip.Addr.Compare) {
		findings = append(findings, duplicateFinding(address, holders[address]))
	}
	return findings
}

// addresses leaves out loopback, and the host addresses (/32) that Kubernetes puts on every node.
func (p *Profile) addresses() map[netip.Addr]holder {
	found := map[netip.Addr]holder{}
	for _, netdev := range p.network.Netdevs {
		for _, prefix := range netdev.Addresses {
			if address := prefix.Addr(); !netdev.AdminDown && address.IsGlobalUnicast() && !prefix.IsSingleIP() && netdev.Name != "lo" {
				found[address] = holder{node: p, name: netdev.Name}
			}
		}
	}
	for _, r := range p.rails {
		if r.subnet.IsValid() {
			found[r.gid.Address] = holder{node: p, name: r.name, fabric: true}
		}
	}
	return found
}

func duplicateFinding(address netip.Addr, holders []holder) probe.Finding {
	var places, subjects []string
	fabric := 0
	for _, h := range holders {
		places = append(places, h.name+" of "+h.node.name)
		if !slices.Contains(subjects, h.name) {
			subjects = append(subjects, h.name)
		}
		if h.fabric {
			fabric++
		}
	}
	finding := rules.DiffDuplicateAddress.Finding(probe.Fail, fmt.Sprintf("%d nodes have the address %s.", len(holders), address), subjects...)
	finding.Evidence = []string{"It is on " + prose.List(places) + "."}
	finding.Fix = []string{prose.Advice("Give all but one of these ports another address.")}
	if fabric < 2 {
		finding.Severity = probe.Info
		finding.Fix = []string{prose.Advice("If jobs hang at start-up, name the real interface in NCCL_SOCKET_IFNAME and btl_tcp_if_include.")}
	}
	return finding
}
