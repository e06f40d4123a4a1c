package fleetrun

import (
	"slices"

	"fabricprobe/probe/internal/facts/blame"
)

// Switch is one of Slurm's topology, with the names of all the nodes below it. A leaf has no switch below it.
type Switch struct {
	Name  string
	Leaf  bool
	Hosts []string
}

// switchesOfNodes returns the switches that have a node of this run below them.
func (r *Run) switchesOfNodes() (switches []blame.Switch) {
	index := map[string]int{}
	for i, n := range r.Nodes {
		index[n.Host] = i
	}
	for _, s := range r.Switches {
		below := map[int]bool{}
		for _, host := range s.Hosts {
			if i, ours := index[host]; ours {
				below[i] = true
			}
		}
		if len(below) > 0 {
			switches = append(switches, blame.Switch{Name: s.Name, Leaf: s.Leaf, Below: below})
		}
	}
	return switches
}

// OffTopology returns the nodes that are below no switch, if there are any switches.
func (r *Run) OffTopology() (names []string) {
	switches := r.switchesOfNodes()
	for i, n := range r.Nodes {
		if len(r.Switches) > 0 && n.Host != "" && !slices.ContainsFunc(switches, func(s blame.Switch) bool { return s.Below[i] }) {
			names = append(names, n.Name)
		}
	}
	return names
}
