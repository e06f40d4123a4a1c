package gpu_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/fakegpu"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

// pairRig runs `pair --self` between two simulated NICs, on one GPU. With no driver, that GPU is a real one.
type pairRig struct {
	driver []string
	gpu    string
	// dmaBuf is how the simulated NIC sees this driver's descriptors.
	dmaBuf simdev.Memory
}

func (r pairRig) run(t *testing.T, faults []simdev.Fault, flags ...string) (*probe.Report, *simdev.Fabric) {
	t.Helper()
	number := slices.IndexFunc(report(t, r.driver, "node").Node.GPUs, func(gpu probe.PCIDevice) bool { return gpu.PCI == r.gpu })
	fabric := simdev.NewFabric(t)
	args := []string{"pair", "--self", "-d", "mlx5_0", "--remote-device", "mlx5_1", "--gpu", strconv.Itoa(number), "--min-gbps", "0.001"}
	got := report(t, slices.Concat(r.driver, fabric.Env(simulatedNICs(faults...))), append(args, flags...)...)
	if refusals := fabric.Refusals(); len(refusals) > 0 {
		t.Errorf("a NIC would have refused: %v", refusals)
	}
	// What is wrong with the machine beneath is beside the point.
	got.Findings = slices.DeleteFunc(got.Findings,
		func(f probe.Finding) bool { return f.Rule == "pair.placement" || strings.HasPrefix(f.Rule, "pcie.") })
	return got, fabric
}

func (r pairRig) runsWhole(t *testing.T, route string, memory simdev.Memory, faults ...simdev.Fault) {
	t.Helper()
	got, fabric := r.run(t, faults, r.flags("--memory", "gpu")...)
	expectFaults(t, got)
	link := got.Links[0]
	t.Logf("simulated NIC: %s, %s by %s; %+v %+v", link.Status, link.Local.GPU, link.Local.Registration, link.Bandwidth, link.Latency)
	if link.Status != probe.LinkOK || link.Local.GPU != r.gpu || link.Local.Registration != route || link.Remote.Registration != route {
		t.Errorf("%+v", link)
	}
	if len(link.Bandwidth) == 0 || slices.ContainsFunc(link.Bandwidth,
		func(b probe.Bandwidth) bool { return b.Memory != probe.GPUMemory || !b.Verified || b.Gbps <= 0 }) ||
		len(link.Latency) != 1 || link.Latency[0].Memory != probe.GPUMemory || !link.Latency[0].Verified {
		t.Error("want checked readings, all of GPU memory")
	}
	// Only the reach test and the route sweep use host memory, a packet for each QP.
	onGPU := 0
	for _, mr := range fabric.MRs() {
		if mr.Memory == memory && mr.Zeroed {
			onGPU++
		} else if mr.Memory != simdev.HostMemory || mr.Length >= 64<<10 && mr.Length != 128*4096 {
			t.Errorf("the NIC registered %+v", mr)
		}
	}
	if t.Logf("the NIC registered %d zeroed regions as %s", onGPU, memory); onGPU < 4 {
		t.Error("that is too few for both tests")
	}
}

// flags keeps the stand-ins' runs short. The real card runs with the defaults.
func (r pairRig) flags(flags ...string) []string {
	if r.driver != nil {
		return append(flags, "-n", "20")
	}
	return flags
}

func (r pairRig) testAll(run func(name string, test func(*testing.T))) {
	run("dma-buf", func(t *testing.T) { r.runsWhole(t, "dma-buf", r.dmaBuf, simdev.NoPeerMemory{}) })
	run("peermem", func(t *testing.T) { r.runsWhole(t, "peermem", simdev.PeerMemory, simdev.NoDMABuf{}) })
	for _, op := range []probe.Op{probe.OpWrite, probe.OpRead, probe.OpSend} {
		run(string(op)+"s, and one read", func(t *testing.T) {
			got, _ := r.run(t, nil, r.flags("--memory", "gpu", "--test", "bw", "--op", string(op))...)
			expectFaults(t, got)
			readings := got.Links[0].Bandwidth
			if last := readings[len(readings)-1]; readings[0].Op != op || !readings[0].Verified || last.Op != probe.OpRead || !last.Verified {
				t.Errorf("%+v", readings)
			}
		})
	}
	run("a read that fails is named", func(t *testing.T) {
		got, _ := r.run(t, []simdev.Fault{simdev.NoReads{}}, r.flags("--memory", "gpu", "--test", "bw", "-u", "12")...)
		expectFaults(t, got, "gpu.direct mlx5_0:1,mlx5_1:1")
		mustContain(t, words(got), "cannot be read")
	})
	run("a wrong byte is caught", func(t *testing.T) {
		// The offset lies beyond the writes of the reach test, which are to host memory.
		got, _ := r.run(t, []simdev.Fault{simdev.FlipByte{Offset: 40000}}, r.flags("--memory", "gpu")...)
		t.Log(words(got))
		expectFaults(t, got, "pair.corrupt mlx5_0:1,mlx5_1:1,"+r.gpu)
		mustContain(t, words(got), "40000")
	})
	run("no route is no pass", func(t *testing.T) {
		got, _ := r.run(t, []simdev.Fault{simdev.NoDMABuf{}, simdev.NoPeerMemory{}}, r.flags("--memory", "gpu")...)
		if len(got.Findings) == 0 || got.Findings[0].Rule != "gpu.direct" || got.Links[0].Status == probe.LinkOK ||
			len(got.Links[0].Bandwidth) > 0 {
			t.Errorf("%+v\n%s", got.Links, words(got))
		}
		mustContain(t, words(got), "EPROTONOSUPPORT", "EFAULT")
		if faults := got.Links[0].Faults; len(faults) != 1 || faults[0].Rule != "gpu.direct" || !faults[0].GPUOnly {
			t.Errorf("the link's faults are %+v", faults)
		}
	})
}

