package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

func init() { sections = append(sections, printFleet) }

// These bound the table of bad nodes. JSON has it all.
const nodesShown, portsColumn = 32, 20

func printFleet(p *page, r *probe.Report) {
	fleet := r.Fleet
	if fleet == nil {
		return
	}
	counts := map[probe.Standing]int{}
	for _, node := range fleet.Nodes {
		counts[node.Status]++
	}
	var parts []string
	for _, status := range []probe.Standing{probe.StandingOK, probe.StandingBad, probe.StandingMissing, probe.StandingSuspect, probe.StandingUntested} {
		if counts[status] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[status], status))
		}
	}
	title := prose.Count(len(fleet.Nodes), "node") + ": " + strings.Join(parts, ", ")
	if fleet.Rounds > 0 {
		title += fmt.Sprintf(" (%s in %s)", prose.Count(fleet.Tests, "pair test"), prose.Count(fleet.Rounds, "round"))
	}
	p.heading(title)
	printFleetRails(p, fleet.Nodes)
	printOddNodes(p, fleet.Nodes)
	if r.Comparison != nil && len(r.Comparison.Groups) > 1 {
		printComparison(p, r.Comparison)
	}
}

// printFleetRails shows the spread of each rail's ports, each at its best test.
func printFleetRails(p *page, nodes []probe.FleetNode) {
	type reading struct {
		gbps float64
		host string
	}
	readings, ok, ports := map[int][]reading{}, map[int]int{}, map[int]int{}
	for _, node := range nodes {
		for _, port := range node.Ports {
			if ports[port.Rail]++; port.Status == probe.StandingOK {
				ok[port.Rail]++
			}
			if port.Gbps != nil {
				readings[port.Rail] = append(readings[port.Rail], reading{*port.Gbps, node.Host})
			}
		}
	}
	if len(readings) == 0 {
		return
	}
	var rows [][]string
	for _, rail := range slices.Sorted(maps.Keys(ports)) {
		row := []string{strconv.Itoa(rail), fmt.Sprintf("%d of %d", ok[rail], ports[rail]), "", "", "", ""}
		if all := readings[rail]; len(all) > 0 {
			slices.SortStableFunc(all, func(a, b reading) int { return cmp.Compare(a.gbps, b.gbps) })
			copy(row[2:], []string{prose.Rate(all[len(all)-1].gbps), prose.Rate(all[len(all)/2].gbps), prose.Rate(all[0].gbps), all[0].host})
		}
		rows = append(rows, row)
	}
	p.table([]string{">Rail", ">Ports ok", ">Fastest", ">Median", ">Slowest", "On"}, rows)
}

func printOddNodes(p *page, nodes []probe.FleetNode) {
	odd := slices.DeleteFunc(slices.Clone(nodes), func(node probe.FleetNode) bool {
		return node.Status != probe.StandingBad && node.Status != probe.StandingMissing
	})
	if len(odd) == 0 {
		return
	}
	var rows [][]string
	for _, node := range odd[:min(len(odd), nodesShown)] {
		var ports []string
		for _, port := range node.Ports {
			if port.Status == probe.StandingBad || port.Status == probe.StandingDown {
				ports = append(ports, port.PortName())
			}
		}
		rows = append(rows, []string{
			strconv.Itoa(node.Rank), truncate(node.Host, hostColumn), p.bad(string(node.Status)),
			truncate(strings.Join(ports, " "), portsColumn), strings.Join(node.Rules, ", "),
		})
	}
	p.linef("")
	p.table([]string{">Rank", "Node", "Status", "Ports", "Why"}, rows)
	if more := len(odd) - nodesShown; more > 0 {
		p.linef("  and %s, which --json lists", prose.Count(more, "other"))
	}
}

// printBadNodes wraps nothing, since a wrapped line could not be pasted.
func printBadNodes(p *page, r *probe.Report) {
	if r.Fleet == nil || r.Fleet.Exclude == "" {
		return
	}
	p.heading("Bad nodes")
	p.linef("  # Keep a job off them with this option of srun or sbatch, or drain them as an administrator:")
	p.linef("  %s", p.note("--exclude="+safetext.Shell(r.Fleet.Exclude)))
	for _, command := range r.Fleet.Drain {
		p.linef("  %s", p.note(command))
	}
}
