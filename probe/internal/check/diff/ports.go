package diffcheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/profile"
)

// The rules about the names and links of matched ports.
var (
	NICNames = check.Define(check.Rule{
		Name:  "diff.nic-names",
		Title: "the same rail has different device names on different nodes",
		Checks: "Matches fabric ports by role (nearest GPU, subnet, slot, rate), and warns if matched ports differ in name. That is a " +
			"remark if the names are the same in other roles, or once each node's /etc/nccl.conf has its own list.",
		Why: "NCCL never compares names, so renaming cures nothing by itself. But one NCCL_IB_HCA for the whole job then selects " +
			"other NICs on each node, and without it the slow ports are counted in at other places.",
		Fix: "Give each node its own NCCL_IB_HCA in its /etc/nccl.conf, and keep the variable out of the job's environment, which " +
			"overrides the file.",
	})
	Link = check.Define(check.Rule{
		Name:  "diff.link",
		Title: "matched devices have different links",
		Checks: "Fails if one node's fabric is InfiniBand and the other's Ethernet. Warns if matched ports differ in rate, or matched " +
			"NICs or GPUs in PCIe speed or width. An idle GPU's low speed is not compared.",
		Why: "A job runs at the pace of its slowest node, and NCCL cannot connect InfiniBand to RoCE.",
		Fix: "Run `fabricprobe node` on the slower node to find the hop. Reseat the cable or card, or make the BIOS and firmware " +
			"settings alike.",
	})
	// portRules are unchecked where a source has no ports.
	portRules = check.Rules{NICNames, Subnets, DuplicateAddress, GIDIndex, MTU}

	_ = eachNode.Add(matchCheck{Order: 20, Rules: portRules, Run: func(m match) {
		m.known(func(node *profile.Node) string { return node.RailsUnread }, portRules...)
	}})
	_ = eachNode.Add(matchCheck{Order: 40, Rules: check.Rules{NICNames}, Applies: match.hasPorts, Run: match.nicNames})
	_ = eachNode.Add(matchCheck{Order: 70, Rules: check.Rules{Link}, Run: match.links})
)

func (m match) nicNames() {
	renamed := m.differing(func(theirs, ours rail) bool { return theirs.Name != ours.Name })
	if len(renamed) == 0 {
		return
	}
	ours, theirs, reference := profile.ActiveNames(m.Ours), profile.ActiveNames(m.Theirs), m.Reference.Name
	roles := lists.Map(renamed, func(p railPair) string { return p.ours.Name + " is " + p.theirs.Name })
	summary := fmt.Sprintf("the fabric ports have other names than on %s, so no one NCCL_IB_HCA fits both.", reference)
	f := NICNames.Finding(probe.Info, summary, ourNames(renamed)...).
		WithEvidence(fmt.Sprintf("By role, %s on %s.", prose.List(roles), reference))
	switch {
	case slices.Equal(slices.Sorted(slices.Values(ours)), slices.Sorted(slices.Values(theirs))):
		f.Summary = fmt.Sprintf("the fabric ports have the same names as on %s, but in other roles.", reference)
	case m.Node.SelectsOwnRails() && m.Reference.SelectsOwnRails():
		f = f.WithEvidence("Each node's /etc/nccl.conf has its own list, which holds unless the job sets the variable.")
	default:
		f.Severity = probe.Warn
		if off := lists.Filter(theirs, func(name string) bool { return slices.Contains(m.Node.OtherActive, name) }); len(off) > 0 {
			f = f.WithEvidence(reference + "'s list would also select ports that are off the fabric here: " + prose.List(off) + ".")
		}
		if n := len(m.Node.OtherActive); n > 0 {
			f = f.WithEvidence(fmt.Sprintf("With no NCCL_IB_HCA, NCCL also counts in the %s.", prose.Count(n, "other active port")))
		}
		f = f.WithFix(prose.Advice("No renaming is needed. Unset NCCL_IB_HCA in the job, and on %s and its like run:", m.Node.Name)).
			WithFix(prose.SetInNCCLConf("NCCL_IB_HCA", m.Node.HCAList())...).
			WithFix(prose.Advice("On %s and its like, the line is NCCL_IB_HCA=%s", reference, m.Reference.HCAList()))
	}
	m.report(f, "names", ours)
}

func (m match) links() {
	f := Link.Finding(probe.Fail, "the fabric has another link layer than on "+m.Reference.Name+", and NCCL cannot join the two.").
		WithFix(prose.Advice("Set the ports to one link layer (mlxconfig LINK_TYPE_P1), or keep these nodes in separate jobs."))
	found := m.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.LinkLayer, ours.LinkLayer) })
	m.contrast(f, "layer", found, func(r rail) string { return r.LinkLayer })

	f = Link.Finding(probe.Warn, "fabric ports run at another rate than on "+m.Reference.Name+".").
		WithFix(prose.Advice("Reseat the slower port's cable, and check the speed set on its switch port."))
	found = m.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.RateGbps, ours.RateGbps) })
	m.contrast(f, "rate", found, func(r rail) string { return fmt.Sprintf("%g Gb/s", r.RateGbps) })

	f = Link.Finding(probe.Warn, "PCIe links differ from those of "+m.Reference.Name+".").
		WithFix(prose.Advice("On the slower node, this names the hop:"), "sudo fabricprobe node")
	differ := func(theirs, ours rail) bool {
		return theirs.Link.Known() && ours.Link.Known() && theirs.Link != ours.Link
	}
	found = m.differing(differ)
	if len(m.Node.GPUs) == len(m.Reference.GPUs) {
		for i, g := range m.Node.GPUs {
			if theirs, ours := (rail{Link: m.Reference.GPUs[i].Link}), (rail{Name: g.Address, Link: g.Link}); differ(theirs, ours) {
				found = append(found, railPair{theirs, ours})
			}
		}
	}
	m.contrast(f, "pcie", found, func(r rail) string { return r.Link.String() })
}
