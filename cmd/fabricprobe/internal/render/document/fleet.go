package document

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

// hostPort is a port with its node.
type hostPort struct {
	probe.FleetPort
	node *probe.FleetNode
}

func (b *builder) fleet(r *probe.Report) {
	fleet := r.Fleet
	if fleet == nil {
		return
	}
	var ports []hostPort
	for _, node := range fleet.Nodes {
		for _, port := range node.Ports {
			ports = append(ports, hostPort{port, &node})
		}
	}
	rails := lists.GroupBy(ports, func(port hostPort) int { return port.Rail })
	slices.SortFunc(rails, func(x, y []hostPort) int { return cmp.Compare(x[0].Rail, y[0].Rail) })
	b.section("Fleet", fleetTally(fleet))
	if slices.ContainsFunc(ports, measured) {
		b.table(Grid, lists.Map(rails, railSpreadRow))
	}
	b.failedNodes(fleet.Nodes)
	if b.onPage() {
		b.faultyPorts(ports)
		b.fleetHeatMap(fleet.Nodes, ports, rails)
	}
	b.fleetLoads(fleet.Loads)
	if c := orZero(r.Comparison); len(c.Groups) > 1 || b.onPage() {
		b.comparedNodes(c)
	}
}

func measured(port hostPort) bool { return port.Gbps != nil }

func fleetTally(fleet *probe.Fleet) string {
	order := []probe.Standing{probe.StandingOK, probe.StandingBad, probe.StandingMissing, probe.StandingSuspect, probe.StandingUntested}
	counts := lists.Map(order, func(s probe.Standing) string {
		count := len(lists.Filter(fleet.Nodes, func(node probe.FleetNode) bool { return node.Status == s }))
		return when(count > 0, fmt.Sprintf("%d %s", count, s))
	})
	tests := fmt.Sprintf(" (%s in %s)", prose.Count(fleet.Tests, "pair test"), prose.Count(fleet.Rounds, "round"))
	return prose.Count(len(fleet.Nodes), "node") + ": " + joinNonEmpty(", ", counts...) + when(fleet.Rounds > 0, tests)
}

// railSpreadRow shows the spread of a rail's ports, each at its best test.
func railSpreadRow(ports []hostPort) row {
	var fastest, median, slowest, host string
	if sorted := lists.Filter(ports, measured); len(sorted) > 0 {
		slices.SortStableFunc(sorted, func(a, b hostPort) int { return cmp.Compare(*a.Gbps, *b.Gbps) })
		rate := func(i int) string { return prose.Rate(*sorted[i].Gbps) }
		fastest, median, slowest, host = rate(len(sorted)-1), rate(len(sorted)/2), rate(0), sorted[0].node.Host
	}
	ok := lists.Filter(ports, func(port hostPort) bool { return port.Status == probe.StandingOK })
	return row{
		right("Rail", ports[0].Rail), right("Ports ok", fmt.Sprintf("%d of %d", len(ok), len(ports))),
		right("Fastest", fastest), right("Median", median), right("Slowest", slowest), left("On", host),
	}
}

func (b *builder) failedNodes(nodes []probe.FleetNode) {
	const nodesShown, portsWidth = 32, 20
	failed, more := limited(b, lists.Filter(nodes, func(node probe.FleetNode) bool {
		return node.Status == probe.StandingBad || node.Status == probe.StandingMissing
	}), nodesShown)
	if len(failed) == 0 {
		return
	}
	b.emptyLine()
	b.table(Grid, lists.Map(failed, func(node probe.FleetNode) row {
		ports := lists.Map(node.Ports, func(port probe.FleetPort) string {
			return when(port.Status == probe.StandingBad || port.Status == probe.StandingDown, port.PortName())
		})
		return row{
			right("Rank", node.Rank), left("Node", node.Host).cutTo(hostWidth), left("Status", toned(Bad, node.Status)),
			left("Ports", joinNonEmpty(" ", ports...)).cutTo(portsWidth), left("Why", strings.Join(node.Rules, ", ")),
		}
	}))
	b.sayMore(more, "other")
}

func standingTone(standing probe.Standing) Tone {
	switch standing {
	case probe.StandingOK:
		return Plain
	case probe.StandingSuspect:
		return Warning
	case probe.StandingUntested:
		return Faint
	}
	return Bad
}

func (b *builder) faultyPorts(ports []hostPort) {
	var rows []row
	for _, port := range ports {
		if tone, tests := standingTone(port.Status), port.Passed+port.Failed; tone == Bad || tone == Warning {
			rows = append(rows, row{
				left("Node", port.node.Host), left("Port", port.PortName()), left("Status", toned(tone, port.Status)),
				right("Rate", known(port.Gbps, prose.Rate)), right("Ceiling", known(port.CeilingGbps, prose.Rate)),
				right("Tests failed", when(tests > 0, fmt.Sprintf("%d of %d", port.Failed, tests))),
				left("GUID", port.GUID), left("PCI", port.PCI), left("Slot", port.Slot), left("Rules", Page.List(port.node.Rules)),
			})
		}
	}
	b.tableSection("Fleet", "Faulty ports", Grid, rows)
}

