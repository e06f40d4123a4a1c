package pciecheck_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/test/machine"
)

// GPU 1 of the HGX, its NIC, and the bridges above them.
const (
	gpu, gpuPort = "0000:3b:00.0", "0000:39:01.0"
	nic, nicPort = "0000:3c:00.0", "0000:39:02.0"
	uplink, root = "0000:38:00.0", "0000:37:01.0"
)

func rail() *rig { return oneSwitch(machine.H100, machine.ConnectX7) }

func redirectedBelowCPU() *rig {
	r := oneSwitch(machine.H100)
	r.Root("0000:00:03.0", 0, machine.RootGen5).Add("0000:10:00.0", machine.H100)
	r.At("0000:02:00.0").ACSControl = 0x1d
	return r
}

func grace() *rig {
	r := bareMetal(machine.Grace())
	for _, domain := range []string{"0000", "0002", "0010", "0012"} {
		r.cable(domain+":03:00.0", 400)
	}
	return r
}

// cases lists all that each machine must yield. Every fault stands beside twins that look alike and are healthy.
var cases = []struct {
	name   string
	base   func() *rig
	change func(*rig)
	want   []string
}{
	{"healthy HGX", hgx, nil, nil},
	{"no GPU or NIC", func() *rig { return oneSwitch(machine.NVMe) }, (*rig).isolate, nil},
	{"without root", hgx, func(r *rig) { r.ConfigBytes = 64 }, []string{"unchecked pcie.acs-redirect"}},
	{"a GPU of unknown make", rail, func(r *rig) { r.At("0000:03:00.0").Part = machine.Part{Class: 0x0300} },
		[]string{"unchecked pcie.acs-redirect", "unchecked pcie.errors", "unchecked pcie.link-degraded"}},

	{"ACS report", acsReport, nil, []string{"fail pcie.acs-redirect 89:08.0 89:10.0 8d:08.0 8d:10.0"}},
	{"ACS report, cured", acsReport, (*rig).clearACS, nil},
	{"ACS above one GPU", hgx, func(r *rig) { r.At(gpuPort).ACSControl = 0x1d }, []string{"fail pcie.acs-redirect 39:01.0"}},
	{"ACS above one GPU, IOMMU unknown", hgx, func(r *rig) { r.At(gpuPort).ACSControl, r.host.IOMMU = 0x1d, "" },
		[]string{"fail pcie.acs-redirect 39:01.0", "unchecked pcie.iommu-translating"}},
	{"egress control above one NIC", hgx, func(r *rig) { r.At(nicPort).ACSControl = 0x20 }, []string{"fail pcie.acs-redirect 39:02.0"}},
	{"ACS above a GPU whose only peer is beyond the CPU", redirectedBelowCPU, nil, []string{"fail pcie.acs-redirect 02:00.0"}},
	{"source validation alone", hgx, func(r *rig) { r.At(gpuPort).ACSControl = 0x01 }, nil},
	{"ACS above a drive", hgx, func(r *rig) { r.At("0000:39:00.0").ACSControl = 0x1d }, nil},
	{"ACS above a management NIC", hgx, func(r *rig) { r.At("0000:17:03.0").ACSControl = 0x1d }, nil},
	{"ACS above a lone GPU", func() *rig { return oneSwitch(machine.H100) }, func(r *rig) { r.isolate(); r.IOMMU = "DMA" }, nil},
	{"pass-through host", passThrough, nil, nil},
	{"Data Direct", func() *rig { return oneSwitch(machine.H100, machine.ConnectX7, machine.DataDirect) },
		func(r *rig) { r.isolate(); r.IOMMU = "DMA" }, nil},

	{"root ports redirect, IOMMU translates", switchless, func(r *rig) { r.isolate(); r.IOMMU = "DMA-FQ" },
		[]string{"warn pcie.acs-redirect 00:01.1 00:03.1", "warn pcie.iommu-translating 01:00.0 02:00.0"}},
	{"root ports redirect, IOMMU passes through", switchless, func(r *rig) { r.isolate(); r.IOMMU = "identity" }, nil},
	{"root ports redirect, IOMMU unknown", switchless, func(r *rig) { r.isolate(); r.host.IOMMU = "" },
		[]string{"unchecked pcie.acs-redirect", "unchecked pcie.iommu-translating"}},
	{"IOMMU translates", rail, func(r *rig) { r.IOMMU = "DMA" }, []string{"warn pcie.iommu-translating 03:00.0 04:00.0"}},
	{"the devices' own domains win", rail, func(r *rig) { r.IOMMU, r.host.IOMMU = "identity", facts.IOMMUTranslating }, nil},
	{"PCIe GPUs on a Grace CPU", switchless, func(r *rig) {
		r.isolate()
		r.IOMMU, r.At("0000:00:01.1").Vendor, r.At("0000:00:03.1").Vendor = "DMA-FQ", 0x10de, 0x10de
	}, nil},
	{"GB200", grace, nil, nil},
	{"GB200 with one-lane root ports", grace, func(r *rig) { r.At("0008:00:00.0").MaxWidth = 1 }, nil},
	{"GB200 with a NIC at x8", grace, func(r *rig) { r.At("0000:03:00.0").Width = 8 }, []string{"warn pcie.link-degraded 03:00.0 02:00.0"}},
	{"a coherent GPU at x8 below a switch", func() *rig { return oneSwitch(machine.GB200, machine.ConnectX7) },
		func(r *rig) { r.At("0000:03:00.0").Width = 8 }, []string{"warn pcie.link-degraded 03:00.0 02:00.0"}},

	{"ATS disabled", passThrough, func(r *rig) { r.At("0000:04:00.0").ATSEnabled = false }, []string{"warn pcie.ats-off 04:00.0"}},
	{"ATS not offered", passThrough, func(r *rig) { r.At("0000:04:00.0").ATS = false }, []string{"info pcie.ats-off 04:00.0"}},
	{"ATS unreadable", passThrough, func(r *rig) { r.ConfigBytes = 64 }, []string{"unchecked pcie.ats-off"}},
	{"ATS disabled on bare metal", hgx, func(r *rig) { r.At(nic).ATS = true }, nil},

	{"NIC at x8", hgx, func(r *rig) { r.At(nic).Width = 8 }, []string{"warn pcie.link-degraded 3c:00.0 39:02.0"}},
	{"NIC at Gen3", hgx, func(r *rig) { r.At(nic).Gen = 3 }, []string{"warn pcie.link-degraded 3c:00.0 39:02.0"}},
	{"NIC at x8, without root", hgx, func(r *rig) { r.At(nic).Width, r.ConfigBytes = 8, 64 },
		[]string{"warn pcie.link-degraded 3c:00.0 39:02.0", "unchecked pcie.acs-redirect"}},
	{"uplink at Gen4", hgx, func(r *rig) { r.At(uplink).Gen = 4 }, []string{"warn pcie.link-degraded 38:00.0 37:01.0"}},
	{"idle GPU", hgx, func(r *rig) { r.At(gpu).Gen = 1 }, nil},
	{"idle GPU at x4", hgx, func(r *rig) { r.At(gpu).Gen, r.At(gpu).Width = 1, 4 }, []string{"warn pcie.link-degraded 3b:00.0 39:01.0"}},
	{"drive at x1", hgx, func(r *rig) { r.At("0000:3a:00.0").Width = 1 }, nil},
	{"management NIC at x4", hgx, func(r *rig) { r.At("0000:1b:00.0").Width = 4 }, []string{"info pcie.link-degraded 1b:00.0 17:03.0"}},

	{"Gen5 NIC in a Gen4 slot", hgx, func(r *rig) { r.At(nicPort).MaxGen = 4 }, []string{"info pcie.slot-limited 3c:00.0"}},
	{"GPU in an x8 slot", hgx, func(r *rig) { r.At(gpuPort).MaxWidth = 8 }, []string{"info pcie.slot-limited 3b:00.0"}},
	{"Gen4 GPU in a Gen5 slot", hgx, func(r *rig) { r.At(gpu).Part = machine.A100 }, nil},

	{"Two ports report", twoPorts, nil, []string{"info pcie.ports-exceed-link 41:00.0 41:00.1", "info gpu.far-nic 01:00.0 81:00.0"}},
	{"second port uncabled", twoPorts, func(r *rig) { r.unplug("0000:41:00.1") }, []string{"info gpu.far-nic 01:00.0 81:00.0"}},
	{"two ports at Gen5", twoPorts, func(r *rig) { r.At("0000:40:01.1").MaxGen, r.At("0000:41:00.0").MaxGen = 5, 5 },
		[]string{"info gpu.far-nic 01:00.0 81:00.0"}},
	{"two ports of unknown rate", twoPorts, func(r *rig) { r.rdma = nil },
		[]string{"info gpu.far-nic 01:00.0 81:00.0", "unchecked pcie.ports-exceed-link"}},
	{"one port behind a slow root", hgx, func(r *rig) { r.At(root).MaxGen = 4 }, []string{"info pcie.ports-exceed-link 3c:00.0"}},

	{"two NICs on one uplink", func() *rig { return oneSwitch(machine.ConnectX7, machine.ConnectX7) }, nil,
		[]string{"info pcie.shared-uplink 03:00.0 04:00.0"}},
	{"two NICs that their uplink carries", func() *rig { return oneSwitch(machine.ConnectX7, machine.ConnectX7) },
		func(r *rig) { r.rdma[0].Ports[0].RateGbps, r.rdma[1].Ports[0].RateGbps = 200, 200 }, nil},

	{"flat guest", guest, nil, []string{
		"info pcie.topology-hidden 00:06.0",
		"unchecked gpu.far-nic", "unchecked pcie.acs-redirect", "unchecked pcie.ats-off", "unchecked pcie.link-degraded",
	}},
	{"flat guest, GPU at x8 and ATS disabled", guest, func(r *rig) { r.At("0000:00:06.0").Width, r.At("0000:00:07.0").ATS = 8, true }, []string{
		"info pcie.ats-off 00:07.0", "info pcie.link-degraded 00:06.0", "info pcie.topology-hidden 00:06.0",
		"unchecked gpu.far-nic", "unchecked pcie.acs-redirect", "unchecked pcie.link-degraded",
	}},
	{"guest with switches", rail, func(r *rig) { r.host.Platform = facts.VM; r.isolate() },
		[]string{"unchecked pcie.acs-redirect", "unchecked pcie.ats-off", "unchecked pcie.link-degraded"}},

	{"GPU off the bus", hgx, func(r *rig) { r.At(gpu).Gone = true }, []string{"fail pcie.errors 3b:00.0"}},
	{"fatal errors at a port", hgx, func(r *rig) { r.At(root).FatalCount = 1 }, []string{"warn pcie.errors 37:01.0"}},
	{"completion timeout", hgx, func(r *rig) { r.At(nic).Uncorrectable = 1 << 14 }, []string{"warn pcie.errors 3c:00.0"}},
	{"unsupported request", hgx, func(r *rig) { r.At(nic).Uncorrectable = 1 << 20 }, nil},
	{"old correctable errors", hgx, func(r *rig) { r.At(gpu).Correctable, r.At(gpu).CorrectableCount = 0x11c1, 90000 }, nil},
	{"errors at the first function of a card whose second is in use", twoPorts, func(r *rig) {
		r.unplug("0000:41:00.0")
		r.At("0000:41:00.0").FatalCount = 1
	}, []string{"warn pcie.errors 41:00.0", "info gpu.far-nic 01:00.0 81:00.0"}},
	{"errors at a management NIC", hgx, func(r *rig) { r.At("0000:1b:00.0").FatalCount = 3 }, nil},

	{"a GPU's own NIC is down", hgx, func(r *rig) { r.unplug(nic) }, []string{"warn gpu.far-nic 3b:00.0"}},
}

