package pcierules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/topo"
	"fabricprobe/probe/rules"
)

const assumedBareMetal = "The source does not say whether this is bare metal, and it is judged as such. " +
	"A host that passes these devices to VMs needs this setting."

// pair is a GPU and a peer that it exchanges data with over PCIe.
type pair struct{ gpu, peer *topo.Device }

// pairs yields the pairs on which ACS and the IOMMU do harm. Whatever spares a pair belongs here.
func (j *judge) pairs(yield func(pair) bool) {
	peers := j.inUse
	if !j.PortsKnown {
		peers = slices.Concat(j.GPUs, j.NICs) // any of them may be the fabric
	}
	peers = slices.DeleteFunc(slices.Clone(peers), func(d *topo.Device) bool {
		return d.PassedThrough() || d.IsGPU() && j.hasDataDirect(d)
	})
	for i, gpu := range peers {
		for _, peer := range peers[i+1:] {
			if gpu.IsGPU() && !yield(pair{gpu, peer}) {
				return
			}
		}
	}
}

// redirects holds the pairs that each port redirects.
type redirects map[*pcie.Function][]pair

func (j *judge) acsRedirect() {
	if !slices.ContainsFunc(slices.Concat(j.GPUs, j.NICs), j.mayBeRedirected) {
		return // the usual case, settled without a visit to every pair
	}
	inSwitch, atRoot := redirects{}, redirects{}
	for p := range j.pairs {
		path := j.Tree.Path(p.gpu.Function, p.peer.Function)
		if j.virtual() {
			j.skip(rules.PCIeACSRedirect, j.whyUnplaced(p.gpu.Function), p.gpu.Function)
			continue
		}
		// Such traffic goes to the CPU in any case, and redirection only adds the IOMMU to its way.
		viaCPU := path.Distance > pcie.PXB
		mode := j.iommuMode(p.gpu.Function)
		if other := j.iommuMode(p.peer.Function); other == facts.IOMMUTranslating {
			mode = other
		}
		j.skipUnplaced(path)
		if viaCPU && (mode == facts.IOMMUOff || mode == facts.IOMMUPassthrough || j.onGrace(p.gpu.Function)) {
			continue
		}
		for _, port := range path.Ports {
			switch state := port.ACSState(); {
			case state == pcie.ACSClear:
			case state == pcie.ACSUnknown:
				j.skip(rules.PCIeACSRedirect, j.whyUnread(port), port)
			case !viaCPU:
				inSwitch[port] = append(inSwitch[port], p)
			default:
				atRoot[port] = append(atRoot[port], p)
			}
		}
	}
	maps.DeleteFunc(atRoot, func(port *pcie.Function, _ []pair) bool { return inSwitch[port] != nil })
	j.reportRedirects(probe.Fail, inSwitch, "through the CPU instead of across the switch, which slows or hangs it")
	j.reportRedirects(probe.Warn, j.translated(atRoot), "through the IOMMU, which translates it and can slow or hang it")
}

func (j *judge) mayBeRedirected(d *topo.Device) bool {
	return j.virtual() || j.Tree.HostPath(d.Function).ACS() != pcie.ACSClear
}

// skipUnplaced records the links of a path whose upper ends are missing.
func (j *judge) skipUnplaced(path pcie.Path) {
	for _, hop := range path.Hops {
		if hop.Port == nil {
			j.skip(rules.PCIeACSRedirect, j.whyUnplaced(hop.Device), hop.Device)
		}
	}
}

// translated keeps the pairs that the IOMMU is known to translate for.
func (j *judge) translated(all redirects) redirects {
	kept := redirects{}
	for port, pairs := range all {
		pairs = slices.DeleteFunc(pairs, func(p pair) bool {
			return j.iommuMode(p.gpu.Function) != facts.IOMMUTranslating && j.iommuMode(p.peer.Function) != facts.IOMMUTranslating
		})
		if len(pairs) == 0 {
			j.skip(rules.PCIeACSRedirect, iommuUnknown, port)
		} else {
			kept[port] = pairs
		}
	}
	return kept
}

func (j *judge) reportRedirects(severity probe.Severity, found redirects, effect string) {
	if len(found) == 0 {
		return
	}
	ports := slices.SortedFunc(maps.Keys(found), func(a, b *pcie.Function) int { return a.Address.Compare(b.Address) })
	finding := rules.PCIeACSRedirect.Finding(severity, "")
	affected := map[pair]bool{}
	for _, port := range ports {
		var names []string
		for _, p := range found[port] {
			affected[p] = true
			names = append(names, p.String())
		}
		finding.Subjects = append(finding.Subjects, string(port.Address))
		finding.Evidence = append(finding.Evidence,
			fmt.Sprintf("%s has %s, between %s.", port.Address, port.ACS.Enabled&pcie.Redirecting, pairList(names)))
	}
	finding.Summary = fmt.Sprintf("ACS on %s sends the traffic of %s %s.",
		counted(len(ports), portNoun(ports)), counted(len(affected), "device pair"), effect)
	if j.node.Host.Platform == "" {
		finding.Evidence = append(finding.Evidence, assumedBareMetal)
	}
	finding.Fix = acsFix(ports)
	j.add(finding)
}

func (p pair) String() string { return p.gpu.String() + " and " + p.peer.String() }

// pairList keeps a root port's dozens of pairs to a line or two.
func pairList(names []string) string {
	const shown = 3
	if len(names) <= shown+1 {
		return strings.Join(names, "; ")
	}
	return fmt.Sprintf("%s; and %d more pairs", strings.Join(names[:shown], "; "), len(names)-shown)
}

func portNoun(ports []*pcie.Function) string {
	isRoot := func(f *pcie.Function) bool { return f.Type == pcie.RootPort }
	switch {
	case !slices.ContainsFunc(ports, isRoot):
		return "switch port"
	case !slices.ContainsFunc(ports, func(f *pcie.Function) bool { return !isRoot(f) }):
		return "root port"
	}
	return "port"
}

func acsFix(ports []*pcie.Function) []string {
	fix := []string{"# Now, as root, with no job running. This lasts until the next boot or reset:"}
	var list []string
	for _, port := range ports {
		fix, list = append(fix, port.ClearACSCommand()), append(list, string(port.Address))
	}
	return append(fix,
		"# For good, turn ACS off in the firmware, or add this kernel option (GRUB needs the quotes):",
		`# "pci=disable_acs_redir=`+strings.Join(list, ";")+`"`,
		"# The cost: devices below these ports can reach each other unchecked by the IOMMU, so they must not go to different VMs.",
	)
}
