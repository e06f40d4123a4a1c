package main

import (
	"github.com/spf13/cobra"

	"fabricprobe/probe/node"
)

func init() { commands = append(commands, newTopoCommand) }

func newTopoCommand(a *app) *cobra.Command {
	var options node.TopoOptions
	cmd := &cobra.Command{
		Use:   "topo",
		Short: "Draw the PCIe tree of the GPUs and NICs, and the paths between them",
		Long: "topo draws the PCIe branches that hold GPUs and NICs, with each link's speed and any fault in place.\n" +
			"Below come the distances between them, and each GPU's best NIC and CPUs. Reading ACS takes root.\n\n" + sourceHelp,
		Example: "  sudo fabricprobe topo\n  ssh n1 sudo lspci -vvv | fabricprobe topo --from -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.report(cmd.Context(), withOptions(node.Topo, options))
		},
	}
	cmd.Flags().StringVar(&options.From, "from", "", "draw `SRC` instead of this machine")
	addFabricFlag(cmd, &options.Fabric)
	return a.withReport(cmd, notBlank{"from"})
}
