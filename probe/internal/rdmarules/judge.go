// Package rdmarules judges one node's RDMA ports, and whether a job could use them. Every rule is
// a pure function of the facts.
package rdmarules

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

// judge is one node under judgement, with the report that its findings go to.
type judge struct {
	node   *facts.Node
	fabric facts.Fabric
	report *probe.Report
}

// portRules are those that need the list of RDMA devices.
var portRules = []rules.Rule{
	rules.RDMAPortDown, rules.RDMARateLow, rules.RDMAGIDUnroutable, rules.RDMASubnetShared,
	rules.RDMAPKey, rules.RDMAMemlock, rules.RDMANoAccess,
}

// Judge adds the findings of the rdma rules that need one moment's facts to a report.
func Judge(report *probe.Report, node *facts.Node, fabric facts.Fabric) {
	j := judge{node: node, fabric: fabric, report: report}
	j.unresponsive()
	if node.RDMAUnread != "" {
		// With the bus in view and no NIC on it, there is nothing to judge.
		if node.PCIUnread != "" || len(j.nics()) > 0 || fabric.Named || node.Origin == facts.Live {
			for _, rule := range portRules {
				j.skip(rule, node.RDMAUnread)
			}
		}
		return
	}
	j.portsDown()
	j.missingDevices()
	j.ratesLow()
	j.bondsDegraded()
	j.gidsUnroutable()
	j.subnetsShared()
	j.partitions()
	j.memlock()
	j.access()
}

func (j judge) add(finding probe.Finding, evidence []string, fix ...string) {
	finding.Host, finding.Evidence, finding.Fix = j.node.Name, evidence, fix
	j.report.Findings = append(j.report.Findings, finding)
}

// skip records what a rule could not judge, with the subjects of one reason together.
func (j judge) skip(rule rules.Rule, reason string, subjects ...string) {
	for i, earlier := range j.report.Unchecked {
		if earlier.Rule == rule.Name && earlier.Reason == reason && earlier.Host == j.node.Name {
			j.report.Unchecked[i].Subjects = append(j.report.Unchecked[i].Subjects, subjects...)
			return
		}
	}
	unchecked := rule.Unchecked(reason, subjects...)
	unchecked.Host = j.node.Name
	j.report.Unchecked = append(j.report.Unchecked, unchecked)
}

// skipPort is skip for a port of which something is missing, through a failure or from the source.
func (j judge) skipPort(rule rules.Rule, port facts.Port, missing string) {
	j.skip(rule, cmp.Or(port.Device.Unread, "the source has no "+missing), port.Name())
}

// nics returns the RDMA-capable NICs that are this kernel's to drive.
func (j judge) nics() []*pcie.Function {
	return slices.DeleteFunc(slices.Clone(j.fabric.Tree().NICs()), (*pcie.Function).PassedThrough)
}

func (j judge) unresponsive() {
	fix := []string{
		"dmesg -T | grep -iE 'timeout|health|firmware|AER' | tail -n 20",
		prose.Advice("Drain the node, then reset the device or reboot."),
	}
	for _, stuck := range j.node.Stuck {
		if stuck.Device == "" {
			j.skip(rules.NodeUnresponsive, stuck.Action+" did not finish in time")
			continue
		}
		j.add(rules.NodeUnresponsive.Finding(probe.Fail, stuck.Device+" does not answer.", stuck.Device),
			[]string{fmt.Sprintf("The kernel never returned from %s.", stuck.Action)},
			fix...)
	}
	for _, call := range j.node.Access.StuckCalls {
		finding := rules.VerbsStuck.Finding(probe.Fail, "libibverbs hung or crashed while listing the devices.")
		if call.Device != "" {
			finding = rules.VerbsStuck.Finding(probe.Fail, "libibverbs hung or crashed on "+call.Device+".", call.Device)
		}
		j.add(finding, []string{call.Action + "."}, fix...)
	}
}

// groupBy splits ports by a key, in the order in which the keys first appear.
func groupBy[K comparable](ports []facts.Port, key func(facts.Port) K) [][]facts.Port {
	var groups [][]facts.Port
	index := map[K]int{}
	for _, port := range ports {
		k := key(port)
		if _, seen := index[k]; !seen {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], port)
	}
	return groups
}

// agree returns the ports' names as the subject of a verb, in the form that fits their number.
func agree(ports []facts.Port, one, many string) string {
	if len(ports) == 1 {
		return ports[0].Name() + " " + one
	}
	return prose.List(facts.PortNames(ports)) + " " + many
}
