package node

import (
	"context"
	"fmt"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/internal/measure/live"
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
	layout, err := topo.NewLayout(node, fabric)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", node.Title(), err)
	}
	report := probe.NewReport("topo", node.Name)
	known := &check.Facts{Node: node, Fabric: fabric}
	check.Run(known, suite.Tree).AddTo(report)
	check.Selection{Only: check.Rules{gpucheck.Stuck}}.Run(known, gpucheck.Cards).AddTo(report)
	report.Topology, report.Notes = describe.Topology(node, layout), append(describe.LayoutNotes(layout, fabric),
		describe.ListingNotes(node)...)
	report.Settle()
	return report, nil
}
