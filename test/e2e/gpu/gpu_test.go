package gpu_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"fabricprobe/probe"
	"fabricprobe/test/fakegpu"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

// No real machine has this PCI domain, so the stand-ins never meet a real GPU.
const gpu0, gpu1 = "fffe:01:00.0", "fffe:02:00.0"

type change = func(*fakegpu.Config)

func standIns(t *testing.T, changes ...change) *fakegpu.Driver {
	t.Helper()
	config := fakegpu.Config{GPUs: []fakegpu.GPU{fakegpu.H100(gpu0), fakegpu.H100(gpu1)}}
	for _, change := range changes {
		change(&config)
	}
	return fakegpu.Install(t, config)
}

func planted(faults ...fakegpu.Fault) change {
	return func(c *fakegpu.Config) { c.Faults = faults }
}

func second(edit func(*fakegpu.GPU)) change {
	return func(c *fakegpu.Config) { edit(&c.GPUs[1]) }
}

func bridged(c *fakegpu.Config) {
	c.GPUs[0].NVLinks, c.GPUs[0].PeerGbps = slices.Repeat([]string{gpu1}, 12), 2050
	c.GPUs[1].NVLinks, c.GPUs[1].PeerGbps = slices.Repeat([]string{gpu0}, 12), 2050
}

func TestTextOfAHealthyRun(t *testing.T) {
	t.Parallel()
	env := slices.Concat(standIns(t, bridged).Env(), simdev.NewFabric(t).Env(simulatedNICs()), []string{"CUDA_VISIBLE_DEVICES=0"})
	result := fabricprobe(t, env, "gpu", "--fabric", "mlx5_0,mlx5_1", "--ignore", "gpu.missing")
	t.Log("simulated:\n" + result.Stdout)
	mustContain(t, result.Stdout, gpu1+"  Gen5 x16  53.2 GB/s  54.2 GB/s  56.4 GB/s    94%  ok", "256.2",
		"NV12 (ceiling 318.8 GB/s)", "mlx5_1  dma-buf")
	if result.Status != 0 || result.Stderr != "" {
		t.Error(result)
	}
	for line := range strings.Lines(result.Stdout) {
		if utf8.RuneCountInString(line) > 101 {
			t.Errorf("over 100 columns: %s", line)
		}
	}
}

