package compare

import (
	"fmt"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// Expect holds a node against the counts that the site gives. A nil count is no expectation.
func Expect(report *probe.Report, node *Profile, gpus, ports *int) {
	addresses := make([]string, len(node.gpus))
	for i, g := range node.gpus {
		addresses[i] = g.address
	}
	for _, count := range []struct {
		rule         rules.Rule
		noun, unread string
		expected     *int
		found        []string
		fix          []string
	}{
		{rules.DiffGPUCount, "GPU", node.pciUnread, gpus, addresses, missingGPUFix()},
		{rules.DiffNICCount, "active fabric port", node.railsUnread, ports, railNames(active(node.rails)), []string{
			prose.Advice("Look for a NIC that has left the bus, or whose driver failed:"), "dmesg -T | grep -iE 'mlx|rdma|infiniband|AER' | tail -n 20",
		}},
	} {
		switch {
		case count.expected == nil:
		case count.unread != "":
			report.Unchecked = append(report.Unchecked, count.rule.Unchecked(count.unread))
		case len(count.found) < *count.expected && node.pciPartial:
			report.Unchecked = append(report.Unchecked, count.rule.Unchecked(partialReason))
		case len(count.found) != *count.expected:
			summary := fmt.Sprintf("The node has %s, and the site file expects %d.", prose.Count(len(count.found), count.noun), *count.expected)
			finding := count.rule.Finding(probe.Fail, summary)
			finding.Fix = count.fix
			if len(count.found) > *count.expected {
				finding.Severity, finding.Fix = probe.Warn, []string{prose.Advice("Correct the site file's expect or fabric setting for this kind of node.")}
			}
			if len(count.found) > 0 {
				finding.Evidence = []string{"It has " + prose.List(count.found) + "."}
			}
			report.Findings = append(report.Findings, finding)
		}
	}
}