func standInRig(t *testing.T, changes ...change) (pairRig, *fakegpu.Driver) {
	driver := standIns(t, changes...)
	return pairRig{driver: driver.Env(), gpu: gpu1, dmaBuf: simdev.StandInDMABuf}, driver
}

func TestPairOnStandInGPUMemory(t *testing.T) {
	t.Parallel()
	rig, _ := standInRig(t)
	rig.driver = append(rig.driver, "CUDA_VISIBLE_DEVICES=0")
	rig.testAll(func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	})
}

func memories(link probe.Link) (kinds []probe.Memory) {
	for _, reading := range link.Bandwidth {
		if reading.Op == probe.OpWrite {
			kinds = append(kinds, reading.Memory)
		}
	}
	return kinds
}

func TestPairTestsHostMemoryAndThenAFreeGPU(t *testing.T) {
	t.Parallel()
	rig, _ := standInRig(t)
	if got, _ := rig.run(t, nil, "-n", "20"); !slices.Equal(memories(got.Links[0]), []probe.Memory{"host", "gpu"}) {
		t.Errorf("%+v", got.Links)
	}

	rig, driver := standInRig(t, second(func(g *fakegpu.GPU) { g.PID = 4242 }))
	got, _ := rig.run(t, nil, "-n", "20")
	mustContain(t, words(got), "is in use by process 4242")
	if !slices.Equal(memories(got.Links[0]), []probe.Memory{"host"}) || len(driver.Opened()) > 0 {
		t.Errorf("%+v, having opened %v", got.Links, driver.Opened())
	}
	if got, _ = rig.run(t, nil, "-n", "20", "--memory", "gpu"); got.Verdict == probe.VerdictPass || len(got.Links[0].Bandwidth) > 0 {
		t.Errorf("a busy GPU gives %s: %+v", got.Verdict, got.Links)
	}
}

func TestPairLeavesAGPUBesideOneInMIGModeUnchecked(t *testing.T) {
	t.Parallel()
	rig, driver := standInRig(t, second(func(g *fakegpu.GPU) { g.MIG = true }))
	rig.gpu = gpu0
	got, _ := rig.run(t, nil, "-n", "20")
	expectFaults(t, got)
	if mustContain(t, words(got), "may be hidden from CUDA"); len(driver.Opened()) > 0 {
		t.Errorf("it opened %v", driver.Opened())
	}
}

func TestPairNamesAGPUThatFails(t *testing.T) {
	const outOfMemory, eccError = 2, 214
	for _, c := range []struct {
		fault      fakegpu.Fault
		rule, says string
	}{
		{fakegpu.Fail("cuMemAlloc", outOfMemory), "gpu.direct", "CUDA_ERROR_OUT_OF_MEMORY"},
		{fakegpu.Hang("cuMemAlloc"), "gpu.stuck", "cuMemAlloc did not return"},
		{fakegpu.Fail("cuMemcpyHtoD", eccError), "gpu.copy-failed", "cuMemcpyHtoD"},
		{fakegpu.Crash("cuMemAlloc"), "gpu.stuck", "the worker died"},
	} {
		t.Run(c.says, func(t *testing.T) {
			t.Parallel()
			rig, _ := standInRig(t, planted(c.fault))
			rig.driver = append(rig.driver, harness.ShortStalls)
			// A ping-pong fills its buffers before the simulated NIC, which copies through the same driver, touches them.
			got, _ := rig.run(t, nil, "--test", "lat", "--min-gbps", "0", "--memory", "gpu")
			mustContain(t, words(got), c.says)
			if !slices.ContainsFunc(got.Findings,
				func(f probe.Finding) bool { return f.Severity == probe.Fail && strings.HasPrefix(f.Rule, c.rule) }) {
				t.Errorf("want a %s failure: %+v", c.rule, got.Findings)
			}
		})
	}
}
