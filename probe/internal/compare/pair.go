package compare

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// pair is one node held against the reference.
type pair struct {
	reference, node *Profile
	// theirs and ours are fabric ports if both sources have ports, and otherwise NICs.
	theirs, ours []rail
	hasPorts     bool
	partners     []int

	differences []difference
	unchecked   []probe.Unchecked
}

// twins are two active rails in the same role.
type twins struct{ theirs, ours rail }

func newPair(reference, node *Profile) *pair {
	p := &pair{reference: reference, node: node, theirs: reference.nics, ours: node.nics}
	if p.hasPorts = reference.railsUnread == "" && node.railsUnread == ""; p.hasPorts {
		p.theirs, p.ours = reference.rails, node.rails
	}
	p.partners = match(p.theirs, p.ours, len(reference.gpus) == len(node.gpus))
	return p
}

func (p *pair) judge() {
	pciUnread := func(n *Profile) string { return n.pciUnread }
	if p.known(pciUnread, rules.DiffGPUCount) {
		p.gpuCount()
	}
	railsUnread := func(n *Profile) string { return n.railsUnread }
	if p.known(railsUnread, rules.DiffNICNames, rules.DiffSubnets, rules.DiffDuplicateAddress, rules.DiffGIDIndex, rules.DiffMTU) {
		p.nicCount("active fabric port")
		p.nicNames()
		p.roce()
	} else if p.known(pciUnread, rules.DiffNICCount) {
		p.nicCount("RDMA-capable NIC function")
	}
	p.portLinks()
	p.pcieLinks()
	p.versions()
	p.netPlugins()
}

func (p *pair) add(d difference) { p.differences = append(p.differences, d) }

// known reports whether both nodes have what the rules need, and records them as unchecked if not.
func (p *pair) known(unread func(*Profile) string, needing ...rules.Rule) bool {
	known := true
	for _, node := range []*Profile{p.reference, p.node} {
		if reason := unread(node); reason != "" {
			known = false
			for _, rule := range needing {
				p.unchecked = append(p.unchecked, rule.Unchecked(reason, node.name))
			}
		}
	}
	return known
}

// countsDiffer does not hold it against a node that its source was cut short.
func (p *pair) countsDiffer(rule rules.Rule, theirs, ours int) bool {
	fewer := p.node
	if theirs < ours {
		fewer = p.reference
	}
	if theirs != ours && fewer.pciPartial {
		p.unchecked = append(p.unchecked, rule.Unchecked(partialReason, fewer.name))
		return false
	}
	return theirs != ours
}

const partialReason = "the listing has too few, but also ports with a link and nothing below; it may be cut short"

// differing returns the matched active rails of which differ holds.
func (p *pair) differing(differ func(theirs, ours rail) bool) []twins {
	var found []twins
	for i, partner := range p.partners {
		if partner >= 0 && !p.ours[i].down && !p.theirs[partner].down && differ(p.theirs[partner], p.ours[i]) {
			found = append(found, twins{p.theirs[partner], p.ours[i]})
		}
	}
	return found
}

// contrast builds a difference from rails that differ in what describe says of them. Rails that
// differ in the same way share a line of evidence.
func (p *pair) contrast(d difference, found []twins, describe func(rail) string) {
	if len(found) == 0 {
		return
	}
	var contrasts [][2]string
	ports := map[[2]string][]string{}
	for _, t := range found {
		contrast := [2]string{describe(t.ours), describe(t.theirs)}
		if ports[contrast] == nil {
			contrasts = append(contrasts, contrast)
		}
		ports[contrast] = append(ports[contrast], t.ours.name)
		d.subjects = append(d.subjects, t.ours.name)
	}
	for _, contrast := range contrasts {
		d.evidence = append(d.evidence, fmt.Sprintf("%s: %s, against %s on %s.", prose.List(ports[contrast]), contrast[0], contrast[1], p.reference.name))
	}
	d.variant = strings.Join(d.evidence, "")
	p.add(d)
}

func (p *pair) mapping() []probe.Rail {
	rails := make([]probe.Rail, len(p.ours))
	for i, r := range p.ours {
		rails[i] = probe.Rail{Port: r.name, PCI: r.pci, Down: r.down, RateGbps: r.rateGbps}
		if p.partners[i] >= 0 {
			rails[i].Rail = new(p.partners[i])
		}
		if r.gpu >= 0 {
			rails[i].GPU = new(r.gpu)
		}
		if r.subnet.IsValid() {
			rails[i].Subnet = r.subnet.String()
		}
	}
	return rails
}

func (p *pair) gpuCount() {
	ours, theirs := p.node.gpus, p.reference.gpus
	if !p.countsDiffer(rules.DiffGPUCount, len(theirs), len(ours)) {
		return
	}
	d := difference{
		rule: rules.DiffGPUCount, severity: probe.Fail, fix: missingGPUFix(),
		clause: fmt.Sprintf("the PCI bus has %s; %s has %d.", prose.Count(len(ours), "GPU"), p.reference.name, len(theirs)),
	}
	more, fewer, owner := theirs, ours, p.reference.name
	if len(ours) > len(theirs) {
		more, fewer, owner = ours, theirs, p.node.name
	}
	for _, g := range more {
		if !slices.ContainsFunc(fewer, func(other gpu) bool { return other.address == g.address }) {
			d.subjects = append(d.subjects, g.address)
		}
	}
	if len(d.subjects) == len(more)-len(fewer) {
		d.evidence = []string{fmt.Sprintf("Only %s has %s.", owner, prose.List(d.subjects))}
	} else {
		d.subjects = nil // the layouts differ, so addresses do not show which is missing
	}
	p.add(d)
}

