package paircheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
)

// The rule about what has got worse.
var (
	Regressed = check.Define(check.Rule{
		Name:  "pair.regressed",
		Title: "a link is worse than in an earlier report",
		Checks: "Runs with --baseline. Warns if the best of four runs is under the same test's earlier rate by more than the noise: " +
			"10%, or 20% where a CPU sets the pace, or three times the runs' own scatter. It also warns if latency has risen by half, " +
			"and even the fastest round is slower than the earlier median, or if a rail that worked is gone.",
		Why: "A link can lose a good part of its speed and still pass, and a job loses as much.",
		Fix: "Find what changed since: `fabricprobe diff` of a snapshot from then and one from now lists firmware, drivers and links.",
	})
	hasBaseline = check.Given(func(f *check.Facts) bool { return f.PairRun.Baseline != nil })
	_           = OnRail.Add(railCheck{Order: 55, Rules: check.Rules{Regressed}, Needs: []check.Need{hasBaseline}, Run: (*rail).regressed})
	_           = Whole.Add(runCheck{Order: 35, Rules: check.Rules{Regressed}, Needs: []check.Need{hasBaseline}, Run: railsGone})
)

// FindTheChange is the advice for whatever has regressed.
const FindTheChange = "Test again while the fabric is quiet. If it stays, find what changed: `fabricprobe diff` of a snapshot " +
	"from then and one from now lists firmware, drivers and links. Then ask what changed on the switches."

func (j *rail) regressed() {
	t, baseline := j.Rail, j.PairRun.Baseline
	earlier, found := baseline.Of(t)
	if !t.Carries || t.Failure != nil { // That is a finding already.
		return
	}
	f, compared := Regressed.Between(t, probe.Warn).Is("worse", "the link is worse than in the baseline%s", baseline.Dated()), false
	for _, r := range t.Readings {
		was := baseline.EarlierGbps(t, r)
		switch compared = compared || was > 0; {
		case !baseline.Slower(t, r):
		case r.Hindered() && len(r.Runs) == 0 || r.Other == nil && !t.Lossy():
			j.Skip(Regressed, "a reading is lower than the baseline's, and could not be repeated with a CPU to itself", t.PortNames()...)
		default:
			f.Notef("%s: %s.", t.Describe(r), pairrun.DescribeFall(r.GbpsWhileUp(), was))
		}
	}
	for _, l := range t.Latencies {
		was, known := baseline.EarlierLatency(t, l)
		if compared = compared || known; baseline.Later(t, l) {
			f.Notef("Between %v, %s in %s memory: a median latency of %s µs, up from %s µs.",
				t, prose.Bytes(int64(l.Size)), l.Memory.Name(), prose.Figure(l.P50Us), prose.Figure(was.P50Us))
		}
	}
	switch {
	case !found:
		j.Skip(Regressed, "the baseline has no rail between ports of these names", t.PortNames()...)
	case !compared:
		j.Skip(Regressed, pairrun.NothingAlike, t.PortNames()...)
	case len(f.Evidence) > 0:
		j.Report(noteChanges(f, t, earlier).Advise(FindTheChange).Finding)
	}
}

// noteChanges adds what the two reports themselves show to differ.
func noteChanges(f *finding, t *trial, earlier probe.Link) *finding {
	if earlier.MTU != t.MTU {
		f.Notef("Between %v, the MTU was %d and is %d.", t, earlier.MTU, t.MTU)
	}
	if now := t.Ceiling(probe.HostMemory); earlier.CeilingGbps != nil && now.Gbps > 0 && pairrun.Rounded(now.Gbps) < *earlier.CeilingGbps {
		f.Notef("The ceiling was %s and is %s, set by %s.", prose.Rate(*earlier.CeilingGbps), prose.Rate(now.Gbps), now.By)
	}
	if earlier.Local.Host != t.Sides[local].End.Host || earlier.Remote.Host != t.Sides[remote].End.Host {
		f.Notef("The baseline is of other nodes: %s and %s.", earlier.Local.Host, earlier.Remote.Host)
	}
	return f
}

// railsGone finds the ports that worked between these nodes, and that are down or absent now.
func railsGone(p *check.Pass) {
	run := p.PairRun
	if !run.Matched || !run.WholeFabric() || run.Ends[local].Job != nil || len(run.Fabric) > 0 {
		return
	}
	for _, e := range run.Ends {
		var gone []string
		for _, link := range run.Baseline.Links {
			for _, end := range []probe.LinkEnd{link.Local, link.Remote} {
				active := slices.ContainsFunc(e.Ports, func(p pairrun.Port) bool { return p.Name() == end.PortName() }) ||
					slices.ContainsFunc(e.Node.Ports(e.Tree), func(p facts.Port) bool { return p.Name() == end.PortName() && p.Active() })
				if end.Host == e.Host && link.Status == probe.LinkOK && !active {
					gone = lists.AddNew(gone, end.PortName())
				}
			}
		}
		if len(gone) > 0 {
			summary := fmt.Sprintf("On %s, what worked in the baseline%s is now down or absent: %s.",
				e.Host, run.Baseline.Dated(), prose.List(gone))
			f := Regressed.Finding(probe.Warn, summary, gone...).
				WithFix(prose.Advice("On %s, this says what became of it:", e.Host), "fabricprobe node")
			f.Host = e.Host
			p.Report(f)
		}
	}
}
