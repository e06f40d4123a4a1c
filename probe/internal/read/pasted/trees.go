package pasted

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// The tools that draw a machine's tree, with none of its registers.
var (
	_ = add(format{name: "hwloc XML", marks: []string{"<topology"}, provides: treeParts, parse: xmlParser("<topology"), order: -1})
	_ = add(format{name: "NCCL XML", marks: []string{"<system "}, provides: facts.PartPCI, parse: xmlParser("<system "), order: -1})
	_ = add(format{name: "lstopo", marks: []string{"Machine ("}, provides: treeParts, parse: parseLstopo, order: -1})
)

const treeParts = facts.PartPCI | facts.PartCPUs | facts.PartHost

const bridgeClass, maxDepth = 0x0604, 64

// branch is what an element of a tree hands down.
type branch struct {
	parent pcie.Address
	kind   pcie.Type
	root   string
	numa   *int
}

// tree collects functions from the top down.
type tree struct {
	node  facts.Node
	stack []branch
}

func (t *tree) top() *branch { return &t.stack[len(t.stack)-1] }

// addFunction puts a function below the present branch, and makes it the parent of what follows.
func (t *tree) addFunction(busID string, class, vendor, device pcie.ID) *pcie.Function {
	address, err := pcie.ParseAddress(busID)
	if err != nil || len(t.node.PCI.Functions) == pcie.MaxFunctions {
		return &pcie.Function{}
	}
	at := t.top()
	f := pcie.Function{Address: address, Parent: at.parent, Root: at.root, NUMA: at.numa, Class: class, Vendor: vendor, Device: device}
	if f.Type = pcie.Endpoint; class == bridgeClass {
		f.Type = cmp.Or(map[pcie.Type]pcie.Type{pcie.RootPort: pcie.UpstreamPort, pcie.UpstreamPort: pcie.DownstreamPort,
			pcie.DownstreamPort: pcie.UpstreamPort}[at.kind], pcie.RootPort)
	}
	at.parent, at.kind, t.node.PCI.Functions = address, f.Type, append(t.node.PCI.Functions, f)
	return &t.node.PCI.Functions[len(t.node.PCI.Functions)-1]
}

func (t *tree) addCPU(number string) {
	cpu, _ := affinity.ParseList(number)
	t.node.CPU.Online = t.node.CPU.Online.Union(cpu)
}

func (t *tree) finish(offset int) listing {
	pci := &t.node.PCI
	slices.SortStableFunc(pci.Functions, func(a, b pcie.Function) int { return a.Address.Compare(b.Address) })
	if pci.Total = len(pci.Functions); pci.Total == 0 {
		t.node.PCIUnread = "the tree shows no PCI function"
	}
	t.node.PCI = pci.Trim()
	return listing{offset, &t.node}
}

func hexID(text string) pcie.ID {
	text = strings.TrimPrefix(text, "0x")
	n, _ := strconv.ParseUint(text[:min(len(text), 4)], 16, 16)
	return pcie.ID(n)
}

func decimal(text string) *int {
	if n, err := strconv.Atoi(text); err == nil && n >= 0 {
		return &n
	}
	return nil
}

func xmlParser(opening string) func(string) ([]listing, error) {
	return func(text string) (listings []listing, _ error) {
		for offset := strings.Index(text, opening); offset >= 0 && len(listings) < maxSheets; {
			t, decoder := &tree{stack: []branch{{}}}, xml.NewDecoder(strings.NewReader(text[offset:]))
			if err := t.readXML(decoder); err != nil {
				return listings, fmt.Errorf("the XML that starts with %s> is damaged or cut short: %w", strings.TrimSpace(opening), err)
			}
			listings, offset = append(listings, t.finish(offset)), offset+int(decoder.InputOffset())
			next := strings.Index(text[offset:], opening)
			if offset += next; next < 0 {
				break
			}
		}
		return listings, nil
	}
}

