package pciecheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
)

// The rule about ACS.
var (
	ACSRedirect = check.Define(check.Rule{
		Name:  "pcie.acs-redirect",
		Title: "ACS sends peer-to-peer traffic through the CPU",
		Checks: "The ACS bits that redirect (ReqRedir, CmpltRedir, EgressCtrl), on the ports between each GPU and every other GPU or " +
			"fabric NIC. Fails for a switch port on such a path. Warns for a root port, if the IOMMU translates. Passed-through " +
			"devices and Data Direct layouts need ACS and are spared. Reading ACS takes root.",
		Why: "Traffic that should cross the switch goes up to the CPU and its IOMMU. " +
			"GPUDirect then runs at about half speed, ends in protection errors, or hangs.",
		Fix: "Clear ACS on the named ports with the printed setpci lines, which last until the next boot or reset. " +
			"For good, turn ACS off in the firmware or boot with pci=disable_acs_redir. " +
			"The devices below those ports can then reach each other unchecked, so they cannot go to different VMs.",
	})
	_ = Tree.Add(treeCheck{Order: 20, Rules: check.Rules{ACSRedirect}, Run: (*judge).acsRedirect})
)

const assumedBareMetal = "The source does not say whether this is bare metal, and it is judged as such. " +
	"A host that passes these devices to VMs needs this setting."

const meetsAtCPU = "These devices meet at the CPU in any case, so it adds no detour for them. It does for any peer on " +
	"the same switch, and NCCL asks for ACS to be off on the switches of a bare-metal machine."

// pair is a GPU and a peer that it exchanges data with over PCIe.
type pair struct{ gpu, peer *topo.Device }

// pairs yields the pairs on which ACS and the IOMMU do harm. Whatever spares a pair belongs here.
func (j *judge) pairs(yield func(pair) bool) {
	peers := j.inUse
	if !j.PortsKnown {
		peers = slices.Concat(j.GPUs, j.NICs) // any of them may be the fabric
	}
	peers = lists.Filter(peers, func(d *topo.Device) bool { return !d.PassedThrough() && (!d.IsGPU() || !j.HasDataDirect(d)) })
	for i, gpu := range peers {
		for _, peer := range peers[i+1:] {
			if gpu.IsGPU() && j.Node.NVIDIA.NVLinks(gpu.Address, peer.Address) == 0 && !yield(pair{gpu, peer}) {
				return
			}
		}
	}
}

// redirects holds the pairs that each port redirects.
type redirects map[*pcie.Function][]pair

func (j *judge) acsRedirect() {
	mayBeRedirected := func(d *topo.Device) bool { return j.Virtual() || j.Tree.HostPath(d.Function).ACS() != pcie.ACSClear }
	if !slices.ContainsFunc(slices.Concat(j.GPUs, j.NICs), mayBeRedirected) {
		return // the usual case, settled without a visit to every pair
	}
	inSwitch, belowCPU, viaCPU := redirects{}, redirects{}, redirects{}
	for p := range j.pairs {
		switch mode := j.pairMode(p); {
		case j.Virtual():
			j.cannotSee(j.WhyUnplaced(p.gpu.Function), p.gpu.Function)
		case j.Tree.Distance(p.gpu.Function, p.peer.Function) <= pcie.PXB:
			inSwitch.add(p, j.redirecting(p))
		case j.OnGrace(p.gpu.Function):
		// The rest meets at the CPU, where a root port's redirection only adds the IOMMU to its way.
		case mode == facts.IOMMUTranslating:
			belowCPU.add(p, j.redirectingSwitchPorts(p))
			viaCPU.add(p, j.redirecting(p))
		default:
			belowCPU.add(p, j.redirectingSwitchPorts(p))
			j.skipUnlessHarmless(p, mode)
		}
	}
	maps.DeleteFunc(belowCPU, func(port *pcie.Function, _ []pair) bool { return inSwitch[port] != nil })
	failed := func(port *pcie.Function) bool { return inSwitch[port] != nil || belowCPU[port] != nil } // for any pair
	maps.DeleteFunc(viaCPU, func(port *pcie.Function, _ []pair) bool { return failed(port) })
	for _, reason := range j.acsUnknown.keys {
		if unknown := slices.DeleteFunc(j.acsUnknown.members[reason], failed); len(unknown) > 0 {
			j.skip(ACSRedirect, reason, unknown...)
		}
	}
	j.reportRedirects(probe.Fail, inSwitch, "sends the traffic of %s through the CPU instead of across the switch, which slows or hangs it")
	j.reportRedirects(probe.Fail, belowCPU, "is set to redirect peer traffic, on the path of %s", meetsAtCPU)
	j.reportRedirects(probe.Warn, viaCPU, "sends the traffic of %s through the translating IOMMU, which can slow or hang it")
}

func (j *judge) cannotSee(reason string, f *pcie.Function) {
	if !slices.Contains(j.acsUnknown.members[reason], f) {
		j.acsUnknown.add(reason, f)
	}
}

