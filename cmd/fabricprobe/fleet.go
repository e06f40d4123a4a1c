package main

import (
	"context"

	"github.com/spf13/cobra"

	"fabricprobe/probe"
	"fabricprobe/probe/fleet"
	"fabricprobe/probe/pair"
)

func init() { commands = append(commands, newFleetCommand) }

// fleetFlags holds the options, and the flags that need turning into options.
type fleetFlags struct {
	testFlags
	fleet fleet.Options

	secretFile, pattern string
}

func newFleetCommand(a *app) *cobra.Command {
	var f fleetFlags
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Test a whole allocation, and name its bad ports and nodes",
		Long: "Start it once on every node, with srun, mpirun, torchrun or Kubernetes. It probes and compares the nodes, runs\n" +
			"pair tests in a few rounds, and retests suspects until the blame lies on one port or node. Rank 0\n" +
			"prints the report, which ends with the nodes to exclude. Every rank needs the same secret.",
		Example: "  export " + secretVariable + "=$(openssl rand -hex 24)\n" +
			"  salloc -N 64 --ntasks-per-node=1 --exclusive --mem=0 --gpus-per-node=8 --no-kill -t 15 \\\n" +
			"    srun --cpu-bind=none --propagate=NONE --no-kill --kill-on-bad-exit=0 --wait=0 -X \\\n" +
			"    fabricprobe fleet --progress\n" +
			"  srun ... fabricprobe fleet --pattern incast\n" +
			"  mpirun -H n1,n2,n3 --bind-to none -x " + secretVariable + " fabricprobe fleet --coordinator n1",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(a, cmd) },
	}
	cmd.Flags().SortFlags = false
	f.add(cmd)
	prepare := a.withReport(cmd, nil).PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		// The site file and the folder of --output need be on rank 0's node only.
		if rank, err := fleet.Rank(); err != nil || rank != 0 {
			return err
		}
		return prepare(cmd, args)
	}
	return cmd
}

func (f *fleetFlags) add(cmd *cobra.Command) {
	o, flags := &f.fleet, cmd.Flags()
	o.JoinWait = fleet.DefaultJoinWait
	flags.StringVar(&o.Coordinator, "coordinator", "",
		"rank 0's `HOST[:PORT]`, where the launcher names none; :PORT alone changes the port")
	flags.Var((*durationFlag)(&o.JoinWait), "join-wait", "go on without the ranks that have not joined by then")
	addSecretFlag(cmd, &f.secretFile)
	flags.BoolVar(&o.Passive, "passive", false, "only probe and compare the nodes, and send no RDMA")
	flags.BoolVar(&o.AllPairs, "all-pairs", false, "test every node against every other, in about as many rounds as nodes")
	flags.StringVar(&o.Like, "like", "", "compare with the known-good node in `FILE`, and not with the most typical")
	flags.StringVar(&o.Save, "save", "", "write each node's snapshot into `DIR`, on rank 0's node")
	addChoiceFlag(cmd, &f.pattern, "pattern", "who sends to whom with all nodes at once, before the pair tests",
		string(probe.PatternPairs), string(probe.PatternIncast), string(probe.PatternAllToAll), string(probe.PatternRing))
	flags.StringVar(&o.Topology, "topology", "", "blame switches by Slurm's topology.conf in `FILE` (default: the one beside slurm.conf)")
	addFabricFlag(cmd, &o.Fabric)
	flags.VarP(indexFlag{&o.GIDIndex}, "gid-index", "x", "the GID index to test with")
	flags.IntVarP(&o.SL, "sl", "S", 0, "the service level `N`")
	flags.IntVar(&o.TrafficClass, "tclass", 0, "the traffic class `N`")
	flags.Var(indexFlag{&o.PKeyIndex}, "pkey-index", "the pkey index to test with")
	f.testFlags.add(cmd, pair.Reach, pair.Bandwidth)
	addPerftestFlags(cmd, onePortFlags)
}

func (f *fleetFlags) run(a *app, cmd *cobra.Command) (err error) {
	if err := (notBlank{"coordinator", "token-file", "like", "save", "topology", "baseline", "gpu", "launch"}).check(cmd); err != nil {
		return err
	}
	if err := refusePerftestFlags(cmd.Flags(), onePortFlags); err != nil {
		return err
	}
	if err := f.resolve(cmd); err != nil {
		return err
	}
	if rank, _ := fleet.Rank(); rank == 0 { // The file need be on its node only.
		if err := f.readBaseline(); err != nil {
			return err
		}
	}
	o, site := f.withTests(cmd), a.output.site
	o.Secret, err = readSecret(f.secretFile)
	if err != nil {
		return err
	}

	o.Ignore, o.ExpectGPUs, o.ExpectPorts = a.output.ignores, site.Expect.GPUs, site.Expect.Ports

	return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
		defer wipeProgress()
		return fleet.Run(ctx, o)
	})
}

// withTests returns the options with those that pair has too.
func (f *fleetFlags) withTests(cmd *cobra.Command) fleet.Options {
	o, p := f.fleet, f.options
	o.Pattern, o.Soak, o.Baseline, o.Progress = probe.Pattern(f.pattern), p.Soak, p.Baseline, p.Progress
	if cmd.Flags().Changed("test") {
		o.Tests = f.tests
	}
	if p.Op != probe.OpWrite {
		o.Op = p.Op
	}
	o.Quick, o.Size, o.AllSizes, o.Direction, o.Iterations, o.Duration = p.Quick, p.Size, p.AllSizes, p.Direction, p.Iterations, p.Duration
	o.QPs, o.TxDepth, o.PostList, o.CQMod, o.MTU, o.QPTimeout = p.QPs, p.TxDepth, p.PostList, p.CQMod, p.MTU, p.QPTimeout
	o.Memory, o.GPU, o.MinGbps, o.SkipVerify, o.Force = p.Memory, p.GPU, p.MinGbps, p.SkipVerify, p.Force
	o.FromEnv, o.Launch, o.NCCLVersion = p.FromEnv, p.Launch, p.NCCLVersion
	return o
}
