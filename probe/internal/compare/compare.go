// Package compare holds nodes against each other: it matches their fabric ports by role, judges
// the diff rules, and sorts the nodes into groups of the alike.
package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// Nodes holds every node against the most typical one, and adds the result to a report.
func Nodes(report *probe.Report, nodes []*Profile) []Odd {
	return Against(report, typical(nodes), nodes)
}

// Odd is a finding about a difference from the reference, with the names of all the nodes that have it.
type Odd struct {
	probe.Finding
	Nodes []string
}

// Against holds nodes against a reference, which may be one of them.
func Against(report *probe.Report, reference *Profile, nodes []*Profile) []Odd {
	all := append([]*Profile{reference}, slices.DeleteFunc(slices.Clone(nodes), func(p *Profile) bool { return p == reference })...)
	nameApart(all)
	var tally tally
	for _, node := range all {
		pair := newPair(reference, node)
		if node != reference {
			pair.judge()
		}
		tally.add(pair)
	}
	odd := tally.odd()
	for _, o := range odd {
		report.Findings = append(report.Findings, o.Finding)
	}
	report.Findings = append(report.Findings, duplicateAddresses(all)...)
	report.Unchecked = append(report.Unchecked, tally.unchecked...)
	report.Comparison = &probe.Comparison{Reference: reference.name, Groups: tally.sortedGroups()}
	if reference.railsIsolated() {
		report.Notes = append(report.Notes, "The rails of "+reference.name+" are in separate subnets with no route between them, so each reaches only "+
			"the same rail of another node. That is a valid design if jobs set NCCL_CROSS_NIC=0.")
	}
	if slices.ContainsFunc(all, func(p *Profile) bool { return p.network.PrefixesAssumed }) {
		report.Notes = append(report.Notes, "Where a source has addresses but no prefixes or routes, /24 and no routing between subnets are assumed.")
	}
	return odd
}

// typical returns the node whose build, and then whose subnets, most others share.
func typical(nodes []*Profile) *Profile {
	type standing struct{ build, subnets string }
	standings := make([]standing, len(nodes))
	counts := map[standing]int{}
	for i, node := range nodes {
		standings[i] = standing{node.build(), "subnets " + node.subnets()}
		counts[standings[i]]++
		counts[standing{build: standings[i].build}]++
	}
	merit := func(i int) []float64 {
		return append([]float64{float64(counts[standing{build: standings[i].build}]), float64(counts[standings[i]])}, nodes[i].health()...)
	}
	best, bestMerit := 0, merit(0)
	for i := range nodes {
		if m := merit(i); slices.Compare(m, bestMerit) > 0 {
			best, bestMerit = i, m
		}
	}
	return nodes[best]
}

// nameApart calls nodes that share a host name, such as one before and after a change, by their paths.
func nameApart(nodes []*Profile) {
	uses := map[string]int{}
	for _, node := range nodes {
		uses[node.name]++
	}
	seen := map[string]int{}
	for _, node := range nodes {
		if uses[node.name] > 1 {
			node.name = cmp.Or(node.label, node.name)
		}
		if seen[node.name]++; seen[node.name] > 1 {
			node.name = fmt.Sprintf("%s (%d)", node.name, seen[node.name])
		}
	}
}

// difference is one way in which a node differs from the reference. Its clause does not name the
// node, so that all the nodes that differ in that way share one finding.
type difference struct {
	rule     rules.Rule
	severity probe.Severity
	clause   string
	subjects []string
	evidence []string
	fix      []string
	// variant tells apart differences whose clause and subjects are equal.
	variant string
}

func (d difference) key() string {
	return strings.Join(append([]string{d.rule.Name, string(d.severity), d.clause, d.variant}, d.subjects...), "\x00")
}

// shared is a difference with the nodes that have it. The evidence is that of the first.
type shared struct {
	difference
	nodes []*Profile
}

// tally merges the results of all nodes.
type tally struct {
	differences []*shared
	byKey       map[string]*shared
	groups      []*probe.NodeGroup
	groupByKey  map[string]*probe.NodeGroup
	unchecked   []probe.Unchecked
}

func (t *tally) add(pair *pair) {
	if t.byKey == nil {
		t.byKey, t.groupByKey = map[string]*shared{}, map[string]*probe.NodeGroup{}
	}
	groupKey, differs := pair.node.hcaList(), []string{}
	for _, d := range pair.differences {
		key := d.key()
		if t.byKey[key] == nil {
			t.byKey[key] = &shared{difference: d}
			t.differences = append(t.differences, t.byKey[key])
		}
		t.byKey[key].nodes = append(t.byKey[key].nodes, pair.node)
		groupKey += "\x01" + key
		differs = append(differs, d.rule.Name)
	}
	if t.groupByKey[groupKey] == nil {
		t.groupByKey[groupKey] = &probe.NodeGroup{Differs: slices.Compact(differs), NCCLIBHCA: pair.node.hcaList(), Rails: pair.mapping()}
		t.groups = append(t.groups, t.groupByKey[groupKey])
	}
	t.groupByKey[groupKey].Hosts = append(t.groupByKey[groupKey].Hosts, pair.node.name)

	for _, gap := range pair.unchecked {
		i := slices.IndexFunc(t.unchecked, func(u probe.Unchecked) bool { return u.Rule == gap.Rule && u.Reason == gap.Reason })
		if i < 0 {
			t.unchecked = append(t.unchecked, gap)
		} else if known := &t.unchecked[i]; !slices.Contains(known.Subjects, gap.Subjects[0]) {
			known.Subjects = append(known.Subjects, gap.Subjects[0])
		}
	}
}

func (t *tally) odd() []Odd {
	var odd []Odd
	for _, s := range t.differences {
		finding := s.rule.Finding(s.severity, fmt.Sprintf("On %s, %s", prose.List(names(s.nodes)), s.clause), s.subjects...)
		finding.Evidence, finding.Fix = s.evidence, s.fix
		if len(s.nodes) == 1 {
			finding.Host = cmp.Or(s.nodes[0].host, s.nodes[0].name)
		}
		odd = append(odd, Odd{finding, names(s.nodes)})
	}
	return odd
}

func (t *tally) sortedGroups() []probe.NodeGroup {
	slices.SortStableFunc(t.groups[1:], func(a, b *probe.NodeGroup) int { return len(b.Hosts) - len(a.Hosts) })
	groups := make([]probe.NodeGroup, len(t.groups))
	for i, group := range t.groups {
		groups[i] = *group
	}
	return groups
}

func names(nodes []*Profile) []string {
	list := make([]string, len(nodes))
	for i, node := range nodes {
		list[i] = node.name
	}
	return list
}