func (r redirects) add(p pair, ports []*pcie.Function) {
	for _, port := range ports {
		r[port] = append(r[port], p)
	}
}

// pairMode returns the worse of the two devices' IOMMU modes.
func (j *judge) pairMode(p pair) facts.IOMMUMode {
	a, b := j.iommuMode(p.gpu.Function), j.iommuMode(p.peer.Function)
	if a == facts.IOMMUTranslating || b != facts.IOMMUTranslating && b != "" {
		return a
	}
	return b
}

// redirecting returns the ports that redirect a pair, and records those that cannot be seen.
func (j *judge) redirecting(p pair) []*pcie.Function {
	path := j.Tree.Path(p.gpu.Function, p.peer.Function)
	for _, hop := range path.Hops {
		if hop.Port == nil {
			j.cannotSee(j.WhyUnplaced(hop.Device), hop.Device)
		}
	}
	for _, port := range path.Ports {
		if port.ACSState() == pcie.ACSUnknown {
			j.cannotSee(j.whyUnread(port), port)
		}
	}
	return path.Redirecting()
}

// redirectingSwitchPorts is like redirecting, but passes over root ports.
func (j *judge) redirectingSwitchPorts(p pair) (ports []*pcie.Function) {
	for _, port := range j.Tree.Path(p.gpu.Function, p.peer.Function).Ports {
		switch state := port.ACSState(); {
		case port.Type == pcie.RootPort:
		case state == pcie.ACSRedirect:
			ports = append(ports, port)
		case state == pcie.ACSUnknown:
			j.cannotSee(j.whyUnread(port), port)
		}
	}
	return ports
}

// skipUnlessHarmless handles a pair that meets at the CPU, where the IOMMU is not known to translate.
func (j *judge) skipUnlessHarmless(p pair, mode facts.IOMMUMode) {
	if mode != "" && j.Tree.Parent(p.gpu.Function) != nil && j.Tree.Parent(p.peer.Function) != nil {
		return
	}
	for _, port := range j.redirecting(p) {
		j.cannotSee(iommuUnknown, port)
	}
}

// reportRedirects takes the effect as a format, with %s for the number of pairs.
func (j *judge) reportRedirects(severity probe.Severity, found redirects, effect string, remarks ...string) {
	if len(found) == 0 {
		return
	}
	ports := slices.SortedFunc(maps.Keys(found), func(a, b *pcie.Function) int { return a.Address.Compare(b.Address) })
	var evidence []string
	affected := map[pair]bool{}
	for _, port := range ports {
		for _, p := range found[port] {
			affected[p] = true
		}
		bits := port.ACS.Enabled.Redirecting()
		evidence = append(evidence, fmt.Sprintf("%s has %s, between %s.", port.Address, bits, pairList(found[port])))
	}
	if j.Node.Host.Platform == "" {
		remarks = append(remarks, assumedBareMetal)
	}
	summary := fmt.Sprintf("ACS on %s "+effect+".", prose.Count(len(ports), portNoun(ports)), prose.Count(len(affected), "device pair"))
	j.Report(ACSRedirect.Finding(severity, summary, facts.Addresses(ports)...).
		WithEvidence(append(evidence, remarks...)...).WithFix(acsFix(ports)...))
}

// pairList keeps a root port's dozens of pairs to a line or two.
func pairList(pairs []pair) string {
	const shown = 3
	names := lists.Map(pairs, func(p pair) string { return p.gpu.String() + " and " + p.peer.String() })
	if len(names) <= shown+1 {
		return strings.Join(names, "; ")
	}
	return fmt.Sprintf("%s; and %d more pairs", strings.Join(names[:shown], "; "), len(names)-shown)
}

func portNoun(ports []*pcie.Function) string {
	switch len(lists.Filter(ports, func(f *pcie.Function) bool { return f.Type == pcie.RootPort })) {
	case 0:
		return "switch port"
	case len(ports):
		return "root port"
	}
	return "port"
}

// acsFix has the kernel option name a few ports by address, and many by model.
func acsFix(ports []*pcie.Function) []string {
	const few = 4
	devices, scope := facts.Addresses(ports), "these ports"
	if len(ports) > few && !slices.ContainsFunc(ports, func(f *pcie.Function) bool { return f.Vendor == 0 || f.Device == 0 }) {
		models := lists.Map(ports, func(f *pcie.Function) string { return fmt.Sprintf("pci:%s:%s", f.Vendor, f.Device) })
		devices = slices.Compact(slices.Sorted(slices.Values(models)))
		scope += " (with the kernel option, any port of their model)"
	}
	fix := []string{"# Now, as root, with no job running. This lasts until the next boot or reset:"}
	return append(append(fix, lists.Map(ports, (*pcie.Function).ClearACSCommand)...),
		"# For good, turn ACS off in the firmware, or add this kernel option (GRUB needs the quotes):",
		`# "pci=disable_acs_redir=`+strings.Join(devices, ";")+`"`,
		"# The cost: devices below "+scope+" can reach each other unchecked by the IOMMU, so they must not go to different VMs.")
}
