// Package meter adds up what RDMA ports carry from readings of their counters, and judges it.
package meter

import (
	"maps"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// A port has been busy once it has carried this much in a second. Management traffic stays far below.
const (
	busyBytes   = 1 << 20
	busyPackets = 256
)

// shortestPeak keeps the last, short interval from giving a wild rate: some counters are cached for 10 ms.
const shortestPeak = 100 * time.Millisecond

// Reading is the counters of ports at one moment, by port name. It may lack ports and counters.
type Reading struct {
	At    time.Time
	Ports map[string]rdma.Counters
}

// ReadingOf returns the counters in a node's facts.
func ReadingOf(node *facts.Node) Reading {
	reading := Reading{At: node.Taken, Ports: map[string]rdma.Counters{}}
	for _, device := range node.RDMA {
		for _, port := range device.Ports {
			reading.Ports[rdma.PortName(device.Name, port.Number)] = port.Counters
		}
	}
	return reading
}

// Meter follows the ports of one node.
type Meter struct {
	// IPBytes holds what each network interface carried over the whole time, in both directions.
	IPBytes map[string]uint64

	ports       []*port
	first, last time.Time
	// latest is the length of the last interval.
	latest time.Duration
}

type port struct {
	facts.Port
	fabric bool
	// held has each counter's last value, and growth its sum over all intervals.
	held, growth rdma.Counters
	// recent is the growth in the last interval, and readings counts those that had the port.
	recent   rdma.Counters
	readings int
	// peak is in units a second.
	peak       [quantities]float64
	busy, idle bool
}

// New starts from a first reading.
func New(node *facts.Node, fabric facts.Fabric, first Reading) *Meter {
	m := &Meter{first: first.At, last: first.At}
	inFabric := map[string]bool{}
	for _, p := range fabric.Ports {
		inFabric[p.Name()] = true
	}
	for _, p := range node.Ports(fabric.Tree()) {
		if inFabric[p.Name()] || p.Active() {
			held := rdma.Counters{}
			maps.Copy(held, first.Ports[p.Name()])
			m.ports = append(m.ports, &port{Port: p, fabric: inFabric[p.Name()], held: held, growth: rdma.Counters{}})
		}
	}
	return m
}

// Ports returns those that are followed.
func (m *Meter) Ports() []facts.Port {
	ports := make([]facts.Port, len(m.ports))
	for i, p := range m.ports {
		ports[i] = p.Port
	}
	return ports
}

// VolumeCounters names the few counters from which a port's throughput is read.
func VolumeCounters(counters rdma.Counters) []string {
	var names []string
	for q := range quantities {
		g, _ := findGauge(q, counters)
		names = append(names, g.counters...)
	}
	return names
}

// Add takes the next reading.
func (m *Meter) Add(reading Reading) {
	if !m.first.IsZero() && !reading.At.IsZero() {
		m.latest, m.last = reading.At.Sub(m.last), reading.At
	}
	for _, p := range m.ports {
		p.add(reading.Ports[p.Name()], m.latest)
	}
}

func (p *port) add(counters rdma.Counters, interval time.Duration) {
	// A port that missed the last reading has two intervals' traffic in this one.
	continuous := p.recent != nil || p.readings == 0
	if len(counters) == 0 || len(p.held) == 0 {
		p.recent = nil
		return
	}
	p.recent = counters.Since(p.held)
	p.readings++
	maps.Copy(p.held, counters)
	for name, n := range p.recent {
		p.growth[name] += n
	}
	for q := range quantities {
		if n, counted := p.amount(q, p.recent); counted && continuous && interval >= shortestPeak {
			p.peak[q] = max(p.peak[q], float64(n)/interval.Seconds())
		}
	}
	seconds := max(1, interval.Seconds())
	if bytes, counted := p.both(bytesSent, p.recent); counted {
		p.busy = p.busy || bytes >= busyBytes*seconds
	} else if packets, counted := p.both(packetsSent, p.recent); counted {
		p.busy = p.busy || packets >= busyPackets*seconds
	}
}

func (p *port) amount(q quantity, growth rdma.Counters) (n uint64, counted bool) {
	g, counted := findGauge(q, p.held)
	return g.read(growth), counted && p.readings > 0
}

// both adds the two directions, given bytesSent or packetsSent.
func (p *port) both(sent quantity, growth rdma.Counters) (n float64, counted bool) {
	out, countsOut := p.amount(sent, growth)
	in, countsIn := p.amount(sent+1, growth)
	return float64(out) + float64(in), countsOut || countsIn
}

// Elapsed is the time from the first reading to the last, or 0 if they do not say.
func (m *Meter) Elapsed() time.Duration { return m.last.Sub(m.first) }

// Total returns the traffic since the first reading.
func (m *Meter) Total() *probe.Traffic {
	return m.describe(m.Elapsed(), func(p *port) rdma.Counters { return p.growth })
}

// Latest returns the traffic of the last interval, with the peaks and error counters of the whole time.
func (m *Meter) Latest() *probe.Traffic {
	return m.describe(m.latest, func(p *port) rdma.Counters { return p.recent })
}

func (m *Meter) describe(over time.Duration, growthOf func(*port) rdma.Counters) *probe.Traffic {
	traffic := &probe.Traffic{Seconds: over.Round(time.Millisecond).Seconds(), Ports: []probe.PortTraffic{}}
	for _, p := range m.ports {
		entry := probe.PortTraffic{
			Device: p.Device.Name, Port: p.Number, Fabric: p.fabric, Active: p.Active(), Idle: p.idle,
			Sent:     p.flow(bytesSent, packetsSent, growthOf(p), over),
			Received: p.flow(bytesReceived, packetsReceived, growthOf(p), over),
			Counters: maps.Clone(p.growth),
		}
		maps.DeleteFunc(entry.Counters, func(name string, _ uint64) bool { return !isTrouble(name) })
		if p.LinkUp() {
			entry.RateGbps = new(p.RateGbps)
		}
		traffic.Ports = append(traffic.Ports, entry)
	}
	return traffic
}

func (p *port) flow(bytes, packets quantity, growth rdma.Counters, over time.Duration) probe.Flow {
	const gigabitsPerByte = 8e-9
	var flow probe.Flow
	if n, counted := p.amount(packets, growth); counted {
		flow.Packets = &n
	}
	if n, counted := p.amount(bytes, growth); counted {
		if flow.Bytes = &n; over > 0 {
			flow.Gbps = new(float64(n) * gigabitsPerByte / over.Seconds())
			flow.PeakGbps = new(max(*flow.Gbps, p.peak[bytes]*gigabitsPerByte))
		}
	}
	return flow
}
