// Package pair measures and diagnoses the RDMA fabric between two nodes, or between one node's NICs.
//
// Verbs calls run in workers, which are the calling program started again. Importing the package is
// all that this takes.
package pair

import (
	"cmp"
	"context"
	"os"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	envcheck "fabricprobe/probe/internal/check/env"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/read/jobsettings"
	"fabricprobe/probe/internal/remote/wire"
)

// Run tests the fabric between this node and the peer. Whatever is wrong with the fabric or the far
// end is a finding, and a run that ctx cuts short reports what it has. An error means that no test could start.
func Run(ctx context.Context, far Peer, options Options) (*probe.Report, error) {
	if err := cmp.Or(far.check(), options.Check()); err != nil {
		return nil, err
	}
	test, err := prepare(ctx, options)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	here := pairtest.NewLocalEnd(ctx, test.StallLimit)
	defer here.Close()
	if far.Self {
		return test.run(ctx, here)
	}
	// This node is checked first, so that a caller without RDMA troubles nobody.
	if inventory, err := wire.Survey.Ask(ctx, here, wire.Nothing{}); err == nil && inventory.Usable() != nil {
		return nil, inventory.Usable()
	}
	there, err := far.connect(ctx, test.StallLimit)
	if err != nil {
		return nil, err
	}
	defer there.Close()
	go func() { // Local loops stop as soon as the peer is lost.
		<-there.Lost()
		stop(there.Err())
	}()
	return test.run(ctx, here, there)
}

func (p *prepared) run(ctx context.Context, ends ...wire.End) (*probe.Report, error) {
	record, err := pairtest.Run(ctx, p.Options, ends...)
	if err != nil {
		return nil, err
	}
	report := probe.NewReport("pair", record.Ends[pairrun.Local].Host)
	result, grades := suite.PairLinks(record)
	suite.PairNodes(record, result)
	notes := describe.PairNotes(record)
	if record.WholeFabric() {
		profiles := lists.Map(record.Nodes(), func(e *pairrun.End) *profile.Node {
			return profile.New(e.Node, e.Node.FabricOrDefault(record.Fabric))
		})
		diff, _ := diffcheck.Judge(profile.Compare(nil, profiles)) // The rails that were measured say more than those that it infers.
		result.Append(diff)
	}
	if job := p.job[:len(record.Nodes())]; p.JobOn != nil {
		var selection check.Selection
		// The reach test has shown what the routing tables only suggest. An unknown value is still listed as unchecked.
		if record.Matched && record.WholeFabric() && !record.SparedBusy && !job[0].Get("NCCL_CROSS_NIC").Unknown {
			selection.Without = check.Rules{envcheck.CrossNIC}
		}
		record.UCXOverTCP = !job[0].HasTransport("ib")
		result.Append(envcheck.Judge(selection, job))
		notes = lists.AddNew(notes, describe.EnvNotes(job)...)
	}
	result.AddTo(report)
	report.Fabric, report.Notes = describe.Pair(record, grades), notes
	report.Settle()
	return report, nil
}

// prepared is a test that is ready to run. With FromEnv, it keeps the job's settings on each end.
type prepared struct {
	pairtest.Options
	job [2]*jobenv.Settings
}

func prepare(ctx context.Context, o Options) (*prepared, error) {
	p := &prepared{Options: pairtest.Options{Plan: o.plan(), StallLimit: nic.StallLimit(ctx), Progress: o.Progress}}
	own := jobenv.Settings{List: []jobenv.Setting{{Name: jobenv.UCXTLS, Value: os.Getenv(jobenv.UCXTLS)}}}
	p.Plan.UCXOverTCP = !own.HasTransport("ib")
	if !o.FromEnv {
		return p, nil
	}
	job, err := jobsettings.Read(ctx, jobenv.Options{Launch: o.Launch, PID: o.PID, NCCLVersion: o.NCCLVersion})
	p.JobOn = func(ctx context.Context, at int, end *pairrun.End) (*pairrun.Job, error) {
		node, fabric := end.Node, end.Node.FabricOrDefault(o.Fabric)
		if at == pairrun.Local && o.PID != 0 {
			seen, err := live.Read(ctx, o.PID)
			if err != nil {
				return nil, err
			}
			node, fabric = seen, seen.Fabric(o.Fabric)
		}
		p.job[at] = job.On(ctx, node, fabric)
		return pairtest.NCCLChoices(p.job[at]), nil
	}
	return p, err
}
