package describe

import (
	"math"
	"testing"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/facts/rdma"
)

// measure gives one port a reading each second.
func measure(readings ...rdma.Counters) *meter.Meter {
	port := rdma.Port{Number: 1, State: rdma.StateActive, LinkLayer: rdma.Ethernet}
	node := &facts.Node{RDMA: []rdma.Device{{Name: "a", Ports: []rdma.Port{port}}}}
	at := func(i int) meter.Reading {
		return meter.Reading{At: time.Unix(int64(1000+i), 0), Ports: map[string]rdma.Counters{"a:1": readings[i]}}
	}
	m := meter.New(node, node.Fabric(nil), at(0))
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
		port := TotalTraffic(measure(zero, growth), nil).Ports[0]
		if *port.Sent.Bytes != 1e9 || *port.Sent.Gbps != 8 || port.Received.Bytes != nil {
			t.Errorf("%s: %d bytes at %g Gb/s", driver, *port.Sent.Bytes, *port.Sent.Gbps)
		}
	}
}

func TestAMissedReadingLosesNothingAndMakesNoPeak(t *testing.T) {
	sent := func(gb uint64) rdma.Counters { return rdma.Counters{"tx_bytes": gb * 1e9} }
	m := measure(sent(0), sent(3), nil, sent(7), sent(8))
	total, latest := TotalTraffic(m, nil).Ports[0].Sent, LatestTraffic(m).Ports[0].Sent
	if *total.Bytes != 8e9 || *total.Gbps != 16 || *total.PeakGbps != 24 || *latest.Gbps != 8 {
		t.Errorf("%d bytes, mean %g, peak %g, latest %g", *total.Bytes, *total.Gbps, *total.PeakGbps, *latest.Gbps)
	}
}

func TestAResetCounterCountsFromZeroAndAStoppedOneNotAtAll(t *testing.T) {
	before := rdma.Counters{"port_xmit_data": 1 << 40, "port_rcv_data": 1 << 40}
	port := TotalTraffic(measure(before, rdma.Counters{"port_xmit_data": 1 << 29, "port_rcv_data": math.MaxUint32}), nil).Ports[0]
	if *port.Sent.Bytes != 1<<31 || port.Received.Bytes != nil {
		t.Errorf("sent %d bytes, and received %v", *port.Sent.Bytes, port.Received.Bytes)
	}
}
