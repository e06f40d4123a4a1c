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

func busName(e *entry, number int) string { return fmt.Sprintf("%s:%02x", e.Address.domain(), number) }

// deadEnds takes entries that have been placed. Every switch has ports, and a link that is up has a device.
func deadEnds(entries []*entry) (ports []Address) {
	parents := map[Address]bool{}
	for _, e := range entries {
		parents[e.Parent] = true
	}
	for _, e := range entries {
		if (e.facesDown() && e.buses.linkUp || e.Type == UpstreamPort) && !parents[e.Address] {
			ports = append(ports, e.Address)
		}
	}
	return ports
}

// endsEarly looks for the traces of a cut in the listing's last function. closed says that its paragraph has an end,
// which a whole listing lacks too if its last, empty line was not copied.
func endsEarly(entries []*entry, last *entry, closed bool) bool {
	if last.isBridge() && last.Parent != "" && last.Extent != HeaderOnly {
		return true
	}
	fuller := func(other *entry) bool {
		const driverLines = 2
		return other.Name == last.Name && other.Device == last.Device && other.lines > last.lines+driverLines
	}
	switch text := last.text; {
	case closed || last.Unresponsive:
		return false
	case len(last.hex) > 0:
		return !slices.Contains([]int{headerSize, standardSize, configSize}, len(last.hex))
	case !text.verbose || last.isBridge() || text.registers && !text.denied && last.Extent != Full:
		return true
	}
	return slices.ContainsFunc(entries, fuller) || !slices.ContainsFunc(entries, func(e *entry) bool { return e.IsGPU() || e.IsNIC() })
}
