package gpucheck_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/test/machine"
)

func list(entries ...string) []string { return entries }

func xid(rank, code int, words string) string {
	return fmt.Sprintf("[ 5000.000000] NVRM: Xid (PCI:%s): %d, %s", strings.TrimSuffix(machine.HGXGPU(rank), ".0"), code, words)
}

// logged gives the node a log that was read from its kernel a minute after the last line.
func logged(lines ...string) plant {
	return func(n *facts.Node) {
		n.KernelLog = checktest.Log(lines...)
		n.KernelLog.Age = 5060 * time.Second
	}
}

func healthOf(health gpuinfo.Health, ranks ...int) plant {
	return on(func(g *gpuinfo.GPU) { g.Health = health }, ranks...)
}

func TestXids(t *testing.T) {
	const toReset, toReboot = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)", "changed from 0x0 (None) to 0x2 (Node Reboot Required)"
	cascade := []string{xid(2, 45, "Ch 8"), xid(3, 74, "NVLink: fatal error"), xid(2, 79, "GPU has fallen off the bus.")}
	for rank := range 8 {
		cascade = append(append(cascade, xid(rank, 154, toReboot)), slices.Repeat([]string{xid(rank, 45, "Ch 9")}, 500)...)
	}
	needsNothing := healthOf(gpuinfo.Health{Recovery: gpuinfo.NoRecovery})
	runCases(t, []ruleCase{
		{name: "a quiet log", plants: []plant{logged()}},
		{name: "an application's", plants: []plant{logged(xid(0, 31, "pid=7, name=a, MMU Fault"), xid(0, 43, "pid=7"), xid(1, 31, "pid=8, MMU Fault"))},
			want: list("info gpu.xid " + gpus(0, 1)), says: list("program's fault", "!rain", "!eboot", "process 7 (a)")},
		{name: "job churn", plants: []plant{logged(slices.Repeat([]string{xid(0, 45, "Ch 8")}, 700)...)}, want: list("info gpu.xid " + gpus(0))},
		{name: "a cascade", plants: []plant{logged(cascade...)}, want: list("fail gpu.xid " + gpus(2)), says: list("Xid 79", "Xid 45 (4001 lines on 8 devices)", "Xid 74")},
		{name: "two faults", plants: []plant{logged(xid(0, 13, "Exception"), xid(0, 48, "DBE"), xid(5, 64, "remapping failed"))},
			want: list("fail gpu.xid "+gpus(5), "fail gpu.xid "+gpus(0)), says: list("GPU reset executed: " + gpus(0))},
		{name: "a call for a reset", plants: []plant{logged(xid(1, 154, toReset))}, want: list("fail gpu.xid " + gpus(1))},
		{name: "NVLink 5", plants: []plant{logged(xid(1, 145, "RLW Nonfatal"), xid(2, 149, "NETIR Fatal XC0"))}, want: list("fail gpu.xid "+gpus(2), "info gpu.xid "+gpus(1))},
		{name: "an unknown number", plants: []plant{logged(xid(1, 999, "new"))}, want: list("warn gpu.xid " + gpus(1)), says: list("!rain")},
		{name: "a switch", plants: []plant{logged(xid(1, 74, "NVLink"), "[ 5000.000000] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30")},
			want: list("fail gpu.xid 0000:05:00.0")},
		{name: "a routine SXid", plants: []plant{logged("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 22013, Non-fatal, Link 3")}},
		{name: "an old GSP bug", plants: []plant{logged(xid(1, 119, "Timeout")), func(n *facts.Node) { n.NVIDIA.Driver.Version = "525.85.12" }},
			want: list("fail gpu.xid " + gpus(1)), says: list("525.105.17")},
		{name: "before a reload", plants: []plant{logged(xid(1, 79, "gone"), "NVRM: loading NVIDIA UNIX 550.1")}, want: list("info gpu.xid " + gpus(1)), says: list("!rain")},
		{name: "the reset was done", plants: []plant{logged(xid(1, 95, "Uncontained"), xid(1, 154, toReset)), needsNothing}, want: list("info gpu.xid " + gpus(1))},
		{name: "NVML has not caught up", plants: []plant{logged(xid(1, 119, "Timeout")), needsNothing}, want: list("fail gpu.xid " + gpus(1))},
		{name: "the count was cleared", plants: []plant{logged(xid(1, 48, "DBE")), healthOf(gpuinfo.Health{ECC: &gpuinfo.ECC{UncorrectedEver: 1}})}, want: list("info gpu.xid " + gpus(1))},
		{name: "one container's libraries", plants: []plant{logged(mismatch)}},
		{name: "no root", plants: []plant{func(n *facts.Node) { n.KernelLog.Unread = "needs root" }}, want: list("unchecked gpu.xid")},
	})
	bare := &facts.Node{KernelLog: kernlog.Log{Unread: "needs root"}}
	expect(t, check.Run(factsOf(bare), gpucheck.Cards), nil, nil)
	bare.KernelLog = checktest.Log("NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x26:0x56:1474)")
	expect(t, check.Run(factsOf(bare), gpucheck.Cards), list("fail gpu.missing 0000:01:00.0"), nil)
	bare.KernelLog = checktest.Log(mismatch)
	expect(t, check.Run(factsOf(bare), gpucheck.Cards), list("warn gpu.driver"), nil)
	bare.KernelLog = checktest.Log(mismatch, "NVRM: loading NVIDIA UNIX 550.1")
	expect(t, check.Run(factsOf(bare), gpucheck.Cards), nil, nil)
}

