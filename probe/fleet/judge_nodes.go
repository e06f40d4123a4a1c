package fleet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// missingNodes gives one finding for each way of going missing.
func (j *judgement) missingNodes() {
	for _, kind := range []absenceKind{neverJoined, turnedAway, died, froze} {
		nodes := j.where(func(n *node) bool { return n.absence != nil && n.absence.kind == kind })
		if len(nodes) == 0 {
			continue
		}
		f := j.missing(kind, nodes)
		if len(nodes) == 1 && nodes[0].host != "" {
			f.Host = nodes[0].name
		}
		for i, n := range nodes {
			f.Subjects = append(f.Subjects, fmt.Sprint("rank ", n.rank))
			if when := "before the first round"; i < linesShown && kind == turnedAway {
				f.Evidence = append(f.Evidence, fmt.Sprintf("Rank %d %s.", n.rank, n.absence.detail))
			} else if i < linesShown && n.absence.detail != "" {
				if n.absence.round > 0 {
					when = fmt.Sprint("in round ", n.absence.round)
				}
				f.Evidence = append(f.Evidence, fmt.Sprintf("Rank %d, %s: %s.", n.rank, when, n.absence.detail))
			}
		}
		switch absent := len(j.where((*node).missing)); {
		case kind == turnedAway: // Its node is up, and nothing is known against it.
			nodes = nil
		// When nobody came, the one node that is there is as likely to be at fault.
		case most(absent, len(j.nodes)) || kind == neverJoined && len(nodes) == len(j.nodes)-1:
			if kind == neverJoined {
				f.Evidence = append(f.Evidence, fmt.Sprintf("Rank 0 waited on %s.", j.nodes[0].name))
			}
			f.Fix = []string{prose.Advice("So many nodes do not fail at once, so none is blamed. Check that they can reach %s (--coordinator, the firewall), "+
				"that fabricprobe and the secret are there, and that the launcher did not end them.", j.address)}
			nodes = nil
		}
		j.add(f, nodes...)
	}
}

func (j *judgement) missing(kind absenceKind, nodes []*node) probe.Finding {
	who := listOf(nodes)
	if len(nodes) > 1 {
		who = fmt.Sprintf("%d of %d nodes (%s)", len(nodes), len(j.nodes), who)
	}
	f := rules.FleetMissingNode.Finding(probe.Fail, "")
	switch kind {
	case neverJoined:
		f.Summary = fmt.Sprintf("Nothing was heard from %s within %v.", who, j.waited)
		f.Fix = []string{prose.Advice("The launcher's output says whether the rank started. If it did, check that it can reach %s, or raise --join-wait.", j.address)}
		if j.wrongSecrets > 0 {
			f.Evidence = []string{prose.Count(j.wrongSecrets, "caller") + " had another secret."}
		}
	case turnedAway:
		f.Summary = fmt.Sprintf("Rank 0 heard from %s, and could not let it take part.", who)
		f.Fix = []string{prose.Advice("Run the test again, with a longer --join-wait or with the same fabricprobe on every node.")}
	case froze:
		f.Summary = fmt.Sprintf("The test on %s stopped answering, and the rest went on.", who)
		f.Fix = []string{
			prose.Advice("The node hangs, or its management network is down. If it takes a login, state T is stopped and D is stuck in the kernel:"),
			"ps -o pid,stat,wchan,args -C fabricprobe",
		}
	default:
		f.Summary = fmt.Sprintf("The test on %s died, and the rest went on.", who)
		f.Fix = []string{prose.Advice("It was killed, or its node failed. There, look for the OOM killer, a driver's crash or a reboot:"), "dmesg -T | tail -n 30"}
	}
	return f
}

// alike is a finding of the node probe, as the first of the nodes that have it words it.
type alike struct {
	probe.Finding
	nodes []*node
}

