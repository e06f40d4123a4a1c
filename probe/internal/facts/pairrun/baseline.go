package pairrun

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// Baseline is the rails of an earlier report.
type Baseline struct {
	Time  time.Time
	Links []probe.Link
}

// NewBaseline keeps the rails of a report.
func NewBaseline(report *probe.Report) *Baseline {
	return &Baseline{report.Time, lists.Filter(report.Links, func(link probe.Link) bool { return link.Rail != nil })}
}

// NothingAlike is why a link that is in the baseline could not be held against it.
const NothingAlike = "the baseline has no reading of the same operation, size, QP count and memory: give both runs the same flags"

// Dated returns such as " of 2026-01-02", to follow the word baseline.
func (b *Baseline) Dated() string {
	if b.Time.IsZero() {
		return ""
	}
	return " of " + b.Time.UTC().Format(time.DateOnly)
}

// DescribeFall returns such as "300 Gb/s, down 25% from 400 Gb/s".
func DescribeFall(now, was float64) string {
	return fmt.Sprintf("%s, down %.0f%% from %s", prose.Rate(now), 100*(1-now/was), prose.Rate(was))
}

// Of returns the earlier link between the same ports: of the same nodes if there is one, or else of any two.
func (b *Baseline) Of(t *Trial) (probe.Link, bool) {
	if b == nil {
		return probe.Link{}, false
	}
	joins := func(hosts bool, from, to Side) func(probe.Link) bool {
		return func(l probe.Link) bool {
			return l.Local.PortName() == from.Name() && l.Remote.PortName() == to.Name() &&
				(!hosts || l.Local.Host == from.End.Host && l.Remote.Host == to.End.Host)
		}
	}
	for _, hosts := range []bool{true, false} {
		if link, found := lists.Find(b.Links, joins(hosts, t.Sides[Local], t.Sides[Remote])); found {
			return link, true
		}
		if link, found := lists.Find(b.Links, joins(hosts, t.Sides[Remote], t.Sides[Local])); found {
			return reversed(link), true
		}
	}
	return probe.Link{}, false
}

// reversed returns a link as its other end would have reported it.
func reversed(link probe.Link) probe.Link {
	opposite := map[probe.Direction]probe.Direction{probe.Send: probe.Receive, probe.Receive: probe.Send, probe.Both: probe.Both}
	link.Local, link.Remote = link.Remote, link.Local
	link.Bandwidth = lists.Map(link.Bandwidth, func(b probe.Bandwidth) probe.Bandwidth {
		b.Direction = opposite[b.Direction]
		return b
	})
	return link
}

// Direction returns the way of the data that leaves that end.
func Direction(sender int) probe.Direction {
	return []probe.Direction{Local: probe.Send, Remote: probe.Receive}[sender]
}

// EarlierGbps returns the baseline's rate for the same test, or 0. Runs beside other rails, and very short ones, vary too much.
func (b *Baseline) EarlierGbps(t *Trial, r *Reading) float64 {
	const shortest = 10 * time.Millisecond
	link, _ := b.Of(t)
	same := func(direction probe.Direction) func(probe.Bandwidth) bool {
		return func(e probe.Bandwidth) bool {
			return cmp.Or(e.Op, probe.OpWrite) == cmp.Or(r.Op, probe.OpWrite) && e.Memory == r.Memory && e.Direction == direction &&
				e.Size == r.Size && e.QPs == len(r.Flows) && !e.AllRails && e.Seconds >= shortest.Seconds()
		}
	}
	if r.AllRails || r.Aside || r.Elapsed < shortest || r.Duplex != slices.ContainsFunc(link.Bandwidth, same(probe.Both)) {
		return 0
	}
	earlier, _ := lists.Find(link.Bandwidth, same(Direction(r.Sender)))
	return earlier.Gbps
}

// Noise returns the share by which the best of some runs of one test may fall short of an earlier one, and mean nothing.
// It grows with their own scatter. steady is for a NIC that its link holds back, and not a CPU.
func Noise(runs []float64, steady bool) float64 {
	const ofNICs, ofCPUs, most, perScatter = 0.1, 0.2, 0.45, 3
	noise := ofCPUs
	if steady {
		noise = ofNICs
	}
	if len(runs) > 1 {
		sorted := slices.Sorted(slices.Values(runs))
		noise = max(noise, perScatter*(1-sorted[(len(sorted)-1)/2]/sorted[len(sorted)-1]))
	}
	return min(noise, most)
}

// Slower reports whether a reading is under the baseline's by more than the noise.
func (b *Baseline) Slower(t *Trial, r *Reading) bool {
	return r.GbpsWhileUp() < (1-Noise(r.Runs, !t.Software() && r.Size >= JudgedSize))*b.EarlierGbps(t, r)
}

// EarlierLatency returns the baseline's reading of the same idle test.
func (b *Baseline) EarlierLatency(t *Trial, l probe.Latency) (probe.Latency, bool) {
	link, _ := b.Of(t)
	return lists.Find(link.Latency, func(e probe.Latency) bool {
		return e.Memory == l.Memory && e.Size == l.Size && e.Load == nil && l.Load == nil && e.P50Us > 0
	})
}

// Later reports whether latency has risen as a whole: the median by half, and even the fastest round past the earlier median.
func (b *Baseline) Later(t *Trial, l probe.Latency) bool {
	median, fastest := 1.5, 1.25
	if t.Software() {
		median, fastest = 3, 2
	}
	earlier, found := b.EarlierLatency(t, l)
	return found && l.P50Us > median*earlier.P50Us && l.MinUs > fastest*earlier.P50Us
}
