package metrics

import (
	"fmt"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/probe"
)

// addLinks leaves out a fleet's links, whose partners change from run to run. addFleet sums them up for each port.
func addLinks(s *set, r *probe.Report) {
	if r.Fleet != nil {
		return
	}
	for _, link := range r.Links {
		l := on(link.Local.Host).and(port(link.Local.Device, link.Local.Port)...).
			and("remote_host", link.Remote.Host, "remote_device", link.Remote.Device, "remote_port", fmt.Sprint(link.Remote.Port))
		s.flag(gauge{"link_reachable", "Whether a small write crosses from one port to the other."},
			l, link.Status != probe.LinkUnreachable)
		if link.Rail == nil {
			continue
		}
		_, hasFault := document.FirstFault(link)
		faulty := link.Status != probe.LinkOK || hasFault
		if faulty || link.Unjudged == "" {
			s.flag(gauge{"link_ok", "Whether a rail passed all its tests."}, l, !faulty)
		}
		ceiling := gauge{"link_ceiling_bytes_per_second", "The most that a rail's hardware can carry each way."}
		s.rate(ceiling, l.and("memory", string(probe.HostMemory)), link.CeilingGbps)
		s.rate(ceiling, l.and("memory", string(probe.GPUMemory)), link.GPUCeilingGbps)
		for _, b := range link.Bandwidth {
			reading := l.and("memory", string(b.Memory), "direction", string(b.Direction),
				"size", fmt.Sprint(b.Size), "qps", fmt.Sprint(b.QPs), "all_rails", fmt.Sprint(b.AllRails))
			s.rate(gauge{"link_bandwidth_bytes_per_second", "The measured payload rate of RDMA writes."}, reading, &b.Gbps)
		}
		for _, reading := range link.Latency {
			addLatency(s, l.and("memory", string(reading.Memory), "size", fmt.Sprint(reading.Size)), reading)
		}
	}
}

func addLatency(s *set, l labels, reading probe.Latency) {
	for _, statistic := range []struct {
		name string
		us   float64
	}{{"min", reading.MinUs}, {"p50", reading.P50Us}, {"p99", reading.P99Us}, {"p999", reading.P999Us}, {"max", reading.MaxUs}} {
		s.put(gauge{"link_latency_seconds", "Half the round trip of an RDMA write."}, l.and("statistic", statistic.name), statistic.us/1e6)
	}
}

func addFleet(s *set, r *probe.Report) {
	if r.Fleet == nil {
		return
	}
	nodes := gauge{"fleet_nodes", "Nodes of each status."}
	for _, status := range []probe.Standing{
		probe.StandingOK, probe.StandingBad, probe.StandingSuspect, probe.StandingUntested, probe.StandingMissing,
	} {
		s.put(nodes, with("status", string(status)), 0)
	}
	for _, node := range r.Fleet.Nodes {
		s.count(nodes, with("status", string(node.Status)))
		s.put(gauge{"fleet_node_status", "1 for the judgement on a node."}, on(node.Host).and("status", string(node.Status)), 1)
		for _, p := range node.Ports {
			l := on(node.Host).and(port(p.Device, p.Port)...).and("rail", fmt.Sprint(p.Rail))
			s.put(gauge{"fleet_port_status", "1 for the judgement on a fabric port."}, l.and("status", string(p.Status)), 1)
			s.rate(gauge{"fleet_port_bandwidth_bytes_per_second", "The slower direction of a port's best test."}, l, p.Gbps)
			s.rate(gauge{"fleet_port_ceiling_bytes_per_second", "The ceiling of a port's best test."}, l, p.CeilingGbps)
		}
	}
}
