package main

import (
	"github.com/spf13/cobra"

	"fabricprobe/probe/why"
)

func init() { commands = append(commands, newWhyCommand) }

func newWhyCommand(a *app) *cobra.Command {
	var options why.Options
	cmd := &cobra.Command{
		Use:   "why SRC...",
		Short: "Name the cause of a job that died, hangs or is slow",
		Long: "Reads a job's logs and dumps, and whatever was pasted with them, and names the one cause. It needs\n" +
			"no root, no GPU and no network. A source is a file, a folder, a tar archive, or - for standard input.",
		Example: "  fabricprobe why slurm-4242.out\n" +
			"  fabricprobe why logs/ n3.json\n" +
			"  kubectl logs --prefix -l job-name=train --tail=-1 | fabricprobe why -",
		Args:        cobra.MinimumNArgs(1),
		Annotations: map[string]string{argumentsAreFiles: ""},
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Sources = args
			return a.report(cmd.Context(), withOptions(why.Explain, options))
		},
	}
	return a.withReport(cmd, nil)
}
