package document

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

func (b *builder) topology(r *probe.Report) {
	if r.Tree == nil || r.Command == "node" && !b.onPage() {
		return
	}
	if len(r.Tree) == 0 {
		b.section("PCIe tree", "").Heading = cell("The source shows no GPU or RDMA NIC in a PCIe tree.")
		return
	}
	t := newTopology(r, b.onPage())
	b.section("PCIe tree", "PCIe tree (port ─ device)")
	b.add(Block{Tree: t})
	b.paths(t)
	b.bestNICs(t)
}

var pathLegend = []struct{ class, meaning string }{
	{"NV", "that many NVLinks"}, {"PIX", "one switch or card"}, {"PXB", "several switches"}, {"PHB", "one host bridge"},
	{"NODE", "one NUMA node"}, {"SYS", "across NUMA nodes"},
	{"*", "ACS redirects"}, {"?", "not in the source"},
}

// paths has a column for each GPU, since all pairs of a large node would not fit.
func (b *builder) paths(t *Topology) {
	devices, columns := slices.Concat(t.gpus, t.nics), t.gpus
	if len(devices) < 2 {
		return
	}
	if len(columns) == 0 {
		columns = t.nics
	}
	b.section("Paths", "Paths")
	const namesWidth = 24
	name := func(f *probe.PCIFunction) string { return f.Name }
	names := lists.Map(devices, name)
	if !b.onPage() {
		names = lists.Map(names, func(name string) string { return Truncate(name, namesWidth-4) })
	}
	cellWidth := max(len("NODE*"), Widest(lists.Map(columns, name))) + 2
	var shown strings.Builder
	for _, chunk := range chunks(b, columns, max(1, (TerminalWidth-namesWidth)/cellWidth)) {
		b.matrix(names, lists.Map(lists.Map(chunk, name), titled), func(i, j int) Cell {
			c := t.pathCell(devices[i], chunk[j])
			shown.WriteString(c.Text + " ")
			return c
		})
		b.emptyLine()
	}
	var legend []string
	for _, entry := range pathLegend {
		if strings.Contains(shown.String(), entry.class) {
			legend = append(legend, entry.class+": "+entry.meaning)
		}
	}
	caveat := when(t.report.NVLinks == nil && len(t.gpus) > 1, " NVLink is unknown without NVML.")
	b.paragraph(Plain, strings.Join(legend, "; ")+"."+caveat)
}

var pathShades = map[string]Tone{"PIX": HeatHigh, "PXB": HeatMid, "PHB": HeatLow, "SYS": Faint}

func (t *Topology) pathCell(a, b *probe.PCIFunction) Cell {
	ends := [2]string{a.Address, b.Address}
	path, placed := t.paths[ends]
	hint := when(path.CeilingGbps != nil, fmt.Sprintf("At most %.0f Gb/s, set by %s. ", orZero(path.CeilingGbps), path.LimitedBy))
	switch {
	case a == b:
		return toned(Faint, "-")
	case t.nvlinks[ends] > 0:
		return Cell{Text: fmt.Sprint("NV", t.nvlinks[ends]), Tone: Good, PageTone: Highlight}
	case !placed:
		return cell("?")
	case path.ACS == "redirect":
		return Cell{Text: path.Class + "*", Tone: Warning, Hint: hint + "Redirected by " + strings.Join(path.Redirecting, ", ") + "."}
	}
	near := path.Class == "PIX" || path.Class == "PXB"
	return Cell{Text: path.Class, Tone: when(near, Good), PageTone: pathShades[path.Class], Hint: hint}
}

func (b *builder) bestNICs(t *Topology) {
	const nameWidth = 16
	var rows []row
	for _, gpu := range t.gpus {
		var nic, class, ceiling, setBy string
		if best := t.functions[gpu.BestNIC]; best != nil {
			path := t.paths[[2]string{gpu.Address, best.Address}]
			nic, class, ceiling = best.Name, path.Class, "unknown"
			if by := t.functions[path.LimitedBy]; by != nil && path.CeilingGbps != nil {
				// Where the two devices' own links are alike, they set the ceiling together.
				alike := by == gpu && gpu.Link != nil && best.Link != nil && gpu.Link.Working == best.Link.Working
				ceiling, setBy = fmt.Sprintf("%.0f Gb/s", *path.CeilingGbps), when(!alike, cmp.Or(by.Name, t.ShortAddress(by)))
			}
		}
		if nic != "" || gpu.NUMA != nil || gpu.CPUs != "" {
			rows = append(rows, row{
				left("GPU", gpu.Name), left("NIC", nic).cutTo(nameWidth), left("PATH", class),
				right("CEILING", ceiling), left("SET BY", setBy).cutTo(nameWidth),
				right("NUMA", known(gpu.NUMA, strconv.Itoa)), left("CPUS", wrappableCPUs(gpu.CPUs)),
			})
		}
	}
	b.tableSection("Paths", "Best NIC and CPUs", Grid, rows)
}

// wrappableCPUs lets a long list wrap, as on machines that number their CPUs alternately.
func wrappableCPUs(list string) string {
	const perLine = 8
	lines := slices.Collect(slices.Chunk(strings.Split(list, ","), perLine))
	return strings.Join(lists.Map(lines, func(ranges []string) string { return strings.Join(ranges, ",") }), ", ")
}
