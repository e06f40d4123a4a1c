package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

func addNode(s *set, r *probe.Report) {
	node := r.Node
	if node == nil {
		return
	}
	s.put(gauge{"gpus", "GPUs on the PCI bus."}, with(), float64(len(node.GPUs)))
	for _, component := range slices.Sorted(maps.Keys(node.Versions)) {
		s.put(gauge{"software_info", "The version of the kernel, a driver or a library. Always 1."},
			with("component", component, "version", node.Versions[component]), 1)
	}
	for _, p := range node.Ports {
		l := with(port(p.Device, p.Port)...).and("fabric", fmt.Sprint(p.Fabric))
		if p.State != "" {
			s.flag(gauge{"port_active", "Whether an RDMA port is active."}, l, p.State == "ACTIVE")
		}
		s.rate(gauge{"port_rate_bytes_per_second", "The rate of an RDMA port's link."}, l, p.RateGbps)
		for _, name := range slices.Sorted(maps.Keys(p.Counters)) {
			s.put(gauge{"port_events", "The total of a port's error or congestion counter, which a reboot resets."},
				l.and("counter", name), float64(p.Counters[name]))
		}
	}
	for _, gpu := range node.GPUs {
		if gpu.GPUState != nil && gpu.NVLinks != nil {
			s.put(gauge{"gpu_nvlinks_up", "A GPU's NVLinks that are up."}, with("gpu", gpu.PCI), float64(gpu.NVLinks.Up))
		}
	}
}

func addTree(s *set, r *probe.Report) {
	for _, f := range r.Tree {
		if f.Link != nil {
			s.rate(gauge{"pcie_link_bytes_per_second", "The data that the link above a PCI function carries each way, under load."},
				with("pci", f.Address, "role", string(f.Role), "name", f.Name), &f.Link.Gbps)
		}
	}
}

func addComparison(s *set, r *probe.Report) {
	for _, group := range cmp.Or(r.Comparison, &probe.Comparison{}).Groups {
		for _, host := range group.Hosts {
			s.put(gauge{"node_differences", "Rules that tell a node from the reference node."}, on(host), float64(len(group.Differs)))
		}
	}
}

func addGPUTests(s *set, r *probe.Report) {
	record := func(from, to string, status probe.CopyStatus, gbps float64, ceiling *float64) {
		l := with("from", from, "to", to)
		// A test that did not run is neither passed nor failed.
		if status != probe.CopySkipped && status != probe.CopyUnsupported {
			s.flag(gauge{"gpu_copy_ok", "Whether a copy test passed. Each end is a GPU or host memory."}, l, status == probe.CopyOK)
		}
		if gbps > 0 {
			s.rate(gauge{"gpu_copy_bytes_per_second", "The measured rate of a copy."}, l, &gbps)
		}
		s.rate(gauge{"gpu_copy_ceiling_bytes_per_second", "The most that the hardware can carry of a copy."}, l, ceiling)
	}
	for _, c := range r.HostCopies {
		record("host", c.GPU, c.Status, c.ToGPUGbps, c.CeilingGbps)
		record(c.GPU, "host", c.Status, c.FromGPUGbps, c.CeilingGbps)
	}
	for _, c := range r.PeerCopies {
		record(c.From, c.To, c.Status, c.Gbps, c.CeilingGbps)
	}
	for _, attempt := range r.Registrations {
		s.flag(gauge{"gpu_direct_ok", "Whether a NIC could register a GPU's memory."},
			with("gpu", attempt.GPU, "device", attempt.Device), attempt.Route != "")
	}
}

// addBinding gives no series for each rank, since ranks and PIDs change with every job.
func addBinding(s *set, r *probe.Report) {
	if r.Trace == nil {
		return
	}
	for _, bound := range []bool{true, false} {
		ranks := lists.Filter(r.Ranks, func(rank probe.Rank) bool { return rank.Bound == bound })
		s.put(gauge{"bind_ranks", "Ranks or processes that were audited."}, with("bound", fmt.Sprint(bound)), float64(len(ranks)))
	}
	s.put(gauge{"bind_lost_events", "Events that the tracer dropped."}, with(), float64(r.Trace.Lost))
}

