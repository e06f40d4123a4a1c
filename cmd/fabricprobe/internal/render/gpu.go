package render

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/probe"
)

func init() { sections = append(sections, printGPUTests) }

func printGPUTests(p *page, r *probe.Report) {
	names := map[string]string{}
	for _, test := range r.HostCopies {
		names[test.GPU] = test.Name
	}
	printHostCopies(p, r.HostCopies)
	printPeerCopies(p, r.HostCopies, r.PeerCopies)
	printRegistrations(p, names, r.Registrations)
}

// gigabytes gives Gb/s in GB/s, the unit that people know GPU copies by.
func gigabytes(gbps float64) string {
	if gbps == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f GB/s", gbps/8)
}

func (p *page) copyGraded(status probe.CopyStatus, text string) string {
	switch status {
	case probe.CopyOK:
		return text
	case probe.CopySlow:
		return p.warn(text)
	case probe.CopySkipped, probe.CopyUnsupported:
		return p.dim(text)
	}
	return p.bad(text)
}

func printHostCopies(p *page, tests []probe.HostCopy) {
	if len(tests) == 0 {
		return
	}
	rows := make([][]string, len(tests))
	for i, test := range tests {
		ceiling, share, result := "", "", string(test.Status)
		if test.CeilingGbps != nil && *test.CeilingGbps > 0 {
			ceiling = gigabytes(*test.CeilingGbps)
			share = fmt.Sprintf("%.0f%%", 100*min(test.ToGPUGbps, test.FromGPUGbps) / *test.CeilingGbps)
			if test.LimitedBy != test.GPU {
				result += "; ceiling set by " + test.LimitedBy
			}
		}
		rows[i] = []string{
			test.Name, test.GPU, test.Link, gigabytes(test.ToGPUGbps), gigabytes(test.FromGPUGbps), ceiling, share, p.copyGraded(test.Status, result),
		}
	}
	p.heading("Copies with pinned host memory")
	p.table([]string{"GPU", "PCI", "Link", ">To GPU", ">From GPU", ">Ceiling", ">Share", "Result"}, rows)
}

func printPeerCopies(p *page, gpus []probe.HostCopy, tests []probe.PeerCopy) {
	if !slices.ContainsFunc(tests, func(test probe.PeerCopy) bool { return test.Status != probe.CopySkipped }) {
		return
	}
	cells, routes := map[[2]string]string{}, []string{}
	for _, test := range tests {
		cells[[2]string{test.From, test.To}] = p.copyGraded(test.Status, peerCell(test))
		if test.Gbps > 0 && test.Route != "" {
			route := test.Route
			if test.CeilingGbps != nil {
				route += " (ceiling " + gigabytes(*test.CeilingGbps) + ")"
			}
			routes = append(routes, route)
		}
	}
	p.heading("Copies between GPUs, in GB/s from row to column")
	const perBlock = 8
	for block := range slices.Chunk(gpus, perBlock) {
		header, rows := []string{""}, make([][]string, len(gpus))
		for _, to := range block {
			header = append(header, ">"+to.Name)
		}
		for i, from := range gpus {
			rows[i] = []string{from.Name}
			for _, to := range block {
				rows[i] = append(rows[i], cmp.Or(cells[[2]string{from.GPU, to.GPU}], p.dim("-")))
			}
		}
		p.table(header, rows)
	}
	if len(routes) > 0 {
		p.wrap("  ", "By "+shortList(sortedOnce(routes))+".")
	}
	if slices.ContainsFunc(tests, func(test probe.PeerCopy) bool { return test.Status == probe.CopyUnsupported }) {
		p.wrap("  ", "no P2P: the driver offers these two no direct route, so jobs copy through the host.")
	}
}

func peerCell(test probe.PeerCopy) string {
	switch test.Status {
	case probe.CopyOK:
		return fmt.Sprintf("%.1f", test.Gbps/8)
	case probe.CopySlow:
		return fmt.Sprintf("%.1f slow", test.Gbps/8)
	case probe.CopyUnsupported:
		return "no P2P"
	}
	return string(test.Status)
}

func printRegistrations(p *page, names map[string]string, tests []probe.Registration) {
	if len(tests) == 0 {
		return
	}
	rows := make([][]string, len(tests))
	for i, test := range tests {
		rows[i] = []string{cmp.Or(names[test.GPU], test.GPU), truncate(test.Device, 32), test.Class, cmp.Or(test.Route, p.bad("none"))}
	}
	p.heading("GPUDirect RDMA registration")
	p.table([]string{"GPU", "NIC", "Path", "Route"}, rows)
}