func (b *builder) fleetHeatMap(nodes []probe.FleetNode, ports []hostPort, rails [][]hostPort) {
	const nodesInFigures = 64
	best := slices.Max(append(lists.Map(ports, func(port hostPort) float64 { return orZero(port.Gbps) }), 0))
	layout, about := Matrix, "A port shows the slower direction of its best test."
	if len(nodes) > nodesInFigures {
		layout, about = Tiles, about+" Each tile is a node, with its rails from left to right."
	}
	b.section("Heat map", "")
	b.paragraph(Plain, about)
	b.table(layout, lists.Map(nodes, func(node probe.FleetNode) row {
		fields := row{left("", node.Host), left("Node", toned(standingTone(node.Status), node.Status))}
		for _, rail := range rails[:min(len(rails), matrixSide-1)] {
			fields = append(fields, left(fmt.Sprint("Rail ", rail[0].Rail), fleetHeatCell(node, rail[0].Rail, best)))
		}
		return fields
	}))
	b.heatLegend(toned(Warning, "suspect"), toned(Bad, "bad, down or missing"), toned(Faint, "untested"))
}

func fleetHeatCell(node probe.FleetNode, rail int, best float64) Cell {
	port, found := lists.Find(node.Ports, func(port probe.FleetPort) bool { return port.Rail == rail })
	if !found {
		return when(node.Status == probe.StandingMissing, Cell{Tone: Bad, Hint: "missing"})
	}
	c := Cell{Text: string(port.Status), Tone: cmp.Or(standingTone(port.Status), Good), Hint: port.PortName() + " " + string(port.Status)}
	if port.Gbps != nil {
		c.Text, c.PageTone = prose.Rate(*port.Gbps), when(port.Status == probe.StandingOK, heat(*port.Gbps, best))
		c.Hint += ", " + c.Text
	}
	return c
}

func (b *builder) badNodes(r *probe.Report) {
	fleet := orZero(r.Fleet)
	switch {
	case len(fleet.Drain) == 0:
	case strings.HasPrefix(fleet.Drain[0], "kubectl "):
		b.section("Bad nodes", "Bad nodes")
		b.code("Keep new pods off them:", Highlight, fleet.Drain...)
	default:
		b.section("Bad nodes", "Bad nodes")
		b.code("Keep a job off them with this option of srun or sbatch, or drain them as an administrator:",
			Highlight, append([]string{"--exclude=" + safetext.Shell(fleet.Exclude)}, fleet.Drain...)...)
	}
}

func (b *builder) fleetLoads(loads []probe.FleetLoad) {
	const loadsShown = 32
	if len(loads) == 0 {
		return
	}
	b.section("All nodes at once", fmt.Sprintf("All nodes at once: %s, %ss of %s", loads[0].Pattern, loads[0].Op, size(loads[0].Size)))
	shown, more := limited(b, loads, loadsShown)
	b.table(Grid, lists.Map(shown, func(l probe.FleetLoad) row {
		var slowest probe.FleetSender
		if len(l.Senders) > 0 {
			slowest = slices.MinFunc(l.Senders, func(a, b probe.FleetSender) int { return cmp.Compare(a.Gbps, b.Gbps) })
		}
		return row{
			right("Rail", l.Rail), left("To", l.Target).cutTo(hostWidth), right("Flows", l.Flows),
			right("Total", toned(Strong, prose.Rate(l.Gbps))),
			right("Ceiling", ofCeiling(l.Gbps, l.CeilingGbps, Good)), right("In pairs", known(l.AloneGbps, prose.Rate)),
			right("Fairness", fmt.Sprintf("%.2f", l.Fairness)), right("Slowest", prose.Rate(slowest.Gbps)),
			left("From", slowest.Host).cutTo(hostWidth),
		}
	}))
	b.sayMore(more, "other")
	counted := lists.Filter(shown, func(l probe.FleetLoad) bool { return len(l.Counters) > 0 })
	b.table(Labelled, lists.Map(counted, func(l probe.FleetLoad) row {
		return labelled(fmt.Sprintf("rail %-4d", l.Rail), "counted "+prose.Growth(l.Counters))
	}))
	for _, l := range shown {
		b.soak(fmt.Sprint("Rail ", l.Rail, when(l.Target != "", ", to "+l.Target), ": all flows together"), l.Soak, orZero(l.CeilingGbps))
	}
}
