package webpage

import (
	"cmp"

	"fabricprobe/probe"
)

func copyClass(status probe.CopyStatus) string {
	switch status {
	case probe.CopyOK:
		return good
	case probe.CopySlow:
		return poor
	case probe.CopySkipped, probe.CopyUnsupported:
		return faint
	default:
		return bad
	}
}

// copyRate is in GB/s, as the findings and NVIDIA's tools give it.
func copyRate(gbps float64) cell { return textf("%.1f GB/s", gbps/8) }

func addGPUTests(p *page, r *probe.Report) {
	names := map[string]string{}
	name := func(address string) string { return cmp.Or(names[address], address) }
	host := newTable("GPU", "PCI", "Status", "Link", ">To the GPU", ">From the GPU", ">Ceiling", "Slower way", "CPUs")
	for _, c := range r.HostCopies {
		names[c.GPU] = c.Name
		host.add(text(c.Name), text(c.GPU), graded(c.Status, copyClass(c.Status)), text(c.Link), nonZero(c.ToGPUGbps, copyRate), nonZero(c.FromGPUGbps, copyRate),
			known(c.CeilingGbps, copyRate), when(c.ToGPUGbps > 0, ofCeiling(min(c.ToGPUGbps, c.FromGPUGbps), c.CeilingGbps, copyClass(c.Status))), sentence(c.CPUs))
	}
	registrations := newTable("GPU", "NIC", "Path", "Registered by")
	for _, attempt := range r.Registrations {
		route := graded(attempt.Route, good)
		if attempt.Route == "" {
			route = graded("nothing worked", bad)
		}
		registrations.add(text(name(attempt.GPU)), text(attempt.Device), text(attempt.Class), route)
	}
	p.add("GPU tests", block{Heading: "Host memory", Table: host}, peerHeatMap(r.PeerCopies, name), block{Heading: "GPUDirect RDMA", Table: registrations})
}

func peerHeatMap(copies []probe.PeerCopy, name func(address string) string) block {
	var addresses, names []string
	between, best := map[[2]string]probe.PeerCopy{}, 0.0
	for _, c := range copies {
		addresses, between[[2]string{c.From, c.To}], best = append(addresses, c.From, c.To), c, max(best, c.Gbps)
	}
	addresses = distinct(addresses)
	for _, address := range addresses {
		names = append(names, name(address))
	}
	legend := heatLegend(graded("slow", poor), graded("failed", bad))
	return block{Heading: "From one GPU (rows) to another (columns)", Legend: legend, Table: matrix(names, names, func(from, to int) cell {
		switch c := between[[2]string{addresses[from], addresses[to]}]; c.Status {
		case probe.CopyOK:
			return cell{Text: copyRate(c.Gbps).Text, Class: heat(c.Gbps, best), Hint: c.Route}
		case probe.CopySlow:
			return cell{Text: copyRate(c.Gbps).Text, Class: poor, Hint: c.Route}
		default:
			return when(c.Status != "", graded(c.Status, copyClass(c.Status)))
		}
	})}
}
