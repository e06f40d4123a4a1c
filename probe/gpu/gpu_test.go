package gpu

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/internal/deadline"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/test/fakegpu"
	"fabricprobe/test/machine"
	"fabricprobe/test/simdev"
)

// testOn runs the tests on a test machine's PCIe tree, with stand-in GPUs and simulated NICs in its places.
func testOn(ctx context.Context, t *testing.T, m *machine.Node, config fakegpu.Config, options Options) *probe.Report {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "node.tar")
	if err := os.WriteFile(archive, m.Tar(t), 0o600); err != nil {
		t.Fatal(err)
	}
	node, err := source.Load(ctx, archive)
	if err != nil {
		t.Fatal(err)
	}
	fakegpu.Install(t, config).Setenv()
	nics := simdev.Config{Node: "a"}
	for i, device := range m.NICs {
		nics.Devices = append(nics.Devices, simdev.InfiniBandDevice(device.Name, uint16(i+1)))
	}
	for _, entry := range simdev.NewFabric(t).Env(nics) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	agent := nic.NewAgent(nic.StallLimit(ctx))
	defer agent.Close()
	agent.Survey(ctx)
	gpuwork.Survey(ctx).AddTo(node)
	report, err := options.test(ctx, node, agent)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// expect fails on a missing and on a surplus finding. Each is "SEVERITY RULE SUBJECT,SUBJECT".
func expect(t *testing.T, report *probe.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprint(f.Severity, " ", f.Rule, " ", strings.Join(f.Subjects, ",")))
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s\n%+v", diff, report)
	}
}

func TestHealthyHGXPasses(t *testing.T) {
	report := testOn(t.Context(), t, machine.InfiniBandHGX(1), fakegpu.Config{GPUs: fakegpu.HGX()}, Options{})
	if report.Verdict != probe.VerdictPass || len(report.Findings) > 0 {
		t.Errorf("%s: %+v %+v", report.Verdict, report.Findings, report.Unchecked)
	}
	var want probe.GPUTests
	for i := range 8 {
		gpu := machine.HGXGPU(i)
		want.HostCopies = append(want.HostCopies, probe.HostCopy{
			GPU: gpu, Name: fmt.Sprint("GPU", i), Status: probe.CopyOK, Size: 32 << 20, ToGPUGbps: 426, FromGPUGbps: 434,
			Link: "Gen5 x16", CeilingGbps: new(451.2), LimitedBy: gpu,
		})
		want.Compute = append(want.Compute, probe.ComputeTest{
			GPU: gpu, Name: fmt.Sprint("GPU", i), Status: probe.CopyOK, ScalarGflops: 17, TensorGflops: 2147, MemoryGbps: 4295,
			MemoryBytes: 2 << 30, Slowdowns: []string{"power-cap"},
		})
		want.Registrations = append(want.Registrations,
			probe.Registration{GPU: gpu, Device: fmt.Sprint("mlx5_", i), Class: "PIX", Route: "dma-buf"})
		for j := range 8 {
			if j != i {
				want.PeerCopies = append(want.PeerCopies, probe.PeerCopy{
					From: gpu, To: machine.HGXGPU(j), Status: probe.CopyOK, Route: "NV18", Gbps: 3000, CeilingGbps: new(3824.9),
				})
			}
		}
	}
	if diff := cmp.Diff(want, report.GPUTests, cmpopts.IgnoreFields(probe.HostCopy{}, "CPUs"), cmpopts.EquateApprox(0.001, 0)); diff != "" {
		t.Error(diff)
	}
}

// The GPUs of machine.ACSReport.
const p0, p1, p2, p3 = "0000:8a:00.0", "0000:8b:00.0", "0000:8e:00.0", "0000:8f:00.0"

func p100s(faults ...fakegpu.Fault) fakegpu.Config {
	config := fakegpu.Config{Faults: faults}
	for _, address := range []string{p0, p1, p2, p3} {
		config.GPUs = append(config.GPUs, fakegpu.GPU{
			Address: address, Model: "Tesla P100-PCIE-16GB", Capability: 60, Gen: 3, MaxGen: 3, Width: 16,
			UploadGbps: 96, DownloadGbps: 104, PeerGbps: 100, BAR1: 16 << 30,
		})
	}
	return config
}

func TestACSReportNamesThePairAndItsPorts(t *testing.T) {
	t.Setenv(deadline.Variable, "2s")
	config := p100s(fakegpu.Hang(fakegpu.PeerCopy).Between(p2, p3))
	report := testOn(t.Context(), t, machine.Boot(machine.ACSReport()), config, Options{GPUs: []string{"2", "GPU3"}})
	expect(t, report, "fail gpu.peer-copy "+p2+","+p3+",0000:8d:08.0,0000:8d:10.0")
	if finding := report.Findings[0]; !slices.Contains(finding.Fix, "setpci -s 0000:8d:10.0 ECAP_ACS+0x6.w=0000") ||
		!strings.Contains(finding.Evidence[0], "cuMemcpyPeerAsync did not return") {
		t.Errorf("%+v", finding)
	}
	got := []probe.CopyStatus{report.PeerCopies[0].Status, report.PeerCopies[1].Status}
	if !slices.Equal(got, []probe.CopyStatus{"stuck", "skipped"}) {
		t.Errorf("the two directions are %v", got)
	}
}

