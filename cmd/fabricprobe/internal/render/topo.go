package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/probe"
)

func init() { sections = append(sections, printTopology) }

// topology indexes a report's tree and paths.
type topology struct {
	functions map[string]*probe.PCIFunction
	children  map[string][]*probe.PCIFunction
	paths     map[[2]string]probe.PCIPath
	// nvlinks is nil if NVML was not read.
	nvlinks    map[[2]string]int
	gpus, nics []*probe.PCIFunction
	findings   []probe.Finding
	// domain is left off the addresses when all of them have it.
	domain string
}

func printTopology(p *page, r *probe.Report) {
	if r.Tree == nil || r.Command == "node" {
		return
	}
	if len(r.Tree) == 0 {
		p.linef("")
		p.linef("The source shows no GPU or RDMA NIC in a PCIe tree.")
		return
	}
	t := newTopology(r)
	t.printTree(p)
	t.printMatrix(p)
	t.printBest(p)
}

func newTopology(r *probe.Report) *topology {
	t := &topology{
		functions: map[string]*probe.PCIFunction{}, children: map[string][]*probe.PCIFunction{},
		paths: map[[2]string]probe.PCIPath{}, findings: r.Findings, domain: "0000:",
	}
	for i := range r.Tree {
		f := &r.Tree[i]
		if f.Address == "" || t.functions[f.Address] != nil {
			continue
		}
		// Taking only a parent that came earlier keeps an edited report from looping.
		parent := f.Parent
		if t.functions[parent] == nil {
			parent = ""
		}
		t.functions[f.Address], t.children[parent] = f, append(t.children[parent], f)
		if !strings.HasPrefix(f.Address, t.domain) {
			t.domain = ""
		}
		switch f.Role {
		case probe.PCIGPU:
			t.gpus = append(t.gpus, f)
		case probe.PCINIC:
			t.nics = append(t.nics, f)
		}
	}
	for _, path := range r.Paths {
		t.paths[[2]string{path.A, path.B}], t.paths[[2]string{path.B, path.A}] = path, path
	}
	if r.NVLinks != nil {
		t.nvlinks = map[[2]string]int{}
	}
	for _, path := range r.NVLinks {
		t.nvlinks[[2]string{path.A, path.B}], t.nvlinks[[2]string{path.B, path.A}] = path.Links, path.Links
	}
	return t
}

func (t *topology) short(address string) string { return strings.TrimPrefix(address, t.domain) }

var distanceLegend = []struct{ class, meaning string }{
	{"NV", "that many NVLinks"}, {"PIX", "one switch or card"}, {"PXB", "several switches"}, {"PHB", "one host bridge"},
	{"NODE", "one NUMA node"}, {"SYS", "across NUMA nodes"},
	{"*", "ACS redirects"}, {"?", "not in the source"},
}

// printMatrix has a column for each GPU, since all pairs of a large node would not fit the page.
func (t *topology) printMatrix(p *page) {
	devices, columns := slices.Concat(t.gpus, t.nics), t.gpus
	if len(devices) < 2 {
		return
	}
	if len(columns) == 0 {
		columns = t.nics
	}
	p.heading("Paths")
	nameWidth := len("NODE*")
	for _, d := range columns {
		nameWidth = max(nameWidth, width(d.Name))
	}
	const rowNames = 24
	var cells strings.Builder
	for block := range slices.Chunk(columns, max(1, (pageWidth-rowNames)/(nameWidth+2))) {
		header, rows := []string{""}, make([][]string, len(devices))
		for _, column := range block {
			header = append(header, column.Name)
		}
		for i, d := range devices {
			rows[i] = []string{truncate(d.Name, rowNames-4)}
			for _, column := range block {
				cell := t.cell(p, d, column)
				rows[i] = append(rows[i], cell)
				cells.WriteString(cell + " ")
			}
		}
		p.table(header, rows)
		p.linef("")
	}
	var legend []string
	for _, entry := range distanceLegend {
		if strings.Contains(cells.String(), entry.class) {
			legend = append(legend, entry.class+": "+entry.meaning)
		}
	}
	caveat := ""
	if t.nvlinks == nil && len(t.gpus) > 1 {
		caveat = " NVLink is unknown without NVML."
	}
	p.wrap("  ", strings.Join(legend, "; ")+"."+caveat)
}

func (t *topology) cell(p *page, a, b *probe.PCIFunction) string {
	path, placed := t.paths[[2]string{a.Address, b.Address}]
	switch links := t.nvlinks[[2]string{a.Address, b.Address}]; {
	case a == b:
		return p.dim("-")
	case links > 0:
		return p.good(fmt.Sprintf("NV%d", links))
	case !placed:
		return "?"
	case path.ACS == "redirect":
		return p.warn(path.Class + "*")
	case path.Class == "PIX" || path.Class == "PXB":
		return p.good(path.Class)
	}
	return path.Class
}

func (t *topology) printBest(p *page) {
	var rows [][]string
	for _, gpu := range t.gpus {
		var nic, class, ceiling, limit, numa string
		if best := t.functions[gpu.BestNIC]; best != nil {
			path := t.paths[[2]string{gpu.Address, best.Address}]
			nic, class, ceiling = truncate(best.Name, 16), path.Class, "unknown"
			if by := t.functions[path.LimitedBy]; by != nil && path.CeilingGbps != nil {
				ceiling, limit = fmt.Sprintf("%.0f Gb/s", *path.CeilingGbps), t.limit(by, gpu, best)
			}
		}
		if gpu.NUMA != nil {
			numa = strconv.Itoa(*gpu.NUMA)
		}
		if nic+numa+gpu.CPUs != "" {
			rows = append(rows, []string{gpu.Name, nic, class, ceiling, limit, numa, wrappableCPUs(gpu.CPUs)})
		}
	}
	if len(rows) > 0 {
		p.heading("Best NIC and CPUs")
		p.table([]string{"GPU", "NIC", "PATH", ">CEILING", "SET BY", ">NUMA", "CPUS"}, rows)
	}
}

// limit names the link that sets a ceiling, unless the two devices' own links are alike and set it together.
func (t *topology) limit(by, gpu, nic *probe.PCIFunction) string {
	if by == gpu && gpu.Link != nil && nic.Link != nil && gpu.Link.Working == nic.Link.Working {
		return ""
	}
	return truncate(cmp.Or(by.Name, t.short(by.Address)), 16)
}

// wrappableCPUs lets a long list wrap, as on machines that number their CPUs alternately.
func wrappableCPUs(list string) string {
	const perLine = 8
	var lines []string
	for ranges := range slices.Chunk(strings.Split(list, ","), perLine) {
		lines = append(lines, strings.Join(ranges, ","))
	}
	return strings.Join(lines, ", ")
}
