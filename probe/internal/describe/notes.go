// Package describe turns facts into the report's tables and notes. It judges nothing.
package describe

import (
	"fmt"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// Notes say what was picked and assumed in judging a node.
func Notes(node *facts.Node, fabric facts.Fabric) []string {
	var notes []string
	if job := node.Job(); job != nil {
		notes = append(notes, fmt.Sprintf("Devices, GIDs, libraries and limits are as process %d (%s) sees them.", job.PID, job.Command))
	}
	switch {
	case len(fabric.Ports) > 0 && fabric.Named:
		notes = append(notes, fmt.Sprintf("The fabric ports are %s, as named.", prose.List(facts.PortNames(fabric.Ports))))
	case len(fabric.Ports) > 0:
		notes = append(notes, fmt.Sprintf("The fabric ports are %s. --fabric names others.", fabric.Why))
	case len(node.RDMA) == 0 && node.Has(facts.PartRDMA):
		notes = append(notes, "There is no RDMA device, so traffic between nodes would go over TCP or another kind of network.")
	}
	identified := len(node.PCI.DeadEnds) == 0 &&
		!slices.ContainsFunc(node.PCI.Functions, func(f pcie.Function) bool { return f.Unidentified() })
	if tree := fabric.Tree(); node.Has(facts.PartPCI) && identified && len(tree.GPUs())+len(tree.NICs())+len(node.RDMA) == 0 {
		notes = append(notes, fmt.Sprintf("Of %s, none is a GPU or an RDMA-capable NIC, so there is little to judge.",
			prose.Count(node.PCI.Total, "PCI function")))
	}
	if len(node.RDMA) == 0 && node.Access.LibraryError != "" {
		notes = append(notes, node.Access.LibraryError+".")
	}
	if node.Network.PrefixesAssumed {
		notes = append(notes, "The source has addresses but no prefixes or routes, so /24 and no routing between subnets are assumed.")
	}
	return notes
}
