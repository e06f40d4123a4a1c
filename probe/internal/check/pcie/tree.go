// Package pciecheck judges the PCIe tree above GPUs and NICs.
package pciecheck

import (
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
)

// Tree holds the checks of the PCIe tree above a node's GPUs and NICs.
var Tree = &check.Group[*judge]{Needs: []check.Need{check.NeedPart(facts.PartPCI), check.NeedLayout}, View: newJudge}

type treeCheck = check.Check[*judge]

// A gap in the listing bears on every rule. This check comes first, so a missing tree lists them in its order.
var _ = Tree.Add(treeCheck{Order: 10, Run: (*judge).unseen, Rules: check.Rules{
	ACSRedirect, IOMMUTranslating, ATSOff, LinkDegraded, SlotLimited, PortsExceedLink, SharedUplink, TopologyHidden, Errors,
}})

// judge is one node's tree.
type judge struct {
	*check.Pass
	*topo.Layout
	// inUse holds the GPUs, and then the fabric NICs.
	inUse []*topo.Device
	// acsUnknown holds the functions that pcie.acs-redirect could not judge, by reason.
	acsUnknown groups[string, *pcie.Function]
}

func newJudge(pass *check.Pass) *judge {
	layout, _ := topo.NewLayout(pass.Node, pass.Fabric) // NeedLayout has tried it.
	return &judge{Pass: pass, Layout: layout, inUse: slices.Concat(layout.GPUs, layout.FabricNICs())}
}

// unseen keeps a machine whose GPUs are left out, or cannot be recognised, from passing as one that has none.
func (j *judge) unseen() {
	ports := lists.Map(j.Node.PCIGaps(), func(port pcie.Address) string { return string(port) })
	for _, rule := range []check.Rule{ACSRedirect, LinkDegraded, Errors} {
		for i := range j.Node.PCI.Functions {
			if f := &j.Node.PCI.Functions[i]; f.Unidentified() {
				j.skip(rule, "the source does not tell whether these functions are GPUs or NICs", f)
			}
		}
		if len(ports) > 0 {
			const reason = "the listing breaks off here, or has nothing below ports whose links are up; it may be cut short"
			j.SkipApart(rule.Unchecked(reason, ports...))
		}
	}
}

// skip keeps the functions of one reason in order of address.
func (j *judge) skip(rule check.Rule, reason string, functions ...*pcie.Function) {
	slices.Sort(j.Skip(rule, reason, facts.Addresses(functions)...))
}

// whyUnread says why f's registers are unknown, and how to get them.
func (j *judge) whyUnread(f *pcie.Function) string {
	switch {
	case f.Unresponsive:
		return "the device does not answer on PCIe"
	case f.Extent == pcie.HeaderOnly && j.Node.Origin == facts.Live:
		return "PCI config space ends after 64 bytes without root; run with sudo, outside any container"
	case f.Extent == pcie.HeaderOnly:
		return "the source has only the first 64 bytes of PCI config space; capture it again with sudo"
	case f.Extent == pcie.Full:
		return "the device does not report its link"
	case j.Node.Origin == facts.Lspci:
		return "the source lacks the extended PCI capabilities; capture it with `sudo lspci -vvv` or `sudo lspci -xxxx`"
	}
	return "the extended PCI config space could not be read"
}

// groups collects members under keys, and remembers the order in which the keys came.
type groups[K comparable, T any] struct {
	keys    []K
	members map[K][]T
}

func (g *groups[K, T]) add(key K, member T) {
	if g.members == nil {
		g.members = map[K][]T{}
	}
	if g.members[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.members[key] = append(g.members[key], member)
}
