// Package topo places a node's GPUs and NICs in its PCIe tree.
package topo

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// MaxDevices bounds the GPUs and NICs of one node, since every pair of them is a path.
const MaxDevices = 512

// Device is a GPU or one function of a NIC.
type Device struct {
	*pcie.Function
	// Label is such as GPU0, mlx5_0 or NIC0.
	Label string
	// Ports holds a NIC's RDMA ports, if the source shows them.
	Ports []facts.Port
	// Fabric marks a NIC that jobs are meant to use.
	Fabric bool
}

// String returns such as "GPU0 (0000:19:00.0)".
func (d *Device) String() string { return fmt.Sprintf("%s (%s)", d.Label, d.Address) }

// Down reports whether the NIC is known to have no active port.
func (d *Device) Down() bool {
	return len(d.Ports) > 0 && !slices.ContainsFunc(d.Ports, facts.Port.MayBeActive)
}

// Layout is a node's GPUs and NICs, each by address.
type Layout struct {
	node       *facts.Node
	Tree       *pcie.Tree
	GPUs, NICs []*Device
	// PortsKnown is unset when the source places no RDMA port, as with lspci. The NICs with the
	// fastest PCIe interface then count as the fabric.
	PortsKnown bool

	dataDirect []*pcie.Function
}

// NewLayout joins the tree with the RDMA ports. It fails only past MaxDevices.
func NewLayout(node *facts.Node, fabric facts.Fabric) (*Layout, error) {
	l := &Layout{node: node, Tree: fabric.Tree(), dataDirect: fabric.Tree().DataDirect()}
	for i, gpu := range l.Tree.GPUs() {
		l.GPUs = append(l.GPUs, &Device{Function: gpu, Label: fmt.Sprintf("GPU%d", i)})
	}
	l.findNICs(fabric)
	if n := len(l.GPUs) + len(l.NICs) + len(l.dataDirect); n > MaxDevices {
		return nil, fmt.Errorf("%d GPUs and NICs is more than the limit of %d for one node", n, MaxDevices)
	}
	for i, nic := range l.NICs {
		nic.Label = fmt.Sprintf("NIC%d", i)
		if len(nic.Ports) > 0 {
			nic.Label, l.PortsKnown = nic.Ports[0].Device.Name, true
		}
	}
	if !l.PortsKnown {
		l.guessFabric(fabric)
	}
	return l, nil
}

func (l *Layout) findNICs(fabric facts.Fabric) {
	nics := map[*pcie.Function]*Device{}
	add := func(f *pcie.Function) *Device {
		if nics[f] == nil {
			nics[f] = &Device{Function: f, Fabric: f.PassedThrough()} // its ports are a guest's
			l.NICs = append(l.NICs, nics[f])
		}
		return nics[f]
	}
	for _, f := range l.Tree.NICs() {
		add(f)
	}
	for i, port := range slices.Concat(fabric.Ports, fabric.Others) {
		chosen := i < len(fabric.Ports)
		// A host keeps dozens of idle VFs, which would bury the rest.
		if f := port.Function; f != nil && !f.IsGPU() && (chosen || !f.VF || nics[f] != nil) {
			nic := add(f)
			nic.Ports, nic.Fabric = append(nic.Ports, port), nic.Fabric || chosen
		}
	}
	slices.SortFunc(l.NICs, func(a, b *Device) int { return a.Address.Compare(b.Address) })
}

func (l *Layout) guessFabric(fabric facts.Fabric) {
	fastest := 0.0
	for _, nic := range l.NICs {
		fastest = max(fastest, nic.Link.Capable().Gbps(0))
	}
	for _, nic := range l.NICs {
		gbps := nic.Link.Capable().Gbps(0)
		nic.Fabric = gbps == 0 || gbps == fastest
		if fabric.Named {
			nic.Fabric = slices.ContainsFunc(fabric.Missing, func(name string) bool {
				address, err := pcie.ParseAddress(name)
				return err == nil && address == nic.Address
			})
		}
	}
}

// FabricNICs returns the NICs that jobs are meant to use.
func (l *Layout) FabricNICs() []*Device {
	return lists.Filter(l.NICs, func(nic *Device) bool { return nic.Fabric })
}

// BestNICs returns a working fabric NIC for each GPU, or nil where the source places none. It takes
// the nearest and then the widest path, and shares equally good cards out among the GPUs.
func (l *Layout) BestNICs() []*Device {
	working := slices.DeleteFunc(l.FabricNICs(), (*Device).Down)
	best, uses := make([]*Device, len(l.GPUs)), map[*pcie.Function]int{}
	card := func(nic *Device) *pcie.Function { return l.Tree.Card(nic.Function) }
	for i, gpu := range l.GPUs {
		distance := func(nic *Device) pcie.Distance { return facts.Remoteness(l.Tree, gpu.Function, nic.Function) }
		least, bestGbps := slices.Min(append(lists.Map(working, distance), pcie.SYS)), 0.0
		for _, nic := range lists.Filter(working, func(nic *Device) bool { return distance(nic) == least }) {
			gbps, _ := l.Tree.Path(gpu.Function, nic.Function).Ceiling()
			if best[i] == nil || gbps > bestGbps || gbps == bestGbps && uses[card(nic)] < uses[card(best[i])] {
				best[i], bestGbps = nic, gbps
			}
		}
		if best[i] != nil {
			uses[card(best[i])]++
		}
	}
	return best
}

// Virtual reports whether the tree is a hypervisor's.
func (l *Layout) Virtual() bool { return l.node.Host.Platform == facts.VM || l.node.PCI.Emulated }

// Flat reports whether a hypervisor shows the GPUs without the switches above them.
func (l *Layout) Flat() bool {
	return len(l.GPUs) > 0 && !slices.ContainsFunc(l.GPUs, func(gpu *Device) bool {
		lineage := l.Tree.Lineage(gpu.Function)
		if l.Virtual() {
			return slices.ContainsFunc(lineage, func(f *pcie.Function) bool { return f.Type == pcie.UpstreamPort })
		}
		// Without a hypervisor, every PCIe endpoint has a port above it.
		return len(lineage) > 1 || gpu.Root == "" || gpu.Type != pcie.Endpoint
	})
}

// WhyUnplaced says why the ports above f are unknown.
func (l *Layout) WhyUnplaced(f *pcie.Function) string {
	if f.Root != "" && (l.Virtual() || l.Tree.Parent(f) == nil) {
		return "a hypervisor hides the real PCIe ports; run fabricprobe on the host"
	}
	return "the source leaves out the bridges above these devices; capture the whole machine"
}

// HasDataDirect reports whether a Data Direct function shares a switch with the GPU.
func (l *Layout) HasDataDirect(gpu *Device) bool {
	return slices.ContainsFunc(l.dataDirect, func(f *pcie.Function) bool { return l.Tree.Distance(gpu.Function, f) <= pcie.PXB })
}

// OnGrace reports whether f hangs from an NVIDIA CPU, which its GPUs reach over C2C and not PCIe.
func (l *Layout) OnGrace(f *pcie.Function) bool {
	top := l.Tree.Lineage(f)[0]
	return top.Type == pcie.RootPort && top.Vendor == facts.NVIDIAVendor
}

// Labels names devices in a sentence.
func Labels(devices []*Device) string {
	return prose.List(lists.Map(devices, func(d *Device) string { return d.Label }))
}

// Addresses returns each device's PCI address.
func Addresses(devices []*Device) []string {
	return lists.Map(devices, func(d *Device) string { return string(d.Address) })
}