// nodeProbes merges the findings of one rule about the same parts.
func (j *judgement) nodeProbes() {
	var groups []*alike
	byKey := map[string]*alike{}
	probed := j.where(func(n *node) bool { return n.profile != nil })
	for _, n := range probed {
		for _, f := range n.own.Findings {
			key := strings.Join(append([]string{f.Rule, string(f.Severity)}, f.Subjects...), "\x00")
			if byKey[key] == nil {
				byKey[key] = &alike{Finding: f}
				groups = append(groups, byKey[key])
			}
			if group := byKey[key]; len(group.nodes) == 0 || group.nodes[len(group.nodes)-1] != n {
				group.nodes = append(group.nodes, n)
			} else if len(group.nodes) == 1 { // The node's second finding about the same parts.
				group.Summary += " " + f.Summary
				group.Evidence, group.Fix = slices.Concat(group.Evidence, f.Evidence), slices.Concat(group.Fix, f.Fix)
			}
		}
	}
	for _, group := range mergeScattered(groups, len(probed)) {
		f, first := group.Finding, group.nodes[0].name
		if len(group.nodes) == 1 {
			f.Host = first
			if len(probed) == 1 && len(j.nodes) > 1 { // The nodes that were not probed may all be like it.
				j.add(f)
			} else {
				j.add(f, group.nodes...)
			}
			continue
		}
		f.Host, f.Summary = "", fmt.Sprintf("On %d of %d nodes (%s), as on %s: %s", len(group.nodes), len(probed), listOf(group.nodes), first, f.Summary)
		f.Fix = append([]string{prose.Advice("This is for %s. `fabricprobe node` on each of the others prints its own.", first)}, f.Fix...)
		if most(len(group.nodes), len(probed)) {
			j.add(f)
		} else {
			j.add(f, group.nodes...)
		}
	}
}

// mergeScattered joins the groups of a fault that most nodes have, though each on parts of other names.
func mergeScattered(groups []*alike, fleet int) (merged []*alike) {
	type kind struct {
		rule     string
		severity probe.Severity
	}
	holders := map[kind]map[*node]bool{}
	for _, group := range groups {
		key := kind{group.Rule, group.Severity}
		if holders[key] == nil {
			holders[key] = map[*node]bool{}
		}
		for _, n := range group.nodes {
			if !most(len(group.nodes), fleet) {
				holders[key][n] = true
			}
		}
	}
	done := map[kind]bool{}
	for _, group := range groups {
		switch key := (kind{group.Rule, group.Severity}); {
		case most(len(group.nodes), fleet) || !most(len(holders[key]), fleet):
			merged = append(merged, group)
		case !done[key]:
			done[key] = true
			nodes := slices.SortedFunc(maps.Keys(holders[key]), func(a, b *node) int { return a.rank - b.rank })
			merged = append(merged, &alike{group.Finding, nodes})
		}
	}
	return merged
}

// hasMore reports whether the node differs by that rule in having more than the rest. They may be the broken ones.
func (j *judgement) hasMore(n *node, rule string) bool {
	return rule == rules.DiffGPUCount.Name && n.stock.gpus > j.standard.gpus || rule == rules.DiffNICCount.Name && n.stock.ports > j.standard.ports
}

// differences blames the odd nodes only where they are outnumbered, or a known-good node says that they are wrong.
func (j *judgement) differences() {
	byName := map[string]*node{}
	for _, n := range j.where(func(n *node) bool { return n.profile != nil }) {
		byName[n.name] = n
	}
	for i, f := range j.compared.Findings {
		var blamed []*node
		if f.Rule != rules.DiffDuplicateAddress.Name {
			if count := len(j.odd[i].Nodes); 2*count < len(byName) || j.like != nil && !most(count, len(byName)) {
				for _, name := range j.odd[i].Nodes {
					if n := byName[name]; n != nil && !j.hasMore(n, f.Rule) {
						blamed = append(blamed, n)
					}
				}
			}
		}
		j.add(f, blamed...)
	}
	j.report.Comparison = j.compared.Comparison
}
