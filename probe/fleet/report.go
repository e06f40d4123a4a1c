package fleet

import (
	"context"
	"fmt"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	fleetcheck "fabricprobe/probe/internal/check/fleet"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/fleettest"
	"fabricprobe/probe/internal/read/source"
)

func (o Options) lead(ctx context.Context, own *fleettest.Member) (*probe.Report, error) {
	r := o.newReporter(own.Place)
	if o.Like != "" {
		like, err := source.Load(ctx, o.Like)
		if err != nil {
			return nil, fmt.Errorf("--like %w", err)
		}
		r.run.Like = profile.New(like, r.fabricOf(like))
	}
	leader := fleettest.Leader{Run: r.run, Save: o.Save, Progress: o.Progress, Inspect: r.inspect, Compare: r.compare}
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
}

func (o Options) newReporter(place launcher.Place) *reporter {
	run := &fleetrun.Run{Place: place, Settings: fleetrun.Settings(o.Settings), Passive: o.Passive, AllPairs: o.AllPairs, Ignore: o.Ignore}
	return &reporter{options: o, run: run, differences: &check.Result{}}
}

// fabricOf falls back on the default choice where the names fit none of the node's ports, as the pair test does.
func (r *reporter) fabricOf(read *facts.Node) facts.Fabric {
	if fabric := read.Fabric(r.options.Fabric); len(fabric.Ports) > 0 {
		return fabric
	}
	return read.Fabric(nil)
}

func (r *reporter) inspect(n *fleetrun.Node, read *facts.Node, slots map[string]string) {
	o, fabric := r.options, r.fabricOf(read)
	n.Profile = profile.New(read, fabric)
	n.SetPorts(describe.FleetPorts(fabric, slots))
	known := check.Facts{Node: read, Fabric: fabric, Profile: n.Profile, ExpectGPUs: o.ExpectGPUs, ExpectPorts: o.ExpectPorts}
	check.Run(&known, suite.Node, diffcheck.Expected).AddTo(&n.Probe)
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
	report.Notes = append(report.Notes, describe.FleetNotes(r.run, r.differences.Notes)...)
	report.Fleet, report.Comparison, report.Links = describe.Fleet(r.run, failures), r.comparison, append([]probe.Link{}, r.run.Links...)
	report.Ignore(r.options.Ignore)
	return report
}
