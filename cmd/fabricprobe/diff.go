package main

import (
	"github.com/spf13/cobra"

	"fabricprobe/probe/node"
)

func init() { commands = append(commands, newDiffCommand) }

func newDiffCommand(a *app) *cobra.Command {
	var options node.DiffOptions
	cmd := &cobra.Command{
		Use:   "diff SRC SRC...",
		Short: "Compare nodes, and name the odd ones out",
		Long: "Matches the nodes' fabric ports by role rather than by name, groups the nodes that are alike, and\n" +
			"holds the others against the most typical one. It prints each node's NCCL_IB_HCA line.\n" +
			"It judges only differences: a node's own faults, such as ACS, are for node to find.\n\n" + sourceHelp,
		Example:     "  srun --ntasks-per-node=1 fabricprobe node --save %h.json\n  fabricprobe diff *.json",
		Annotations: map[string]string{argumentsAreFiles: ""},
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Sources = args
			return a.report(cmd.Context(), withOptions(node.Diff, options))
		},
	}
	addFabricFlag(cmd, &options.Fabric)
	return a.withReport(cmd, nil)
}
