package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/pair"
)

// testFlags say what to measure, for both pair and fleet.
type testFlags struct {
	options pair.Options

	memory, direction, op, baseline string
	tests                           []string
	bidirectional, verify, progress bool
}

func (f *testFlags) add(cmd *cobra.Command, byDefault ...pair.Test) {
	o, flags := &f.options, cmd.Flags()
	flags.VarP(countFlag[int]{&o.MTU}, "mtu", "m", "at most this path MTU: 256, 512, 1024, 2048 or 4096")
	flags.VarP(indexFlag{&o.QPTimeout}, "qp-timeout", "u", "wait 4.096 µs × 2^N for an acknowledgement")
	flags.StringSliceVar(&f.tests, "test", lists.Map(byDefault, func(test pair.Test) string { return string(test) }),
		"the `LIST` of tests to run: reach, bw, lat, loaded-lat, paths")
	addChoiceFlag(cmd, &f.op, "op", "the operation of the bandwidth test",
		string(probe.OpWrite), string(probe.OpRead), string(probe.OpSend))
	flags.BoolVar(&o.Quick, "quick", false, "measure for no longer than it takes to judge, as for a job's prolog")
	flags.Var((*durationFlag)(&o.Soak), "soak", "keep every rail loaded for this long, such as 8h, and report each outage")
	flags.StringVar(&f.baseline, "baseline", "", "name what is worse than in the `FILE` that an earlier run saved with --json")
	flags.VarP((*sizeFlag)(&o.Size), "size", "s", "the size of each message (default 64K for bw, 8 for lat)")
	flags.BoolVarP(&o.AllSizes, "all-sizes", "a", false, "sweep the sizes from 2 bytes to 8 MiB")
	flags.BoolVarP(&f.bidirectional, "bidirectional", "b", false, "load both ways at once")
	addChoiceFlag(cmd, &f.direction, "direction", "the way of the data; auto does each in turn, but one with -s, -a, -n, -D or --soak",
		"auto", string(probe.Send), string(probe.Receive))
	flags.VarP(countFlag[uint64]{&o.Iterations}, "iters", "n", "the messages on each QP, for each measurement")
	flags.VarP((*durationFlag)(&o.Duration), "duration", "D", "how long each measurement lasts, such as 2 or 500ms")
	flags.VarP(countFlag[int]{&o.QPs}, "qps", "q", "the number of QPs, up to 128")
	flags.VarP(countFlag[int]{&o.TxDepth}, "tx-depth", "t", "the messages in flight on each QP")
	flags.VarP(countFlag[int]{&o.PostList}, "post-list", "l", "the messages in one post")
	flags.VarP(countFlag[int]{&o.CQMod}, "cq-mod", "Q", "the messages for one completion")
	addMemoryFlag(cmd, &f.memory)
	flags.StringVar(&o.GPU, "gpu", "", "use this `GPU`, by number or PCI address, and not each NIC's nearest")
	flags.Float64Var(&o.MinGbps, "min-gbps", 0, "fail a rail under `GBPS`, in place of 80% of its ceiling")
	flags.BoolVar(&f.verify, "verify", true, "check the payload at the receiver")
	flags.BoolVar(&o.Force, "force", false, "load ports and GPUs that a job is using")
	flags.BoolVar(&f.progress, "progress", false, "print progress off a terminal too, as under srun without --pty")
	flags.BoolVar(&o.FromEnv, "from-env", false, "test with a job's NCCL settings: NICs, GID, traffic class, SL, pkey and QPs")
	flags.StringVar(&o.Launch, "launch", "", "with --from-env, take them from the launch line or job script in `TEXT`")
	flags.StringVar(&o.NCCLVersion, "nccl-version", "", "with --from-env, assume the NCCL release `VERSION`")
	addPerftestFlags(cmd, perftestFlags)
}

// resolve turns the flags into options.
func (f *testFlags) resolve(cmd *cobra.Command) error {
	if err := f.translatePerftest(cmd.Flags()); err != nil {
		return err
	}
	if len(f.tests) == 0 {
		return errors.New("--test needs at least one of reach, bw, lat, loaded-lat and paths")
	}
	o := &f.options
	o.Tests = lists.Map(f.tests, func(name string) pair.Test { return pair.Test(name) })
	o.Op, o.SkipVerify, o.Memory, o.Progress = probe.Op(f.op), !f.verify, chosenMemory(f.memory), f.showsProgress(cmd)
	switch {
	case f.bidirectional && f.direction != "auto":
		return errors.New("give --bidirectional or --direction, not both")
	case f.bidirectional:
		o.Direction = probe.Both
	case f.direction != "auto":
		o.Direction = probe.Direction(f.direction)
	}
	return nil
}

// showsProgress picks how. Off a terminal, steps are printed as lines, few enough for a job's log.
func (f *testFlags) showsProgress(cmd *cobra.Command) func(string) {
	pause, last := 2*time.Second, time.Time{}
	switch {
	case isTerminal(os.Stderr) || !f.progress && f.options.Soak == 0:
		return showProgress
	case !f.progress: // Hours of silence would look like a hang.
		pause, last = time.Minute, time.Now()
	}
	return func(step string) {
		if time.Since(last) >= pause {
			last = time.Now()
			fmt.Fprintf(os.Stderr, "%s: %s\n", cmd.CommandPath(), safetext.Terminal(step))
		}
	}
}

func (f *testFlags) readBaseline() (err error) {
	if f.baseline == "" {
		return nil
	}
	if f.options.Baseline, err = reportFrom(f.baseline, probe.ReadReport); err != nil {
		return fmt.Errorf("--baseline: %w", err)
	}
	return nil
}
