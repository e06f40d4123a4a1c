package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"fabricprobe/probe"
	"fabricprobe/probe/fleet"
)

func init() { commands = append(commands, newFleetCommand) }

// fleetFlags holds the options, and the flags that need turning into options.
type fleetFlags struct {
	options            fleet.Options
	secretFile, memory string
	progress           bool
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
	o, flags := &f.options, cmd.Flags()
	o.JoinWait = fleet.DefaultJoinWait
	flags.StringVar(&o.Coordinator, "coordinator", "",
		"rank 0's `HOST[:PORT]`, where the launcher names none; :PORT alone changes the port")
	flags.Var((*durationFlag)(&o.JoinWait), "join-wait", "go on without the ranks that have not joined by then")
	addSecretFlag(cmd, &f.secretFile)
	flags.BoolVar(&o.Passive, "passive", false, "only probe and compare the nodes, and send no RDMA")
	flags.BoolVar(&o.AllPairs, "all-pairs", false, "test every node against every other, in about as many rounds as nodes")
	flags.StringVar(&o.Like, "like", "", "compare with the known-good node in `FILE`, and not with the most typical")
	flags.StringVar(&o.Save, "save", "", "write each node's snapshot into `DIR`, on rank 0's node")
	flags.BoolVar(&f.progress, "progress", false, "print progress off a terminal too, as under srun without --pty")
	addFabricFlag(cmd, &o.Fabric)
	flags.VarP(indexFlag{&o.GIDIndex}, "gid-index", "x", "the GID index to test with")
	flags.IntVarP(&o.SL, "sl", "S", 0, "the service level `N`")
	flags.IntVar(&o.TrafficClass, "tclass", 0, "the traffic class `N`")
	flags.Var(indexFlag{&o.PKeyIndex}, "pkey-index", "the pkey index to test with")
	flags.VarP(countFlag[int]{&o.QPs}, "qps", "q", "the number of QPs, up to 128")
	addMemoryFlag(cmd, &f.memory)
	flags.Float64Var(&o.MinGbps, "min-gbps", 0, "fail a link under `GBPS`, in place of 80% of its ceiling")
	flags.BoolVar(&o.Force, "force", false, "load ports and GPUs that a job is using")
}

func (f *fleetFlags) run(a *app, cmd *cobra.Command) (err error) {
	if err := (notBlank{"coordinator", "token-file", "like", "save"}).check(cmd); err != nil {
		return err
	}
	o, site := f.options, a.output.site
	o.Secret, err = readSecret(f.secretFile)
	if err != nil {
		return err
	}
	o.Memory = chosenMemory(f.memory)
	o.Ignore, o.ExpectGPUs, o.ExpectPorts = a.output.ignores, site.Expect.GPUs, site.Expect.Ports
	o.Progress = showProgress
	if f.progress && !isTerminal(os.Stderr) {
		o.Progress = progressLog()
	}
	return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
		defer wipeProgress()
		return fleet.Run(ctx, o)
	})
}

// progressLog returns a function that prints steps as lines, few enough for a job's log.
func progressLog() func(string) {
	const pause = 2 * time.Second
	var last time.Time
	return func(step string) {
		if time.Since(last) >= pause {
			last = time.Now()
			fmt.Fprintln(os.Stderr, "fabricprobe fleet:", step)
		}
	}
}
