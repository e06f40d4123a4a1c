package diffcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/profile"
)

// The rules about software.
var (
	Versions = check.Define(check.Rule{
		Name:  "diff.versions",
		Title: "drivers, firmware or libraries differ",
		Checks: "Warns if the GPU driver, a NIC's driver or firmware, libnccl or the loaded peer-memory module differs, or if the GPU " +
			"driver is loaded on only one. Remarks if the kernel or libibverbs does. What a source does not show is not compared.",
		Why: "Ranks with different NCCL versions cannot connect, and a node without the peer-memory module may go without " +
			"GPUDirect. The rest marks a node that missed an update.",
		Fix: "Install the same versions everywhere, and load the same modules at boot.",
	})
	NetPlugin = check.Define(check.Rule{
		Name:   "diff.net-plugin",
		Title:  "an NCCL network plugin is on only some nodes",
		Checks: "Warns if the libnccl-net*.so files on the library path differ. With --pid, it is the job's path and file system.",
		Why:    "NCCL loads whichever plugin it finds, and ranks with different transports hang while connecting.",
		Fix:    "Install the plugin on every node, or set NCCL_NET_PLUGIN=none for the job.",
	})
	_ = eachNode.Add(matchCheck{Order: 80, Rules: check.Rules{Versions}, Run: match.versions})
	_ = eachNode.Add(matchCheck{Order: 90, Rules: check.Rules{NetPlugin}, Run: match.netPlugins})
)

func (m match) versions() {
	m.known(lacking("versions", func(node *profile.Node) bool {
		return len(node.Versions) == 0 && !slices.ContainsFunc(node.Rails, func(r rail) bool { return r.Firmware != "" })
	}), Versions)
	components := slices.AppendSeq(slices.Collect(maps.Keys(m.Node.Versions)), maps.Keys(m.Reference.Versions))
	for _, component := range slices.Compact(slices.Sorted(slices.Values(components))) {
		if ours, theirs := version(m.Node, component), version(m.Reference, component); bothSetAndUnequal(ours, theirs) {
			summary := fmt.Sprintf("%s is %s; on %s it is %s.", component, ours, m.Reference.Name, theirs)
			f := Versions.Finding(probe.Warn, summary, component)
			if component == facts.VersionKernel || component == facts.VersionLibibverbs {
				f.Severity = probe.Info
			}
			m.report(f.WithFix(prose.Advice("Install one version of %s on all nodes.", component)), "version", ours)
		}
	}
	f := Versions.Finding(probe.Warn, "NIC firmware differs from that of "+m.Reference.Name+".").
		WithFix(prose.Advice("Flash one firmware version on all nodes."))
	found := m.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.Firmware, ours.Firmware) })
	m.contrast(f, "firmware", found, func(r rail) string { return r.Firmware })

	if f, differ := m.namesDiffer(Versions, "the peer-memory module", m.Node.PeerMemory, m.Reference.PeerMemory); differ {
		f = f.WithEvidence("Without one, GPUDirect RDMA works only through dma-buf.").
			WithFix(prose.Advice("Load the same module on all nodes, and at boot."))
		if slices.Contains(f.Subjects, "nvidia_peermem") {
			f = f.WithFix("modprobe nvidia-peermem", "echo nvidia-peermem > /etc/modules-load.d/nvidia-peermem.conf")
		}
		m.report(f, "peermem", m.Node.PeerMemory.List)
	}
}

// version tells a GPU driver that is not loaded from one that the source does not show.
func version(node *profile.Node, component string) string {
	if showsModules := node.PeerMemory.Known; component == "nvidia" && showsModules && len(node.GPUs) > 0 {
		return cmp.Or(node.Versions[component], "not loaded")
	}
	return node.Versions[component]
}

func (m match) netPlugins() {
	m.known(lacking("libraries", func(node *profile.Node) bool { return !node.NetPlugins.Known }), NetPlugin)
	if f, differ := m.namesDiffer(NetPlugin, "the NCCL network plugin", m.Node.NetPlugins, m.Reference.NetPlugins); differ {
		f = f.WithFix(prose.Advice("Install the same plugin on all nodes, or have the job use none:"), "export NCCL_NET_PLUGIN=none")
		m.report(f, "plugins", m.Node.NetPlugins.List)
	}
}

// namesDiffer starts a finding about the names that only one node has.
func (m match) namesDiffer(rule check.Rule, what string, ours, theirs facts.Names) (check.Finding, bool) {
	summary := fmt.Sprintf("%s is %s; %s has %s.",
		what, cmp.Or(prose.List(ours.List), "none"), m.Reference.Name, cmp.Or(prose.List(theirs.List), "none"))
	f := rule.Finding(probe.Warn, summary, slices.Concat(without(ours.List, theirs.List), without(theirs.List, ours.List))...)
	return f, ours.Known && theirs.Known && !slices.Equal(ours.List, theirs.List)
}
