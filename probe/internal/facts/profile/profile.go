// Package profile keeps the little of a node that is compared, so that thousands fit in memory, and matches
// the fabric ports of two nodes by role.
package profile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// Node is one node's profile.
type Node struct {
	// Name is how findings call the node; Host and label are what it is chosen from.
	Name, Host, label string
	GUIDs             string

	GPUs       []GPU  // those that answer
	ListedGPUs int    // those that do not as well
	nics       []Rail // by PCI alone, for a comparison with a source that has no ports
	PCIUnread  string
	// PCIPartial says that the source shows signs of leaving PCI functions out.
	PCIPartial bool

	Rails       []Rail // the fabric ports, in the order in which NCCL numbers them
	OtherActive []string
	RailsUnread string
	Network     rdma.Network

	Versions               map[string]string
	PeerMemory, NetPlugins facts.Names
	// configuredHCA is NCCL_IB_HCA in the node's /etc/nccl.conf.
	configuredHCA string
}

// GPU is a GPU's place and link on the PCI bus.
type GPU struct {
	Address string
	Link    pcie.Mode
}

// Rail is a fabric port, or a NIC where the source has no ports.
type Rail struct {
	Name                     string // mlx5_0:1, or the PCI address
	PCI, LinkLayer, Firmware string
	port                     int
	Down                     bool
	RateGbps                 float64
	Link                     pcie.Mode
	GPU                      int // the nearest GPU's rank, or -1
	gpuAddress               string
	besideGPU                bool

	// RoCE is set for a port that GIDs matter to. GID and Subnet are set if it has an IP address.
	RoCE, GIDsKnown bool
	GID             rdma.GID
	Subnet          netip.Prefix
	Netdev          string
	MTU             int
	QoS             rdma.QoS
	FEC             string
}

// New keeps what is compared of a node.
func New(node *facts.Node, fabric facts.Fabric) *Node {
	tree := fabric.Tree()
	gpus := tree.GPUs()
	p := &Node{
		Name: cmp.Or(node.Title(), "this node"), Host: node.Name, label: node.Label,
		PCIUnread: node.PCIUnread, RailsUnread: node.RDMAUnread, Network: node.Network,
		Versions: node.Host.Versions, PeerMemory: node.Host.PeerMemory, NetPlugins: node.Host.NetPlugins,
		PCIPartial: len(node.PCIGaps()) > 0, ListedGPUs: len(gpus), configuredHCA: node.Host.NCCLSetting("NCCL_IB_HCA"),
	}
	for _, device := range node.RDMA {
		p.GUIDs += device.GUID
	}
	for _, function := range gpus {
		if !function.Unresponsive {
			p.GPUs = append(p.GPUs, GPU{string(function.Address), facts.OwnLink(tree, function)})
		}
	}
	for _, function := range tree.NICs() {
		address := string(function.Address)
		rank, distance := facts.NearestGPU(tree, gpus, function)
		p.nics = append(p.nics, Rail{
			Name: address, PCI: address, Link: facts.OwnLink(tree, function),
			GPU: rank, gpuAddress: addressAt(gpus, rank), besideGPU: facts.Beside(distance),
		})
	}
	if p.PCIUnread == "" && len(p.nics) == 0 && node.Origin != facts.Live {
		p.RailsUnread = "" // with no NIC there is no port to miss
	}
	p.Rails = lists.Map(fabric.Ports, func(port facts.Port) Rail { return newRail(node, tree, port, addressAt(gpus, port.GPU)) })
	slices.SortStableFunc(p.Rails, func(a, b Rail) int { return pcie.Address(a.PCI).Compare(pcie.Address(b.PCI)) })
	p.OtherActive = facts.PortNames(lists.Filter(fabric.Others, facts.Port.Active))
	return p
}

func addressAt(gpus []*pcie.Function, rank int) string {
	if rank < 0 {
		return ""
	}
	return string(gpus[rank].Address)
}

