package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/pair"
)

func init() { commands = append(commands, newPairCommand) }

// pairFlags holds the options, and the flags that need turning into options.
type pairFlags struct {
	peer    pair.Peer
	options pair.Options

	via, secretFile, memory, direction string
	tests                              []string
	bidirectional, verify              bool
}

func newPairCommand(a *app) *cobra.Command {
	f := pairFlags{options: pair.Options{Progress: showProgress}}
	cmd := &cobra.Command{
		Use:   "pair HOST[:PORT] | --ssh HOST | --via CMD | --self",
		Short: "Measure and diagnose the RDMA fabric between two nodes",
		Long: "Tries every fabric port against every fabric port of the far end, matches the rails by what really\n" +
			"connects, measures RC write bandwidth and latency on each, and names the cause of whatever is slow\n" +
			"or dead. With no flags it picks everything itself. The short flags are perftest's.",
		Example: "  fabricprobe pair --ssh n2\n" +
			"  FABRICPROBE_TOKEN=... fabricprobe pair n2        # with `fabricprobe serve` running on n2\n" +
			"  fabricprobe pair --via 'kubectl exec -i worker-1 --'\n" +
			"  fabricprobe pair --via 'srun -N 1 -n 1 -w n2'\n" +
			"  fabricprobe pair --ssh n2 -d mlx5_0 -q 8 --all-sizes\n" +
			"  fabricprobe pair --ssh n2 --from-env --launch \"$(cat train.sbatch)\"",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.resolve(args); err != nil {
				return err
			}
			return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
				defer wipeProgress()
				return pair.Run(ctx, f.peer, f.options)
			})
		},
	}
	cmd.Flags().SortFlags = false
	f.addPeerFlags(cmd)
	f.addPathFlags(cmd)
	f.addTestFlags(cmd)
	f.addJobFlags(cmd.Flags())
	return a.withReport(cmd, notBlank{
		"ssh", "via", "remote-path", "token-file", "device", "remote-device", "gpu", "launch", "nccl-version",
	})
}

func (f *pairFlags) addPeerFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.peer.SSH, "ssh", "", "start the far end on `HOST` with ssh; it needs no server and no secret")
	flags.StringVar(&f.via, "via", "", "start the far end with `CMD`, which runs the words after it on the far node")
	flags.BoolVar(&f.peer.Self, "self", false, "test between this node's own NICs")
	flags.StringVar(&f.peer.Program, "remote-path", "", "the `PATH` of fabricprobe on the far node, for --ssh and --via")
	addCopyFlag(cmd, &f.peer.Copy)
	addSecretFlag(cmd, &f.secretFile)
}

func (f *pairFlags) addPathFlags(cmd *cobra.Command) {
	o, flags := &f.options, cmd.Flags()
	flags.StringSliceVarP(&o.Devices, "device", "d", nil, "test only the local devices or ports in `LIST`")
	flags.VarP(countFlag[int]{&o.Port}, "port", "i", "test only local ports of this number")
	flags.StringSliceVar(&o.RemoteDevices, "remote-device", nil, "test only the far end's devices or ports in `LIST`")
	addFabricFlag(cmd, &o.Fabric)
	flags.VarP(indexFlag{&o.GIDIndex}, "gid-index", "x", "the local GID index; the far end takes one of the same kind")
	flags.Var(indexFlag{&o.RemoteGIDIndex}, "remote-gid-index", "the far end's GID index")
	flags.VarP(countFlag[int]{&o.MTU}, "mtu", "m", "at most this path MTU: 256, 512, 1024, 2048 or 4096")
	flags.VarP(indexFlag{&o.SL}, "sl", "S", "the service level")
	flags.Var(indexFlag{&o.TrafficClass}, "tclass", "the traffic class")
	flags.Var(indexFlag{&o.PKeyIndex}, "pkey-index", "the local pkey index; the far end takes the same partition")
	flags.VarP(indexFlag{&o.QPTimeout}, "qp-timeout", "u", "wait 4.096 µs × 2^N for an acknowledgement")
}

func (f *pairFlags) addTestFlags(cmd *cobra.Command) {
	o, flags := &f.options, cmd.Flags()
	flags.StringSliceVar(&f.tests, "test", []string{"reach", "bw", "lat"}, "the `LIST` of tests to run")
	flags.VarP((*sizeFlag)(&o.Size), "size", "s", "the size of each write (default 64K for bw, 8 for lat)")
	flags.BoolVarP(&o.AllSizes, "all-sizes", "a", false, "sweep the sizes from 2 bytes to 8 MiB")
	flags.BoolVarP(&f.bidirectional, "bidirectional", "b", false, "write both ways at once")
	addChoiceFlag(cmd, &f.direction, "direction", "which way to write; auto does each in turn, but only sends with -s, -a, -n or -D",
		"auto", string(probe.Send), string(probe.Receive))
	flags.VarP(countFlag[uint64]{&o.Iterations}, "iters", "n", "the writes on each QP, for each measurement")
	flags.VarP((*durationFlag)(&o.Duration), "duration", "D", "how long each measurement lasts, such as 2 or 500ms")
	flags.VarP(countFlag[int]{&o.QPs}, "qps", "q", "the number of QPs, up to 128")
	flags.VarP(countFlag[int]{&o.TxDepth}, "tx-depth", "t", "the writes in flight on each QP")
	flags.VarP(countFlag[int]{&o.PostList}, "post-list", "l", "the writes in one post")
	flags.VarP(countFlag[int]{&o.CQMod}, "cq-mod", "Q", "the writes for one completion")
	addMemoryFlag(cmd, &f.memory)
	flags.StringVar(&o.GPU, "gpu", "", "use this `GPU`, by number or PCI address, and not each NIC's nearest")
	flags.Float64Var(&o.MinGbps, "min-gbps", 0, "fail a rail under `GBPS`, in place of 80% of its ceiling")
	flags.BoolVar(&f.verify, "verify", true, "check the payload at the receiver")
	flags.BoolVar(&o.Force, "force", false, "load ports and GPUs that a job is using")
}

func (f *pairFlags) addJobFlags(flags *pflag.FlagSet) {
	o := &f.options
	flags.BoolVar(&o.FromEnv, "from-env", false, "test with a job's NCCL settings: NICs, GID, traffic class, SL, pkey and QPs")
	flags.StringVar(&o.Launch, "launch", "", "with --from-env, take them from the launch line or job script in `TEXT`")
	flags.Var(countFlag[int]{&o.PID}, "pid", "with --from-env, take them from this process")
	flags.StringVar(&o.NCCLVersion, "nccl-version", "", "with --from-env, assume the NCCL release `VERSION`")
}

func (f *pairFlags) resolve(args []string) (err error) {
	f.peer.Via, err = shellquote.Split(f.via)
	if err != nil {
		return fmt.Errorf("--via: %w", err)
	}
	if len(args) == 1 {
		f.peer.Address = args[0]
		f.peer.Secret, err = readSecret(f.secretFile)
		if err != nil {
			return err
		}
	}
	if len(f.tests) == 0 {
		return errors.New("--test needs at least one of reach, bw and lat")
	}
	o := &f.options
	o.Tests = lists.Map(f.tests, func(name string) pair.Test { return pair.Test(name) })
	o.SkipVerify, o.Memory = !f.verify, chosenMemory(f.memory)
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
