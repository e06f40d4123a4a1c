package compare

import (
	"fmt"
	"maps"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

func (p *pair) versions() {
	p.known(func(n *Profile) string {
		if len(n.versions) == 0 && !slices.ContainsFunc(n.rails, func(r rail) bool { return r.firmware != "" }) {
			return "the source has no versions"
		}
		return ""
	}, rules.DiffVersions)
	components := slices.Concat(slices.Collect(maps.Keys(p.node.versions)), slices.Collect(maps.Keys(p.reference.versions)))
	for _, component := range slices.Compact(slices.Sorted(slices.Values(components))) {
		ours, theirs := p.node.version(component), p.reference.version(component)
		if !bothSetAndUnequal(ours, theirs) {
			continue
		}
		severity := probe.Warn
		if component == facts.VersionKernel || component == facts.VersionLibibverbs {
			severity = probe.Info
		}
		p.add(difference{
			rule: rules.DiffVersions, severity: severity, subjects: []string{component},
			clause: fmt.Sprintf("%s is %s; on %s it is %s.", component, ours, p.reference.name, theirs),
			fix:    []string{prose.Advice("Install one version of %s on all nodes.", component)},
		})
	}
	p.contrast(difference{
		rule: rules.DiffVersions, severity: probe.Warn,
		clause: fmt.Sprintf("NIC firmware differs from that of %s.", p.reference.name),
		fix:    []string{prose.Advice("Flash one firmware version on all nodes.")},
	}, p.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.firmware, ours.firmware) }),
		func(r rail) string { return r.firmware })

	if ours, theirs := p.node.peerMemory, p.reference.peerMemory; namesDiffer(ours, theirs) {
		odd := onlyInOne(ours.List, theirs.List)
		d := difference{
			rule: rules.DiffVersions, severity: probe.Warn, subjects: odd,
			clause:   fmt.Sprintf("the peer-memory module is %s; %s has %s.", listOrNone(ours), p.reference.name, listOrNone(theirs)),
			evidence: []string{"Without one, GPUDirect RDMA works only through dma-buf."},
			fix:      []string{prose.Advice("Load the same module on all nodes, and at boot.")},
		}
		if slices.Contains(odd, "nvidia_peermem") {
			d.fix = append(d.fix, "modprobe nvidia-peermem", "echo nvidia-peermem > /etc/modules-load.d/nvidia-peermem.conf")
		}
		p.add(d)
	}
}

// version tells a GPU driver that is not loaded from one that the source does not show.
func (p *Profile) version(component string) string {
	showsModules := p.peerMemory.Known
	if p.versions[component] == "" && component == "nvidia" && showsModules && len(p.gpus) > 0 {
		return "not loaded"
	}
	return p.versions[component]
}

func (p *pair) netPlugins() {
	p.known(func(n *Profile) string {
		if !n.netPlugins.Known {
			return "the source has no libraries"
		}
		return ""
	}, rules.DiffNetPlugin)
	if ours, theirs := p.node.netPlugins, p.reference.netPlugins; namesDiffer(ours, theirs) {
		p.add(difference{
			rule: rules.DiffNetPlugin, severity: probe.Warn, subjects: onlyInOne(ours.List, theirs.List),
			clause: fmt.Sprintf("the NCCL network plugin is %s; %s has %s.", listOrNone(ours), p.reference.name, listOrNone(theirs)),
			fix:    []string{prose.Advice("Install the same plugin on all nodes, or have the job use none:"), "export NCCL_NET_PLUGIN=none"},
		})
	}
}

func namesDiffer(a, b facts.Names) bool { return a.Known && b.Known && !slices.Equal(a.List, b.List) }

func listOrNone(names facts.Names) string {
	if len(names.List) == 0 {
		return "none"
	}
	return prose.List(names.List)
}

func onlyInOne(a, b []string) []string {
	return slices.DeleteFunc(slices.Concat(a, b), func(name string) bool { return slices.Contains(a, name) && slices.Contains(b, name) })
}
