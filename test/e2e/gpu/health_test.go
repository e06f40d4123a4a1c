package gpu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/test/fakegpu"
	"fabricprobe/test/harness"
)

// NVML's bits for lowered clocks.
const softwareThermal, hardwareThermal = 0x20, 0x48

func TestKernelsFindTheLiarAndTheStraggler(t *testing.T) {
	const eccError, noCompiler, invalidValue = 214, 221, 1
	multicast := func(faults ...fakegpu.Fault) change {
		return func(c *fakegpu.Config) { c.GPUs[0].Multicast, c.GPUs[1].Multicast, c.Faults = true, true, faults }
	}
	for _, c := range []struct {
		name           string
		change         change
		fault          string
		outcomes, says string
	}{
		{"healthy", multicast(), "", "ok ok", "multicast (NVLS) can be set up among 2 GPUs"},
		{"a wrong bit", planted(fakegpu.FlipBit(fakegpu.ScalarKernel, 0).On(gpu1)), "gpu.wrong-result " + gpu1, "ok corrupt", "float units, 1 of 8192"},
		{"a wrong top bit in a tensor core", planted(fakegpu.FlipBit(fakegpu.TensorKernel, 31).On(gpu0)), "gpu.wrong-result " + gpu0, "corrupt ok", "0x80000000"},
		{"a wrong bit in memory", planted(fakegpu.FlipBit(fakegpu.MemoryKernel, 4).On(gpu1)), "gpu.wrong-result " + gpu1, "ok corrupt", "In its memory"},
		{"a kernel fails", planted(fakegpu.Fail(fakegpu.TensorKernel, eccError).On(gpu1)), "gpu.wrong-result " + gpu1, "ok failed", "ECC_UNCORRECTABLE"},
		{"stuck kernel", func(c *fakegpu.Config) {
			c.GPUs, c.Faults = c.GPUs[:1], []fakegpu.Fault{fakegpu.Hang(fakegpu.TensorKernel)}
		}, "gpu.stuck " + gpu0, "stuck", "cuLaunchKernel did not return"},
		{"no tensor cores", second(func(g *fakegpu.GPU) { g.Capability = 60 }), "", "ok ok", ""},
		{"no compiler", planted(fakegpu.Fail("cuModuleLoadData", noCompiler)), "", "skipped skipped", "unchecked gpu.wrong-result"},
		{"old driver", func(c *fakegpu.Config) { c.Old = true }, "", "skipped skipped", "unchecked gpu.wrong-result"},
		{"a little slower", second(func(g *fakegpu.GPU) { g.Slower = 0.1 }), "", "ok ok", ""},
		{"a straggler", second(func(g *fakegpu.GPU) { g.Slower = 0.3 }), "gpu.throttled " + gpu1, "ok slow", "70% of the others'"},
		{"another model", second(func(g *fakegpu.GPU) { g.Slower, g.Model = 0.5, "NVIDIA H100 PCIe" }), "", "ok ok", ""},
		{"hot under load", second(func(g *fakegpu.GPU) { g.Slower, g.ReasonsUnderLoad = 0.3, softwareThermal }), "gpu.throttled " + gpu1, "ok slow", "Under load"},
		{"no multicast", multicast(fakegpu.Fail("cuMulticastBindMem", invalidValue)), "gpu.multicast " + gpu0 + "," + gpu1, "ok ok", "cuMulticastBindMem: CUDA_ERROR_INVALID_VALUE"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			env := standIns(t, c.change).Env()
			if strings.HasPrefix(c.name, "stuck") {
				env = append(env, harness.ShortStalls)
			}
			got := report(t, env, "gpu")
			expectFaults(t, got, slices.DeleteFunc([]string{c.fault}, func(fault string) bool { return fault == "" })...)
			mustContain(t, words(got), c.says)
			if outcomes := lists.Map(got.Compute, func(test probe.ComputeTest) string { return string(test.Status) }); strings.Join(outcomes, " ") != c.outcomes {
				t.Errorf("got %q, want %q", outcomes, c.outcomes)
			}
		})
	}
}

func TestNodeReadsNVMLsHealthLiveAndFromASnapshot(t *testing.T) {
	for _, c := range []struct {
		health       fakegpu.Health
		rule, metric string
	}{
		{fakegpu.Health{LinkReplays: 3}, "", `gpu_nvlink_errors{command="node",host="HOST",gpu="GPU",counter="replays"} 3`},
		{fakegpu.Health{UncorrectedErrors: 2}, "gpu.memory-errors", `gpu_ecc_errors{command="node",host="HOST",gpu="GPU",kind="uncorrected"} 2`},
		{fakegpu.Health{RemapFailed: true}, "gpu.memory-errors", `gpu="GPU",repair="remap-failed"} 1`},
		{fakegpu.Health{Reasons: hardwareThermal}, "gpu.throttled", `gpu="GPU",reason="hardware-thermal"} 1`},
		{fakegpu.Health{Recovery: 1}, "gpu.needs-reset", `gpu_needs_recovery{command="node",host="HOST",gpu="GPU"} 1`},
		{fakegpu.Health{LinkReplays: 3, ReplaysPerLook: 5}, "gpu.nvlink-errors", `gpu="GPU",counter="replays"} 8`},
	} {
		t.Run(fmt.Sprintf("%+v", c.health), func(t *testing.T) {
			t.Parallel()
			env, snapshot := standIns(t, bridged, second(func(g *fakegpu.GPU) { g.Health = c.health })).Env(), filepath.Join(t.TempDir(), "node.json")
			for _, got := range []*probe.Report{report(t, env, "node", "--save", snapshot), report(t, env, "node", "--from", snapshot)} {
				got.Findings = lists.Filter(got.Findings, func(f probe.Finding) bool { return strings.HasPrefix(f.Rule, "gpu.") })
				if c.rule == "" {
					expectFaults(t, got)
				} else {
					expectFaults(t, got, c.rule+" "+gpu1)
				}
			}
			host, _ := os.Hostname()
			mustContain(t, fabricprobe(t, nil, "node", "--from", snapshot, "--format", "prometheus").Stdout,
				strings.NewReplacer("HOST", host, "GPU", gpu1).Replace(c.metric))
		})
	}
}
