package describe

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/profile"
)

// Comparison groups the nodes that have the same ports, and differ from the reference in the same ways.
func Comparison(matches []*profile.Match, differences map[*profile.Match][]profile.Difference) *probe.Comparison {
	alike := lists.GroupBy(matches, func(m *profile.Match) string { return fmt.Sprintf("%q %q", m.Node.HCAList(), differences[m]) })
	slices.SortStableFunc(alike[1:], func(a, b []*profile.Match) int { return len(b) - len(a) })
	return &probe.Comparison{Reference: matches[0].Node.Name, Groups: lists.Map(alike, func(group []*profile.Match) probe.NodeGroup {
		differs := lists.Map(differences[group[0]], func(d profile.Difference) string { return d.Rule })
		return probe.NodeGroup{
			Hosts:   lists.Map(group, func(m *profile.Match) string { return m.Node.Name }),
			Differs: lists.AddNew([]string{}, differs...), NCCLIBHCA: group[0].Node.HCAList(), Rails: matchedRails(group[0]),
		}
	})}
}

func matchedRails(m *profile.Match) []probe.Rail {
	rails := make([]probe.Rail, len(m.Ours))
	for i, r := range m.Ours {
		rails[i] = probe.Rail{
			Port: r.Name, PCI: r.PCI, Down: r.Down, RateGbps: r.RateGbps,
			Rail: ifKnown(m.Partners[i] >= 0, m.Partners[i]), GPU: ifKnown(r.GPU >= 0, r.GPU),
		}
		if r.Subnet.IsValid() {
			rails[i].Subnet = r.Subnet.String()
		}
	}
	return rails
}
