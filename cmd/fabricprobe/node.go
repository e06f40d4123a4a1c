package main

import (
	"github.com/spf13/cobra"

	"fabricprobe/probe/node"
)

func init() { commands = append(commands, newNodeCommand) }

const sourceHelp = "A source is a snapshot, a folder or tar archive that holds sys/ (such as a sosreport), a kernel\n" +
	"log, nvidia-bug-report.log, or the output of lspci -vvv, nvidia-smi, ibstat and the like. It is\n" +
	"recognised by its content, and - is standard input."

func newNodeCommand(a *app) *cobra.Command {
	var options node.Options
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Say whether a node is fit for a GPU job, and what to change if not",
		Long: "Reads PCIe links and ACS, RDMA ports, addresses, limits, the GPUs' health and the kernel log, and\n" +
			"judges them. It changes nothing and sends no traffic. ACS and the log take root.\n\n" + sourceHelp,
		Example: "  sudo fabricprobe node\n" +
			"  sudo fabricprobe node --save %h.json\n" +
			"  sudo fabricprobe node --since last.json --save last.json\n" +
			"  sudo fabricprobe node --pid 4242\n" +
			"  fabricprobe node --from lspci-vvv.txt\n" +
			"  fabricprobe node --like good.json --timeout 20 --format line",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			for _, path := range []*string{&options.Save, &options.Since} {
				*path, err = expandHost(*path)
				if err != nil {
					return err
				}
			}
			site := a.output.site
			options.ExpectGPUs, options.ExpectPorts = site.Expect.GPUs, site.Expect.Ports
			return a.report(cmd.Context(), withOptions(node.Inspect, options))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.From, "from", "", "judge `SRC` instead of this machine")
	flags.StringVar(&options.Save, "save", "", "write a snapshot to `FILE`; %h stands for the host name")
	flags.StringVar(&options.Like, "like", "", "also compare with the known-good node in `FILE`")
	flags.StringVar(&options.Since, "since", "", "also judge counter growth since the snapshot in `FILE`")
	flags.IntVar(&options.PID, "pid", 0, "see devices, GIDs and limits as the process `PID` does")
	addFabricFlag(cmd, &options.Fabric)
	return a.withReport(cmd, notBlank{"from", "save", "like", "since", "pid"})
}
