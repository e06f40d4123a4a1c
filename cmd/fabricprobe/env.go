package main

import (
	"github.com/spf13/cobra"

	"fabricprobe/probe/env"
)

func init() { commands = append(commands, newEnvCommand) }

func newEnvCommand(a *app) *cobra.Command {
	var options env.Options
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Hold a job's NCCL and UCX settings against the hardware",
		Long: "Shows which ports and GIDs NCCL and UCX would take on each node, and what to change. The settings\n" +
			"come from this environment and nccl.conf, from a running process, or from a launch line or job\n" +
			"script, which is parsed and never run.\n\n" + sourceHelp,
		Example: "  fabricprobe env\n" +
			"  sudo fabricprobe env --pid 41877\n" +
			"  fabricprobe env --launch \"$(cat train.sbatch)\"\n" +
			"  fabricprobe env --from n1.json --from n2.json --launch 'mpirun -x NCCL_IB_HCA=mlx5_1 ./train'",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.report(cmd.Context(), withOptions(env.Check, options))
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&options.From, "from", nil, "judge the node in `SRC` instead of this one; repeat it for more nodes")
	flags.StringVar(&options.Launch, "launch", "", "take the settings from the mpirun or srun line, or job script, in `TEXT`")
	flags.IntVar(&options.PID, "pid", 0, "take the settings and limits of the process `PID`")
	flags.StringVar(&options.NCCLVersion, "nccl-version", "", "assume the NCCL release `VERSION`, such as 2.21.5")
	flags.StringVar(&options.UCXVersion, "ucx-version", "", "assume the UCX release `VERSION`, such as 1.17; ucx_info -v shows it")
	addFabricFlag(cmd, &options.Fabric)
	return a.withReport(cmd, notBlank{"launch", "pid", "nccl-version", "ucx-version"})
}
