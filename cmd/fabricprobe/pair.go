package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"fabricprobe/probe"
	"fabricprobe/probe/pair"
)

func init() { commands = append(commands, newPairCommand) }

// pairFlags holds the options, and the flags that need turning into options.
type pairFlags struct {
	peer pair.Peer
	testFlags

	via, secretFile string
}

func newPairCommand(a *app) *cobra.Command {
	var f pairFlags
	cmd := &cobra.Command{
		Use:   "pair HOST[:PORT] | --ssh HOST | --via CMD | --self",
		Short: "Measure and diagnose the RDMA fabric between two nodes",
		Long: "Tries every fabric port against every fabric port of the far end, matches the rails by what really\n" +
			"connects, measures RC write bandwidth and latency on each, and names the cause of whatever is slow\n" +
			"or dead. With no flags it picks everything itself. It takes perftest's flags where they mean the same.",
		Example: "  fabricprobe pair --ssh n2\n" +
			"  FABRICPROBE_TOKEN=... fabricprobe pair n2        # with `fabricprobe serve` running on n2\n" +
			"  fabricprobe pair --via 'kubectl exec -i worker-1 --'\n" +
			"  fabricprobe pair --via 'srun -N 1 -n 1 -w n2'\n" +
			"  fabricprobe pair --ssh n2 -d mlx5_0 -q 8 --all-sizes\n" +
			"  fabricprobe pair --ssh n2 --soak 8h --progress --format html -o soak.html\n" +
			"  fabricprobe pair --ssh n2 --from-env --launch \"$(cat train.sbatch)\"",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(f.resolve(cmd), f.resolvePeer(args)); err != nil {
				return err
			}
			return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
				defer wipeProgress()
				if err := f.readBaseline(); err != nil {
					return nil, err
				}
				return pair.Run(ctx, f.peer, f.options)
			})
		},
	}
	cmd.Flags().SortFlags = false
	f.addPeerFlags(cmd)
	f.addPathFlags(cmd)
	f.add(cmd, pair.Reach, pair.Bandwidth, pair.Latency)
	cmd.Flags().Var(countFlag[int]{&f.options.PID}, "pid", "with --from-env, take them from this process")
	return a.withReport(cmd, notBlank{
		"ssh", "via", "remote-path", "token-file", "device", "remote-device", "gpu", "launch", "nccl-version", "baseline",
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
	flags.VarP(indexFlag{&o.SL}, "sl", "S", "the service level")
	flags.Var(indexFlag{&o.TrafficClass}, "tclass", "the traffic class")
	flags.Var(indexFlag{&o.PKeyIndex}, "pkey-index", "the local pkey index; the far end takes the same partition")
}

func (f *pairFlags) resolvePeer(args []string) (err error) {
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
	return nil
}
