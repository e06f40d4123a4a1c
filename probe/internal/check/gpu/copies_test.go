package gpucheck_test

import (
	"testing"

	"fabricprobe/affinity"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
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
			node := hgx(t)
			if c.vm {
				inVM(node)
			}
			var tests []gpurun.HostTest
			for rank, gbps := range []float64{c.first, c.second} {
				flow, link := gpurun.Flow{Gbps: gbps}, gpuinfo.Link{Gen: 5, Width: 16, MaxGen: 5, MaxWidth: 16}
				copies := gpurun.HostCopies{ToGPU: flow, FromGPU: flow, Link: link, CPUs: c.cpus}
				tests = append(tests, gpurun.HostTest{GPU: pcie.Address(gpus(rank)), HostCopies: copies})
			}
			expect(t, tested(node, gpurun.Run{Host: tests}), c.want, nil)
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
			node := hgx(t)
			on(func(g *gpuinfo.GPU) { g.NVLinkMBps = 53125 })(node)
			flow := gpurun.Flow{Gbps: 8 * gpurun.CopySize / (gpurun.CopySize/c.wireGBps + 1000*c.pauseMicro)}
			test := gpurun.PeerTest{From: pcie.Address(gpus(0)), To: pcie.Address(gpus(1)), Flow: &flow}
			expect(t, tested(node, gpurun.Run{Peer: []gpurun.PeerTest{test}}), c.want, nil)
		})
	}
}

func TestCopiesThatGoWrong(t *testing.T) {
	first, second := pcie.Address(gpus(0)), pcie.Address(gpus(1))
	good, damaged := gpurun.Flow{Gbps: 426}, gpurun.Flow{Gbps: 426, Wrong: 1, FirstWrong: 4096}
	host := func(back gpurun.Flow, err error) gpurun.Run {
		return gpurun.Run{Host: []gpurun.HostTest{{GPU: first, HostCopies: gpurun.HostCopies{ToGPU: good, FromGPU: back}, Err: err}}}
	}
	peer := func(flow *gpurun.Flow, err error) gpurun.Run {
		return gpurun.Run{Peer: []gpurun.PeerTest{{From: first, To: second, Flow: flow, Err: err}}}
	}
	hang := facts.Faultf(facts.FaultStuck, "cuMemcpy did not return")
	for name, c := range map[string]struct {
		run  gpurun.Run
		want []string
		says string
	}{
		"healthy":           {host(good, nil), nil, ""},
		"a changed byte":    {host(damaged, nil), []string{"fail gpu.copy-failed " + gpus(0)}, "the first at offset 4096"},
		"a hang":            {host(good, hang), []string{"fail gpu.stuck " + gpus(0)}, "cuMemcpy did not return"},
		"a peer copy hangs": {peer(nil, hang), []string{"fail gpu.peer-copy " + gpus(0, 1)}, "NCCL_P2P_DISABLE=1"},
		"a peer's bad byte": {peer(&damaged, nil), []string{"fail gpu.peer-copy " + gpus(0, 1)}, "change the data"},
	} {
		t.Run(name, func(t *testing.T) { expect(t, tested(hgx(t), c.run), c.want, []string{c.says}) })
	}
}
