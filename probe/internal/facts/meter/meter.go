// Package meter adds up what RDMA ports carry, from readings of their counters.
package meter

import (
	"maps"
	"slices"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The units of traffic, each in both directions.
const (
	Bytes   = rdma.BytesSent | rdma.BytesReceived
	Packets = rdma.PacketsSent | rdma.PacketsReceived
)

var trafficKinds = []rdma.CounterKind{rdma.BytesSent, rdma.BytesReceived, rdma.PacketsSent, rdma.PacketsReceived}

// A port has been busy once it has carried this much in a second. Management traffic stays far below.
const (
	BusyBytes   = 1 << 20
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

// Meter holds the sums for one node's fabric ports, and for its other ports that are active.
type Meter struct {
	Ports []*Port
	// Elapsed is the time from the first reading to the last, and LastInterval that between the last two.
	// Both are 0 if the readings have no times.
	Elapsed, LastInterval time.Duration
	// IPBytes holds what each network interface carried over the whole time, in both directions.
	IPBytes map[string]uint64
	// Job is nil if no command was run.
	Job *Job

	start time.Time
}

// Job is the command over which the traffic was measured.
type Job struct {
	Status int
	// OneNode and SomeGPUs say what Slurm gave the job: one node, or only some of this one's GPUs.
	OneNode, SomeGPUs bool
}

// Port holds the sums for one port.
type Port struct {
	facts.Port
	InFabric, WasBusy bool
	// Growth is that of each counter over all intervals, and LastGrowth that in the last one.
	Growth, LastGrowth rdma.Counters
	// Peak is the highest rate of each kind of traffic, in units a second.
	Peak map[rdma.CounterKind]float64

	lastValues rdma.Counters
	// measured is set once a second reading has had the port.
	measured bool
}

// New starts from a first reading.
func New(node *facts.Node, fabric facts.Fabric, first Reading) *Meter {
	m, fabricNames := &Meter{start: first.At}, facts.PortNames(fabric.Ports)
	for _, p := range node.Ports(fabric.Tree()) {
		if inFabric := slices.Contains(fabricNames, p.Name()); inFabric || p.Active() {
			m.Ports = append(m.Ports, &Port{
				Port: p, InFabric: inFabric, lastValues: maps.Clone(first.Ports[p.Name()]),
				Growth: rdma.Counters{}, Peak: map[rdma.CounterKind]float64{},
			})
		}
	}
	return m
}

// Gauges returns the few counters from which a port's throughput is read.
func Gauges(counters rdma.Counters) (gauges []rdma.Counter) {
	for _, kind := range trafficKinds {
		if gauge, has := counters.Gauge(kind); has {
			gauges = append(gauges, gauge)
		}
	}
	return gauges
}

// Add takes the next reading.
func (m *Meter) Add(reading Reading) {
	if !m.start.IsZero() && !reading.At.IsZero() {
		m.LastInterval = reading.At.Sub(m.start) - m.Elapsed
		m.Elapsed += m.LastInterval
	}
	for _, p := range m.Ports {
		p.add(reading.Ports[p.Name()], m.LastInterval)
	}
}

func (p *Port) add(counters rdma.Counters, interval time.Duration) {
	// A port that missed the last reading has two intervals' traffic in this one.
	continuous := p.LastGrowth != nil || !p.measured
	if len(counters) == 0 || len(p.lastValues) == 0 {
		p.LastGrowth = nil
		return
	}
	p.LastGrowth, p.measured = counters.Since(p.lastValues), true
	maps.Copy(p.lastValues, counters)
	for name, n := range p.LastGrowth {
		p.Growth[name] += n
	}
	for _, gauge := range Gauges(p.lastValues) {
		if continuous && interval >= shortestPeak {
			p.Peak[gauge.Kind] = max(p.Peak[gauge.Kind], float64(gauge.In(p.LastGrowth))/interval.Seconds())
		}
	}
	unit, busyFrom := Packets, float64(busyPackets)
	if p.Counts(Bytes) {
		unit, busyFrom = Bytes, BusyBytes
	}
	p.WasBusy = p.WasBusy || float64(p.Amount(unit, p.LastGrowth)) >= busyFrom*max(1, interval.Seconds())
}

// Counts reports whether any of those kinds of traffic has been measured on the port.
func (p *Port) Counts(kinds rdma.CounterKind) bool {
	_, has := p.lastValues.Gauge(kinds)
	return has && p.measured
}

// Amount returns how much traffic of those kinds some growth of the port's counters stands for.
func (p *Port) Amount(kinds rdma.CounterKind, growth rdma.Counters) (n uint64) {
	for _, gauge := range Gauges(p.lastValues) {
		if gauge.Kind&kinds != 0 {
			n += gauge.In(growth)
		}
	}
	return n
}