func TestFaultsOfTheDriverAndOfCopies(t *testing.T) {
	const eccError, unknownError, mismatch, nvmlMismatch, gpuLost = 214, 999, 803, 18, 15
	const invalidDevice = 101
	both, notFound := gpu0+","+gpu1, fakegpu.Fail("cuDeviceGetByPCIBusId", invalidDevice).On(gpu0)
	for _, c := range []struct {
		name   string
		change change
		faults []string
		// outcomes lists the status of each host copy, and then of each peer copy.
		outcomes string
		says     string
	}{
		{"slow", second(func(g *fakegpu.GPU) { g.DownloadGbps = 100 }), []string{"gpu.copy-slow " + gpu1},
			"ok slow ok ok", "gives 12.5 GB/s back"},
		{"failed", planted(fakegpu.Fail(fakegpu.Upload, eccError).On(gpu0)), []string{"gpu.copy-failed " + gpu0},
			"failed ok skipped skipped", "CUDA_ERROR_ECC_UNCORRECTABLE"},
		{"corrupt upload", planted(fakegpu.FlipByte(fakegpu.Upload, 32<<20-1).On(gpu1)), []string{"gpu.copy-failed " + gpu1},
			"ok corrupt skipped skipped", "to the GPU, 1 byte of 32 MiB came out wrong, the first at offset 33554431"},
		{"corrupt download", planted(fakegpu.FlipByte(fakegpu.Download, 0).On(gpu1)),
			[]string{"gpu.copy-failed " + gpu1}, "ok corrupt skipped skipped", "from the GPU, 1 byte"},
		{"stuck copy", planted(fakegpu.Hang(fakegpu.Download).On(gpu0)), []string{"gpu.stuck " + gpu0},
			"stuck ok skipped skipped", "cuMemcpyAsync did not return"},
		{"stuck while opening", planted(fakegpu.Hang("cuMemAlloc").On(gpu0)), []string{"gpu.stuck " + gpu0},
			"stuck ok skipped skipped", "cuMemAlloc did not return"},
		{"stuck at the start", planted(fakegpu.Hang("cuInit")), []string{"gpu.stuck " + both},
			"skipped skipped skipped skipped", "cuInit did not return"},
		{"crash", planted(fakegpu.Crash(fakegpu.Upload).On(gpu0)), []string{"gpu.stuck " + gpu0},
			"failed ok skipped skipped", "segmentation fault"},
		{"stuck peer copy", planted(fakegpu.Hang(fakegpu.PeerCopy)), []string{"gpu.peer-copy " + both},
			"ok ok stuck skipped", "NCCL_P2P_DISABLE"},
		{"failed peer copy", planted(fakegpu.Fail(fakegpu.PeerCopy, eccError).Between(gpu1, gpu0)),
			[]string{"gpu.peer-copy " + both}, "ok ok ok failed", "ECC"},
		{"corrupt peer copy", planted(fakegpu.FlipByte(fakegpu.PeerCopy, 9).Between(gpu0, gpu1)),
			[]string{"gpu.peer-copy " + both}, "ok ok corrupt ok", "offset 9"},
		{"slow NVLink", func(c *fakegpu.Config) { bridged(c); c.GPUs[1].PeerGbps = 400 },
			[]string{"gpu.copy-slow " + both}, "ok ok ok slow", "50.0 GB/s of a possible 318.7"},
		{"no peer access", second(func(g *fakegpu.GPU) { g.NoPeerAccess = true }), nil, "ok ok unsupported unsupported", ""},
		{"MIG", second(func(g *fakegpu.GPU) { g.MIG = true }), nil, "ok skipped skipped skipped", "split into MIG instances"},
		{"beside MIG", func(c *fakegpu.Config) { c.GPUs[1].MIG, c.Faults = true, []fakegpu.Fault{notFound} }, nil,
			"skipped skipped skipped skipped", "no whole GPU"},
		{"unknown to CUDA", planted(notFound), []string{"gpu.copy-failed " + gpu0}, "failed ok skipped skipped",
			"CUDA_ERROR_INVALID_DEVICE"},
		{"prohibited", second(func(g *fakegpu.GPU) { g.ComputeMode = fakegpu.Prohibited }), nil,
			"ok skipped skipped skipped", "prohibited"},
		{"integrated", second(func(g *fakegpu.GPU) { g.Integrated = true }), nil, "ok skipped skipped skipped", "shares the host's memory"},
		{"old driver", func(c *fakegpu.Config) { c.Old = true }, nil, "ok ok ok ok", "too old to have nvmlDeviceGetNvLinkState"},
		{"no libcuda", func(c *fakegpu.Config) { c.NoCUDA = true }, nil, "skipped skipped skipped skipped", "libcuda cannot be loaded"},
		{"no UVM", planted(fakegpu.Fail("cuInit", unknownError)), []string{"gpu.driver " + both},
			"skipped skipped skipped skipped", "nvidia-modprobe"},
		{"CUDA mismatch", planted(fakegpu.Fail("cuInit", mismatch)), []string{"gpu.driver " + both},
			"skipped skipped skipped skipped", "differ in version"},
		{"a container's own libcuda", planted(fakegpu.Fail("cuInit", mismatch+1)), []string{"gpu.driver " + both},
			"skipped skipped skipped skipped", "not the image's"},
		{"NVML mismatch", planted(fakegpu.Fail("nvmlInit", nvmlMismatch)), []string{"gpu.driver"}, "", "differ in version"},
		{"lost GPU", planted(fakegpu.Fail("nvmlDeviceGetBAR1MemoryInfo", gpuLost).On(gpu1)),
			[]string{"gpu.missing " + gpu1}, "ok skipped skipped skipped", "GPU is lost"},
		{"Fabric Manager", second(func(g *fakegpu.GPU) { g.FabricState = fakegpu.FabricInProgress }),
			[]string{"gpu.fabric-manager " + gpu1}, "skipped skipped skipped skipped", "SYSTEM_NOT_READY"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			env := standIns(t, c.change).Env()
			if strings.HasPrefix(c.name, "stuck") {
				env = append(env, harness.ShortStalls)
			}
			got := report(t, env, "gpu")
			expectFaults(t, got, c.faults...)
			mustContain(t, words(got), c.says)
			var outcomes []string
			for _, test := range got.HostCopies {
				outcomes = append(outcomes, string(test.Status))
			}
			for _, test := range got.PeerCopies {
				outcomes = append(outcomes, string(test.Status))
			}
			if strings.Join(outcomes, " ") != c.outcomes {
				t.Errorf("got %q, want %q", outcomes, c.outcomes)
			}
		})
	}
}

