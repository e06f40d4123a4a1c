// Package diffcheck holds nodes against each other, or against the site file.
package diffcheck

import (
	"cmp"
	"fmt"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/profile"
)

// The checks of one node beside the reference, and of all nodes together.
var (
	eachNode = &check.Group[match]{
		Needs: []check.Need{check.Given(func(f *check.Facts) bool { return f.Match != nil })},
		View:  func(pass *check.Pass) match { return match{pass, pass.Match} },
	}
	allNodes = &check.Group[*check.Pass]{View: check.Plain}
)

// Judge holds every node against the reference. It also returns the ways in which each differs.
func Judge(comparison []*profile.Match) (*check.Result, map[*profile.Match][]profile.Difference) {
	result, differences := &check.Result{}, map[*profile.Match][]profile.Difference{}
	for _, m := range comparison[1:] {
		own := check.Run(&check.Facts{Match: m}, eachNode)
		differences[m] = lists.Map(own.Findings, func(f check.Finding) profile.Difference {
			return profile.Difference{Rule: f.Rule, Key: f.Key}
		})
		result.Append(own)
	}
	result.Merge(onNodes).MergeUnchecked()
	return result.Append(check.Run(&check.Facts{Comparison: comparison}, allNodes)), differences
}

// onNodes puts the nodes before the summary that they share. The evidence is that of the first.
func onNodes(same []check.Finding) check.Finding {
	f := same[0]
	for _, other := range same[1:] {
		f.Host, f.Nodes = "", append(f.Nodes, other.Nodes...)
	}
	f.Summary = fmt.Sprintf("On %s, %s", prose.List(f.Nodes), f.Summary)
	return f
}

type (
	match struct {
		*check.Pass
		*profile.Match
	}
	matchCheck = check.Check[match]
	rail       = profile.Rail
	// railPair is two active rails in the same role.
	railPair struct{ theirs, ours rail }
)

func (m match) hasPorts() bool { return m.HasPorts }

// report takes a finding whose summary does not name the node. Nodes share it if they have the same subjects and key.
func (m match) report(f check.Finding, key ...any) {
	f.Key = fmt.Sprintln(f.Severity, key, f.Subjects)
	f.Host, f.Nodes = cmp.Or(m.Node.Host, m.Node.Name), []string{m.Node.Name}
	m.Report(f)
}

// known reports whether both nodes have what the rules need, and leaves them unchecked if not.
// It stands in for a check.Need, which has one reason, where each of two nodes may have its own.
func (m match) known(whyUnread func(*profile.Node) string, rules ...check.Rule) bool {
	unread := lists.Filter([]*profile.Node{m.Reference, m.Node}, func(node *profile.Node) bool { return whyUnread(node) != "" })
	for _, node := range unread {
		for _, rule := range rules {
			m.Skip(rule, whyUnread(node), node.Name)
		}
	}
	return len(unread) == 0
}

// lacking returns the reason, for known, of a source that has no such thing.
func lacking(what string, lacks func(*profile.Node) bool) func(*profile.Node) string {
	return func(node *profile.Node) string {
		if lacks(node) {
			return "the source has no " + what
		}
		return ""
	}
}

// differing returns the matched active rails of which differ holds.
func (m match) differing(differ func(theirs, ours rail) bool) (found []railPair) {
	for i, partner := range m.Partners {
		if partner >= 0 && !m.Ours[i].Down && !m.Theirs[partner].Down && differ(m.Theirs[partner], m.Ours[i]) {
			found = append(found, railPair{m.Theirs[partner], m.Ours[i]})
		}
	}
	return found
}

// contrast reports the rails that differ in one property. Those with the same values share a line of evidence.
func (m match) contrast(f check.Finding, property string, found []railPair, value func(rail) string) {
	if len(found) == 0 {
		return
	}
	values := func(p railPair) [2]string { return [2]string{value(p.ours), value(p.theirs)} }
	for _, same := range lists.GroupBy(found, values) {
		f = f.WithEvidence(fmt.Sprintf("%s: %s, against %s on %s.",
			prose.List(ourNames(same)), value(same[0].ours), value(same[0].theirs), m.Reference.Name))
	}
	f.Subjects = ourNames(found)
	m.report(f, property, lists.Map(found, values))
}

func ourNames(pairs []railPair) []string {
	return lists.Map(pairs, func(p railPair) string { return p.ours.Name })
}

func bothSetAndUnequal[T comparable](a, b T) bool {
	var unset T
	return a != unset && b != unset && a != b
}
