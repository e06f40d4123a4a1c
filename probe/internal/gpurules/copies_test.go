package gpurules_test

import (
	"testing"

	"fabricprobe/affinity"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/gpurules"
	"fabricprobe/probe/internal/measure/gpuwork"
)

func TestAHiddenStretchOfThePathExplainsALowRate(t *testing.T) {
	const gen3, gen5 = 100, 426
	near, _ := affinity.ParseList("0")
	for _, c := range []struct {
		name          string
		vm            bool
		cpus          affinity.Set
		first, second float64
		want          []string
	}{
		{"bare metal", false, near, gen3, gen3, []string{"warn gpu.copy-slow " + gpus(0), "warn gpu.copy-slow " + gpus(1)}},
		{"a VM on an older host", true, near, gen3, gen3, []string{"info gpu.copy-slow " + gpus(0), "info gpu.copy-slow " + gpus(1)}},
		{"one of a VM's GPUs lags", true, near, gen3, gen5, []string{"warn gpu.copy-slow " + gpus(0)}},
		{"a VM slower than any host", true, near, 30, 30, []string{"warn gpu.copy-slow " + gpus(0), "warn gpu.copy-slow " + gpus(1)}},
		{"memory on the other socket", false, affinity.Set{}, gen5 / 2, gen5, []string{"info gpu.copy-slow " + gpus(0)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			node, report := hgx(t), &probe.Report{}
			if c.vm {
				inVM(node)
			}
			var tests []gpurules.HostTest
			for rank, gbps := range []float64{c.first, c.second} {
				flow, link := gpuwork.Flow{Gbps: gbps}, gpuinfo.Link{Gen: 5, Width: 16, MaxGen: 5, MaxWidth: 16}
				copies := gpuwork.HostCopies{ToGPU: flow, FromGPU: flow, Link: link, CPUs: c.cpus}
				tests = append(tests, gpurules.HostTest{GPU: pcie.Address(gpus(rank)), HostCopies: copies})
			}
			gpurules.JudgeHostCopies(report, node, tests)
			expect(t, report, c.want, nil)
		})
	}
}

func TestThePauseBetweenCopiesIsNotBlamedOnNVLink(t *testing.T) {
	for _, c := range []struct {
		name                 string
		wireGBps, pauseMicro float64
		want                 []string
	}{
		{"a long pause", 780, 25, nil},
		{"half the rate", 390, 5, []string{"warn gpu.copy-slow " + gpus(0, 1)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			node, report := hgx(t), &probe.Report{}
			on(func(g *gpuinfo.GPU) { g.NVLinkMBps = 53125 })(node)
			flow := gpuwork.Flow{Gbps: 8 * gpuwork.CopySize / (gpuwork.CopySize/c.wireGBps + 1000*c.pauseMicro)}
			gpurules.JudgePeerCopies(report, node, []gpurules.PeerTest{{From: pcie.Address(gpus(0)), To: pcie.Address(gpus(1)), Flow: &flow}})
			expect(t, report, c.want, nil)
		})
	}
}
