package pcie

import (
	"fmt"
	"slices"
)

var errTooMany = fmt.Errorf("more than %d PCI functions, which is the limit for one machine", MaxFunctions)

// newInventory sorts freshly read functions, and infers what their places imply.
func newInventory(functions []Function) Inventory {
	slices.SortFunc(functions, func(a, b Function) int { return a.Address.Compare(b.Address) })
	inv := Inventory{Functions: functions, Total: len(functions)}
	tree := NewTree(inv)
	for i := range functions {
		f := &functions[i]
		inv.Emulated = inv.Emulated || f.emulated()
		if f.Type == "" && f.isBridge() && f.Extent != Full {
			f.Type = inferBridgeType(f, tree.Parent(f))
		}
	}
	return inv
}

// inferBridgeType relies on upstream and downstream ports alternating below a root port.
func inferBridgeType(f, parent *Function) Type {
	switch {
	case parent == nil && f.Root != "":
		return RootPort
	case parent == nil:
		return ""
	case parent.facesDown():
		return UpstreamPort
	case parent.Type == UpstreamPort:
		return DownstreamPort
	}
	return ""
}

// Trim returns the inventory with only GPUs, network functions and the bridges
// above them: about a tenth of a server's functions, and all that a [Tree] consults.
func (inv Inventory) Trim() Inventory {
	wanted := relevant(inv.Functions)
	kept := make([]Function, 0, len(wanted))
	for _, f := range inv.Functions {
		if wanted[f.Address] {
			kept = append(kept, f)
		}
	}
	inv.Functions = kept
	return inv
}

func relevant(functions []Function) map[Address]bool {
	parents := make(map[Address]Address, len(functions))
	for i := range functions {
		parents[functions[i].Address] = functions[i].Parent
	}
	wanted := map[Address]bool{}
	for i := range functions {
		if f := &functions[i]; f.mayCarryJobData() || f.Unidentified() {
			for a := f.Address; a != "" && !wanted[a]; a = parents[a] {
				wanted[a] = true
			}
		}
	}
	return wanted
}
