package blame

import (
	"cmp"
	"maps"
	"slices"

	"fabricprobe/internal/lists"
)

// Switch has some nodes below it. A leaf has no switch below it.
type Switch struct {
	Name  string
	Leaf  bool
	Below map[int]bool
}

// SwitchFault is a switch, or its uplinks, where only the links that cross it fail.
type SwitchFault struct {
	// Names has several if the very same links cross them all, and none is told from the others.
	Names   []string
	Uplinks bool
	// Failures are those of the Crossing links.
	Failures []*Result
	Crossing int

	below map[int]bool
}

// UseSwitches has the rounds follow the topology. It must come before the first.
func (t *Series) UseSwitches(switches []Switch) {
	t.switches, t.leafOf = switches, map[int]int{}
	for i, s := range switches {
		for node := range s.Below {
			if s.Leaf && t.leafOf[node] == 0 {
				t.leafOf[node] = i + 1
			}
		}
	}
	slices.SortStableFunc(t.withPorts, func(a, b int) int { return t.leafOf[a] - t.leafOf[b] })
}

// Order returns the nodes that are there and have a port, those of one leaf side by side.
func (t *Series) Order() []int {
	return lists.Filter(t.withPorts, func(node int) bool { return !t.gone[node] })
}

func (t *Series) leaves(nodes []int) [][]int {
	return lists.GroupBy(nodes, func(node int) int { return t.leafOf[node] })
}

// leafStride is the size of the largest leaf, where there are enough of them for a round between neighbouring ones.
func (t *Series) leafStride() int {
	if leaves := t.leaves(t.withPorts); len(leaves) > 2 {
		return slices.Max(lists.Map(leaves, func(nodes []int) int { return len(nodes) }))
	}
	return 0
}

// withinLeaves pairs the nodes of each leaf, and then those that are left over.
func (t *Series) withinLeaves(nodes []int) (pairs []Pair) {
	var paired, leftOver []int
	for _, leaf := range t.leaves(nodes) {
		even := len(leaf) &^ 1
		paired, leftOver = append(paired, leaf[:even]...), append(leftOver, leaf[even:]...)
	}
	for all := slices.Concat(paired, leftOver); len(all) > 1; all = all[2:] {
		pairs = append(pairs, Pair{A: all[0], B: all[1]})
	}
	return pairs
}

// SwitchesAtFault returns the switches that account for the failures among the results of one rail.
// It returns none unless what crosses none of them nearly always passes.
func (t *Series) SwitchesAtFault(results []*Result) (faults []SwitchFault) {
	const strayOneIn = 10
	for {
		var candidates []SwitchFault
		for _, s := range t.switches {
			if fault, found := s.suspect(results); found {
				candidates = append(candidates, fault)
			}
		}
		if len(candidates) == 0 {
			break
		}
		best := slices.MaxFunc(candidates, func(a, b SwitchFault) int {
			return cmp.Or(len(a.Failures)*b.Crossing-len(b.Failures)*a.Crossing, len(a.Failures)-len(b.Failures))
		})
		for _, other := range candidates {
			if other.Uplinks == best.Uplinks && other.Crossing == best.Crossing && slices.Equal(other.Failures, best.Failures) {
				best.Names = lists.AddNew(best.Names, other.Names...)
			}
		}
		faults = append(faults, best)
		results = lists.Filter(results, func(r *Result) bool { return !best.crossedBy(r) })
	}
	if len(results) == 0 || strayOneIn*len(failures(results)) > len(results) {
		return nil
	}
	return faults
}

func failures(results []*Result) []*Result {
	return lists.Filter(results, func(r *Result) bool { return r.Outcome.Failed() })
}

func (f SwitchFault) crossedBy(r *Result) bool {
	a, b := f.below[r.Ends[0].Node], f.below[r.Ends[1].Node]
	return a != b || a && !f.Uplinks
}

// suspect blames the uplinks if most of what leaves the switch fails and all within it works, and a leaf itself if nothing works.
func (s Switch) suspect(results []*Result) (SwitchFault, bool) {
	const fewestNodes, mostlyOneIn = 2, 4
	inside := lists.Filter(results, func(r *Result) bool { return s.Below[r.Ends[0].Node] && s.Below[r.Ends[1].Node] })
	fault := SwitchFault{Names: []string{s.Name}, Uplinks: len(failures(inside)) < len(inside), below: s.Below}
	crossing := lists.Filter(results, fault.crossedBy)
	fault.Failures, fault.Crossing = failures(crossing), len(crossing)
	// One bad port at either side would account for failures that all have it.
	near, far := map[int]bool{}, map[int]bool{}
	for _, r := range fault.Failures {
		for _, end := range r.Ends {
			if s.Below[end.Node] {
				near[end.Node] = true
			} else {
				far[end.Node] = true
			}
		}
	}
	if fault.Uplinks {
		mostly := mostlyOneIn*(fault.Crossing-len(fault.Failures)) <= fault.Crossing
		return fault, len(failures(inside)) == 0 && mostly && min(len(near), len(far)) >= fewestNodes
	}
	return fault, s.Leaf && len(inside) > 0 && len(fault.Failures) == fault.Crossing && len(far) > 0
}

// Conclude is Judge for the end of a series. It moves the blame from ports and paths to the switches that account for it.
func (t *Series) Conclude() *Verdict {
	v, explained := t.Judge(), map[*Result]bool{}
	judged := lists.Filter(v.results, func(r *Result) bool { return r.Outcome != Unjudged && !r.Cause.GPUOnly })
	for _, results := range lists.GroupBy(judged, func(r *Result) int { return t.rails[r.Ends[0].Node][r.Ends[0].Index] }) {
		faults := t.SwitchesAtFault(results)
		if faults == nil { // Bad ports elsewhere may have hidden the pattern.
			faults = t.SwitchesAtFault(lists.Filter(results, func(r *Result) bool {
				return v.Of(r.Ends[0]).State != AtFault && v.Of(r.Ends[1]).State != AtFault
			}))
		}
		v.Switches = append(v.Switches, faults...)
		for _, fault := range faults {
			for _, r := range fault.Failures {
				explained[r] = true
			}
		}
	}
	if len(explained) == 0 {
		return v
	}
	v.each(func(_ Port, s *Standing) {
		own := failures(s.Results)
		if s.State != Cleared && len(own) > 0 && !slices.ContainsFunc(own, func(r *Result) bool { return !explained[r] }) {
			s.State = BehindSwitch
		}
	})
	v.results, v.Paths, v.Intermittent, v.Unsettled = lists.Filter(v.results, func(r *Result) bool { return !explained[r] }), nil, nil, nil
	v.sortPaths()
	return v
}

// Nodes returns those below the switch, in order.
func (f SwitchFault) Nodes() []int { return slices.Sorted(maps.Keys(f.below)) }
