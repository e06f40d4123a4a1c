package fleetcheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/profile"
)

// foldPairTests words each finding as the first test to find it did.
func foldPairTests(run *fleetrun.Run) *check.Result {
	result := &check.Result{}
	for _, first := range run.PairFindings {
		a, b := run.Nodes[first.Pair.A].Name, run.Nodes[first.Pair.B].Name
		summary := fmt.Sprintf("In %d of %s, as with %s and %s: %s", first.Tests, prose.Count(run.Tests, "pair test"), a, b, first.Summary)
		advice, known := ruleFix(first.Rule)
		f := check.Rule{Name: first.Rule}.Finding(first.Severity, summary, first.Subjects...).
			WithEvidence(first.Evidence[:min(len(first.Evidence), fleetrun.EvidenceKept)]...).WithFix(advice)
		if f.Severity != probe.Info {
			f = f.WithFix(prose.Advice(repeatAdvice, a), wholePairCommand(run, first.Pair.B))
		}
		if known {
			result.Findings = append(result.Findings, f)
		}
	}
	return result
}

// foldNodeProbes merges the findings of one rule about the same parts.
func foldNodeProbes(run *fleetrun.Run) *check.Result {
	result, probed := &check.Result{}, run.Probed()
	for _, n := range probed {
		for _, f := range n.Probe.Findings {
			result.Findings = append(result.Findings, blaming(n, check.Finding{Finding: f, Key: fmt.Sprintf("parts %q", f.Subjects)}))
		}
	}
	mergeScattered(result.Merge(asOnFirstNode), len(probed))
	for i := range result.Findings {
		f := &result.Findings[i]
		if len(f.Nodes) > 1 {
			f.Summary = fmt.Sprintf("On %d of %d nodes (%s), as on %s: %s",
				len(f.Nodes), len(probed), fleetrun.List(f.Nodes), f.Host, f.Summary)
			advice := prose.Advice("This is for %s. `fabricprobe node` on each of the others prints its own.", f.Host)
			f.Host, f.Fix = "", append([]string{advice}, f.Fix...)
		}
		// If only one node was probed, the others may all be like it.
		if most(len(f.Nodes), len(probed)) || len(probed) == 1 && len(run.Nodes) > 1 {
			f.Nodes = nil
		}
	}
	return result
}

// asOnFirstNode keeps all that the first node says of the parts, and only the names of the others.
func asOnFirstNode(same []check.Finding) check.Finding {
	f := same[0]
	for _, next := range same[1:] {
		if next.Host == f.Host {
			f = f.WithEvidence(next.Evidence...).WithFix(next.Fix...)
			f.Summary += " " + next.Summary
		}
	}
	f.Nodes = nodesOf(same)
	return f
}

func nodesOf(findings []check.Finding) []string {
	names := slices.Concat(lists.Map(findings, func(f check.Finding) []string { return f.Nodes })...)
	slices.Sort(names)
	return slices.Compact(names)
}

// mergeScattered joins the findings of a fault that most nodes have, though each on parts of other names.
func mergeScattered(result *check.Result, fleet int) {
	kind := func(f check.Finding) [2]string { return [2]string{f.Rule, string(f.Severity)} }
	rare := func(f check.Finding) bool { return !most(len(f.Nodes), fleet) }
	scattered := map[[2]string]bool{}
	for _, same := range lists.GroupBy(lists.Filter(result.Findings, rare), kind) {
		scattered[kind(same[0])] = most(len(nodesOf(same)), fleet)
	}
	for i, f := range result.Findings {
		if rare(f) && scattered[kind(f)] {
			result.Findings[i].Key = "scattered"
		}
	}
	result.Merge(func(same []check.Finding) check.Finding {
		same[0].Nodes = nodesOf(same)
		return same[0]
	})
}

// foldDiff blames the odd nodes only where they are outnumbered, or a known-good node says that they are wrong.
func foldDiff(run *fleetrun.Run, differences *check.Result) *check.Result {
	profiles := map[string]*profile.Node{}
	for _, n := range run.Probed() {
		profiles[n.Name] = n.Profile
	}
	return &check.Result{Unchecked: differences.Unchecked, Findings: lists.Map(differences.Findings, func(f check.Finding) check.Finding {
		odd := 2*len(f.Nodes) < len(profiles) || run.Like != nil && !most(len(f.Nodes), len(profiles))
		f.Nodes = lists.Filter(f.Nodes, func(name string) bool {
			return odd && profiles[name] != nil && isWorse(f.Rule, profiles[name], run.Reference)
		})
		return f
	})}
}

// isWorse is false where the others may be the broken ones: they have fewer of something, or the same address.
func isWorse(rule string, node, reference *profile.Node) bool {
	switch rule {
	case diffcheck.GPUCount.Name:
		return node.ListedGPUs <= reference.ListedGPUs
	case diffcheck.NICCount.Name:
		return len(profile.Active(node.Rails)) <= len(profile.Active(reference.Rails))
	}
	return rule != diffcheck.DuplicateAddress.Name
}