func TestEachMachineYieldsExactlyItsFindings(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			r := c.base()
			if c.change != nil {
				c.change(r)
			}
			result := judge(r.node(t), nil)
			expect(t, result, c.want...)
			for _, f := range result.Findings {
				if f.Summary == "" || len(f.Fix) == 0 {
					t.Errorf("no summary or no fix: %+v", f)
				}
			}
		})
	}
}

func TestTheACSReportGetsItsPairsAndFix(t *testing.T) {
	r := acsReport()
	findings := r.judge(t)
	mentions(t, findings[0],
		"4 switch ports", "2 device pairs",
		"0000:8d:10.0 has ReqRedir+ CmpltRedir+, between GPU2 (0000:8e:00.0) and GPU3 (0000:8f:00.0).",
		"\nsetpci -s 0000:8d:10.0 ECAP_ACS+0x6.w=0000\n",
		"pci=disable_acs_redir=0000:89:08.0;0000:89:10.0;0000:8d:08.0;0000:8d:10.0", "different VMs")
	if len(findings[0].Evidence) != 4 {
		t.Errorf("evidence on known bare metal: %q", findings[0].Evidence)
	}
	r.host.Platform = ""
	findings = r.judge(t)
	mentions(t, findings[0], "does not say whether this is bare metal")
}

