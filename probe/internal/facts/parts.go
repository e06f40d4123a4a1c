package facts

import (
	"cmp"
	"reflect"
)

// Part names a part of a node's facts. Parts are bits, so that several can be named at once.
type Part uint

// The parts.
const (
	PartHost Part = 1 << iota
	PartCPUs
	PartPCI
	PartNVIDIA
	PartRDMA
	PartNetwork
	PartProcesses
	PartAccess
	PartKernelLog
	PartListing

	AllParts Part = 1<<iota - 1
)

// Source says where facts came from.
type Source struct {
	// Name is a path or a host, and Format such as "lspci output".
	Name, Format string
	// Line is where they start in a text, counted from 1. It is 0 for any other source.
	Line int
}

// OnThisMachine is the source of what the kernel or a library says of the running machine.
func OnThisMachine(asked string) Source { return Source{Name: "this machine", Format: asked} }

// partRow says how one part lies in a Node.
type partRow struct {
	part Part
	noun string
	// state says whether the part is there, and if not, what kept it from being read, if anything did.
	state func(*Node) (known bool, why string)
	copy  func(to, from *Node)
	// fill adds what only another source has. A part without one is a single picture, which is not pieced together.
	fill func(to, from *Node)
}

// Snapshots store an empty bus, or no RDMA devices, as nothing at all, so those two are there unless a reason is given.
var partTable = []partRow{
	{
		part: PartHost, noun: "the host", fill: fillHost,
		state: func(n *Node) (bool, string) { return !n.Host.isEmpty(), "" },
		copy:  func(to, from *Node) { to.Host = from.Host },
	},
	{
		part: PartCPUs, noun: "CPUs",
		state: func(n *Node) (bool, string) { return !n.CPU.Online.IsZero(), "" },
		copy:  func(to, from *Node) { to.CPU = from.CPU },
	},
	{
		part: PartPCI, noun: "the PCI bus",
		state: func(n *Node) (bool, string) { return n.PCIUnread == "", n.PCIUnread },
		copy:  func(to, from *Node) { to.PCI, to.PCIUnread = from.PCI, from.PCIUnread },
	},
	{
		part: PartNVIDIA, noun: "NVIDIA's driver",
		state: func(n *Node) (bool, string) { return n.NVIDIA.Listed, n.NVIDIA.whyUnlisted() },
		copy:  func(to, from *Node) { to.NVIDIA = from.NVIDIA },
		fill:  func(to, from *Node) { to.NVIDIA.Flavour = cmp.Or(to.NVIDIA.Flavour, from.NVIDIA.Flavour) },
	},
	{
		part: PartRDMA, noun: "RDMA ports", fill: fillRDMA,
		state: func(n *Node) (bool, string) { return n.RDMAUnread == "", n.RDMAUnread },
		copy:  func(to, from *Node) { to.RDMA, to.RDMAUnread = from.RDMA, from.RDMAUnread },
	},
	{
		part: PartNetwork, noun: "network interfaces",
		state: func(n *Node) (bool, string) { return len(n.Network.Netdevs) > 0, "" },
		copy:  func(to, from *Node) { to.Network = from.Network },
	},
	{
		part: PartProcesses, noun: "processes and their limits", fill: fillProcesses,
		state: func(n *Node) (bool, string) { return len(n.Processes) > 0, "" },
		copy:  func(to, from *Node) { to.Processes = from.Processes },
	},
	{
		part: PartAccess, noun: "who may open the RDMA devices", fill: fillAccess,
		state: func(n *Node) (bool, string) { return n.Access.Known, "" },
		copy:  func(to, from *Node) { to.Access = from.Access },
	},
	{
		part: PartKernelLog, noun: "the kernel log", fill: fillKernelLog,
		state: func(n *Node) (bool, string) { return n.KernelLog.Read, n.KernelLog.Unread },
		copy:  func(to, from *Node) { to.KernelLog = from.KernelLog },
	},
	{
		part: PartListing, noun: "nvidia-smi's tables", fill: fillListing,
		state: func(n *Node) (bool, string) { return len(n.Listing.GPUs) > 0, "" },
		copy:  func(to, from *Node) { to.Listing = from.Listing },
	},
}

// Has reports whether all of those parts are there.
func (n *Node) Has(parts Part) bool { return n.WhyAbsent(parts) == "" }

// WhyAbsent says why the first absent one of those parts is, or returns "" if all are there.
func (n *Node) WhyAbsent(parts Part) string {
	for _, row := range partTable {
		if parts&row.part == 0 {
			continue
		}
		if known, why := row.state(n); !known {
			return cmp.Or(why, "the source says nothing of "+row.noun)
		}
	}
	return ""
}

// Only returns the facts with those parts alone. It is how a reader says that it knows nothing of the others.
func (n *Node) Only(parts Part) *Node { return n.only(parts, "the source") }

// From is Only, and gives a source to each of those parts that has none.
func (n *Node) From(source Source, parts Part) *Node {
	kept := n.only(parts, source.Format)
	kept.Omitted = AllParts &^ parts
	for _, row := range partTable {
		if parts&row.part != 0 && len(kept.Sources[row.part]) == 0 {
			kept.Sources[row.part] = []Source{source}
		}
	}
	return kept
}

func (n *Node) only(parts Part, sourceName string) *Node {
	kept := &Node{Name: n.Name, Origin: n.Origin, Taken: n.Taken, Label: n.Label, Stuck: n.Stuck, Sources: map[Part][]Source{}}
	for _, row := range partTable {
		from := n
		if parts&row.part == 0 {
			why := sourceName + " says nothing of " + row.noun
			from = &Node{PCIUnread: why, RDMAUnread: why, Omitted: AllParts}
		}
		kept.take(row, from)
	}
	return kept
}

// take replaces one part, and what is known of its sources, with another node's.
func (n *Node) take(row partRow, from *Node) {
	row.copy(n, from)
	n.Omitted = n.Omitted&^row.part | from.Omitted&row.part
	delete(n.Sources, row.part)
	if sources := from.Sources[row.part]; len(sources) > 0 {
		n.Sources[row.part] = sources
	}
}

func (h Host) isEmpty() bool {
	versions := len(h.Versions)
	h.Versions = nil
	return versions == 0 && reflect.ValueOf(h).IsZero()
}

func (n *NVIDIA) whyUnlisted() string {
	if n.TroubleDetail == "" && len(n.Stuck) > 0 {
		return n.Stuck[0].Action
	}
	return n.TroubleDetail
}
