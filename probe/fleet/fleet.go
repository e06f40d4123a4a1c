// Package fleet tests every node of an allocation, and names the bad ports and nodes.
//
// A launcher starts one process on each node, and each calls Run. Rank 0 gathers the others, plans
// rounds of pair tests between them, and alone returns the report.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/sudo"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	fleetcheck "fabricprobe/probe/internal/check/fleet"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/fleettest"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/read/slurmconf"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/pair"
)

const (
	// DefaultPort is the TCP port on which rank 0 waits for the others.
	DefaultPort = 18526
	// DefaultJoinWait is how long it waits.
	DefaultJoinWait = time.Minute
)

// Options says how to test. Every rank needs Secret, Coordinator and JoinWait; of the rest, rank 0's count.
type Options struct {
	// Secret must have at least 32 characters, and be the same on every rank.
	Secret string
	// Coordinator is rank 0's [HOST][:PORT]. Slurm, torchrun and Kubeflow name the host themselves.
	Coordinator string
	// JoinWait is DefaultJoinWait if zero.
	JoinWait time.Duration

	// Passive probes and compares the nodes, and sends no RDMA.
	Passive bool
	// AllPairs tests every node against every other.
	AllPairs bool
	// Pattern has all nodes run at once, before the pair tests. It is none by default, or with Soak, pairs.
	Pattern probe.Pattern
	// Soak runs the pattern for that long, and goes on through outages.
	Soak time.Duration
	// Baseline is an earlier report to compare each port with.
	Baseline *probe.Report
	// Topology is the path of Slurm's topology.conf. Under Slurm, it is by default the one beside slurm.conf.
	Topology string
	// Like is the source of a known-good node. By default nodes are held against the most typical one.
	Like string
	// Save is a folder on rank 0's node, in which each node's snapshot is written as NAME.json.
	Save string
	// ExpectGPUs and ExpectPorts are the counts of GPUs and active fabric ports of a healthy node.
	ExpectGPUs, ExpectPorts *int
	// Ignore accepts known findings, so that they make no node bad.
	Ignore []probe.Ignore

	Settings

	// Progress, if set, is told of each step.
	Progress func(string)
}

// Settings are those of every pair test. They mean what they do in pair.Options.
type Settings struct {
	Fabric       []string     `json:"fabric,omitempty"`
	GIDIndex     *int         `json:"gid_index,omitempty"`
	PKeyIndex    *int         `json:"pkey_index,omitempty"`
	SL           int          `json:"sl,omitempty"`
	TrafficClass int          `json:"traffic_class,omitempty"`
	QPs          int          `json:"qps,omitempty"`
	Memory       probe.Memory `json:"memory,omitempty"`
	MinGbps      float64      `json:"min_gbps,omitempty"`
	Force        bool         `json:"force,omitempty"`

	Tests       []string        `json:"tests,omitempty"`
	Op          probe.Op        `json:"op,omitempty"`
	Quick       bool            `json:"quick,omitempty"`
	Size        int             `json:"size,omitempty"`
	AllSizes    bool            `json:"all_sizes,omitempty"`
	Direction   probe.Direction `json:"direction,omitempty"`
	Iterations  uint64          `json:"iterations,omitempty"`
	Duration    time.Duration   `json:"duration_ns,omitempty"`
	TxDepth     int             `json:"tx_depth,omitempty"`
	PostList    int             `json:"post_list,omitempty"`
	CQMod       int             `json:"cq_mod,omitempty"`
	MTU         int             `json:"mtu,omitempty"`
	QPTimeout   *int            `json:"qp_timeout,omitempty"`
	GPU         string          `json:"gpu,omitempty"`
	SkipVerify  bool            `json:"skip_verify,omitempty"`
	FromEnv     bool            `json:"from_env,omitempty"`
	Launch      string          `json:"launch,omitempty"`
	NCCLVersion string          `json:"nccl_version,omitempty"`
}

// Rank returns this process's rank, as its launcher gives it.
func Rank() (int, error) {
	place, err := findPlace()
	return place.Rank, err
}

func findPlace() (launcher.Place, error) {
	place, err := launcher.Find(os.Getenv)
	if errors.Is(err, launcher.ErrNone) {
		err = sudo.Explain(err, "Behind a launcher, sudo drops its variables, unless given -E")
	}
	return place, err
}

// Run takes part in the test. Rank 0 returns the report, with what it has if ctx cuts the run short.
// The other ranks return nil once rank 0 is done with them.
func Run(ctx context.Context, options Options) (*probe.Report, error) {
	place, err := findPlace()
	if err != nil {
		return nil, err
	}
	// Every rank checks, or the others would wait for a rank 0 that has refused to start.
	plan, err := options.plan()
	if err != nil {
		return nil, err
	}
	member, err := fleettest.NewMember(place, options.Secret, options.Coordinator, DefaultPort)
	if err != nil {
		return nil, err
	}
	member.JoinWait, member.Test = cmp.Or(options.JoinWait, DefaultJoinWait), options.testPair
	if place.Rank != 0 {
		return nil, member.Follow(ctx)
	}
	return options.lead(ctx, member, plan)
}

