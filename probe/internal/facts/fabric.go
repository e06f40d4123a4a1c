package facts

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/rdma"
)

// Fabric is the choice of the ports that jobs are meant to use. Other ports raise no warning.
type Fabric struct {
	Ports []Port
	// Others holds the rest: management and storage ports, and uncabled ones.
	Others []Port
	// Named is set when the user chose the ports. Missing then holds the names that match none.
	Named   bool
	Missing []string
	// FellBack is set when the user chose ports, none of which is there, and the default choice stands in.
	FellBack bool
	// Why says how the ports were chosen.
	Why string

	tree *pcie.Tree
}

// Fabric picks the node's fabric ports. Each name is a device (mlx5_0), a port (mlx5_0:1), an
// interface or a PCI address. With no names it takes the ports of the fastest rate and its link
// layer, and their twins that are down or slow.
func (n *Node) Fabric(names []string) Fabric {
	names = tidyNames(names)
	fabric := Fabric{Named: len(names) > 0, tree: n.Tree()}
	ports := n.Ports(fabric.tree)
	var chosen func(Port) bool
	if fabric.Named {
		chosen = func(p Port) bool { return slices.ContainsFunc(names, p.hasName) }
		fabric.Why = "as named"
		fabric.Missing = lists.Filter(names, func(name string) bool {
			return !slices.ContainsFunc(ports, func(p Port) bool { return p.hasName(name) })
		})
	} else {
		eligible := n.eligibility(fabric.tree, ports)
		var fits func(Port) bool
		fits, fabric.Why = fabric.infer(lists.Filter(ports, eligible))
		chosen = func(p Port) bool { return eligible(p) && fits(p) }
	}
	fabric.Ports = lists.Filter(ports, chosen)
	fabric.Others = lists.Filter(ports, func(p Port) bool { return !chosen(p) })
	return fabric
}

// FabricOrDefault is Fabric for names that are meant for many nodes: one that has none of those ports gets the default choice.
func (n *Node) FabricOrDefault(names []string) Fabric {
	fabric := n.Fabric(names)
	if fabric.Named && len(fabric.Ports) == 0 {
		fabric = n.Fabric(nil)
		fabric.FellBack = true
	}
	return fabric
}

// tidyNames allows for a list as it is typed, or pasted from NCCL_IB_HCA with its leading "=".
func tidyNames(names []string) []string {
	tidy := lists.Map(names, func(name string) string { return strings.TrimPrefix(strings.TrimSpace(name), "=") })
	return lists.Filter(tidy, func(name string) bool { return name != "" })
}

// Tree returns the tree that the ports' functions belong to.
func (f Fabric) Tree() *pcie.Tree { return f.tree }

// Active returns the fabric ports that can carry traffic.
func (f Fabric) Active() []Port { return lists.Filter(f.Ports, Port.Active) }

// Excludes reports whether a PCI function is known to carry no fabric port. A source without
// ports, such as lspci output, excludes nothing.
func (f Fabric) Excludes(address pcie.Address) bool {
	at := func(p Port) bool { return p.Device.PCI == string(address) }
	return slices.ContainsFunc(f.Others, at) && !slices.ContainsFunc(f.Ports, at)
}

// Twins reports whether two ports are of the same model and sit in the same kind of place.
func (f Fabric) Twins(a, b Port) bool { return f.kind(a) == f.kind(b) }

func (p Port) hasName(name string) bool {
	if address, err := pcie.ParseAddress(name); err == nil && string(address) == p.Device.PCI {
		return true
	}
	return name == p.Device.Name || name == p.Name() || name == p.Netdev
}

// eligibility leaves out the NVSwitch bridges, and virtual functions unless they are what a job
// would use: a host keeps dozens idle, at their physical function's rate.
func (n *Node) eligibility(tree *pcie.Tree, ports []Port) func(Port) bool {
	usable := func(vf bool) bool {
		return slices.ContainsFunc(ports, func(p Port) bool { return p.Device.VF == vf && !n.Blocked(p.Device.Name) })
	}
	switchdev := slices.ContainsFunc(n.RDMA, func(d rdma.Device) bool { return d.ControlOnly && !n.Blocked(d.Name) })
	if !usable(false) && usable(true) && !switchdev {
		return func(p Port) bool { return p.Device.VF && !n.Blocked(p.Device.Name) }
	}
	cards := map[*pcie.Function][]Port{}
	for _, p := range ports {
		var card *pcie.Function // the ports that the source does not place count as one card's
		if p.Function != nil {
			card = tree.Card(p.Function)
		}
		cards[card] = append(cards[card], p)
	}
	eligible := map[*rdma.Port]bool{}
	for card, own := range cards {
		for _, p := range portsInUse(own, card != nil && !card.VF) {
			eligible[p.Port] = !p.Device.SwitchManagement
		}
	}
	return func(p Port) bool { return eligible[p.Port] }
}

