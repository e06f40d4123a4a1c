// Package pcierules judges a node's PCIe tree: every pcie.* rule, and gpu.far-nic.
package pcierules

import (
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/rules"
)

var allRules = []rules.Rule{
	rules.PCIeACSRedirect, rules.PCIeIOMMUTranslating, rules.PCIeATSOff, rules.PCIeLinkDegraded,
	rules.PCIeSlotLimited, rules.PCIePortsExceedLink, rules.PCIeSharedUplink, rules.PCIeTopologyHidden,
	rules.PCIeErrors, rules.GPUFarNIC,
}

// judge holds one node, and what has been found so far.
type judge struct {
	*topo.Layout
	node, earlier *facts.Node
	// inUse holds the GPUs, and then the fabric NICs.
	inUse      []*topo.Device
	dataDirect []*pcie.Function
	findings   []probe.Finding
	unchecked  []probe.Unchecked
}

// Judge applies the rules. earlier is the same node's snapshot for --since, or nil.
func Judge(node *facts.Node, fabric facts.Fabric, earlier *facts.Node) ([]probe.Finding, []probe.Unchecked) {
	if node.PCIUnread != "" {
		return nil, noneChecked(node.PCIUnread)
	}
	layout, err := topo.NewLayout(fabric)
	if err != nil {
		return nil, noneChecked(err.Error())
	}
	j := &judge{Layout: layout, node: node, earlier: earlier, inUse: slices.Concat(layout.GPUs, layout.FabricNICs())}
	j.dataDirect = layout.Tree.DataDirect()
	j.unseen()
	j.acsRedirect()
	j.iommuTranslating()
	j.atsOff()
	j.linkDegraded()
	j.errors()
	j.slotLimited()
	j.portsExceedLink()
	j.sharedUplink()
	j.topologyHidden()
	j.farNIC()
	return j.findings, j.unchecked
}

func noneChecked(reason string) []probe.Unchecked {
	unchecked := make([]probe.Unchecked, len(allRules))
	for i, rule := range allRules {
		unchecked[i] = rule.Unchecked(reason)
	}
	return unchecked
}

// unseen keeps a machine whose GPUs are left out, or cannot be recognised, from passing as one that has none.
func (j *judge) unseen() {
	for _, rule := range []rules.Rule{rules.PCIeACSRedirect, rules.PCIeLinkDegraded, rules.PCIeErrors} {
		for i := range j.node.PCI.Functions {
			if f := &j.node.PCI.Functions[i]; f.Unidentified() {
				j.skip(rule, "the source does not tell whether these functions are GPUs or NICs", f)
			}
		}
		if ports := j.node.PCIGaps(); len(ports) > 0 {
			unchecked := rule.Unchecked("the listing has nothing below these ports, though their links are up; it may be cut short")
			for _, port := range ports {
				unchecked.Subjects = append(unchecked.Subjects, string(port))
			}
			j.unchecked = append(j.unchecked, unchecked)
		}
	}
}

func (j *judge) add(finding probe.Finding) { j.findings = append(j.findings, finding) }

// skip records that a rule could not judge f, together with others skipped for the same reason.
func (j *judge) skip(rule rules.Rule, reason string, f *pcie.Function) {
	i := slices.IndexFunc(j.unchecked, func(u probe.Unchecked) bool { return u.Rule == rule.Name && u.Reason == reason })
	if i < 0 {
		i, j.unchecked = len(j.unchecked), append(j.unchecked, rule.Unchecked(reason))
	}
	u := &j.unchecked[i]
	if at, found := slices.BinarySearch(u.Subjects, string(f.Address)); !found {
		u.Subjects = slices.Insert(u.Subjects, at, string(f.Address))
	}
}

// whyUnread says why f's registers are unknown, and how to get them.
func (j *judge) whyUnread(f *pcie.Function) string {
	switch {
	case f.Unresponsive:
		return "the device does not answer on PCIe"
	case f.Extent == pcie.HeaderOnly && j.node.Origin == facts.Live:
		return "PCI config space ends after 64 bytes without root; run with sudo, outside any container"
	case f.Extent == pcie.HeaderOnly:
		return "the source has only the first 64 bytes of PCI config space; capture it again with sudo"
	case f.Extent == pcie.Full:
		return "the device does not report its link"
	case j.node.Origin == facts.Lspci:
		return "the source lacks the extended PCI capabilities; capture it with `sudo lspci -vvv` or `sudo lspci -xxxx`"
	}
	return "the extended PCI config space could not be read"
}

// whyUnplaced says why the ports above f are unknown.
func (j *judge) whyUnplaced(f *pcie.Function) string {
	if f.Root != "" && (j.virtual() || j.Tree.Parent(f) == nil) {
		return "a hypervisor hides the real PCIe ports; run fabricprobe on the host"
	}
	return "the source leaves out the bridges above these devices; capture the whole machine"
}

func (j *judge) virtual() bool { return j.node.Host.Platform == facts.VM || j.node.PCI.Emulated }

// hasDataDirect reports whether a Data Direct function shares a switch with the GPU.
func (j *judge) hasDataDirect(gpu *topo.Device) bool {
	return slices.ContainsFunc(j.dataDirect, func(f *pcie.Function) bool { return j.Tree.Distance(gpu.Function, f) <= pcie.PXB })
}

// onGrace reports whether f hangs from an NVIDIA CPU, which its GPUs reach over C2C and not PCIe.
func (j *judge) onGrace(f *pcie.Function) bool {
	const nvidia = 0x10de
	top := j.Tree.Lineage(f)[0]
	return top.Type == pcie.RootPort && top.Vendor == nvidia
}

func labels(devices []*topo.Device) string {
	names := make([]string, len(devices))
	for i, d := range devices {
		names[i] = d.Label
	}
	return prose.List(names)
}

func addresses(devices []*topo.Device) []string {
	list := make([]string, len(devices))
	for i, d := range devices {
		list[i] = string(d.Address)
	}
	return list
}

// groups collects devices under keys, and remembers the order in which the keys came.
type groups[K comparable] struct {
	keys    []K
	members map[K][]*topo.Device
}

func (g *groups[K]) add(key K, d *topo.Device) {
	if g.members == nil {
		g.members = map[K][]*topo.Device{}
	}
	if g.members[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.members[key] = append(g.members[key], d)
}
