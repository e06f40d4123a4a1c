package pcie

import (
	"slices"

	"fabricprobe/internal/lists"
)

// maxDepth bounds a branch. Real ones have under a dozen levels; a damaged file may claim thousands.
const maxDepth = 32

// Tree indexes an inventory for queries, and is safe for concurrent use. Its
// methods take functions that it returned.
type Tree struct {
	functions []*Function
	nodes     map[Address]*node
	emulated  bool
}

type node struct {
	function *Function
	parent   *Function
	// first and firstBridge are the lowest functions of each kind below a bridge.
	first, firstBridge *Function
	// lineage is the function and the bridges above it, from the top down.
	lineage []*Function
}

func (n *node) firstLike(f *Function) **Function {
	if f.isBridge() {
		return &n.firstBridge
	}
	return &n.first
}

// NewTree indexes inv, which must not change while the tree is in use. Of
// functions with one address the first counts, and a parent that is missing or
// would close a loop is treated as none.
func NewTree(inv Inventory) *Tree {
	t := &Tree{nodes: make(map[Address]*node, len(inv.Functions)), emulated: inv.Emulated}
	for i := range inv.Functions {
		t.functions = append(t.functions, &inv.Functions[i])
	}
	slices.SortStableFunc(t.functions, func(a, b *Function) int { return a.Address.Compare(b.Address) })
	t.functions = slices.CompactFunc(t.functions, func(a, b *Function) bool { return a.Address == b.Address })
	// A bridge's bus has a lower number than those behind it, so parents come first.
	// Topology files give their made-up switches the last domain.
	madeUp := func(f *Function) bool { return f.Address.domain() == "ffff" }
	for _, f := range slices.Concat(lists.Filter(t.functions, madeUp), slices.DeleteFunc(slices.Clone(t.functions), madeUp)) {
		n := &node{function: f, lineage: []*Function{f}}
		if up := t.nodes[f.Parent]; up != nil && f.Parent != "" && len(up.lineage) < maxDepth {
			n.parent, n.lineage = up.function, append(slices.Clip(up.lineage), f)
			if first := up.firstLike(f); *first == nil {
				*first = f
			}
		}
		t.nodes[f.Address] = n
	}
	return t
}

// Function returns the function at a, or nil.
func (t *Tree) Function(a Address) *Function {
	if n := t.nodes[a]; n != nil {
		return n.function
	}
	return nil
}

// Parent returns the bridge above f, or nil.
func (t *Tree) Parent(f *Function) *Function { return t.nodes[f.Address].parent }

// Lineage returns the bridges above f from the top down, and then f. The caller must not change it.
func (t *Tree) Lineage(f *Function) []*Function { return t.nodes[f.Address].lineage }

// GPUs returns the GPUs by address. Virtual functions are left out where their
// physical function is present.
func (t *Tree) GPUs() []*Function { return t.devices((*Function).IsGPU) }

// NICs is like GPUs, for RDMA-capable NICs.
func (t *Tree) NICs() []*Function { return t.devices((*Function).IsNIC) }

// DataDirect is like GPUs, for the DMA functions that a ConnectX-8 or later places beside a GPU.
func (t *Tree) DataDirect() []*Function { return t.devices((*Function).isDataDirect) }

func (t *Tree) devices(is func(*Function) bool) []*Function {
	var found []*Function
	for _, f := range t.functions {
		if is(f) && (!f.VF || t.Card(f) == f) {
			found = append(found, f)
		}
	}
	return found
}

// Card returns the function that speaks for the device that f is part of: the
// first one on the same link. Ports of one NIC, and its VFs, have the same card.
func (t *Tree) Card(f *Function) *Function {
	if parent := t.Parent(f); parent != nil && parent.facesDown() {
		return *t.nodes[parent.Address].firstLike(f)
	}
	// Hypervisors pack unrelated devices into one slot, but those differ in model.
	if first := t.Function(Address(f.Address.device() + ".0")); first != nil && f.IsNIC() &&
		first.Vendor == f.Vendor && first.Device == f.Device {
		return first
	}
	return f
}
