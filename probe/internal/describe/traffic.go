package describe

import (
	"maps"
	"slices"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/facts/rdma"
)

// TotalTraffic returns the traffic since the first reading, and marks the ports that are named as idle.
func TotalTraffic(m *meter.Meter, idle []string) *probe.Traffic {
	return describeTraffic(m, idle, m.Elapsed, func(p *meter.Port) rdma.Counters { return p.Growth })
}

// LatestTraffic returns the traffic of the last interval, with the peaks and error counters of the whole time.
func LatestTraffic(m *meter.Meter) *probe.Traffic {
	return describeTraffic(m, nil, m.LastInterval, func(p *meter.Port) rdma.Counters { return p.LastGrowth })
}

func describeTraffic(m *meter.Meter, idle []string, over time.Duration, growthOf func(*meter.Port) rdma.Counters) *probe.Traffic {
	traffic := &probe.Traffic{Seconds: over.Round(time.Millisecond).Seconds(), Ports: []probe.PortTraffic{}}
	for _, p := range m.Ports {
		entry := probe.PortTraffic{
			Device: p.Device.Name, Port: p.Number, Fabric: p.InFabric, Active: p.Active(), Idle: slices.Contains(idle, p.Name()),
			Sent:     describeFlow(p, rdma.BytesSent, rdma.PacketsSent, growthOf(p), over),
			Received: describeFlow(p, rdma.BytesReceived, rdma.PacketsReceived, growthOf(p), over),
			Counters: maps.Clone(p.Growth), RateGbps: ifKnown(p.LinkUp(), p.RateGbps),
		}
		maps.DeleteFunc(entry.Counters, func(name string, _ uint64) bool { return !rdma.SoundsLikeTrouble(name) })
		traffic.Ports = append(traffic.Ports, entry)
	}
	return traffic
}

func describeFlow(p *meter.Port, bytes, packets rdma.CounterKind, growth rdma.Counters, over time.Duration) (flow probe.Flow) {
	const gigabitsPerByte = 8e-9
	flow.Packets = ifKnown(p.Counts(packets), p.Amount(packets, growth))
	flow.Bytes = ifKnown(p.Counts(bytes), p.Amount(bytes, growth))
	if flow.Bytes != nil && over > 0 {
		flow.Gbps = new(float64(*flow.Bytes) * gigabitsPerByte / over.Seconds())
		flow.PeakGbps = new(max(*flow.Gbps, p.Peak[bytes]*gigabitsPerByte))
	}
	return flow
}

// TrafficNotes say which ports were measured.
func TrafficNotes(fabric facts.Fabric) []string {
	const everyProcess = "The counters are the ports' own, so they include the traffic of every process."
	switch {
	case len(fabric.Ports) == 0:
		return []string{"There is no RDMA port to measure."}
	case fabric.Named:
		return []string{everyProcess}
	}
	return []string{everyProcess, "The fabric ports are " + fabric.Why + ". --fabric names others."}
}
