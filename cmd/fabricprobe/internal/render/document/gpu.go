package document

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

const gpuTopic = "GPU tests"

func (b *builder) gpuTests(r *probe.Report) {
	b.tableSection(gpuTopic, "Copies with pinned host memory", Grid, lists.Map(r.HostCopies, hostCopyRow))
	names := map[string]string{}
	for _, test := range r.HostCopies {
		names[test.GPU] = test.Name
	}
	b.peerCopies(r.HostCopies, r.PeerCopies)
	if slices.ContainsFunc(r.Compute, func(test probe.ComputeTest) bool { return test.Status != probe.CopySkipped }) {
		b.tableSection(gpuTopic, "Arithmetic and memory, against known answers", Grid, lists.Map(r.Compute, computeRow))
	}
	b.tableSection(gpuTopic, "GPUDirect RDMA registration", Grid, lists.Map(r.Registrations, func(test probe.Registration) row {
		return row{
			left("GPU", cmp.Or(names[test.GPU], test.GPU)), left("NIC", test.Device).cutTo(32), left("Path", test.Class),
			left("Route", toned(when(test.Route == "", Bad), cmp.Or(test.Route, "none"))),
		}
	}))
}

// copyRate is blank for a copy that was not measured.
func copyRate(gbps float64) string { return when(gbps != 0, prose.CopyRate(gbps)) }

func copyTone(status probe.CopyStatus) Tone {
	switch status {
	case probe.CopyOK:
		return Plain
	case probe.CopySlow:
		return Warning
	case probe.CopySkipped, probe.CopyUnsupported:
		return Faint
	}
	return Bad
}

func hostCopyRow(test probe.HostCopy) row {
	tone, ceiling := copyTone(test.Status), max(orZero(test.CeilingGbps), 0)
	result := string(test.Status) + when(ceiling > 0 && test.LimitedBy != test.GPU, "; ceiling set by "+test.LimitedBy)
	return row{
		left("GPU", test.Name), left("PCI", test.GPU), left("Link", test.Link),
		right("To GPU", copyRate(test.ToGPUGbps)), right("From GPU", copyRate(test.FromGPUGbps)), right("Ceiling", copyRate(ceiling)),
		right("Share", ofCeiling(min(test.ToGPUGbps, test.FromGPUGbps), &ceiling, cmp.Or(tone, Good))),
		left("Result", toned(tone, result)), left("CPUs", test.CPUs).pageOnly(),
	}
}

func computeRow(test probe.ComputeTest) row {
	teraflops := func(gflops float64) string { return when(gflops > 0, prose.Figure(gflops/1000)+" Tflop/s") }
	result := strings.Replace(string(test.Status), string(probe.CopyCorrupt), "wrong", 1)
	return row{
		left("GPU", test.Name), right("Scalar", teraflops(test.ScalarGflops)), right("Tensor", teraflops(test.TensorGflops)),
		right("Memory", copyRate(test.MemoryGbps)), right("Tested", when(test.MemoryBytes > 0, prose.Bytes(test.MemoryBytes))).pageOnly(),
		right("Clock", megahertz(test.ClockMHz)), left("Slowed by", slowdowns(test.Slowdowns)).cutTo(28),
		left("Result", toned(copyTone(test.Status), result)),
	}
}

// peerCopies takes its rows and columns from the host copies, which list every GPU.
func (b *builder) peerCopies(gpus []probe.HostCopy, tests []probe.PeerCopy) {
	if !slices.ContainsFunc(tests, func(test probe.PeerCopy) bool { return test.Status != probe.CopySkipped || b.onPage() }) {
		return
	}
	between, best := map[[2]string]probe.PeerCopy{}, 0.0
	for _, test := range tests {
		between[[2]string{test.From, test.To}], best = test, max(best, test.Gbps)
	}
	b.section(gpuTopic, "Copies between GPUs, in GB/s from row to column")
	const perTable = 8
	for _, chunk := range chunks(b, gpus, perTable) {
		columns := lists.Map(chunk, func(gpu probe.HostCopy) Column { return Column{Title: gpu.Name, Right: true} })
		b.matrix(lists.Map(gpus, func(gpu probe.HostCopy) string { return gpu.Name }), columns, func(from, to int) Cell {
			return peerCell(between[[2]string{gpus[from].GPU, chunk[to].GPU}], best)
		})
	}
	b.heatLegend(toned(Warning, "slow"), toned(Bad, "failed"))
	if routed := lists.Filter(tests, func(test probe.PeerCopy) bool { return test.Gbps > 0 && test.Route != "" }); len(routed) > 0 {
		routes := lists.Map(routed, func(test probe.PeerCopy) string {
			return test.Route + when(test.CeilingGbps != nil, " (ceiling "+known(test.CeilingGbps, copyRate)+")")
		})
		b.paragraph(Plain, "By "+b.medium.List(distinct(routes))+".")
	}
	if slices.ContainsFunc(tests, func(test probe.PeerCopy) bool { return test.Status == probe.CopyUnsupported }) {
		b.paragraph(Plain, "no P2P: the driver offers these two no direct route, so jobs copy through the host.")
	}
}

func peerCell(test probe.PeerCopy, best float64) Cell {
	c := Cell{Text: string(test.Status), Tone: copyTone(test.Status), Hint: test.Route}
	switch test.Status {
	case "":
		return toned(Faint, "-")
	case probe.CopyOK:
		c.Text, c.PageTone = fmt.Sprintf("%.1f", test.Gbps/8), heat(test.Gbps, best)
	case probe.CopySlow:
		c.Text = fmt.Sprintf("%.1f slow", test.Gbps/8)
	case probe.CopyUnsupported:
		c.Text = "no P2P"
	}
	return c
}
