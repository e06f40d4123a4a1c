package fleetcheck

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	paircheck "fabricprobe/probe/internal/check/pair"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/pairrun"
)

var _ = rounds.Add(fleetCheck{
	Order: 60, Rules: check.Rules{paircheck.Regressed}, Run: judge.regressed,
	Needs: []check.Need{check.Given(func(f *check.Facts) bool { return f.Fleet.Baseline != nil })},
})

// portTest is one kind of test on one port, whatever its partner.
type portTest struct {
	host, port string
	op         probe.Op
	memory     probe.Memory
	size, qps  int
	bothWays   bool
}

// ratesByPort returns the rate of each test that a port was in, and the kinds in order.
func ratesByPort(links []probe.Link) (rates map[portTest][]float64, order []portTest) {
	rates = map[portTest][]float64{}
	for _, link := range links {
		gbps := fleetrun.Rate(link, false)
		if gbps == 0 || link.Unjudged != "" && link.Bandwidth[0].Size >= pairrun.JudgedSize {
			continue
		}
		first := link.Bandwidth[0]
		largest := slices.MaxFunc(link.Bandwidth, func(a, b probe.Bandwidth) int { return a.Size - b.Size })
		for _, end := range []probe.LinkEnd{link.Local, link.Remote} {
			test := portTest{end.Host, end.PortName(), cmp.Or(first.Op, probe.OpWrite), first.Memory, largest.Size, first.QPs,
				slices.ContainsFunc(link.Bandwidth, func(b probe.Bandwidth) bool { return b.Direction == probe.Both })}
			if rates[test] == nil {
				order = append(order, test)
			}
			rates[test] = append(rates[test], gbps)
		}
	}
	return rates, order
}

// regressed holds each port's best test against its best in the baseline, since partners change from run to run.
func (j judge) regressed() {
	earlier, _ := ratesByPort(j.Baseline.Links)
	now, tests := ratesByPort(j.Links)
	hardware := slices.ContainsFunc(j.Links, func(link probe.Link) bool { return link.CeilingGbps != nil })
	var hosts, ports, evidence []string
	for _, test := range tests {
		if earlier[test] == nil {
			j.Skip(paircheck.Regressed, "the baseline has no reading of the same test on that node's port", test.port)
			continue
		}
		best, before := slices.Max(now[test]), slices.Max(earlier[test])
		if noise := pairrun.Noise(now[test], hardware && test.size >= pairrun.JudgedSize); best < (1-noise)*before {
			hosts, ports = append(hosts, test.host), append(ports, test.port)
			evidence = append(evidence, fmt.Sprintf("%s %s: %s, at best in %s.", test.host, test.port, pairrun.DescribeFall(best, before),
				prose.Count(len(now[test]), "test")))
		}
	}
	if len(tests) == 0 {
		j.Skip(paircheck.Regressed, "no test gave a rate to compare")
	}
	if len(hosts) == 0 {
		return
	}
	if more := len(evidence) - 2*linesShown; more > 1 {
		evidence = append(evidence[:2*linesShown], fmt.Sprintf("%d more ports are left out.", more))
	}
	count, hosts := len(hosts), slices.Compact(slices.Sorted(slices.Values(hosts)))
	f := paircheck.Regressed.Finding(probe.Warn, fmt.Sprintf("On %s, %s slower than in the baseline%s.", fleetrun.List(hosts),
		prose.Count(count, "port")+map[bool]string{true: " is", false: " are"}[count == 1], j.Baseline.Dated()),
		slices.Compact(slices.Sorted(slices.Values(ports)))...)
	if len(hosts) == 1 {
		f.Host = hosts[0]
	}
	j.Report(f.WithEvidence(evidence...).WithFix(prose.Advice(paircheck.FindTheChange)))
}
