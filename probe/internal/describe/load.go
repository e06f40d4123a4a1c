package describe

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/pairrun"
)

func routes(t *pairrun.Trial) *probe.Routes {
	r := t.Routes
	if r == nil || r.Flows == 0 {
		return nil
	}
	return &probe.Routes{
		Flows: r.Flows, Failed: r.Failed(), Slow: len(r.Bad) - r.Failed(), Timed: r.Timed, MedianGbps: pairrun.Rounded(r.MedianGbps),
		Bad: lists.Map(r.Bad, func(flow pairrun.BadFlow) probe.BadFlow {
			return probe.BadFlow{
				Direction: pairrun.Direction(flow.Sender), QP: flow.QP, FlowLabel: flow.FlowLabel, SourcePort: t.SourcePort(flow),
				Gbps: pairrun.Rounded(flow.Gbps),
			}
		}),
	}
}

// soak adds up the soaks of links that ran at once. It is nil if there were none.
func soak(trials ...*pairrun.Trial) *probe.Soak {
	trials = lists.Filter(trials, func(t *pairrun.Trial) bool { return t.Soak != nil })
	if len(trials) == 0 {
		return nil
	}
	step := slices.Max(lists.Map(trials, func(t *pairrun.Trial) time.Duration { return t.Soak.Step() }))
	sum := &probe.Soak{Start: trials[0].Soak.Start.UTC(), StepSeconds: step.Seconds(), Gbps: []float64{}, Outages: []probe.Outage{}}
	for _, t := range trials {
		s := t.Soak
		sum.Seconds, sum.DownSeconds = max(sum.Seconds, seconds(s.Length)), pairrun.Rounded(sum.DownSeconds+seconds(s.Down))
		sum.OutageCount, sum.Reconnects = sum.OutageCount+s.OutageCount, sum.Reconnects+s.Reconnects
		for i, gbps := range s.Rates(step) {
			sum.Gbps = append(sum.Gbps, make([]float64, max(i+1-len(sum.Gbps), 0))...)
			sum.Gbps[i] = pairrun.Rounded(sum.Gbps[i] + gbps)
		}
		for _, o := range s.Outages {
			outage := probe.Outage{
				Time: s.Start.Add(o.At).UTC().Truncate(time.Millisecond), AtSeconds: seconds(o.At), Seconds: seconds(o.Length),
				Ongoing: o.Ongoing, LocalCounters: o.Growth[pairrun.Local], RemoteCounters: o.Growth[pairrun.Remote],
			}
			if len(trials) > 1 {
				outage.Link = fmt.Sprintf("%v to %v", t.Sides[pairrun.Local], t.Sides[pairrun.Remote])
			}
			sum.Outages = append(sum.Outages, outage)
		}
	}
	slices.SortStableFunc(sum.Outages, func(a, b probe.Outage) int { return a.Time.Compare(b.Time) })
	sum.Outages = sum.Outages[:min(len(sum.Outages), pairrun.MaxOutages)]
	return sum
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