const mismatch = "NVRM: API mismatch: the client has the version 550.1, but"

func TestHealthFromNVML(t *testing.T) {
	slowed := func(reasons ...gpuinfo.Slowdown) []plant {
		return []plant{healthOf(gpuinfo.Health{Clocks: &gpuinfo.Clocks{Reasons: reasons, MHz: 345, MaxMHz: 1980}}, 3)}
	}
	third := func(health gpuinfo.Health) []plant { return []plant{healthOf(health, 3)} }
	linkDown := on(func(g *gpuinfo.GPU) { g.NVLinks[2].Up = false }, 3)
	upFor := func(d time.Duration) plant { return func(n *facts.Node) { n.Host.Uptime = d } }
	runCases(t, []ruleCase{
		{name: "old and corrected errors", plants: third(gpuinfo.Health{ECC: &gpuinfo.ECC{Corrected: 900, UncorrectedEver: 3}, RemappedRows: new(3)})},
		{name: "uncorrected", plants: third(gpuinfo.Health{ECC: &gpuinfo.ECC{Uncorrected: 1}}), want: list("fail gpu.memory-errors " + gpus(3))},
		{name: "pending", plants: third(gpuinfo.Health{Repairs: []gpuinfo.Repair{gpuinfo.RemapPending}}), want: list("warn gpu.memory-errors " + gpus(3))},
		{name: "worn out", plants: third(gpuinfo.Health{Repairs: []gpuinfo.Repair{gpuinfo.RemapFailed}}), want: list("fail gpu.memory-errors " + gpus(3)), says: list("replace the card")},
		{name: "the power cap", plants: slowed(gpuinfo.PowerCap)},
		{name: "a change of clocks", plants: slowed(gpuinfo.HardwareSlowdown), want: list("info gpu.throttled " + gpus(3))},
		{name: "warm", plants: slowed(gpuinfo.SoftwareThermal), want: list("warn gpu.throttled " + gpus(3)), says: list("345 of 1980 MHz")},
		{name: "braked", plants: slowed(gpuinfo.HardwareSlowdown, gpuinfo.PowerBrake), want: list("fail gpu.throttled " + gpus(3)), says: list("power supplies")},
		{name: "all too hot", plants: []plant{healthOf(gpuinfo.Health{Clocks: &gpuinfo.Clocks{Reasons: []gpuinfo.Slowdown{gpuinfo.HardwareThermal}}})}, want: list("fail gpu.throttled " + allGPUs)},
		{name: "a reboot", plants: []plant{healthOf(gpuinfo.Health{Recovery: gpuinfo.RecoverReboot})}, want: list("fail gpu.needs-reset " + allGPUs)},
		{name: "drain P2P", plants: third(gpuinfo.Health{Recovery: "drain-p2p"}), want: list("warn gpu.needs-reset " + gpus(3))},
		{name: "unreadable until reset", plants: []plant{on(func(g *gpuinfo.GPU) { g.Failure, g.Health.Recovery = "reset required", gpuinfo.RecoverReset }, 3)},
			want: list("fail gpu.needs-reset " + gpus(3))},
		{name: "old CRC errors", plants: third(gpuinfo.Health{LinkErrors: []gpuinfo.LinkErrors{{CRC: 5000, BitErrorRate: 1e-15}}})},
		{name: "an old replay", plants: third(gpuinfo.Health{LinkErrors: []gpuinfo.LinkErrors{{Replays: 2}}}), want: list("info gpu.nvlink-errors " + gpus(3))},
		{name: "a new replay", plants: third(gpuinfo.Health{NewLinkErrors: []gpuinfo.LinkErrors{{Link: 4, Replays: 2}}}), want: list("warn gpu.nvlink-errors " + gpus(3)), says: list("Link 4")},
		{name: "a bad error rate", plants: third(gpuinfo.Health{LinkErrors: []gpuinfo.LinkErrors{{BitErrorRate: 2e-9}}}), want: list("warn gpu.nvlink-errors " + gpus(3))},
		{name: "a link down just after boot", plants: []plant{linkDown, upFor(time.Minute)}, want: list("info gpu.nvlink-down " + gpus(3)), says: list("!rain the")},
		{name: "a link down later", plants: []plant{linkDown, upFor(time.Hour)}, want: list("warn gpu.nvlink-down " + gpus(3))},
	})
}

