package pair

import (
	"context"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	envcheck "fabricprobe/probe/internal/check/env"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/read/jobsettings"
)

// This file holds what pair borrows from env and diff.

func readJobEnv(ctx context.Context, o Options) (*jobsettings.Reader, error) {
	return jobsettings.Read(ctx, jobenv.Options{Launch: o.Launch, PID: o.PID, NCCLVersion: o.NCCLVersion})
}

func jobSettings(ctx context.Context, job *jobsettings.Reader, node *facts.Node, fabric facts.Fabric) *jobenv.Settings {
	return job.On(ctx, node, fabric)
}

// judgeJob adds env's findings and notes. allReached is set if the reach test has shown what the routing tables only suggest.
func judgeJob(report *probe.Report, nodes []*jobenv.Settings, allReached bool) {
	var selection check.Selection
	if allReached && !nodes[0].Get("NCCL_CROSS_NIC").Unknown { // An unknown value is still listed as unchecked.
		selection.Without = check.Rules{envcheck.CrossNIC}
	}
	envcheck.Judge(selection, nodes).AddTo(report)
	report.Notes = append(report.Notes, describe.EnvNotes(nodes)...)
}

// compareNodes adds diff's findings, but not its rails: those that were measured say more than the ones that it infers.
func compareNodes(report *probe.Report, nodes []check.Facts) {
	profiles := lists.Map(nodes, func(f check.Facts) *profile.Node { return profile.New(f.Node, f.Fabric) })
	diff, _ := diffcheck.Judge(profile.Compare(nil, profiles))
	diff.Notes = nil
	diff.AddTo(report)
}
