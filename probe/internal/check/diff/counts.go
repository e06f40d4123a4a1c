package diffcheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/profile"
)

// Expected holds a node against the counts that the site gives.
var Expected = &check.Group[*check.Pass]{View: check.Plain}

// The rules about how many GPUs and ports a node has.
var (
	GPUCount = check.Define(check.Rule{
		Name:  "diff.gpu-count",
		Title: "a node has another number of GPUs",
		Checks: "Fails if the count of GPUs on the PCI bus differs from the reference node's, or is under expect.gpus in the site " +
			"file. " +
			"Warns if it is over that.",
		Why: "A GPU has usually fallen off the bus. A job that asks for all of them fails to start, or numbers the rest differently.",
		Fix: "Look for Xid 79 and PCIe errors in the kernel log, then power-cycle the node.",
	})
	NICCount = check.Define(check.Rule{
		Name:  "diff.nic-count",
		Title: "a node has another number of active fabric ports",
		Checks: "Fails if the count differs from the reference node's, or is under expect.ports in the site file. " +
			"Warns if it is over that.",
		Why: "Ranks pair their NICs by position. With a different count they pair the wrong ones, or hang while connecting.",
		Fix: "Run `fabricprobe node` there to see why a port is down or missing, or keep the node out of jobs with the others.",
	})
	_ = eachNode.Add(matchCheck{Order: 10, Rules: check.Rules{GPUCount}, Run: match.gpuCount})
	_ = eachNode.Add(matchCheck{Order: 30, Rules: check.Rules{NICCount}, Run: match.nicCount})
	_ = Expected.Add(check.Check[*check.Pass]{
		Order: 10, Rules: check.Rules{GPUCount}, Run: expectGPUs,
		Needs: []check.Need{check.Given(func(f *check.Facts) bool { return f.ExpectGPUs != nil }), check.NeedPart(facts.PartPCI)},
	})
	_ = Expected.Add(check.Check[*check.Pass]{
		Order: 20, Rules: check.Rules{NICCount}, Run: expectPorts,
		Needs: []check.Need{check.Given(func(f *check.Facts) bool { return f.ExpectPorts != nil }), check.NeedRails},
	})
)

const partialReason = "the listing has too few, but also ports with a link and nothing below; it may be cut short"

var missingGPUFix = []string{
	prose.Advice("Where one is missing, look for a GPU that fell off the bus, then power-cycle the node:"),
	"dmesg -T | grep -E 'Xid|fallen off|AER'",
}

func pciUnread(node *profile.Node) string { return node.PCIUnread }

func gpuAddresses(node *profile.Node) []string {
	return lists.Map(node.GPUs, func(g profile.GPU) string { return g.Address })
}

// countsDiffer does not hold it against a node that its source was cut short.
func (m match) countsDiffer(rule check.Rule, theirs, ours int) bool {
	fewer := m.Node
	if theirs < ours {
		fewer = m.Reference
	}
	if theirs != ours && fewer.PCIPartial {
		m.Skip(rule, partialReason, fewer.Name)
	}
	return theirs != ours && !fewer.PCIPartial
}

func (m match) gpuCount() {
	ours, theirs := len(m.Node.GPUs), len(m.Reference.GPUs)
	if !m.known(pciUnread, GPUCount) || !m.countsDiffer(GPUCount, theirs, ours) {
		return
	}
	f := GPUCount.Finding(probe.Fail, fmt.Sprintf("the PCI bus has %s; %s has %d.", prose.Count(ours, "GPU"), m.Reference.Name, theirs))
	more, fewer := m.Reference, m.Node
	if ours > theirs {
		more, fewer = fewer, more
	}
	// Where the layouts differ, addresses do not show which is missing.
	if extra := without(gpuAddresses(more), gpuAddresses(fewer)); len(extra) == len(more.GPUs)-len(fewer.GPUs) {
		f.Subjects, f.Evidence = extra, []string{fmt.Sprintf("Only %s has %s.", more.Name, prose.List(extra))}
	}
	m.report(f.WithFix(missingGPUFix...), "gpus", ours)
}

func without(all, unwanted []string) []string {
	return lists.Filter(all, func(name string) bool { return !slices.Contains(unwanted, name) })
}

func (m match) nicCount() {
	ours, theirs, noun := len(profile.Active(m.Ours)), len(profile.Active(m.Theirs)), "active fabric port"
	if !m.HasPorts {
		noun = "RDMA-capable NIC function"
	}
	if !m.HasPorts && !m.known(pciUnread, NICCount) || !m.countsDiffer(NICCount, theirs, ours) {
		return
	}
	f := NICCount.Finding(probe.Fail, fmt.Sprintf("jobs get %s; %s has %d.", prose.Count(ours, noun), m.Reference.Name, theirs)).
		WithFix(prose.Advice("On the node that lacks one, this says why a port is down or missing:"), "sudo fabricprobe node")
	blame := func(r rail, what string) {
		f.Subjects, f.Evidence = append(f.Subjects, r.Name), append(f.Evidence, r.Name+what)
	}
	for i, partner := range m.Partners {
		if r := m.Ours[i]; r.Down {
			blame(r, " is down.")
		} else if partner < 0 || m.Theirs[partner].Down {
			blame(r, " has no active match on "+m.Reference.Name+".")
		}
	}
	for i, r := range m.Theirs {
		if !r.Down && !slices.Contains(m.Partners, i) {
			blame(r, " of "+m.Reference.Name+" has no match.")
		}
	}
	m.report(f, "nics", m.HasPorts, ours)
}

func expectGPUs(pass *check.Pass) {
	expect(pass, GPUCount, "GPU", *pass.ExpectGPUs, gpuAddresses(pass.Profile), missingGPUFix...)
}

func expectPorts(pass *check.Pass) {
	expect(pass, NICCount, "active fabric port", *pass.ExpectPorts, profile.ActiveNames(pass.Profile.Rails),
		prose.Advice("Look for a NIC that has left the bus, or whose driver failed:"),
		"dmesg -T | grep -iE 'mlx|rdma|infiniband|AER' | tail -n 20")
}

func expect(pass *check.Pass, rule check.Rule, noun string, expected int, found []string, fix ...string) {
	f := rule.Finding(probe.Fail, fmt.Sprintf("The node has %s, and the site file expects %d.", prose.Count(len(found), noun), expected))
	if len(found) > 0 {
		f = f.WithEvidence("It has " + prose.List(found) + ".")
	}
	switch {
	case len(found) > expected:
		f.Severity = probe.Warn
		pass.Report(f.WithFix(prose.Advice("Correct the site file's expect or fabric setting for this kind of node.")))
	case len(found) < expected && pass.Profile.PCIPartial:
		pass.Skip(rule, partialReason)
	case len(found) < expected:
		pass.Report(f.WithFix(fix...))
	}
}