func addTraffic(s *set, r *probe.Report) {
	if r.Traffic == nil {
		return
	}
	if r.Traffic.Seconds > 0 {
		s.put(gauge{"traffic_duration_seconds", "How long traffic was watched."}, with(), r.Traffic.Seconds)
	}
	for _, p := range r.Traffic.Ports {
		l := with(port(p.Device, p.Port)...).and("fabric", fmt.Sprint(p.Fabric))
		addFlow(s, l.and("direction", string(probe.Send)), p.Sent)
		addFlow(s, l.and("direction", string(probe.Receive)), p.Received)
		for _, name := range slices.Sorted(maps.Keys(p.Counters)) {
			s.put(gauge{"traffic_events", "The growth of a port's error or congestion counter while it was watched."},
				l.and("counter", name), float64(p.Counters[name]))
		}
	}
}

func addFlow(s *set, l labels, flow probe.Flow) {
	if flow.Bytes != nil {
		s.put(gauge{"traffic_bytes", "Bytes that a port carried while it was watched."}, l, float64(*flow.Bytes))
	}
	if flow.Packets != nil {
		s.put(gauge{"traffic_packets", "Packets that a port carried while it was watched."}, l, float64(*flow.Packets))
	}
	s.rate(gauge{"traffic_peak_bytes_per_second", "A port's highest rate between two readings."}, l, flow.PeakGbps)
}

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
			if op := document.OpOf(b); op == probe.OpWrite {
				s.rate(gauge{"link_bandwidth_bytes_per_second", "The measured payload rate of RDMA writes."}, reading, &b.Gbps)
			} else {
				s.rate(gauge{"link_op_bandwidth_bytes_per_second", "The same of reads or sends."}, reading.and("op", string(op)), &b.Gbps)
			}
		}
		for _, reading := range link.Latency {
			addLatency(s, l.and("memory", string(reading.Memory), "size", fmt.Sprint(reading.Size)), reading)
		}
		if routes := link.Routes; routes != nil {
			flows := gauge{"link_flows", "The flows of a route sweep, by how they fared."}
			s.put(flows, l.and("status", "ok"), float64(routes.Flows-routes.Failed-routes.Slow))
			s.put(flows, l.and("status", "slow"), float64(routes.Slow))
			s.put(flows, l.and("status", "failed"), float64(routes.Failed))
		}
		addSoak(s, l, "link", link.Soak)
	}
}

func addSoak(s *set, l labels, of string, soak *probe.Soak) {
	if soak != nil {
		s.put(gauge{of + "_soak_seconds", "How long the soak lasted."}, l, soak.Seconds)
		s.put(gauge{of + "_outages", "The times in the soak that nothing got through."}, l, float64(soak.OutageCount))
		s.put(gauge{of + "_outage_seconds", "How long those lasted together."}, l, soak.DownSeconds)
	}
}

func addLatency(s *set, l labels, reading probe.Latency) {
	names, latency := []string{"min", "p50", "p99", "p999", "max"}, gauge{"link_latency_seconds", "Half the round trip of an RDMA write."}
	if reading.Load != nil {
		latency = gauge{"link_loaded_latency_seconds", "Half the round trip of an RDMA write, beside a full load."}
	}
	for i, us := range []float64{reading.MinUs, reading.P50Us, reading.P99Us, reading.P999Us, reading.MaxUs} {
		s.put(latency, l.and("statistic", names[i]), us/1e6)
	}
}

func addFleet(s *set, r *probe.Report) {
	if r.Fleet == nil {
		return
	}
	for _, load := range r.Fleet.Loads {
		l := with("pattern", string(load.Pattern), "rail", fmt.Sprint(load.Rail), "target", load.Target)
		s.rate(gauge{"fleet_load_bytes_per_second", "What a rail carried with all nodes at once."}, l, &load.Gbps)
		s.put(gauge{"fleet_load_fairness", "Jain's index of the senders' rates, with all nodes at once."}, l, load.Fairness)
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
