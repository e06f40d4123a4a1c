package document

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// Topology indexes a report's PCIe tree and paths. Each printer draws the tree in its own way.
type Topology struct {
	// Below holds the functions under each address.
	Below map[string][]*probe.PCIFunction

	report     *probe.Report
	onPage     bool
	functions  map[string]*probe.PCIFunction
	gpus, nics []*probe.PCIFunction
	paths      map[[2]string]probe.PCIPath
	nvlinks    map[[2]string]int
	// domain is left off the addresses when all of them have it.
	domain string
}

func newTopology(r *probe.Report, onPage bool) *Topology {
	t := &Topology{
		Below: map[string][]*probe.PCIFunction{}, report: r, onPage: onPage, functions: map[string]*probe.PCIFunction{},
		paths: map[[2]string]probe.PCIPath{}, nvlinks: map[[2]string]int{}, domain: "0000:",
	}
	for i := range r.Tree {
		f := &r.Tree[i]
		if f.Address == "" || t.functions[f.Address] != nil {
			continue
		}
		// Taking only a parent that came earlier keeps an edited report from looping.
		parent := when(t.functions[f.Parent] != nil, f.Parent)
		t.functions[f.Address], t.Below[parent] = f, append(t.Below[parent], f)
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
	for _, path := range r.NVLinks {
		t.nvlinks[[2]string{path.A, path.B}], t.nvlinks[[2]string{path.B, path.A}] = path.Links, path.Links
	}
	return t
}

// ShortAddress leaves out the PCI domain if the whole tree is in the first one.
func (t *Topology) ShortAddress(f *probe.PCIFunction) string {
	return strings.TrimPrefix(f.Address, t.domain)
}

// NUMAGroup is the top functions of one NUMA node. It has no title if the tree knows of no node.
type NUMAGroup struct {
	Title string
	Tops  []*probe.PCIFunction
}

// Groups returns the top of the tree.
func (t *Topology) Groups() []NUMAGroup {
	title := func(top *probe.PCIFunction) string {
		return cmp.Or(when(top.NUMA != nil, fmt.Sprint("NUMA node ", orZero(top.NUMA))), "No NUMA node")
	}
	groups := lists.GroupBy(t.Below[""], title)
	return lists.Map(groups, func(tops []*probe.PCIFunction) NUMAGroup {
		return NUMAGroup{when(len(groups) > 1 || tops[0].NUMA != nil, title(tops[0])), tops}
	})
}

// IsPort reports whether a function only leads to what is plugged into it.
func IsPort(f *probe.PCIFunction) bool {
	return f.Role == probe.PCIRootPort || f.Role == probe.PCISwitchPort
}

// LinkSpeed describes the link above a function.
func LinkSpeed(f *probe.PCIFunction) string {
	link := orZero(f.Link)
	return when(f.Link != nil, fmt.Sprintf("%-8s %3.0f Gb/s", link.Working, link.Gbps))
}

// Mark is a word beside a function.
type Mark struct {
	Cell
	// Finding counts the report's findings from 1. It is 0 for a mark that comes from none.
	Finding int
}

// Marks names the findings about a function or the port that is drawn with it, if any,
// and what else the drawing should not hide.
func (t *Topology) Marks(f, port *probe.PCIFunction) []Mark {
	var marks []Mark
	link, names := orZero(f.Link), t.subjectNames(f, port)
	for i, finding := range t.report.Findings {
		area, what, _ := strings.Cut(finding.Rule, ".")
		if what == "link-degraded" && link.Capable != "" {
			what = "degraded from " + link.Capable
		}
		mark := Mark{Cell{Text: what, Tone: ToneOf(finding.Severity), Hint: finding.Summary}, i + 1}
		about := slices.ContainsFunc(finding.Subjects, func(subject string) bool { return slices.Contains(names, subject) })
		repeats := slices.ContainsFunc(marks, func(m Mark) bool { return m.Text == mark.Text && m.Tone == mark.Tone })
		// What is true of every GPU marks no place, unless it is a fault and there is room.
		remark := finding.Severity == probe.Info
		everywhere := area == "gpu" && remark || what == "topology-hidden" || what == "iommu-translating"
		if about && !repeats && (!everywhere || t.onPage && !remark) {
			marks = append(marks, mark)
		}
	}
	for _, text := range []string{
		when(t.onPage && link.Capable != "" && link.Capable != link.Working, "capable of "+link.Capable),
		when(link.Current != link.Working, "idling at "+link.Current),
		when(f.Role == probe.PCINIC && !f.Fabric, "not fabric"),
	} {
		if text != "" {
			marks = append(marks, Mark{Cell: toned(Faint, text)})
		}
	}
	return marks
}

// subjectNames lists what a finding may call a function. Only a page draws the tree of a node, which has RDMA ports.
func (t *Topology) subjectNames(f, port *probe.PCIFunction) []string {
	names := []string{f.Address}
	if port != nil {
		names = append(names, port.Address)
	}
	for _, rdma := range orZero(t.report.Node).Ports {
		if t.onPage && rdma.PCI == f.Address {
			names = append(names, portName(rdma.Device, rdma.Port))
		}
	}
	return names
}
