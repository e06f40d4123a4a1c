package pcie

import (
	"fmt"
	"slices"
)

// place works out each function's parent and root from the bridges' bus numbers.
func place(entries []*entry) []Function {
	slices.SortFunc(entries, func(a, b *entry) int { return a.Address.Compare(b.Address) })
	rootBuses, emulated := map[string]bool{}, false
	for _, e := range entries {
		emulated = emulated || e.emulated()
		if e.Type == RootPort || e.Type == Integrated || e.Class == classHostBridge {
			rootBuses[e.Address.bus()] = true
		}
	}
	// The bridge directly above each bus, and the lowest one whose range holds it.
	above, within := map[string]*entry{}, map[string]*entry{}
	functions := make([]Function, len(entries))
	for i, e := range entries {
		bus := e.Address.bus()
		parent := above[bus]
		if parent == nil && e.VF {
			parent = within[bus] // VFs spill over onto the buses after their card's
		}
		switch {
		case parent != nil:
			e.Parent, e.Root = parent.Address, parent.Root
		// Any other bus hangs below a bridge that the listing leaves out.
		case within[bus] == nil && (rootBuses[bus] || emulated || e.Address.busNumber() == 0):
			e.Root = bus
		}
		if e.buses.first > e.Address.busNumber() {
			above[busName(e, e.buses.first)] = e
			for n := e.buses.first; n <= e.buses.last && len(within) < MaxFunctions; n++ {
				within[busName(e, n)] = e
			}
		}
		functions[i] = e.Function
	}
	return functions
}

// deadEnds takes entries that have been placed.
func deadEnds(entries []*entry) (ports []Address) {
	parents := map[Address]bool{}
	for _, e := range entries {
		parents[e.Parent] = true
	}
	for _, e := range entries {
		if e.facesDown() && e.buses.linkUp && !parents[e.Address] {
			ports = append(ports, e.Address)
		}
	}
	return ports
}

func busName(e *entry, number int) string { return fmt.Sprintf("%s:%02x", e.Address.domain(), number) }