func newRail(node *facts.Node, tree *pcie.Tree, port facts.Port, gpuAddress string) Rail {
	r := Rail{
		Name: port.Name(), PCI: port.Device.PCI, port: port.Number, Down: !port.Active(), LinkLayer: port.LinkLayer,
		Firmware: port.Device.Firmware, GPU: port.GPU, gpuAddress: gpuAddress, besideGPU: port.BesideGPU(),
		RoCE: port.IsEthernet() && !port.Device.IWARP, GIDsKnown: port.GIDSlots > 0 || port.NoRoCE, Netdev: port.Netdev,
	}
	if port.LinkUp() {
		r.RateGbps = port.RateGbps
	}
	if port.Function != nil {
		r.Link = facts.OwnLink(tree, port.Function)
	}
	if gid, ok := port.BestGID(); ok && r.RoCE && !gid.Address.IsLinkLocalUnicast() {
		r.GID, r.Subnet, r.Netdev = gid, node.Network.Prefix(gid).Masked(), cmp.Or(gid.Netdev, port.Netdev)
	}
	if netdev := node.Network.Netdev(r.Netdev); netdev != nil && r.RoCE {
		r.MTU = netdev.MTU
	}
	r.QoS, r.FEC = node.Network.QoSOf(port.Netdev)
	return r
}

// Active returns the rails that are not down.
func Active(rails []Rail) []Rail { return lists.Filter(rails, func(r Rail) bool { return !r.Down }) }

// ActiveNames returns their names.
func ActiveNames(rails []Rail) []string {
	return lists.Map(Active(rails), func(r Rail) string { return r.Name })
}

// HCAList is the NCCL_IB_HCA that selects the active rails. Without its "=", mlx5_1 would also
// select mlx5_10.
func (p *Node) HCAList() string {
	if names := ActiveNames(p.Rails); len(names) > 0 {
		return "=" + strings.Join(names, ",")
	}
	return ""
}

// SelectsOwnRails reports whether the node's nccl.conf names exactly its active rails.
func (p *Node) SelectsOwnRails() bool {
	list, exact := strings.CutPrefix(p.configuredHCA, "=")
	entries := strings.Split(list, ",")
	selected := func(port string) bool {
		device, _, _ := strings.Cut(port, ":")
		return slices.ContainsFunc(entries, func(entry string) bool {
			return entry == port || entry == device || (!exact && entry != "" && strings.HasPrefix(device, entry))
		})
	}
	return !slices.ContainsFunc(p.OtherActive, selected) && len(slices.DeleteFunc(ActiveNames(p.Rails), selected)) == 0
}

// build is equal for nodes that are alike but for their addresses.
func (p *Node) build() string {
	var b strings.Builder
	fmt.Fprint(&b, p.PCIUnread, p.PCIPartial, p.RailsUnread, p.PeerMemory, p.NetPlugins, p.Versions)
	fmt.Fprint(&b, lists.Map(p.GPUs, func(g GPU) pcie.Mode { return g.Link }))
	rails := p.Rails
	if p.RailsUnread != "" {
		rails = p.nics
	}
	for _, r := range rails {
		fmt.Fprintln(&b, r.Name, r.Down, r.LinkLayer, r.RateGbps, r.Link, r.Firmware, r.GID.Index, r.MTU, r.QoS, r.FEC)
	}
	return b.String()
}

// health orders nodes that are equally typical, so that the one which lacks something is blamed.
func (p *Node) health() []float64 {
	var rate, lanes, mtu, lossless float64
	for _, g := range p.GPUs {
		lanes += g.Link.Gbps(0)
	}
	for _, r := range p.nics {
		lanes += r.Link.Gbps(0)
	}
	for _, r := range Active(p.Rails) {
		rate += r.RateGbps
		mtu += float64(r.MTU)
		lossless += float64(min(r.QoS.PFC, 1)) + float64(strings.Count(string(r.QoS.Trust), string(rdma.TrustDSCP)))
	}
	return []float64{float64(len(p.GPUs)), rate, lanes, mtu, lossless, float64(len(p.PeerMemory.List) + len(p.NetPlugins.List))}
}
