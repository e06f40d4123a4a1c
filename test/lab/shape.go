package lab

import (
	"fmt"
	"testing"
)

// Shape limits what every guest sends on every rail, until the test ends.
// Unshaped, Soft-RoCE's speed varies twofold from run to run.
func (l *Lab) Shape(tb testing.TB, mbps float64) {
	tb.Helper()
	for _, g := range l.Guests {
		for rail := range l.options.Rails {
			g.Shape(tb, rail, mbps)
		}
	}
}

// Shape limits what the guest sends on a rail, until the test ends. A rate of 0 lifts the limit.
func (g *Guest) Shape(tb testing.TB, rail int, mbps float64) {
	tb.Helper()
	before := g.mbps[rail]
	g.shape(tb, rail, mbps)
	tb.Cleanup(func() { g.shape(tb, rail, before) })
}

func (g *Guest) shape(tb testing.TB, rail int, mbps float64) {
	tb.Helper()
	switch {
	case mbps > 0:
		g.MustRun(tb, fmt.Sprintf("tc qdisc replace dev %s root tbf rate %gmbit burst 32k limit 4m", Netdev(rail), mbps))
	case g.mbps[rail] > 0:
		g.MustRun(tb, fmt.Sprintf("tc qdisc del dev %s root", Netdev(rail)))
	}
	g.mbps[rail] = mbps
}