func TestHealthSinceAnEarlierSnapshot(t *testing.T) {
	at := func(slowed time.Duration, replays uint64) *facts.Node {
		node := hgx(t)
		healthOf(gpuinfo.Health{
			Clocks:     &gpuinfo.Clocks{SlowedFor: map[gpuinfo.Slowdown]time.Duration{gpuinfo.HardwareThermal: slowed, gpuinfo.PowerCap: 9 * slowed}},
			LinkErrors: []gpuinfo.LinkErrors{{Replays: replays}},
		}, 3)(node)
		return node
	}
	since := func(node *facts.Node) *check.Result {
		known := factsOf(node)
		known.Earlier = at(time.Hour, 5000)
		return check.Run(known, gpucheck.Cards)
	}
	expect(t, since(at(time.Hour, 5000)), nil, nil)
	expect(t, since(at(time.Hour+time.Minute, 5001)), list("warn gpu.throttled "+gpus(3), "warn gpu.nvlink-errors "+gpus(3)), list("1m0s", "replays +1"))
}

func TestCompute(t *testing.T) {
	with := func(change func(*gpurun.ComputeTest)) *check.Result {
		var run gpurun.Run
		for rank := range 3 {
			kernel := gpurun.Kernel{Rate: 1000 + 30*float64(rank), Of: 100}
			run.Compute = append(run.Compute, gpurun.ComputeTest{GPU: pcie.Address(gpus(rank)), Compute: gpurun.Compute{Scalar: kernel, Memory: kernel}})
		}
		change(&run.Compute[1])
		return tested(hgx(t), run)
	}
	expect(t, with(func(*gpurun.ComputeTest) {}), nil, nil)
	expect(t, with(func(c *gpurun.ComputeTest) { c.Scalar.Wrong = 1 }), list("fail gpu.wrong-result "+gpus(1)), list("1 of 100"))
	expect(t, with(func(c *gpurun.ComputeTest) { c.Memory.Rate, c.Shared = 500, true }), nil, nil)
	expect(t, with(func(c *gpurun.ComputeTest) {
		c.Memory.Rate, c.Loaded = 500, &gpuinfo.Clocks{Watts: 300, DefaultWatts: 700}
	}),
		list("warn gpu.throttled "+gpus(1)), list("set to 300 W"))
}
