package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"fabricprobe/probe"
	"fabricprobe/probe/why"
)

func init() { commands = append(commands, newWhyCommand) }

type whyFlags struct {
	options    why.Options
	secretFile string
	stdio      bool
}

func newWhyCommand(a *app) *cobra.Command {
	var f whyFlags
	cmd := &cobra.Command{
		Use:   "why [flags] [SRC... | --pid PID | --ssh HOSTS | -- CMD...]",
		Short: "Name the cause of a job that died, hangs or is slow",
		Long: "With sources, it reads a job's logs and dumps, and whatever was pasted with them, and names the one\n" +
			"cause. A source is a file, a folder, a tar archive, or - for standard input.\n\n" +
			"With none, it watches the jobs that are running for 2 s, and leaves them alive: on this node, over\n" +
			"--ssh, or on every node that a launcher starts it on. With a command, it runs that, and explains it\n" +
			"on standard error if it fails or stands still. None of this needs root.",
		Example: "  fabricprobe why slurm-4242.out\n" +
			"  kubectl logs --prefix -l job-name=train --tail=-1 | fabricprobe why -\n" +
			"  fabricprobe why --ssh 'n[1-8]'\n" +
			"  export " + secretVariable + "=$(openssl rand -hex 24)\n" +
			"  srun --overlap --jobid 4242 --ntasks-per-node=1 --wait=0 fabricprobe why\n" +
			"  fabricprobe why --stall 5m -- srun ./train",
		Annotations: map[string]string{argumentsAreFiles: ""},
		RunE:        func(cmd *cobra.Command, args []string) error { return f.run(a, cmd, args) },
	}
	o, flags := &f.options, cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&o.PID, "pid", 0, "watch only the job of the process `PID`")
	flags.VarP((*durationFlag)(&o.Duration), "duration", "D", "watch for this long (default 2s)")
	flags.BoolVar(&o.RAS, "ras", false, "ask NCCL itself which rank lags; that has crashed jobs under releases before 2.29.2")
	flags.Var((*durationFlag)(&o.Stall), "stall", "report a command that has stood still for this long (default 5m)")
	flags.StringVar(&o.Save, "save", "", "keep the evidence in `FILE`, which why reads; %h stands for the host name")
	flags.StringVar(&o.SSH, "ssh", "", "watch on the `HOSTS`, such as n[1-8], through ssh")
	flags.StringVar(&o.Program, "remote-path", "", "the `PATH` of fabricprobe there, or with --copy a folder")
	addCopyFlag(cmd, &o.Copy)
	flags.StringVar(&o.Coordinator, "coordinator", "", "behind a launcher, rank 0's `HOST[:PORT]`, as for fleet")
	addSecretFlag(cmd, &f.secretFile)
	flags.Var((*durationFlag)(&o.JoinWait), "join-wait", "suspect a node that answers this long after the others (default 5s)")
	flags.BoolVar(&f.stdio, "stdio", false, "serve one caller on standard input and output, as --ssh does")
	cobra.CheckErr(flags.MarkHidden("stdio"))

	prepare := a.withReport(cmd, notBlank{"pid", "ssh", "save", "remote-path", "coordinator", "token-file"}).PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		if o.Sources = args; len(args) == 0 && !f.stdio {
			o.Secret, err = readSecret(f.secretFile)
		}
		// The site file and the folder of --output need be on rank 0's node only.
		if err == nil && (f.stdio || !o.Leads()) {
			return nil
		}
		return cmp.Or(err, prepare(cmd, args))
	}
	return cmd
}

func (f *whyFlags) run(a *app, cmd *cobra.Command, args []string) (err error) {
	o := f.options
	if o.Save, err = expandHost(o.Save); err != nil {
		return err
	}
	switch dash := cmd.ArgsLenAtDash(); {
	case f.stdio:
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		return a.runUntilStopped(cmd.Context(), func(ctx context.Context) error { return why.ServeStreams(ctx, os.Stdin, os.Stdout) })
	case dash > 0 || dash == 0 && (len(args) == 0 || o.PID != 0 || o.SSH != ""):
		return errors.New("after -- comes a command to run, which goes with no file, --pid or --ssh")
	case dash == 0:
		o.Sources = nil
		return a.wrapWhy(cmd.Context(), args, o)
	case o.Stall != 0:
		return errors.New("--stall goes with a command, after --")
	}
	var saveErr error
	err = a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
		report, err := why.Explain(ctx, o)
		if report != nil {
			saveErr, err = err, nil
		}
		if report != nil && !o.Leads() && a.output.prepare(cmd.Flags()) != nil { // It reports in rank 0's place, as well as it can.
			a.output.path = ""
		}
		return report, err
	})
	return cmp.Or(err, saveErr)
}

// wrapWhy leaves the job's status as it is, even after a stall.
func (a *app) wrapWhy(ctx context.Context, command []string, options why.Options) error {
	options.Stalled = func(report *probe.Report) {
		printer := *a
		if err := printer.emit(report, os.Stderr); err != nil {
			printError(err)
		}
	}
	return a.wrapJob(ctx, func(ctx context.Context) (*probe.Report, int, error) { return why.Run(ctx, command, options) })
}