func TestAFailedPairDoesNotStopTheOthers(t *testing.T) {
	config := p100s(fakegpu.Crash(fakegpu.PeerCopy).Between(p0, p1), fakegpu.FlipByte(fakegpu.PeerCopy, 77).Between(p3, p2))
	report := testOn(t.Context(), t, machine.Boot(machine.ACSReport()), config, Options{})
	expect(t, report,
		"fail gpu.peer-copy "+p2+","+p3+",0000:8d:10.0,0000:8d:08.0",
		"fail gpu.peer-copy "+p0+","+p1+",0000:89:08.0,0000:89:10.0")
	if evidence := report.Findings[0].Evidence[0]; !strings.Contains(evidence, "1 byte of 32 MiB came out wrong, the first at offset 77") {
		t.Error(evidence)
	}
}

func TestRatesAreHeldAgainstThePath(t *testing.T) {
	for _, c := range []struct {
		name  string
		plant func(*machine.Node, []fakegpu.GPU)
		gpus  []string
		want  []string
	}{
		{"slow behind one switch", func(_ *machine.Node, g []fakegpu.GPU) { g[0].PeerGbps = 20 }, []string{p0, p1},
			[]string{"warn gpu.copy-slow " + p0 + "," + p1 + ",0000:89:08.0,0000:89:10.0"}},
		{"slow through the CPU is normal", func(_ *machine.Node, g []fakegpu.GPU) { g[0].PeerGbps = 20 }, []string{p0, p2}, nil},
		{"a narrow uplink explains the rate", func(m *machine.Node, g []fakegpu.GPU) {
			m.At("0000:88:00.0").Width, g[0].UploadGbps, g[0].DownloadGbps = 8, 50, 50
		}, []string{p0}, nil},
		{"a link that stays slow under load", func(_ *machine.Node, g []fakegpu.GPU) {
			g[0].Gen, g[0].UploadGbps, g[0].DownloadGbps = 1, 26, 26
		}, []string{p0}, []string{"warn pcie.link-degraded " + p0}},
		{"a faster link than PCIe", func(_ *machine.Node, g []fakegpu.GPU) { g[0].Width, g[0].UploadGbps = 1, 3000 }, []string{p0}, nil},
		{"replays", func(_ *machine.Node, g []fakegpu.GPU) { g[0].ReplaysPerCopy = 50 }, []string{p0}, []string{"warn pcie.errors " + p0}},
	} {
		t.Run(c.name, func(t *testing.T) {
			m, config := machine.Boot(machine.ACSReport()), p100s()
			c.plant(m, config.GPUs)
			expect(t, testOn(t.Context(), t, m, config, Options{GPUs: c.gpus}), c.want...)
		})
	}
}

func TestNothingIsUncheckedWhereThereIsNoGPU(t *testing.T) {
	bare := &facts.Node{PCI: pcie.Inventory{Functions: []pcie.Function{{Address: "0000:00:00.0", Class: 0x0600}}}}
	for want, node := range map[probe.Verdict]*facts.Node{probe.VerdictPass: bare, probe.VerdictIncomplete: {PCIUnread: "hidden"}} {
		if report, err := (Options{}).test(t.Context(), node, nil); err != nil || report.Verdict != want {
			t.Errorf("want %s: %+v, %v", want, report, err)
		}
	}
	if _, err := (Options{GPUs: []string{"0"}}).test(t.Context(), bare, nil); err == nil {
		t.Error("a GPU that is not there was asked for, and no error came")
	}
}

func TestGraceIsNotJudgedByItsPCIeLink(t *testing.T) {
	gpu := fakegpu.H100("0008:01:00.0")
	gpu.Gen, gpu.Width, gpu.UploadGbps, gpu.DownloadGbps = 4, 1, 1600, 1500
	report := testOn(t.Context(), t, machine.Boot(machine.Grace()), fakegpu.Config{GPUs: []fakegpu.GPU{gpu}}, Options{})
	if expect(t, report); report.HostCopies[0].Link != "C2C" || report.HostCopies[0].CeilingGbps != nil {
		t.Errorf("%+v", report.HostCopies)
	}
}

func TestGPUsOutsideTheContainerAreUncheckedNotMissing(t *testing.T) {
	config := p100s()
	config.GPUs = config.GPUs[2:3]
	report := testOn(t.Context(), t, machine.Boot(machine.ACSReport()), config, Options{})
	expect(t, report)
	if report.HostCopies[0].Name != "GPU2" || !slices.Equal(report.Unchecked[0].Subjects, []string{p0, p1, p3}) {
		t.Errorf("%+v %+v", report.HostCopies, report.Unchecked)
	}
}

func TestFarNICsAreSharedOut(t *testing.T) {
	m := machine.Boot(machine.ACSReport())
	for i := range 3 {
		card := m.Root(fmt.Sprintf("0000:00:%02x.0", i+1), 0, machine.RootGen4).Add(fmt.Sprintf("0000:%02x:00.0", i+1), machine.ConnectX6)
		m.AddInfiniBand(fmt.Sprint("mlx5_", i), card.Address, 200)
	}
	config := p100s()
	config.GPUs[0].NoDMABuf = true
	report := testOn(t.Context(), t, m, config, Options{GPUs: []string{p0, p3}})
	want := []probe.Registration{
		{GPU: p0, Device: "mlx5_0", Class: "SYS", Route: "peermem"},
		{GPU: p0, Device: "mlx5_2", Class: "SYS", Route: "peermem"},
		{GPU: p3, Device: "mlx5_1", Class: "SYS", Route: "dma-buf"},
	}
	if diff := cmp.Diff(want, report.Registrations); diff != "" {
		t.Error(diff)
	}
}