func TestNoDetourIsClaimedForAPairThatMeetsAtTheCPU(t *testing.T) {
	findings := redirectedBelowCPU().judge(t)
	mentions(t, findings[0], "is set to redirect peer traffic, on the path of 1 device pair.", "adds no detour for them")
}

func TestTheNICSetsTheCeilingOfAGraceGPU(t *testing.T) {
	tree := grace().node(t).Tree()
	gbps, limit := tree.Path(tree.GPUs()[0], tree.NICs()[0]).Ceiling()
	if int(gbps) != 451 || limit.Device.IsGPU() {
		t.Errorf("%.0f Gb/s, set by %s", gbps, limit.Device.Address)
	}
}

func TestManyPortsAreNamedToTheKernelByModel(t *testing.T) {
	r := hgx()
	r.isolate()
	findings := r.judge(t)
	if len(findings) != 1 || len(findings[0].Subjects) != 16 {
		t.Fatalf("got %v", findings)
	}
	mentions(t, findings[0], `"pci=disable_acs_redir=pci:1000:c030"`, "any port of their model")
}

func TestTheTwoPortsReportGetsItsArithmetic(t *testing.T) {
	findings := twoPorts().judge(t)
	mentions(t, findings[0], "400 Gb/s on 2 ports", "Gen4 x16", "about 226 Gb/s", "only 13%", "24 GB/s",
		"Nothing is broken", "A Gen5 x16 card in a Gen5 x16 slot")
	mentions(t, findings[1], "GPU0 (0000:01:00.0) is NODE to mlx5_0", "GPU1 (0000:81:00.0) is SYS to mlx5_0")
}

