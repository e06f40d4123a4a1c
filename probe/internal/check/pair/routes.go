package paircheck

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/pairrun"
)

// The rule about one of several equal routes.
var (
	BadRoute = check.Define(check.Rule{
		Name:  "pair.bad-route",
		Title: "some flows between two ports fail or are slow, and the others work",
		Checks: "Writes one full packet each way on each of many QPs, which differ in their UDP source port. Fails if some get none " +
			"through in seven tries, while a flow that works is never held up. With --test paths it also times each flow, and warns " +
			"of those that take 1.5 times as long as a usual one in every try.",
		Why: "Switches hash each flow onto one of several equal routes. With one of them bad, short tests mostly pass, and a job " +
			"with thousands of connections hangs or is slow every time.",
		Fix: "Trace a bad flow's source port through the switches, and take the link that it uses out of its ECMP group or bond.",
	})
	_ = OnRail.Add(railCheck{Order: 15, Rules: check.Rules{BadRoute}, Run: (*rail).routes})
	_ = Whole.Add(runCheck{Order: 25, Rules: check.Rules{BadRoute}, Run: routesBetweenRails})
)

func (j *rail) routes() {
	switch t := j.Rail; {
	case t.Routes.Faulty():
		j.fault(badRoute(t))
	// Where the whole path has a fault, that is the finding.
	case t.Routes != nil && t.Routes.Unsure != "" && t.Failure == nil && !t.Lossy() && j.PairRun.Stop == nil:
		j.Skip(BadRoute, t.Routes.Unsure, t.PortNames()...)
	case t.Routes == nil && j.PairRun.Paths && t.Carries && t.Failure == nil:
		j.Skip(BadRoute, "the routes were not swept", t.PortNames()...)
	}
}

func routesBetweenRails(p *check.Pass) {
	for _, t := range p.PairRun.Trials {
		if !t.IsRail && t.Routes.Faulty() {
			p.Report(badRoute(t).Finding)
		}
	}
}

func badRoute(t *trial) *finding {
	f := BadRoute.Between(t, probe.Fail).Is("dead-route", "some flows carry nothing while the others work, so one of several routes is bad")
	if t.Routes.Failed() == 0 {
		f = BadRoute.Between(t, probe.Warn).Is("slow-route", "some flows are much slower than the others, so one of several routes is bad")
	}
	f.Notef("Between %v, %s.", t, t.Routes.Describe())
	kind := func(flow pairrun.BadFlow) string { return fmt.Sprint(flow.Sender, flow.Gbps > 0) }
	for _, same := range lists.GroupBy(t.Routes.Bad, kind) {
		noteFlows(f, t, same)
	}
	if t.Sides[local].BondedLinks() > 1 || t.Sides[remote].BondedLinks() > 1 {
		f.Advise("A bond hashes flows too, so try its members one at a time. If each works, the fault is between the switches.")
	}
	example := slices.MinFunc(t.Routes.Bad, func(a, b pairrun.BadFlow) int {
		return cmp.Or(a.Sender-b.Sender, t.SourcePort(a)-t.SourcePort(b))
	})
	from, to, port := t.Sides[example.Sender], t.Sides[1-example.Sender], t.SourcePort(example)
	if port == 0 {
		return f.Advise("Both ports work, so look for errors on the links between the switches, and take the one that has them out of use.")
	}
	f.Advise("Both ports work, so leave the nodes in service. On %s this follows a bad flow through routed switches:", from.End.Host)
	const trace = "sudo traceroute -n -U -p 4791 --sport=%s -s %s %s"
	return f.Run(prose.Command(trace, strconv.Itoa(port), from.GID.Address.String(), to.GID.Address.String())).
		Advise("A switch's own ECMP hash lookup gives the same. Take the link that the bad flows share out of its group.")
}

// noteFlows lists flows that go one way and fare alike.
func noteFlows(f *finding, t *trial, flows []pairrun.BadFlow) {
	slices.SortFunc(flows, func(a, b pairrun.BadFlow) int { return cmp.Or(t.SourcePort(a)-t.SourcePort(b), a.QP-b.QP) })
	noun, fate := "QP", "nothing arrives"
	if t.OverUDP() {
		noun = "UDP source port"
	}
	if flows[0].Gbps > 0 {
		rates := lists.Map(flows, func(flow pairrun.BadFlow) float64 { return flow.Gbps })
		fate = fmt.Sprintf("a burst carries %s, against a usual %s,", prose.Rate(pairrun.Median(rates)), prose.Rate(t.Routes.MedianGbps))
	}
	names := lists.Map(flows, func(flow pairrun.BadFlow) string { return strconv.Itoa(cmp.Or(t.SourcePort(flow), flow.QP)) })
	f.Notef("From %v to %v, %s on %s: %s.", t.Sides[flows[0].Sender], t.Sides[1-flows[0].Sender], fate,
		prose.Count(len(names), noun), prose.List(names))
}
