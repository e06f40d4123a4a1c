package pair

import (
	"context"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/compare"
	"fabricprobe/probe/internal/envrules"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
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
	var diff probe.Report
	compare.Nodes(&diff, lists.Map(nodes, func(f check.Facts) *compare.Profile { return compare.NewProfile(f.Node, f.Fabric) }))
	report.Findings, report.Unchecked = append(report.Findings, diff.Findings...), append(report.Unchecked, diff.Unchecked...)
}