func (t *tree) readXML(decoder *xml.Decoder) error {
	for {
		token, err := decoder.Token()
		switch element := token.(type) {
		case nil:
			return err
		case xml.StartElement:
			if len(t.stack) > maxDepth {
				return fmt.Errorf("it is nested deeper than the limit of %d", maxDepth)
			}
			t.stack = append(t.stack, *t.top())
			t.enter(element)
		case xml.EndElement:
			if t.stack = t.stack[:len(t.stack)-1]; len(t.stack) == 1 {
				return nil
			}
		}
	}
}

var hwlocType = pattern.New(`^(\w+) \[(\w+):(\w+)\]`)

func (t *tree) enter(element xml.StartElement) {
	get := func(name string) string {
		found, _ := lists.Find(element.Attr, func(a xml.Attr) bool { return a.Name.Local == name })
		return found.Value
	}
	switch kind := cmp.Or(get("type"), element.Name.Local); {
	case kind == "cpu": // NCCL's
		t.top().numa, t.top().root, t.top().kind = decimal(get("numaid")), "cpu"+get("numaid"), pcie.RootPort
	case kind == "pci":
		f := t.addFunction(get("busid"), hexID(get("class")), hexID(get("vendor")), hexID(get("device")))
		if f.Class == bridgeClass { // One element stands for a whole switch.
			f.Type = pcie.UpstreamPort
		}
	case kind == "NUMANode": // It stands beside the devices that are on it, or in older releases above them.
		t.top().numa = decimal(get("os_index"))
		t.stack[len(t.stack)-2].numa = t.top().numa
	case kind == "PU":
		t.addCPU(get("os_index"))
	case kind == "info" && get("name") == "HostName":
		t.node.Name = get("value")
	case get("pci_busid") != "":
		ids := hwlocType.First(get("pci_type"))
		t.addFunction(get("pci_busid"), hexID(ids[1]), hexID(ids[2]), hexID(ids[3]))
	case kind == "Bridge":
		domain, buses, _ := strings.Cut(get("bridge_pci"), ":[")
		t.top().root = domain + ":" + buses[:min(len(buses), 2)]
	}
}

var (
	lstopoStart = pattern.New(`Machine \(`)
	lstopoItem  = pattern.New(`\b(NUMANode|PU) L#\d+ \(P#(\d+)|\bPCI (?:L#\d+ \(busid=(\S+) id=(\w+):(\w+) class=(\w+)|` +
		`([0-9a-f:]+\.[0-7]) \((\w+))|` +
		`\b(OpenFabrics|CoProc|GPU)\S* (?:L#\d+ (?:\([^)]*\) )?)?"(mlx|cuda|nvml)`)
	lstopoClasses = map[string]pcie.ID{"3D": 0x0302, "VGA": 0x0300, "InfiniBand": 0x0207, "Ethernet": 0x0200}
)

// parseLstopo goes by order and not by indentation. Bridges have no addresses there, so each function gets only its NUMA node.
func parseLstopo(text string) ([]listing, error) {
	const mellanox, otherClass = 0x15b3, 0xff00
	var listings []listing
	for _, machine := range lstopoStart.Sections(text, 1<<20) {
		t, last := &tree{stack: []branch{{}}}, &pcie.Function{}
		for _, item := range lstopoItem.All(text[machine.Start:machine.End]) {
			switch g := item.Groups; {
			case g[1] == "NUMANode":
				t.top().numa = decimal(g[2])
			case g[1] == "PU":
				t.addCPU(g[2])
			case g[10] == "mlx":
				last.Vendor = mellanox
			case g[10] != "":
				last.Vendor = facts.NVIDIAVendor
			default:
				t.top().parent = ""
				last = t.addFunction(g[3]+g[7], cmp.Or(hexID(g[6]), lstopoClasses[g[8]], otherClass), hexID(g[4]), hexID(g[5]))
			}
		}
		if !t.node.CPU.Online.IsZero() || len(t.node.PCI.Functions) > 0 {
			listings = append(listings, t.finish(machine.Start))
		}
	}
	return listings, nil
}
