package profile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
)

// Match is one node beside the reference that it is held against.
type Match struct {
	Reference, Node *Node
	// Theirs and Ours are fabric ports if both sources have ports, and otherwise NICs.
	Theirs, Ours []Rail
	HasPorts     bool
	// Partners gives for each of Ours the index of the one of Theirs in the same role, or -1.
	Partners []int
}

// Difference is one way in which a node differs from the reference. It is equal for all the nodes that differ so.
type Difference struct{ Rule, Key string }

// Compare matches the reference with itself, and then with every other node. A nil reference is the most typical node.
func Compare(reference *Node, nodes []*Node) []*Match {
	if reference == nil {
		reference = typical(nodes)
	}
	all := append([]*Node{reference}, lists.Filter(nodes, func(node *Node) bool { return node != reference })...)
	nameApart(all)
	return lists.Map(all, func(node *Node) *Match {
		m := &Match{Reference: reference, Node: node, Theirs: reference.nics, Ours: node.nics}
		if reference.RailsUnread == "" && node.RailsUnread == "" {
			m.Theirs, m.Ours, m.HasPorts = reference.Rails, node.Rails, true
		}
		m.Partners = partners(m.Theirs, m.Ours, len(reference.GPUs) == len(node.GPUs))
		return m
	})
}

// typical returns the node whose build, and then whose subnets, most others share.
func typical(nodes []*Node) *Node {
	type kind struct{ build, subnets string }
	kinds := make([]kind, len(nodes))
	counts := map[kind]int{}
	for i, node := range nodes {
		kinds[i] = kind{node.build(), fmt.Sprint(lists.Map(node.Rails, func(r Rail) netip.Prefix { return r.Subnet }))}
		counts[kinds[i]]++
		counts[kind{build: kinds[i].build}]++
	}
	merit := func(i int) []float64 {
		return append([]float64{float64(counts[kind{build: kinds[i].build}]), float64(counts[kinds[i]])}, nodes[i].health()...)
	}
	best, bestMerit := 0, merit(0)
	for i := range nodes {
		if m := merit(i); slices.Compare(m, bestMerit) > 0 {
			best, bestMerit = i, m
		}
	}
	return nodes[best]
}

// nameApart calls nodes that share a host name, such as one before and after a change, by their paths.
func nameApart(nodes []*Node) {
	uses := map[string]int{}
	for _, node := range nodes {
		uses[node.Name]++
	}
	seen := map[string]int{}
	for _, node := range nodes {
		if uses[node.Name] > 1 {
			node.Name = cmp.Or(node.label, node.Name)
		}
		seen[node.Name]++
		if seen[node.Name] > 1 {
			node.Name = fmt.Sprintf("%s (%d)", node.Name, seen[node.Name])
		}
	}
}

// role holds the traits by which one pass matches rails. Those it does not use stay zero.
type role struct {
	gpu, label string
	subnet     netip.Prefix
}

// roleOf gives a rail's role in one pass, or false if the rail lacks one of the traits.
type roleOf func(r Rail) (role, bool)

// partners goes in passes from the surest traits to none, and each pairs equals in PCI order.
func partners(theirs, ours []Rail, sameGPUCount bool) []int {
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

func passes(theirs, ours []Rail, sameGPUCount bool) []roleOf {
	// A missing GPU shifts the ranks of the later ones, and then only their addresses compare.
	gpuOf := func(r Rail) string {
		if !sameGPUCount {
			return r.gpuAddress
		}
		return strconv.Itoa(r.GPU)
	}
	byGPU := func(r Rail) (role, bool) { return role{gpu: gpuOf(r)}, r.besideGPU }
	byGPUAndSubnet := func(r Rail) (role, bool) {
		return role{gpu: gpuOf(r), subnet: r.Subnet}, r.besideGPU && r.Subnet.IsValid()
	}
	list := []roleOf{byGPUAndSubnet}
	if slices.EqualFunc(theirs, ours, func(a, b Rail) bool { return a.GPU == b.GPU }) {
		list = append(list, byGPU) // built alike, so a rail in another subnet is miscabled
	}
	if len(theirs) != len(ours) {
		// With one missing, order is no guide, and slots and names are the next best.
		bySlot := func(r Rail) (role, bool) {
			return role{label: r.PCI + "/" + strconv.Itoa(r.port), subnet: r.Subnet}, r.PCI != ""
		}
		byName := func(r Rail) (role, bool) { return role{label: r.Name, subnet: r.Subnet}, r.PCI == "" }
		list = append(list, bySlot, byName)
	}
	return append(list,
		func(r Rail) (role, bool) { return role{subnet: r.Subnet}, r.Subnet.IsValid() },
		byGPU,
		func(r Rail) (role, bool) { return role{gpu: gpuOf(r)}, r.GPU >= 0 },
		func(Rail) (role, bool) { return role{}, true },
	)
}
