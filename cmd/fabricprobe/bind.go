package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/binding"
)

func init() { commands = append(commands, newBindCommand, newBindTracerCommand) }

const bindTracerCommand = "bind-tracer"

type bindFlags struct {
	expect, save, from, cgroup string
	sudo, watch                bool
	pid                        int
	duration                   durationFlag
}

func newBindCommand(a *app) *cobra.Command {
	var f bindFlags
	cmd := &cobra.Command{
		Use:   "bind [flags] (-- CMD... | --watch | --pid PID | --from FILE)",
		Short: "Audit a job's CPU binding from the kernel",
		Long: "bind runs a job unchanged. It then prints the CPUs that each rank was meant to have, those it\n" +
			"ended up with, and who changed them. The report goes to standard error, or to --output.\n\n" +
			"Behind srun or mpirun, the copies on a node share one audit and write one report. --watch audits\n" +
			"the jobs that others start, --pid one that is already running, and --from a saved trace.\n\n" +
			"Tracing needs root, --sudo, or CAP_BPF with CAP_PERFMON. Without them masks are only polled, and\n" +
			"the verdict is at best incomplete. Under sudo, the job runs as the user who called sudo.",
		Example: "  fabricprobe bind --sudo -- mpiexec -n 2 -bind-to user:0-15,16-31 ./a.out\n" +
			"  srun fabricprobe bind --sudo --json -o %h.json -- ./a.out\n" +
			"  sudo fabricprobe bind --watch --cgroup system.slice/slurmstepd.scope\n" +
			"  sudo fabricprobe bind --pid 4242 --duration 10",
		RunE: func(cmd *cobra.Command, args []string) error { return a.bind(cmd, &f, args) },
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&f.expect, "expect", "", "each local rank's CPUs, as `LISTS` such as 0-15,16-31 or 0+8,1+9")
	flags.StringVar(&f.save, "save", "", "record the trace in `FILE`; %h stands for the host name")
	flags.StringVar(&f.from, "from", "", "judge the trace saved in `FILE`, or - for standard input")
	flags.BoolVar(&f.sudo, "sudo", false, "run only the tracer under sudo, and leave the job's environment whole")
	flags.BoolVar(&f.watch, "watch", false, "audit the jobs that others start, and report as each ends")
	flags.StringVar(&f.cgroup, "cgroup", "", "watch only the cgroup at `PATH`, and those below it")
	flags.IntVar(&f.pid, "pid", 0, "audit the running process `PID` and its descendants")
	flags.VarP(&f.duration, "duration", "D", "stop --watch or --pid after this long")
	return a.withReport(cmd, nil)
}

// newBindTracerCommand takes no flag and reads no site file, so that sudoers can allow it alone.
func newBindTracerCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:    bindTracerCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			// Signals meant for the job reach this process too. It ends when its input does.
			signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
			return binding.ServeTracer(os.Stdin, os.Stdout)
		},
	}
}

func (a *app) bind(cmd *cobra.Command, f *bindFlags, command []string) error {
	given := cmd.Flags().Changed
	if err := f.check(given, command); err != nil {
		return err
	}
	options, err := f.options(given)
	if err != nil {
		return err
	}
	switch {
	case given("from"):
		return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
			return reportFrom(f.from, func(file io.Reader) (*probe.Report, error) { return binding.Replay(ctx, file, options) })
		})
	case len(command) > 0:
		return a.wrapJob(cmd.Context(), func(ctx context.Context) (*probe.Report, int, error) { return binding.Run(ctx, command, options) })
	}

	catchSIGTERM()
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C ends the program at once.
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	options.Started = func(whyPolling string) {
		if f.duration > 0 {
			time.AfterFunc(time.Duration(f.duration), cancel)
		}
		announceAudit(whyPolling, f)
	}
	if f.watch {
		return a.bindWatch(ctx, f.cgroup, options)
	}
	report, err := binding.Attach(ctx, f.pid, options)
	if report != nil {
		err = errors.Join(err, a.emit(report, os.Stdout))
	}
	return err
}

func (f *bindFlags) check(given func(string) bool, command []string) error {
	sources := lists.Filter([]bool{len(command) > 0, f.watch, given("pid"), given("from")}, func(isGiven bool) bool { return isGiven })
	switch {
	case len(sources) != 1:
		return errors.New("give one of a command after --, --watch, --pid and --from")
	case given("cgroup") && (!f.watch || f.cgroup == ""):
		return errors.New("--cgroup takes a path, and goes with --watch")
	case given("duration") && !f.watch && !given("pid"):
		return errors.New("--duration goes with --watch or --pid; --timeout bounds a command")
	case given("from") && (given("save") || f.sudo):
		return errors.New("--from traces nothing, so it takes neither --save nor --sudo")
	}
	return nil
}

func (f *bindFlags) options(given func(string) bool) (options binding.Options, err error) {
	if given("expect") {
		options.Expect, err = binding.ParseExpect(f.expect)
		if err != nil {
			return options, fmt.Errorf("--expect: %w", err)
		}
	}
	options.Save, err = expandHost(f.save)
	if err != nil || !f.sudo {
		return options, err
	}
	self, err := os.Executable()
	if err != nil {
		return options, fmt.Errorf("--sudo: find this program: %w", err)
	}
	options.Elevate = []string{"sudo", "--", self, bindTracerCommand}
	return options, nil
}

func announceAudit(whyPolling string, f *bindFlags) {
	if whyPolling != "" {
		fmt.Fprintln(os.Stderr, "fabricprobe: only polling /proc.", safetext.Terminal(whyPolling))
	}
	if f.watch {
		fmt.Fprintln(os.Stderr, "fabricprobe: watching for jobs; Ctrl-C stops")
	} else {
		fmt.Fprintf(os.Stderr, "fabricprobe: following process %d until it ends; Ctrl-C stops and reports\n", f.pid)
	}
}

// bindWatch prints each job's report as it ends. Where the output has to be one document, those go
// to standard error as text, and the document holds them all.
func (a *app) bindWatch(ctx context.Context, cgroup string, options binding.Options) error {
	toFile := a.output.path != "" && a.output.path != "-"
	streams := !toFile && (a.output.format == "text" || a.output.format == "line")
	toStderr := *a
	toStderr.output.path, toStderr.output.format = "", "text"

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var printErr error
	options.JobEnded = func(job *probe.Report, total func() *probe.Report) {
		printer, stream := &toStderr, os.Stderr
		if streams {
			printer, stream = a, os.Stdout
		}
		err := printer.emit(job, stream)
		if err == nil && printer.output.format == "text" {
			_, err = fmt.Fprintln(stream)
		}
		if err == nil && toFile {
			err = a.emit(total(), os.Stdout)
		}
		if err != nil && printErr == nil {
			printErr = err
			stop(err)
		}
	}
	total, err := binding.Watch(ctx, cgroup, options)
	if total == nil || printErr != nil {
		return errors.Join(err, printErr)
	}
	if !streams || total.Trace.Jobs == 0 {
		return errors.Join(err, a.emit(total, os.Stdout))
	}
	toStderr.output.format = "line"
	fmt.Fprintf(os.Stderr, "fabricprobe: over %s: ", prose.Count(total.Trace.Jobs, "job"))
	err = errors.Join(err, toStderr.emit(total, os.Stderr))
	a.status = max(a.status, toStderr.status)
	return err
}