func missingGPUFix() []string {
	return []string{
		prose.Advice("Where one is missing, look for a GPU that fell off the bus, then power-cycle the node:"),
		"dmesg -T | grep -E 'Xid|fallen off|AER'",
	}
}

func (p *pair) nicCount(noun string) {
	ours, theirs := len(active(p.ours)), len(active(p.theirs))
	if !p.countsDiffer(rules.DiffNICCount, theirs, ours) {
		return
	}
	d := difference{
		rule: rules.DiffNICCount, severity: probe.Fail,
		clause: fmt.Sprintf("jobs get %s; %s has %d.", prose.Count(ours, noun), p.reference.name, theirs),
		fix:    []string{prose.Advice("On the node that lacks one, this says why a port is down or missing:"), "sudo fabricprobe node"},
	}
	blame := func(r rail, format string, args ...any) {
		d.subjects = append(d.subjects, r.name)
		d.evidence = append(d.evidence, r.name+fmt.Sprintf(format, args...))
	}
	for i, partner := range p.partners {
		switch r := p.ours[i]; {
		case r.down:
			blame(r, " is down.")
		case partner < 0 || p.theirs[partner].down:
			blame(r, " has no active match on %s.", p.reference.name)
		}
	}
	for i, r := range p.theirs {
		if !r.down && !slices.Contains(p.partners, i) {
			blame(r, " of %s has no match.", p.reference.name)
		}
	}
	p.add(d)
}

func (p *pair) nicNames() {
	renamed := p.differing(func(theirs, ours rail) bool { return theirs.name != ours.name })
	if len(renamed) == 0 {
		return
	}
	ours, theirs := railNames(active(p.ours)), railNames(active(p.theirs))
	d := difference{
		rule: rules.DiffNICNames, severity: probe.Warn, variant: p.node.hcaList(),
		clause: fmt.Sprintf("the fabric ports have other names than on %s, so no one NCCL_IB_HCA fits both.", p.reference.name),
	}
	var matches []string
	for _, t := range renamed {
		d.subjects = append(d.subjects, t.ours.name)
		matches = append(matches, t.ours.name+" is "+t.theirs.name)
	}
	d.evidence = []string{fmt.Sprintf("By role, %s on %s.", prose.List(matches), p.reference.name)}
	if slices.Equal(slices.Sorted(slices.Values(ours)), slices.Sorted(slices.Values(theirs))) {
		d.severity = probe.Info
		d.clause = fmt.Sprintf("the fabric ports have the same names as on %s, but in other roles.", p.reference.name)
		p.add(d)
		return
	}
	if p.node.selectsOwnRails() && p.reference.selectsOwnRails() {
		d.severity = probe.Info
		d.evidence = append(d.evidence, "Each node's /etc/nccl.conf has its own list, which holds unless the job sets the variable.")
		p.add(d)
		return
	}
	if strays := slices.DeleteFunc(theirs, func(name string) bool { return !slices.Contains(p.node.otherActive, name) }); len(strays) > 0 {
		d.evidence = append(d.evidence, fmt.Sprintf("%s's list would also select ports that are off the fabric here: %s.", p.reference.name, prose.List(strays)))
	}
	if n := len(p.node.otherActive); n > 0 {
		d.evidence = append(d.evidence, fmt.Sprintf("With no NCCL_IB_HCA, NCCL also counts in the %s.", prose.Count(n, "other active port")))
	}
	d.fix = slices.Concat(
		[]string{prose.Advice("No renaming is needed. Unset NCCL_IB_HCA in the job, and on %s and its like run:", p.node.name)},
		prose.SetInNCCLConf("NCCL_IB_HCA", p.node.hcaList()),
		[]string{prose.Advice("On %s and its like, the line is NCCL_IB_HCA=%s", p.reference.name, p.reference.hcaList())})
	p.add(d)
}

func (p *pair) portLinks() {
	p.contrast(difference{
		rule: rules.DiffLink, severity: probe.Fail,
		clause: fmt.Sprintf("the fabric has another link layer than on %s, and NCCL cannot join the two.", p.reference.name),
		fix:    []string{prose.Advice("Set the ports to one link layer (mlxconfig LINK_TYPE_P1), or keep these nodes in separate jobs.")},
	}, p.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.linkLayer, ours.linkLayer) }),
		func(r rail) string { return r.linkLayer })

	p.contrast(difference{
		rule: rules.DiffLink, severity: probe.Warn,
		clause: fmt.Sprintf("fabric ports run at another rate than on %s.", p.reference.name),
		fix:    []string{prose.Advice("Reseat the slower port's cable, and check the speed set on its switch port.")},
	}, p.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.rateGbps, ours.rateGbps) }),
		func(r rail) string { return fmt.Sprintf("%g Gb/s", r.rateGbps) })
}

func (p *pair) pcieLinks() {
	differ := func(theirs, ours rail) bool {
		return theirs.link.Known() && ours.link.Known() && theirs.link != ours.link
	}
	found := p.differing(differ)
	if len(p.node.gpus) == len(p.reference.gpus) {
		for i, g := range p.node.gpus {
			if t := (twins{rail{link: p.reference.gpus[i].link}, rail{name: g.address, link: g.link}}); differ(t.theirs, t.ours) {
				found = append(found, t)
			}
		}
	}
	p.contrast(difference{
		rule: rules.DiffLink, severity: probe.Warn,
		clause: fmt.Sprintf("PCIe links differ from those of %s.", p.reference.name),
		fix:    []string{prose.Advice("On the slower node, this names the hop:"), "sudo fabricprobe node"},
	}, found, func(r rail) string { return r.link.String() })
}

func bothSetAndUnequal[T comparable](a, b T) bool {
	var unset T
	return a != unset && b != unset && a != b
}
