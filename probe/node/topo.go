package node

import (
	"context"
	"fmt"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/internal/gpurules"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/pcierules"
)

// TopoOptions says which machine Topo describes. The zero value is the running one.
type TopoOptions struct {
	// From names a snapshot, a folder or archive that holds sys/, or lspci output; "-" is standard input.
	From string
	// Fabric names the ports that jobs use, where the fastest are not those.
	Fabric []string
}

// Topo reports a node's GPUs and NICs in their PCIe tree, the paths between them, and what is wrong with either.
func Topo(ctx context.Context, options TopoOptions) (*probe.Report, error) {
	node, err := live.Open(ctx, options.From)
	if err != nil {
		return nil, err
	}
	fabric := node.Fabric(options.Fabric)
	layout, err := topo.NewLayout(fabric)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", node.Title(), err)
	}
	report := probe.NewReport("topo", node.Name)
	report.Findings, report.Unchecked = pcierules.Judge(node, fabric, nil)
	for _, stuck := range node.NVIDIA.Stuck {
		report.Findings = append(report.Findings, gpurules.Stuck(stuck))
	}
	report.Topology, report.Notes = layout.Report(node), layout.Notes(fabric)
	report.Settle()
	return report, nil
}