func TestAGPUInUseIsLeftAloneUnlessForced(t *testing.T) {
	for says, busy := range map[string]change{
		"is in use by process 4242; --force": second(func(g *fakegpu.GPU) { g.PID = 4242 }),
		"cannot be seen from here":           second(func(g *fakegpu.GPU) { g.MemoryUsed = 30 << 30 }),
		"may be in use":                      planted(fakegpu.Fail("nvmlDeviceGetComputeRunningProcesses", 999).On(gpu1)),
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			driver := standIns(t, busy)
			got := report(t, slices.Concat(driver.Env(), simdev.NewFabric(t).Env(simulatedNICs())), "gpu")
			mustContain(t, words(got), says)
			if opened := driver.Opened(); got.Verdict == probe.VerdictPass || !slices.Equal(opened, []string{gpu0}) {
				t.Errorf("%s, having opened %v", got.Verdict, opened)
			}
			if got = report(t, driver.Env(), "gpu", "--force", "--gpu", gpu1); got.HostCopies[0].Status != probe.CopyOK {
				t.Errorf("forced: %+v", got.HostCopies)
			}
		})
	}
}

func TestChoosingGPUs(t *testing.T) {
	t.Parallel()
	driver := standIns(t)
	for _, bad := range []string{"--gpu=", "--gpu=99", "--gpu=-1", "--gpu=" + gpu0 + ",", "--gpu=\x1b[2J"} {
		if result := fabricprobe(t, driver.Env(), "gpu", bad); result.Status != 2 ||
			!strings.Contains(result.Stderr, "--gpu") || strings.Contains(result.Stderr, "\x1b") {
			t.Errorf("%q: %s", bad, result)
		}
	}
	got := report(t, driver.Env(), "gpu", "--gpu", "GPU-00000000-0000-0000-0000-000000000001,0000FFFE:02:00.0")
	if opened := driver.Opened(); len(got.HostCopies) != 1 || !slices.Equal(opened, []string{gpu1}) {
		t.Errorf("%+v, having opened %v", got.HostCopies, opened)
	}
}

func TestRegistrationRoutes(t *testing.T) {
	noDMABuf, noPeerMemory := simdev.NoDMABuf{}, simdev.NoPeerMemory{}
	for _, c := range []struct {
		name   string
		export bool
		faults []simdev.Fault
		route  string
		says   string
	}{
		{"both", true, nil, "dma-buf", ""},
		{"dma-buf alone", true, []simdev.Fault{noPeerMemory}, "dma-buf", ""},
		{"the NIC takes no dma-buf", true, []simdev.Fault{noDMABuf}, "peermem", ""},
		{"the GPU gives no dma-buf", false, nil, "peermem", ""},
		{"neither, for the NIC", true, []simdev.Fault{noDMABuf, noPeerMemory}, "", "ibv_reg_dmabuf_mr failed with EPROTONOSUPPORT"},
		{"neither, for the GPU", false, []simdev.Fault{noPeerMemory}, "", "CUDA_ERROR_NOT_SUPPORTED"},
		{"a crash", true, []simdev.Fault{simdev.Crash{Verb: "ibv_reg_dmabuf_mr"}}, "", "hangs or crashes"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			fabric, driver := simdev.NewFabric(t), standIns(t, second(func(g *fakegpu.GPU) { g.NoDMABuf = !c.export }))
			got := report(t, slices.Concat(driver.Env(), fabric.Env(simulatedNICs(c.faults...))), "gpu", "--gpu", gpu1,
				"--fabric", "mlx5_1")
			if want := []probe.Registration{{GPU: gpu1, Device: "mlx5_1", Route: c.route}}; !slices.Equal(got.Registrations, want) {
				t.Errorf("got %+v, want %+v", got.Registrations, want)
			}
			if mustContain(t, words(got), c.says); c.route == "" {
				expectFaults(t, got, "gpu.direct "+gpu1+",mlx5_1")
			} else {
				expectFaults(t, got)
			}
			if refusals := fabric.Refusals(); len(refusals) > 0 {
				t.Error(refusals)
			}
		})
	}
}

func TestInventoryReachesNodeTopoAndSnapshots(t *testing.T) {
	t.Parallel()
	driver, snapshot := standIns(t, bridged, second(func(g *fakegpu.GPU) { g.PID = 4242 })), filepath.Join(t.TempDir(), "node.json")
	live := fabricprobe(t, driver.Env(), "node", "--save", snapshot)
	t.Log("simulated:\n" + live.Stdout)
	for _, text := range []string{live.Stdout, fabricprobe(t, nil, "node", "--from", snapshot).Stdout} {
		mustContain(t, text, gpu1+"  Gen1 x16", "128 GiB", "12/12", "process 4242", "NVIDIA H100 80GB HBM3", "CUDA 12.8")
	}
	mustContain(t, fabricprobe(t, nil, "topo", "--from", snapshot).Stdout, "NV12", "NV: that many NVLinks")
	if opened := driver.Opened(); len(opened) > 0 {
		t.Errorf("node made a CUDA context on %v", opened)
	}
}

