package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	jobcheck "fabricprobe/probe/internal/check/job"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/launcher/hostlist"
	"fabricprobe/probe/internal/measure/fleettest"
	"fabricprobe/probe/internal/measure/jobwatch"
	"fabricprobe/probe/internal/read/evidence"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// defaultPort is not that of the fleet test, which may be running beside.
	defaultPort     = 18528
	defaultJoinWait = 5 * time.Second
	defaultDuration = 2 * time.Second
	// nodesInDetail bounds the nodes whose logs and health are fetched.
	nodesInDetail = 32
)

func (o Options) request() jobwatch.LookRequest {
	return jobwatch.LookRequest{PID: o.PID, Window: cmp.Or(o.Duration, defaultDuration)}
}

func (o Options) newParty() *jobwatch.Party {
	return &jobwatch.Party{Quiet: cmp.Or(o.JoinWait, defaultJoinWait)}
}

// place returns this process's rank, if a launcher has started one on each node. A shell in a job's pod has a rank's variables
// too, so there it takes a secret to mean that.
func (o Options) place() (_ launcher.Place, launched bool) {
	place, err := launcher.Find(os.Getenv)
	ofCluster := slices.Contains([]string{launcher.Slurm.Name, launcher.OpenMPI.Name, launcher.MPICH.Name}, place.Launcher)
	return place, err == nil && place.Size > 1 && (ofCluster || o.Secret != "") && len(o.Sources) == 0 && o.PID == 0 && o.SSH == ""
}

// Leads reports whether this process will have the report, as all do but the further ranks behind a launcher.
func (o Options) Leads() bool {
	place, launched := o.place()
	return !launched || place.Rank == 0
}

func (o Options) watchHere(ctx context.Context) (*evidence.Evidence, error) {
	local, err := jobwatch.Start(ctx, jobcheck.Troubles)
	if err != nil {
		return nil, err
	}
	defer local.Close()
	party := o.newParty()
	party.Add(watched.Node{}, local)
	return o.watch(ctx, party)
}

func (o Options) watchOverSSH(ctx context.Context) (*evidence.Evidence, error) {
	hosts, err := hostlist.Expand(o.SSH)
	for _, host := range hosts {
		err = cmp.Or(err, peer.CheckHost(host))
	}
	if err == nil && (len(hosts) == 0 || len(hosts) > jobwatch.MaxSSH) {
		err = fmt.Errorf("it must name from 1 to %d hosts", jobwatch.MaxSSH)
	}
	if err != nil {
		return nil, fmt.Errorf("--ssh: %w", err)
	}
	party := o.newParty()
	defer party.AddOverSSH(ctx, lists.AddNew(nil, hosts...), o.Program, o.Copy)()
	if !slices.ContainsFunc(party.Nodes, func(n *watched.Node) bool { return n.Unasked == "" }) {
		return nil, errors.New(party.Nodes[0].Unasked)
	}
	return o.watch(ctx, party)
}

// ServeStreams is a node's side for the one caller that started this process, as SSH does.
func ServeStreams(ctx context.Context, in io.Reader, out io.Writer) error {
	local, err := jobwatch.Start(ctx, jobcheck.Troubles)
	if err != nil {
		return err
	}
	defer local.Close()
	return peer.ServeStreams(ctx, in, out, func(context.Context, time.Duration) peer.End { return local })
}

func (o Options) watchAsRank(ctx context.Context, place launcher.Place) (*evidence.Evidence, error) {
	member, err := fleettest.NewMember(place, o.Secret, o.Coordinator, defaultPort)
	if err != nil {
		return nil, err
	}
	local, err := jobwatch.Start(ctx, jobcheck.Troubles)
	if err != nil {
		return nil, err
	}
	defer local.Close()
	if place.Rank == 0 {
		return o.lead(ctx, member, local.Handlers)
	}
	party := o.newParty()
	member.JoinWait = party.Quiet * 3 / 2
	switch err = member.Attend(ctx, local.Handlers); {
	case !errors.Is(err, fleettest.ErrNoLeader):
		return nil, err
	case place.Rank != 1:
		return nil, nil
	}
	// The node of rank 0 may be the one that froze, so the next reports in its place.
	party.Add(watched.Node{Host: place.Node}, local)
	party.Add(watched.Node{Host: member.Host, Silence: err.Error()}, nil)
	return o.watch(ctx, party)
}

func (o Options) lead(ctx context.Context, member *fleettest.Member, own wire.Handlers) (*evidence.Evidence, error) {
	party := o.newParty()
	member.JoinWait = party.Quiet
	all, release, err := member.Assemble(ctx, own)
	if err != nil {
		return nil, err
	}
	defer release()
	for _, a := range all {
		node := watched.Node{Host: a.Name}
		if a.End == nil && a.Refusal != "" {
			node.Unasked = "it " + a.Refusal
		} else if a.End == nil {
			node.Silence = fmt.Sprintf("it had not joined %v after the others", party.Quiet)
		}
		party.Add(node, a.End)
	}
	return o.watch(ctx, party)
}

// watch has all nodes look, and then fetches more from those that matter.
func (o Options) watch(ctx context.Context, party *jobwatch.Party) (*evidence.Evidence, error) {
	if err := party.Look(ctx, o.request()); err != nil {
		return nil, err
	}
	found := &evidence.Evidence{Log: &joblog.Log{}, Live: true, Watched: party.Nodes}
	if o.PID == 0 {
		found.SlurmJob = os.Getenv(launcher.Slurm.Job)
	}
	o.addDetails(ctx, party, found)
	return found, nil
}

func (o Options) addDetails(ctx context.Context, party *jobwatch.Party, found *evidence.Evidence) {
	var suspects, troubled, others []*watched.Node
	ras := map[*watched.Node][]string{}
	for _, job := range judgeEach(found) {
		for i, part := range job.Watched.Parts {
			switch node := part.Node; {
			case job.Cause != nil && (i == 0 || job.Cause.Host == node.Host || slices.Contains(job.Cause.Subjects, node.Host)):
				suspects = append(suspects, node)
			case node.Troubled:
				troubled = append(troubled, node)
			case job.Cause != nil || len(party.Nodes) == 1:
				others = append(others, node)
			}
		}
		if part, listens := lists.Find(job.Watched.Parts, func(p watched.Part) bool { return p.RAS }); o.RAS && listens {
			ras[part.Node] = append(ras[part.Node], part.Key)
		} else if o.RAS && len(job.Watched.Parts) > 0 {
			found.Skipped = append(found.Skipped, "RAS: no rank of "+job.Watched.Title+" has a listener to itself, and can answer")
		}
	}
	wanted := slices.Concat(suspects, troubled, others)
	wanted = wanted[:min(len(wanted), nodesInDetail)]
	found.Nodes = party.Details(ctx, func(n *watched.Node) bool { return slices.Contains(wanted, n) }, ras)
}
