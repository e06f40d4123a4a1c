// Package facts holds what is known of one node, as plain data that survives JSON. Rules judge it,
// snapshots store it and peers exchange it. Fields are only ever added, and the zero value of each
// means that the source did not say. A node's facts come in parts, any of which may be absent, and they merge.
package facts

import (
	"cmp"
	"slices"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/facts/rdma"
)

// Origin is the kind of source that the facts were first read from. A snapshot keeps it.
type Origin string

// The origins.
const (
	Live   Origin = "live"
	Sysfs  Origin = "sysfs" // a folder or an archive
	Lspci  Origin = "lspci"
	Pasted Origin = "pasted" // the output of other tools
)

// Node is everything known of one machine.
type Node struct {
	// Name is the host name.
	Name   string    `json:"name,omitempty"`
	Origin Origin    `json:"origin"`
	Taken  time.Time `json:"taken,omitzero"`
	// Label is the path that the facts were loaded from.
	Label string `json:"-"`
	// Sources says where each part came from, the leading source first. Snapshots do not keep it.
	Sources map[Part][]Source `json:"-"`
	// Omitted holds the parts that no source set out to give.
	Omitted Part `json:"-"`

	Host Host              `json:"host,omitzero"`
	CPU  affinity.Topology `json:"cpu,omitzero"`

	PCI pcie.Inventory `json:"pci,omitzero"`
	// PCIUnread says why the PCI bus could not be listed.
	PCIUnread string `json:"pci_unread,omitempty"`

	NVIDIA NVIDIA `json:"nvidia,omitzero"`

	// Listing is what nvidia-smi's tables say, where the source has nothing better.
	Listing Listing `json:"listing,omitzero"`

	RDMA []rdma.Device `json:"rdma,omitempty"`
	// RDMAUnread says why the RDMA devices could not be listed.
	RDMAUnread string       `json:"rdma_unread,omitempty"`
	Network    rdma.Network `json:"network,omitzero"`

	// Processes holds those whose limits jobs inherit. If one is a job, then RDMA, Network, Access
	// and the libraries in Host are as that job sees them.
	Processes []Process `json:"processes,omitempty"`
	Access    Access    `json:"access,omitzero"`
	Stuck     []Stuck   `json:"stuck,omitempty"`

	KernelLog kernlog.Log `json:"kernel_log,omitzero"`
}

// Title names the node for people: by host name, or else by where it was loaded from.
func (n *Node) Title() string { return cmp.Or(n.Name, n.Label) }

// Tree indexes the node's PCI functions.
func (n *Node) Tree() *pcie.Tree { return pcie.NewTree(n.PCI) }

// PCIGaps returns the ports below which the source seems to leave functions out. A hypervisor's
// spare ports claim a link too, so a virtual machine has none.
func (n *Node) PCIGaps() []pcie.Address {
	if n.Host.Platform == VM || n.PCI.Emulated {
		return nil
	}
	return n.PCI.DeadEnds
}

// Job returns the process whose view the facts hold, or nil if they hold the host's.
func (n *Node) Job() *Process {
	for i := range n.Processes {
		if n.Processes[i].Role == RoleJob {
			return &n.Processes[i]
		}
	}
	return nil
}

// Blocked reports whether something keeps jobs from an RDMA device.
func (n *Node) Blocked(device string) bool {
	return slices.ContainsFunc(n.Access.Blocked, func(b Blocked) bool { return b.Device == device })
}

// Port is an RDMA port with its device and its place among the GPUs.
type Port struct {
	*rdma.Port
	Device *rdma.Device
	// Function is the port's PCI function, or nil if the source does not show it.
	Function *pcie.Function
	// GPU is the nearest GPU's rank by PCI address, or -1. Distance is how far it is.
	GPU      int
	Distance pcie.Distance
}

// Name returns such as mlx5_0:1.
func (p Port) Name() string { return rdma.PortName(p.Device.Name, p.Number) }

// BesideGPU reports whether the port reaches a GPU without passing a CPU.
func (p Port) BesideGPU() bool { return Beside(p.Distance) }

// Beside reports whether a path of that class passes no CPU.
func Beside(distance pcie.Distance) bool { return distance == pcie.PIX || distance == pcie.PXB }

// Ports lists every RDMA port, in order of name. tree is the node's own.
func (n *Node) Ports(tree *pcie.Tree) (ports []Port) {
	gpus := tree.GPUs()
	for i := range n.RDMA {
		device := &n.RDMA[i]
		place := Port{Device: device, Function: tree.Function(pcie.Address(device.PCI)), GPU: -1}
		if place.Function != nil {
			place.GPU, place.Distance = NearestGPU(tree, gpus, place.Function)
		}
		for j := range device.Ports {
			place.Port = &device.Ports[j]
			ports = append(ports, place)
		}
	}
	return ports
}

// NearestGPU returns the rank in gpus of the first one nearest to a function, or -1 if the tree
// places none.
func NearestGPU(tree *pcie.Tree, gpus []*pcie.Function, function *pcie.Function) (int, pcie.Distance) {
	rank, nearest := -1, pcie.Unplaced
	for i, gpu := range gpus {
		if distance := tree.Distance(function, gpu); distance < nearest {
			rank, nearest = i, distance
		}
	}
	if rank < 0 {
		return -1, 0
	}
	return rank, nearest
}

// Remoteness is the distance to choose by. Where the source lacks the bridges, one NUMA node still beats two.
func Remoteness(tree *pcie.Tree, a, b *pcie.Function) pcie.Distance {
	distance := tree.Distance(a, b)
	if distance == pcie.Unplaced && a.NUMA != nil && b.NUMA != nil {
		return pcie.NODE
	}
	return distance
}

// PortNames returns each port's name.
func PortNames(ports []Port) []string { return lists.Map(ports, Port.Name) }

// OwnLink returns what a device's own link gives under load. It is unknown where the source is silent.
func OwnLink(tree *pcie.Tree, function *pcie.Function) pcie.Mode {
	card := tree.Card(function)
	return pcie.Hop{Port: tree.Parent(card), Device: card}.Working()
}
