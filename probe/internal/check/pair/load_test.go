package paircheck_test

import (
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

func TestRoutes(t *testing.T) {
	dead := []pairrun.BadFlow{{FlowLabel: 8}, {FlowLabel: 16}, {Sender: remote, FlowLabel: 8}, {Sender: remote, FlowLabel: 1<<14 + 2}}
	judge(t, []ruleCase{
		{"every flow works", func(r record) { r.first.Routes = &pairrun.Routes{Flows: 256} }, "", nil},
		{"some carry nothing, which also counts as loss", func(r record) {
			r.first.Routes = &pairrun.Routes{Flows: 32, Bad: dead}
			count(r.first, "local_ack_timeout_err", 0, 28)
		}, "fail pair.bad-route mlx5_0:1", []string{"4 of 32 flows fail (12.5%, or 1 in 8)", "49160 and 49168", "49155 and 49160", "--sport=49160"}},
		{"some are slow", func(r record) {
			r.first.Routes = &pairrun.Routes{Flows: 64, Timed: 64, MedianGbps: 190, Bad: []pairrun.BadFlow{{FlowLabel: 3, Gbps: 40}}}
		}, "warn pair.bad-route mlx5_0:1", []string{"1 of 64 flows are slow", "40.0 Gb/s, against a usual 190 Gb/s"}},
		{"InfiniBand has no ports to name", func(r record) {
			r.first.Sides[local].LinkLayer, r.first.Routes = rdma.InfiniBand, &pairrun.Routes{Flows: 8, Bad: []pairrun.BadFlow{{QP: 77}}}
		}, "fail pair.bad-route mlx5_0:1", []string{"1 QP: 77", "!traceroute"}},
		{"between two rails", func(r record) {
			across := r.try(0, 1)
			across.Reached, across.Carries, across.Routes = true, true, &pairrun.Routes{Flows: 32, Bad: dead}
		}, "fail pair.bad-route mlx5_0:1,mlx5_1:1", nil},
		{"a sweep in doubt", func(r record) { r.first.Routes = &pairrun.Routes{Unsure: "the path stood still"} },
			"unchecked pair.bad-route mlx5_0:1", []string{"stood still"}},
		{"a first connection that failed on sound routes", func(r record) { r.first.Routes, r.first.Retried = &pairrun.Routes{Flows: 256}, true },
			"warn pair.intermittent mlx5_0:1", []string{"first connection carried nothing"}},
	})
}

// soaked gives a rail a minute at a steady rate, but for the outages.
func soaked(t *pairrun.Trial, outages ...pairrun.SoakOutage) *pairrun.Soak {
	t.Soak = &pairrun.Soak{Start: time.Date(2026, 3, 1, 23, 59, 50, 0, time.UTC), Length: time.Minute}
	t.Soak.Add(0, time.Minute, 190)
	for _, outage := range outages {
		t.Soak.AddOutage(outage)
	}
	return t.Soak
}

func TestSoak(t *testing.T) {
	short := pairrun.SoakOutage{Outage: pairrun.Outage{At: 15 * time.Second, Length: 2 * time.Second}}
	short.Growth[local] = rdma.Counters{"local_ack_timeout_err": 4}
	last := pairrun.SoakOutage{Outage: pairrun.Outage{At: 40 * time.Second, Length: 20 * time.Second}, Ongoing: true}
	judge(t, []ruleCase{
		{"steady", func(r record) { soaked(r.first) }, "", nil},
		{"an outage that retries hid", func(r record) {
			soaked(r.first, short)
			count(r.first, "local_ack_timeout_err", 0, 4)
		}, "warn pair.intermittent mlx5_0:1", []string{"At 2026-03-02 00:00:05 UTC, 15s into the soak", "for 2.0 s", "local_ack_timeout_err +4"}},
		{"a flap that broke the connection", func(r record) {
			soaked(r.first, short).Reconnects = 1
			count(r.first, "link_downed", 0, 1)
		}, "fail pair.intermittent mlx5_0:1", []string{"On n1 mlx5_0:1, the link went down", "1 broke the connection"}},
		{"a link that never came back", func(r record) {
			soaked(r.first, last)
			r.first.Failure = timedOut(pairrun.StepSoak)
		}, "fail pair.link-lost mlx5_0:1", []string{"40s into the soak", "still when the soak ended"}},
		{"Ctrl-C in an outage", func(r record) { soaked(r.first, last) }, "warn pair.intermittent mlx5_0:1", []string{"for 20.0 s, and still"}},
		{"a sag", func(r record) { soaked(r.first).Add(time.Minute, 5*time.Second, 50) },
			"warn pair.intermittent mlx5_0:1", []string{"as little as 50.0 Gb/s for 5s"}},
		{"a dip of a second", func(r record) { soaked(r.first).Add(time.Minute, time.Second, 50) }, "", nil},
	})
}

// against gives the record a baseline, in which n2 called n1 and both rails carried 195 Gb/s to n2.
func against(r record, change func(*probe.Link)) {
	r.Baseline = &pairrun.Baseline{Time: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)}
	for _, t := range r.Trials {
		end := func(at int) probe.LinkEnd {
			return probe.LinkEnd{Host: r.Ends[at].Host, Device: t.Sides[at].Device.Name, Port: 1}
		}
		link := probe.Link{
			Local: end(remote), Remote: end(local), MTU: 4096,
			Bandwidth: []probe.Bandwidth{{Memory: probe.HostMemory, Direction: probe.Receive, Size: pairrun.JudgedSize, QPs: 1, Gbps: 195, Seconds: 1}},
			Latency:   []probe.Latency{{Memory: probe.HostMemory, Size: 8, MinUs: 1.9, P50Us: 2}},
		}
		if t == r.first && change != nil {
			change(&link)
		}
		r.Baseline.Links = append(r.Baseline.Links, link)
	}
	read(r.second, probe.HostMemory, 195)
}

