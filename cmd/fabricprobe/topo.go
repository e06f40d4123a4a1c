package main

import (
	"context"

	"github.com/spf13/cobra"

	"fabricprobe/probe"
	"fabricprobe/probe/node"
)

func init() { commands = append(commands, newTopoCommand) }

func newTopoCommand(a *app) *cobra.Command {
	var options node.TopoOptions
	cmd := &cobra.Command{
		Use:   "topo",
		Short: "Draw the PCIe tree of the GPUs and NICs, and the paths between them",
		Long: "topo draws the PCIe branches that hold GPUs and NICs, with each link's speed and any fault in place.\n" +
			"Below come the distances between them, and each GPU's best NIC and CPUs. Reading ACS takes root.",
		Example: "  sudo fabricprobe topo\n  ssh n1 sudo lspci -vvv | fabricprobe topo --from -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(options.Fabric) == 0 {
				options.Fabric = a.output.site.Fabric
			}
			return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) { return node.Topo(ctx, options) })
		},
	}
	cmd.Flags().StringVar(&options.From, "from", "", "read `SRC` instead of this machine: a snapshot, sysfs folder or archive, lspci output, or -")
	cmd.Flags().StringSliceVar(&options.Fabric, "fabric", nil, "the `LIST` of ports that jobs use (default: the fastest and their twins)")
	a.addReportFlags(cmd)
	return cmd
}
