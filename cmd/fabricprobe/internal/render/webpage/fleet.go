package webpage

import (
	"fmt"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

// nodesInFigures is the largest fleet whose heat map shows its rates. A larger one is drawn as tiles.
const nodesInFigures = 64

// tile is a node, with a cell for each rail.
type tile struct {
	Name, Class string
	Cells       []cell
}

// fleetMap places each port under its rail.
type fleetMap struct {
	rails []int
	best  float64
}

func standingClass(standing probe.Standing) string {
	switch standing {
	case probe.StandingOK:
		return good
	case probe.StandingSuspect:
		return poor
	case probe.StandingUntested:
		return faint
	default:
		return bad
	}
}

func addFleet(p *page, r *probe.Report) {
	fleet := r.Fleet
	if fleet == nil {
		return
	}
	var lines []string
	if fleet.Exclude != "" {
		lines = append(lines, "# For sbatch, salloc or srun:", "--exclude="+safetext.Shell(fleet.Exclude))
	}
	p.add("Faulty parts", block{Table: faultyParts(fleet.Nodes)}, block{Heading: "To avoid the nodes", Code: code(lines)}, block{Heading: "To drain them", Code: code(fleet.Drain)})
	p.add("Heat map", fleetHeatMap(fleet))
}

func fleetHeatMap(fleet *probe.Fleet) block {
	m := newFleetMap(fleet.Nodes)
	heatMap := block{
		Text: fmt.Sprintf("%s, with %s in %s. A port shows the slower direction of its best test.",
			prose.Count(len(fleet.Nodes), "node"), prose.Count(fleet.Tests, "pair test"), prose.Count(fleet.Rounds, "round")),
		Legend: heatLegend(graded("suspect", poor), graded("bad, down or missing", bad), graded("untested", faint)),
	}
	if len(fleet.Nodes) <= nodesInFigures {
		heatMap.Table = m.table(fleet.Nodes)
	} else {
		heatMap.Tiles = m.tiles(fleet.Nodes)
		heatMap.Text += " Each tile is a node, with its rails from left to right."
	}
	return heatMap
}

func newFleetMap(nodes []probe.FleetNode) fleetMap {
	var m fleetMap
	for _, node := range nodes {
		for _, port := range node.Ports {
			if m.rails = append(m.rails, port.Rail); port.Gbps != nil {
				m.best = max(m.best, *port.Gbps)
			}
		}
	}
	slices.Sort(m.rails)
	m.rails = slices.Compact(m.rails)
	m.rails = m.rails[:min(len(m.rails), matrixSide-1)]
	return m
}

func (m fleetMap) table(nodes []probe.FleetNode) *table {
	var hosts []string
	for _, node := range nodes {
		hosts = append(hosts, node.Host)
	}
	columns := []string{"Node"}
	for _, rail := range m.rails {
		columns = append(columns, fmt.Sprint("Rail ", rail))
	}
	return matrix(hosts, columns, func(i, j int) cell {
		if status := nodes[i].Status; j == 0 {
			return graded(status, when(status != probe.StandingOK, text(standingClass(status))).Text)
		}
		return m.cell(nodes[i], m.rails[j-1])
	})
}

func (m fleetMap) tiles(nodes []probe.FleetNode) []tile {
	tiles := make([]tile, len(nodes))
	for i, node := range nodes {
		tiles[i] = tile{Name: node.Host, Class: standingClass(node.Status)}
		for _, rail := range m.rails {
			tiles[i].Cells = append(tiles[i].Cells, m.cell(node, rail))
		}
	}
	return tiles
}

func (m fleetMap) cell(node probe.FleetNode, rail int) cell {
	i := slices.IndexFunc(node.Ports, func(port probe.FleetPort) bool { return port.Rail == rail })
	if i < 0 {
		return when(node.Status == probe.StandingMissing, cell{Class: bad, Hint: "missing"})
	}
	port := node.Ports[i]
	c := cell{Text: string(port.Status), Class: standingClass(port.Status), Hint: port.PortName() + " " + string(port.Status)}
	if port.Gbps != nil {
		c.Text = prose.Rate(*port.Gbps)
		if c.Hint += ", " + c.Text; port.Status == probe.StandingOK {
			c.Class = heat(*port.Gbps, m.best)
		}
	}
	return c
}

func faultyParts(nodes []probe.FleetNode) *table {
	t := newTable("Node", "Port", "Status", ">Rate", ">Ceiling", ">Tests failed", "GUID", "PCI", "Slot", "Rules")
	for _, node := range nodes {
		before := len(t.Rows)
		for _, port := range node.Ports {
			if class := standingClass(port.Status); class == bad || class == poor {
				t.add(text(node.Host), text(port.PortName()), graded(port.Status, class), known(port.Gbps, rate), known(port.CeilingGbps, rate),
					when(port.Passed+port.Failed > 0, textf("%d of %d", port.Failed, port.Passed+port.Failed)), text(port.GUID), text(port.PCI), text(port.Slot), list(node.Rules))
			}
		}
		if standingClass(node.Status) == bad && len(t.Rows) == before {
			t.add(text(node.Host), cell{}, graded(node.Status, bad), cell{}, cell{}, cell{}, cell{}, cell{}, cell{}, list(node.Rules))
		}
	}
	return t
}