func TestBaseline(t *testing.T) {
	carrying := func(gbps float64, change func(*probe.Link), runs ...float64) func(record) {
		return func(r record) {
			against(r, change)
			read(r.first, probe.HostMemory, gbps).Runs = runs
		}
	}
	answering := func(fastest, median float64) func(record) {
		return func(r record) {
			against(r, nil)
			r.first.Latencies = []probe.Latency{{Memory: probe.HostMemory, Size: 8, MinUs: fastest, P50Us: median}}
		}
	}
	judge(t, []ruleCase{
		{"within the noise", carrying(180, nil), "", nil},
		{"slower, and still over the pass mark", carrying(165, nil, 165, 164, 165), "warn pair.regressed mlx5_0:1",
			[]string{"baseline of 2026-03-01", "165 Gb/s, down 15% from 195 Gb/s", "!other nodes"}},
		{"as much slower, in runs that scatter", carrying(165, nil, 165, 140, 150), "", nil},
		{"slower for want of a CPU", func(r record) {
			against(r, nil)
			read(r.first, probe.HostMemory, 165).Starved = time.Second / 6
		}, "unchecked pair.regressed mlx5_0:1", []string{"a CPU to itself"}},
		{"with a smaller MTU", carrying(165, func(l *probe.Link) { l.MTU = 8192 }), "warn pair.regressed mlx5_0:1", []string{"MTU was 8192"}},
		{"another operation", carrying(165, func(l *probe.Link) { l.Bandwidth[0].Op = probe.OpRead }),
			"unchecked pair.regressed mlx5_0:1", []string{"same flags"}},
		{"a port that is gone", carrying(165, func(l *probe.Link) { l.Local.Device, l.Status = "mlx5_9", probe.LinkOK }),
			"warn pair.regressed mlx5_9:1;unchecked pair.regressed mlx5_0:1", []string{"On n2, what worked"}},
		{"later in every round", answering(3.8, 4), "warn pair.regressed mlx5_0:1", []string{"4.00 µs, up from 2.00 µs"}},
		{"later in some", answering(1.9, 4), "", nil},
	})
}
