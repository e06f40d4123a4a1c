package meter

import (
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// measure gives one port a reading each second.
func measure(readings ...rdma.Counters) *Meter {
	node := &facts.Node{RDMA: []rdma.Device{{Name: "a", Ports: []rdma.Port{{Number: 1, State: rdma.StateActive, LinkLayer: rdma.Ethernet}}}}}
	at := func(i int) Reading {
		return Reading{At: time.Unix(int64(1000+i), 0), Ports: map[string]rdma.Counters{"a:1": readings[i]}}
	}
	m := New(node, node.Fabric(nil), at(0))
	for i := 1; i < len(readings); i++ {
		m.Add(at(i))
	}
	return m
}

func TestEachDriversCountersGiveBytes(t *testing.T) {
	for driver, growth := range map[string]rdma.Counters{
		"mlx5":    {"port_xmit_data": 250e6, "tx_bytes": 1},
		"bnxt_re": {"tx_bytes": 1e9},
		"irdma":   {"ip4OutOctets": 6e8, "ip6OutOctets": 4e8},
	} {
		zero := rdma.Counters{}
		for name := range growth {
			zero[name] = 0
		}
		port := measure(zero, growth).Total().Ports[0]
		if *port.Sent.Bytes != 1e9 || *port.Sent.Gbps != 8 || port.Received.Bytes != nil {
			t.Errorf("%s: %d bytes at %g Gb/s", driver, *port.Sent.Bytes, *port.Sent.Gbps)
		}
	}
}

func TestAMissedReadingLosesNothingAndMakesNoPeak(t *testing.T) {
	sent := func(gb uint64) rdma.Counters { return rdma.Counters{"tx_bytes": gb * 1e9} }
	m := measure(sent(0), sent(3), nil, sent(7), sent(8))
	total, latest := m.Total().Ports[0].Sent, m.Latest().Ports[0].Sent
	if *total.Bytes != 8e9 || *total.Gbps != 16 || *total.PeakGbps != 24 || *latest.Gbps != 8 {
		t.Errorf("%d bytes, mean %g, peak %g, latest %g", *total.Bytes, *total.Gbps, *total.PeakGbps, *latest.Gbps)
	}
}

func TestAPortWithoutCountersIsUncheckedRatherThanIdle(t *testing.T) {
	var report probe.Report
	measure(nil, nil).Judge(&report, &Job{})
	if len(report.Findings) != 0 || len(report.Unchecked) != 2 {
		t.Errorf("%+v", report)
	}
}

func TestOneBusyRailOfTwoWarnsOnlyIfNothingExplainsIt(t *testing.T) {
	for name, c := range map[string]struct {
		job     *Job
		ipBytes uint64
		want    probe.Severity
	}{
		"RDMA":                   {want: probe.Warn},
		"a job's RDMA":           {job: &Job{}, want: probe.Warn},
		"NFS over IPoIB":         {ipBytes: 39e8},
		"a job on one node":      {job: &Job{OneNode: true}, want: probe.Info},
		"a job on half the GPUs": {job: &Job{SomeGPUs: true}, want: probe.Info},
	} {
		node := &facts.Node{}
		for _, device := range []string{"a", "b"} {
			port := rdma.Port{Number: 1, State: rdma.StateActive, LinkLayer: rdma.InfiniBand, Netdev: "ib" + device, Counters: rdma.Counters{"port_xmit_data": 0}}
			node.RDMA = append(node.RDMA, rdma.Device{Name: device, Ports: []rdma.Port{port}})
		}
		m := New(node, node.Fabric([]string{"a", "b"}), ReadingOf(node))
		node.RDMA[0].Ports[0].Counters["port_xmit_data"] = 1e9
		m.Add(ReadingOf(node))
		m.IPBytes = map[string]uint64{"iba": c.ipBytes}
		var report probe.Report
		var got probe.Severity
		if m.Judge(&report, c.job); len(report.Findings) > 0 {
			got = report.Findings[0].Severity
		}
		if got != c.want {
			t.Errorf("%s: %+v", name, report)
		}
	}
}
