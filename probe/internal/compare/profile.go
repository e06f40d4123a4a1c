package compare

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// Profile is the little of a node that is compared, so that thousands fit in memory.
type Profile struct {
	// name is how findings call the node; host and label are what it is chosen from.
	name, host, label string
	guids             string

	gpus      []gpu
	nics      []rail // by PCI alone, for a comparison with a source that has no ports
	pciUnread string
	// pciPartial says that the source shows signs of leaving PCI functions out.
	pciPartial bool

	rails       []rail // the fabric ports, in the order in which NCCL numbers them
	otherActive []string
	railsUnread string
	network     rdma.Network

	versions   map[string]string
	peerMemory facts.Names
	netPlugins facts.Names
	// configuredHCA is NCCL_IB_HCA in the node's /etc/nccl.conf.
	configuredHCA string
}

type gpu struct {
	address string
	link    pcie.Mode
}

// rail is a fabric port, or a NIC where the source has no ports.
type rail struct {
	name       string // mlx5_0:1, or the PCI address
	pci        string
	port       int
	down       bool
	linkLayer  string
	rateGbps   float64
	link       pcie.Mode
	firmware   string
	gpu        int // the nearest GPU's rank, or -1
	gpuAddress string
	besideGPU  bool

	// roce is set for a port that GIDs matter to. gid and subnet are set if it has an IP address.
	roce      bool
	gidsKnown bool
	gid       rdma.GID
	subnet    netip.Prefix
	netdev    string
	mtu       int
}

// NewProfile keeps what is compared of a node.
func NewProfile(node *facts.Node, fabric facts.Fabric) *Profile {
	p := &Profile{
		name: cmp.Or(node.Title(), "this node"), host: node.Name, label: node.Label,
		pciUnread: node.PCIUnread, railsUnread: node.RDMAUnread, network: node.Network,
		versions: node.Host.Versions, peerMemory: node.Host.PeerMemory, netPlugins: node.Host.NetPlugins,
		pciPartial:    len(node.PCIGaps()) > 0,
		configuredHCA: node.Host.NCCLSetting("NCCL_IB_HCA"),
	}
	for _, device := range node.RDMA {
		p.guids += device.GUID
	}
	tree := fabric.Tree()
	gpus := tree.GPUs()
	for _, function := range gpus {
		if !function.Unresponsive {
			p.gpus = append(p.gpus, gpu{string(function.Address), facts.OwnLink(tree, function)})
		}
	}
	for _, function := range tree.NICs() {
		address := string(function.Address)
		rank, distance := facts.NearestGPU(tree, gpus, function)
		p.nics = append(p.nics, rail{
			name: address, pci: address, link: facts.OwnLink(tree, function),
			gpu: rank, gpuAddress: addressAt(gpus, rank), besideGPU: facts.Beside(distance),
		})
	}
	if p.pciUnread == "" && len(p.nics) == 0 && node.Origin != facts.Live {
		p.railsUnread = "" // with no NIC there is no port to miss
	}
	for _, port := range fabric.Ports {
		r := newRail(node, tree, port)
		r.gpuAddress = addressAt(gpus, port.GPU)
		p.rails = append(p.rails, r)
	}
	slices.SortStableFunc(p.rails, func(a, b rail) int { return pcie.Address(a.pci).Compare(pcie.Address(b.pci)) })
	for _, port := range fabric.Others {
		if port.Active() {
			p.otherActive = append(p.otherActive, port.Name())
		}
	}
	return p
}

func addressAt(gpus []*pcie.Function, rank int) string {
	if rank < 0 {
		return ""
	}
	return string(gpus[rank].Address)
}

func newRail(node *facts.Node, tree *pcie.Tree, port facts.Port) rail {
	r := rail{
		name: port.Name(), pci: port.Device.PCI, port: port.Number, down: !port.Active(), linkLayer: port.LinkLayer,
		firmware: port.Device.Firmware, gpu: port.GPU, besideGPU: port.BesideGPU(),
		roce: port.IsEthernet() && !port.Device.IWARP, gidsKnown: port.GIDSlots > 0 || port.NoRoCE, netdev: port.Netdev,
	}
	if port.LinkUp() {
		r.rateGbps = port.RateGbps
	}
	if port.Function != nil {
		r.link = facts.OwnLink(tree, port.Function)
	}
	if gid, ok := port.BestGID(); ok && r.roce && !gid.Address.IsLinkLocalUnicast() {
		r.gid, r.subnet, r.netdev = gid, node.Network.Prefix(gid).Masked(), cmp.Or(gid.Netdev, port.Netdev)
	}
	if netdev := node.Network.Netdev(r.netdev); netdev != nil && r.roce {
		r.mtu = netdev.MTU
	}
	return r
}

func active(rails []rail) []rail {
	return slices.DeleteFunc(slices.Clone(rails), func(r rail) bool { return r.down })
}

func railNames(rails []rail) []string {
	names := make([]string, len(rails))
	for i, r := range rails {
		names[i] = r.name
	}
	return names
}

// hcaList is the NCCL_IB_HCA that selects the active rails. Without its "=", mlx5_1 would also
// select mlx5_10.
func (p *Profile) hcaList() string {
	names := railNames(active(p.rails))
	if len(names) == 0 {
		return ""
	}
	return "=" + strings.Join(names, ",")
}

// selectsOwnRails reports whether the node's nccl.conf names exactly its active rails.
func (p *Profile) selectsOwnRails() bool {
	list, exact := strings.CutPrefix(p.configuredHCA, "=")
	entries := strings.Split(list, ",")
	selected := func(port string) bool {
		device, _, _ := strings.Cut(port, ":")
		return slices.ContainsFunc(entries, func(entry string) bool {
			return entry == port || entry == device || (!exact && entry != "" && strings.HasPrefix(device, entry))
		})
	}
	return !slices.ContainsFunc(p.otherActive, selected) &&
		!slices.ContainsFunc(active(p.rails), func(r rail) bool { return !selected(r.name) })
}

// build is equal for nodes that are alike but for their addresses.
func (p *Profile) build() string {
	var b strings.Builder
	fmt.Fprint(&b, p.pciUnread, p.pciPartial, p.railsUnread, p.peerMemory, p.netPlugins)
	for _, g := range p.gpus {
		fmt.Fprint(&b, g.link)
	}
	rails := p.rails
	if p.railsUnread != "" {
		rails = p.nics
	}
	for _, r := range rails {
		fmt.Fprintln(&b, r.name, r.down, r.linkLayer, r.rateGbps, r.link, r.firmware, r.gid.Index, r.mtu)
	}
	for _, component := range slices.Sorted(maps.Keys(p.versions)) {
		fmt.Fprintln(&b, component, p.versions[component])
	}
	return b.String()
}

func (p *Profile) subnets() string {
	var b strings.Builder
	for _, r := range p.rails {
		fmt.Fprintln(&b, r.subnet)
	}
	return b.String()
}

// health orders nodes that are equally typical, so that the one which lacks something is blamed.
func (p *Profile) health() []float64 {
	var rate, lanes, mtu float64
	for _, g := range p.gpus {
		lanes += g.link.Gbps(0)
	}
	for _, r := range p.nics {
		lanes += r.link.Gbps(0)
	}
	for _, r := range active(p.rails) {
		rate += r.rateGbps
		mtu += float64(r.mtu)
	}
	return []float64{float64(len(p.gpus)), rate, lanes, mtu, float64(len(p.peerMemory.List) + len(p.netPlugins.List))}
}