func (o Options) testPair(ctx context.Context, address string, s fleetrun.Settings) (fleetrun.PairTest, error) {
	if len(s.Tests) == 0 {
		ctx = pairtest.WithSweep(ctx)
	}
	report, err := pair.Run(ctx, pair.Peer{Address: address, Secret: o.Secret}, pairOptions(s))
	if err != nil {
		return fleetrun.PairTest{}, err
	}
	for i := range report.Findings {
		report.Findings[i].Fix = nil
	}
	// Rank 0 has judged both nodes already, so only what the test itself showed is sent.
	return fleetrun.PairTest{
		Rails:    lists.Filter(report.Links, func(link probe.Link) bool { return link.Rail != nil }),
		Findings: lists.Filter(report.Findings, func(f probe.Finding) bool { return fleetrun.IsPairRule(f.Rule) }),
		Unchecked: lists.Filter(report.Unchecked, func(u probe.Unchecked) bool {
			return fleetrun.IsPairRule(u.Rule) || u.Rule == gpucheck.Direct.Name
		}),
	}, nil
}

func (o Options) lead(ctx context.Context, own *fleettest.Member, plan pairrun.Plan) (_ *probe.Report, err error) {
	r := o.newReporter(own.Place)
	if o.Like != "" {
		like, err := source.Load(ctx, o.Like)
		if err != nil {
			return nil, fmt.Errorf("--like %w", err)
		}
		r.run.Like = profile.New(like, like.FabricOrDefault(r.options.Fabric))
	}
	leader := fleettest.Leader{Run: r.run, Save: o.Save, Progress: o.Progress, Inspect: r.inspect, Compare: r.compare}
	if o.Baseline != nil {
		r.run.Baseline = pairrun.NewBaseline(o.Baseline)
	}
	if leader.Load, err = o.load(ctx, plan); err != nil {
		return nil, err
	}
	if err := r.readTopology(); err != nil {
		return nil, err
	}
	if err := leader.Lead(ctx, own); err != nil {
		return nil, err
	}
	return r.report(), nil
}

// reporter judges on rank 0, so that no fix is a peer's: each node as it comes, then all side by side, and last the run.
type reporter struct {
	options     Options
	run         *fleetrun.Run
	comparison  *probe.Comparison
	differences *check.Result
	notes       []string
}

func (o Options) newReporter(place launcher.Place) *reporter {
	run := &fleetrun.Run{Place: place, Settings: fleetrun.Settings(o.Settings), Passive: o.Passive, AllPairs: o.AllPairs, Ignore: o.Ignore}
	// The rounds are of pairs, so that pattern is one of its own only in a soak.
	if pattern := cmp.Or(o.Pattern, probe.PatternPairs); o.Soak > 0 || pattern != probe.PatternPairs {
		run.Pattern, run.Soak = pattern, o.Soak
	}
	return &reporter{options: o, run: run, differences: &check.Result{}}
}

// readTopology does without a file that the user did not name, if that cannot be read.
func (r *reporter) readTopology() (err error) {
	path := r.options.Topology
	if path == "" && r.run.Place.Launcher == "slurm" && !r.run.Passive {
		path = slurmconf.FindTopology()
	}
	if path == "" {
		return nil
	}
	switch r.run.Switches, err = slurmconf.ReadTopology(path); {
	case err == nil:
		r.notes = append(r.notes, "The switches are those of "+path+".")
	case r.options.Topology != "":
		return fmt.Errorf("--topology: %w", err)
	default:
		r.notes = append(r.notes, fmt.Sprintf("No switch can be blamed, since Slurm's topology was not read: %v.", err))
	}
	return nil
}

func (r *reporter) inspect(n *fleetrun.Node, read *facts.Node, slots map[string]string) {
	o, fabric := r.options, read.FabricOrDefault(r.options.Fabric)
	n.Profile, n.Pod = profile.New(read, fabric), read.Host.Pod
	n.SetPorts(describe.FleetPorts(fabric, slots))
	known := check.Facts{Node: read, Fabric: fabric, Profile: n.Profile, ExpectGPUs: o.ExpectGPUs, ExpectPorts: o.ExpectPorts}
	check.Selection{Without: suite.OfEarlierJobs}.Run(&known, suite.Node, diffcheck.Expected).AddTo(&n.Probe)
	n.Probe.Notes = describe.Notes(read, fabric)
	if len(o.Fabric) > 0 && !fabric.Named {
		n.Probe.Notes = append(n.Probe.Notes, "None of the fabric ports named is there, so the default choice was tested.")
	}
}

func (r *reporter) compare() {
	if profiles := lists.Map(r.run.Probed(), func(n *fleetrun.Node) *profile.Node { return n.Profile }); len(profiles) > 0 {
		matches := profile.Compare(r.run.Like, profiles)
		result, differences := diffcheck.Judge(matches)
		r.run.Reference, r.differences, r.comparison = matches[0].Node, result, describe.Comparison(matches, differences)
		r.run.NumberRails(r.comparison.Groups)
	}
}

func (r *reporter) report() *probe.Report {
	report := probe.NewReport("fleet", "")
	result, failures := fleetcheck.Judge(r.run, r.differences)
	result.AddTo(report)
	report.Notes = slices.Concat(report.Notes, describe.FleetNotes(r.run, r.differences.Notes), r.notes)
	report.Fleet, report.Comparison, report.Links = describe.Fleet(r.run, failures), r.comparison, append([]probe.Link{}, r.run.Links...)
	report.Ignore(r.options.Ignore)
	return report
}