// portsInUse picks among one card's ports. onHost says that this machine has the card's physical
// function, which then has no port if it is in switchdev mode.
func portsInUse(ports []Port, onHost bool) []Port {
	physical := lists.Filter(ports, func(p Port) bool { return !p.Device.VF })
	addressed := lists.Filter(ports, Port.Addressed)
	switch {
	case len(physical) == 0 && !onHost:
		return ports
	case onHost && len(addressed) > 0 && !slices.ContainsFunc(physical, func(p Port) bool { return p.Addressed() || !p.IsEthernet() }):
		return addressed
	case len(physical) == 0:
		return ports[:1] // all are idle, and one speaks for the card
	}
	return physical
}

// portKind is what twins share. The second port of a card, often uncabled, is of another kind
// than the first, and so is a storage NIC of the rails' model that sits away from the GPUs.
type portKind struct {
	model, board, linkLayer string
	port                    int
	function                string
	depth                   int
	besideGPU               bool
}

func (f Fabric) kind(p Port) portKind {
	kind := portKind{model: p.Device.Model, board: p.Device.BoardID, linkLayer: p.LinkLayer, port: p.Number, besideGPU: p.BesideGPU()}
	if !p.Device.VF {
		_, kind.function, _ = strings.Cut(p.Device.PCI, ".")
	}
	if p.Device.LaterFunction && p.Device.PCI == "" {
		kind.function = "later"
	}
	if p.Function != nil {
		kind.depth = len(f.tree.Lineage(p.Function))
	}
	return kind
}

func (f Fabric) infer(ports []Port) (chosen func(Port) bool, why string) {
	fastestPorts := fastest(ports)
	if rails, found := f.downRails(ports, fastestPorts); found {
		return func(p Port) bool { return f.kind(p) == rails }, "those beside the GPUs, though none of them has a link"
	}
	if len(fastestPorts) == 0 {
		return Port.first, "each card's first, since no port has a link"
	}
	kinds := lists.AddNew(nil, lists.Map(fastestPorts, f.kind)...)
	why = fmt.Sprintf("the fastest (%g Gb/s %s) and their twins", fastestPorts[0].RateGbps, fastestPorts[0].LinkLayer)
	return func(p Port) bool { return slices.Contains(kinds, f.kind(p)) }, why
}

// downRails looks for rails that are all down, for which the fastest port left, a management port,
// must not stand in. They are twins beside the GPUs that outnumber the fastest ports, in slots no slower.
func (f Fabric) downRails(ports, fastestPorts []Port) (rails portKind, found bool) {
	slotGbps := func(p Port) float64 {
		if p.Function == nil {
			return 0
		}
		return OwnLink(f.tree, p.Function).Gbps(0)
	}
	linked := lists.AddNew(nil, lists.Map(lists.Filter(ports, Port.LinkUp), f.kind)...)
	counts, most := map[portKind]int{}, max(len(fastestPorts), 1)
	for _, p := range ports {
		kind := f.kind(p)
		slowerSlot := len(fastestPorts) > 0 && slotGbps(p) < slotGbps(fastestPorts[0])
		if slices.Contains(linked, kind) || !p.BesideGPU() || !p.first() || p.State == "" || slowerSlot {
			continue
		}
		counts[kind]++
		if counts[kind] > most {
			rails, most, found = kind, counts[kind], true
		}
	}
	return rails, found
}

// first reports whether the port is its card's first.
func (p Port) first() bool {
	return p.Number == 1 && (p.Device.PCI == "" && !p.Device.LaterFunction || p.Device.VF || strings.HasSuffix(p.Device.PCI, ".0"))
}

// fastest returns the linked ports of the highest rate, and of the link layer that most of those
// have. InfiniBand wins a tie.
func fastest(ports []Port) []Port {
	top := 0.0
	for _, p := range lists.Filter(ports, Port.LinkUp) {
		top = max(top, p.RateGbps)
	}
	fastestPorts := lists.Filter(ports, func(p Port) bool { return p.LinkUp() && p.RateGbps == top })
	ethernet := lists.Filter(fastestPorts, Port.IsEthernet)
	if 2*len(ethernet) > len(fastestPorts) {
		return ethernet
	}
	return lists.Filter(fastestPorts, func(p Port) bool { return !p.IsEthernet() })
}