// The snapshot is of a real H100 in a VM, cut down to the GPU and with its UUID blanked.
func TestStoredSnapshotOfARealCard(t *testing.T) {
	t.Parallel()
	result := fabricprobe(t, nil, "node", "--from", "testdata/h100-snapshot-v1.json")
	mustContain(t, result.Stdout, "open driver 580.178.04, CUDA 13.0", "0000:00:06.0  Gen5 x16",
		"128 GiB  pass-through", "NVIDIA H100 80GB HBM3")
	if strings.Contains(result.Stdout, "gpu.") || result.Status != 0 {
		t.Errorf("want no GPU rule to fire or go unchecked:\n%s", result)
	}
}

// go-nvml alone would keep the program from starting here; see cuda/forward.c.
func TestStartsWithEverySymbolBoundAtOnce(t *testing.T) {
	t.Parallel()
	const bindNow = "LD_BIND_NOW=1"
	if result := (harness.Command{Args: []string{"version"}, Env: []string{bindNow}}).Run(t); result.Status != 0 {
		t.Error(result)
	}
	mustContain(t, fabricprobe(t, append(standIns(t).Env(), bindNow), "node").Stdout, "NVIDIA H100 80GB HBM3")
}

func TestNodeOutlivesNVML(t *testing.T) {
	for _, c := range []struct {
		fault      fakegpu.Fault
		want, says string
	}{
		{fakegpu.Hang("nvmlInit"), "gpu.stuck", "nvmlInit did not return"},
		{fakegpu.Hang("nvmlDeviceGetPcieReplayCounter").On(gpu1), "gpu.stuck " + gpu1, "nvmlDeviceGetPcieReplayCounter did not return"},
		{fakegpu.Crash("nvmlDeviceGetCount"), "gpu.stuck", "segmentation fault"},
	} {
		t.Run(c.says, func(t *testing.T) {
			t.Parallel()
			got := report(t, append(standIns(t, planted(c.fault)).Env(), harness.ShortStalls), "node")
			mustContain(t, words(got), c.says)
			got.Findings = slices.DeleteFunc(got.Findings, func(f probe.Finding) bool { return strings.HasPrefix(f.Rule, "rdma.") })
			expectFaults(t, got, c.want)
			described := slices.ContainsFunc(got.Node.GPUs,
				func(gpu probe.PCIDevice) bool { return gpu.PCI == gpu0 && gpu.GPUState != nil })
			if described != strings.HasSuffix(c.want, gpu1) {
				t.Errorf("the sound GPU is described: %v", described)
			}
		})
	}
}

func TestEnvAndTrafficLeaveNVMLAlone(t *testing.T) {
	t.Parallel()
	for command, starts := range map[string]bool{"env": false, "traffic --duration 100ms": false, "node": true} {
		driver := standIns(t)
		if result := fabricprobe(t, driver.Env(), strings.Fields(command)...); result.Status == 2 || driver.StartedNVML() != starts {
			t.Errorf("%s: NVML started: %v\n%s", command, driver.StartedNVML(), result)
		}
	}
}

func TestNICsTakeTurnsWithAGPUInExclusiveMode(t *testing.T) {
	t.Parallel()
	one := func(c *fakegpu.Config) {
		c.GPUs = c.GPUs[:1]
		c.GPUs[0].ComputeMode = fakegpu.Exclusive
	}
	got := report(t, slices.Concat(standIns(t, one).Env(), simdev.NewFabric(t).Env(simulatedNICs())), "gpu", "--fabric", "mlx5_0,mlx5_1")
	if expectFaults(t, got); len(got.Registrations) != 2 || got.Registrations[1].Route == "" {
		t.Errorf("%+v", got.Registrations)
	}
}

func TestTheSitesCountOfGPUsHolds(t *testing.T) {
	t.Parallel()
	site := filepath.Join(t.TempDir(), "site.toml")
	if err := os.WriteFile(site, []byte("expect.gpus = 99\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	result := harness.Command{Args: []string{"gpu", "--config", site}, Env: standIns(t).Env()}.Run(t)
	if result.Status != 1 || !strings.Contains(result.Stdout, "diff.gpu-count") {
		t.Error(result)
	}
}
