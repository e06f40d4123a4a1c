package pair

import (
	"context"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/envrules"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/rules"
)

// This file holds what pair borrows from env and diff.

func readJobEnv(ctx context.Context, o Options) (*jobenv.Job, error) {
	return jobenv.Read(ctx, jobenv.Options{Launch: o.Launch, PID: o.PID, NCCLVersion: o.NCCLVersion})
}

func jobSettings(ctx context.Context, job *jobenv.Job, node *facts.Node, fabric facts.Fabric) *jobenv.Settings {
	return job.On(ctx, node, fabric)
}

// judgeJob adds env's findings and notes. allReached is set if the reach test has shown what the routing tables only suggest.
func judgeJob(report *probe.Report, nodes []*jobenv.Settings, allReached bool) {
	envrules.Judge(report, nodes)
	if allReached {
		report.Findings = slices.DeleteFunc(report.Findings, func(f probe.Finding) bool { return f.Rule == rules.EnvCrossNIC.Name })
	}
	report.Notes = append(report.Notes, envrules.Notes(nodes)...)
}

// compareNodes adds diff's findings, but not its rails: those that were measured say more than the ones that it infers.
func compareNodes(report *probe.Report, nodes []check.Facts) {
	profiles := lists.Map(nodes, func(f check.Facts) *profile.Node { return profile.New(f.Node, f.Fabric) })
	diff, _ := diffcheck.Judge(profile.Compare(nil, profiles))
	diff.Notes = nil
	diff.AddTo(report)
}