func TestACappedPortPointsAtTheFirmware(t *testing.T) {
	r := hgx()
	r.At(nicPort).TargetGen = 3
	findings := r.judge(t)
	mentions(t, findings[0], "113 Gb/s instead of 451", "target speed is set to Gen3", "firmware")
}

func TestErrorsSinceASnapshot(t *testing.T) {
	for _, c := range []struct {
		name                  string
		correctable, nonFatal int
		elapsed               time.Duration
		bootID                string
		want                  string
	}{
		{"nothing new", 0, 0, time.Hour, "", ""},
		{"a burst", 500, 0, time.Hour, "", "500 correctable errors since the earlier snapshot"},
		{"a trickle", 500, 0, 240 * time.Hour, "", ""},
		{"a few", 3, 0, time.Second, "", ""},
		{"one more uncorrectable", 0, 1, time.Hour, "", "since the earlier snapshot: 0 fatal, 1 non-fatal"},
		{"another boot", 500, 0, time.Hour, "new", "since boot: 0 fatal, 2 non-fatal"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := rail()
			f := r.At("0000:03:00.0")
			f.CorrectableCount, f.NonFatalCount, f.Uncorrectable = 1000, 2, 1<<14
			earlier := r.node(t)
			f.CorrectableCount, f.NonFatalCount, r.host.BootID = 1000+c.correctable, 2+c.nonFatal, c.bootID
			node := r.node(t)
			earlier.Taken = time.Unix(1e9, 0)
			node.Taken = earlier.Taken.Add(c.elapsed)
			findings := judge(node, earlier).Findings
			if len(findings) != min(1, len(c.want)) {
				t.Fatalf("got %+v", findings)
			}
			for _, finding := range findings {
				mentions(t, finding, c.want)
			}
		})
	}
}

func TestWhatCannotBeJudgedLeavesEveryRuleUnchecked(t *testing.T) {
	crowded := &facts.Node{}
	for i := range topo.MaxDevices + 1 {
		crowded.PCI.Functions = append(crowded.PCI.Functions, pcie.Function{Address: pcie.Address(fmt.Sprintf("%04x:00:00.0", i)), Class: 0x0302})
	}
	for reason, node := range map[string]*facts.Node{"no bus": {PCIUnread: "no bus"}, "limit of 512": crowded} {
		result := judge(node, nil)
		findings, unchecked := result.Findings, result.Unchecked
		if len(findings) != 0 || len(unchecked) != 10 || !strings.Contains(unchecked[0].Reason, reason) {
			t.Errorf("%s: got %+v and %+v", reason, findings, unchecked)
		}
	}
}
