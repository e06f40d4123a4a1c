package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"fabricprobe/cmd/fabricprobe/internal/render"
	"fabricprobe/probe"
	"fabricprobe/probe/traffic"
)

func init() { commands = append(commands, newTrafficCommand) }

// unattendedWatch is how long traffic measures when nobody is there to stop it.
const unattendedWatch = 5 * time.Second

type trafficFlags struct {
	options            traffic.Options
	since              string
	duration, interval durationFlag
}

func newTrafficCommand(a *app) *cobra.Command {
	var f trafficFlags
	cmd := &cobra.Command{
		Use:   "traffic [flags] [-- CMD...]",
		Short: "Show what each RDMA port carries, live or during a job",
		Long: "Reads the ports' counters, and names fabric ports that sat idle while others were busy. It needs no\n" +
			"root and sends nothing. On a terminal it shows rates until Ctrl-C; elsewhere it measures for 5 s.\n\n" +
			"With a command it measures while that runs, and the report goes to standard error, or to --output.",
		Example: "  fabricprobe traffic\n" +
			"  fabricprobe traffic --duration 30 --json\n" +
			"  fabricprobe traffic -- mpirun -np 16 -H n1:8,n2:8 ./all_reduce_perf\n" +
			"  srun fabricprobe traffic -o %h.txt -- ./train",
		RunE: func(cmd *cobra.Command, args []string) error { return a.traffic(cmd, &f, args) },
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.VarP(&f.duration, "duration", "D", "measure for this long")
	flags.Var(&f.interval, "interval", "the time between readings (default 1s)")
	flags.StringVar(&f.since, "since", "", "report the traffic since the snapshot in `FILE`, and do not wait")
	flags.StringVar(&f.options.From, "from", "", "read the sys/ in the folder `SRC`; with --since, any source")
	addFabricFlag(cmd, &f.options.Fabric)
	return a.withReport(cmd, notBlank{"since", "from"})
}

func (a *app) traffic(cmd *cobra.Command, f *trafficFlags, command []string) error {
	options := f.options
	options.Interval = time.Duration(f.interval)
	switch {
	case f.since != "" && (len(command) > 0 || f.duration != 0 || f.interval != 0):
		return errors.New("--since does not wait, so it takes no command, --duration or --interval")
	case f.since != "":
		since, err := expandHost(f.since)
		if err != nil {
			return err
		}
		return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) { return traffic.Since(ctx, since, options) })
	case len(command) > 0 && f.duration != 0:
		return errors.New("a command is measured until it ends; --timeout bounds it")
	case len(command) > 0:
		return a.wrapJob(cmd.Context(), func(ctx context.Context) (*probe.Report, int, error) { return traffic.Run(ctx, command, options) })
	}
	duration, live := time.Duration(f.duration), &render.LiveTraffic{Out: os.Stderr, Colour: wantsColour(os.Stderr)}
	if isTerminal(os.Stderr) {
		options.Progress = live.Show
	}
	if attended := isTerminal(os.Stderr) && isTerminal(os.Stdout); duration == 0 && a.timeout == 0 && !attended {
		duration = unattendedWatch
	}
	return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
		defer live.Clear()
		return traffic.Watch(ctx, duration, options)
	})
}
