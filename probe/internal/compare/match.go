package compare

import (
	"net/netip"
	"slices"
	"strconv"
)

// role holds the traits by which one pass matches rails. Those it does not use stay zero.
type role struct {
	gpu, label string
	subnet     netip.Prefix
}

// roleOf gives a rail's role in one pass, or false if the rail lacks one of the traits.
type roleOf func(r rail) (role, bool)

// match returns for each of a node's rails the index of the reference's rail in the same role, or
// -1. Passes go from the surest traits to none, and each pairs equals in PCI order.
func match(theirs, ours []rail, sameGPUCount bool) []int {
	partners := slices.Repeat([]int{-1}, len(ours))
	taken := make([]bool, len(theirs))
	for _, pass := range passes(theirs, ours, sameGPUCount) {
		waiting := map[role][]int{}
		for i, r := range theirs {
			if key, ok := pass(r); ok && !taken[i] {
				waiting[key] = append(waiting[key], i)
			}
		}
		for i, r := range ours {
			if key, ok := pass(r); ok && partners[i] < 0 && len(waiting[key]) > 0 {
				partners[i], waiting[key] = waiting[key][0], waiting[key][1:]
				taken[partners[i]] = true
			}
		}
	}
	return partners
}

func passes(theirs, ours []rail, sameGPUCount bool) []roleOf {
	// A missing GPU shifts the ranks of the later ones, and then only their addresses compare.
	gpuOf := func(r rail) string {
		if !sameGPUCount {
			return r.gpuAddress
		}
		return strconv.Itoa(r.gpu)
	}
	byGPU := func(r rail) (role, bool) { return role{gpu: gpuOf(r)}, r.besideGPU }
	list := []roleOf{func(r rail) (role, bool) {
		return role{gpu: gpuOf(r), subnet: r.subnet}, r.besideGPU && r.subnet.IsValid()
	}}
	if slices.EqualFunc(theirs, ours, func(a, b rail) bool { return a.gpu == b.gpu }) {
		list = append(list, byGPU) // built alike, so a rail in another subnet is miscabled
	}
	if len(theirs) != len(ours) {
		// With one missing, order is no guide, and slots and names are the next best.
		list = append(list,
			func(r rail) (role, bool) {
				return role{label: r.pci + "/" + strconv.Itoa(r.port), subnet: r.subnet}, r.pci != ""
			},
			func(r rail) (role, bool) {
				return role{label: r.name, subnet: r.subnet}, r.pci == ""
			})
	}
	return append(list,
		func(r rail) (role, bool) { return role{subnet: r.subnet}, r.subnet.IsValid() },
		byGPU,
		func(r rail) (role, bool) { return role{gpu: gpuOf(r)}, r.gpu >= 0 },
		func(rail) (role, bool) { return role{}, true },
	)
}
