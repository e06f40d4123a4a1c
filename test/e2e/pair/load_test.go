package pair_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

// sweepQPs is how many each end makes for the default test's route sweep.
const sweepQPs = 128

func TestReadsAndSendsMoveWhatTheyReport(t *testing.T) {
	for _, op := range []probe.Op{probe.OpRead, probe.OpSend} {
		for _, shape := range []string{"-n 1000 -s 8", "-n 333 -s 64 -q 3 -b", "-n 9 -s 1M -q 2 --direction receive", "-n 3 -a", "-n 2000 -s 100 -t 1000"} {
			t.Run(fmt.Sprint(op, " ", shape), func(t *testing.T) {
				var iterations uint64
				_, _ = fmt.Sscanf(shape, "-n %d", &iterations)
				report := newRig(t, 1).pair(append(strings.Fields(shape), "--op", string(op), "--test", "bw", "--min-gbps", "1e-9")...)
				wantFindings(t, report)
				for _, b := range append(report.Links[0].Bandwidth, report.Links[0].Bandwidth[0]) {
					if b.Op != op || !b.Verified || b.Direction != probe.Both && b.Writes != iterations*uint64(b.QPs) {
						t.Errorf("got %+v", b)
					}
				}
			})
		}
		t.Run(fmt.Sprint(op, " of a wrong byte"), func(t *testing.T) {
			r := newRig(t, 1)
			r.b.Faults = []simdev.Fault{simdev.FlipByte{Offset: 7000}}
			report := r.pair("--op", string(op), "--test", "bw", "-n", "4", "-s", "8K")
			wantText(t, wantFindings(t, report, "fail pair.corrupt mlx5_0:1")[0], "byte 7000")
		})
	}
}

func TestOnlyTheSourceOfAReadCanBeRead(t *testing.T) {
	for op, want := range map[string]int{"read": 1, "send": 0} {
		t.Run(op, func(t *testing.T) {
			r := newRig(t, 1)
			r.pair(append(brief, "--op", op)...)
			readable := slices.DeleteFunc(r.MRs(), func(mr simdev.MR) bool { return mr.Access&simdev.RemoteRead == 0 })
			if len(readable) != want || want > 0 && (readable[0].Node != "b" || readable[0].Access&simdev.RemoteWrite != 0 || !readable[0].Zeroed) {
				t.Errorf("got %+v", readable)
			}
		})
	}
}

func TestABadRouteIsNamedWithItsPorts(t *testing.T) {
	for name, c := range map[string]struct {
		fault         simdev.BadRoute
		flags         string
		finding, says string
	}{
		"by the default test":   {simdev.BadRoute{OneIn: 32}, "-n 20 -s 4096", "fail", "8 of 256 flows fail"},
		"by a quick test":       {simdev.BadRoute{OneIn: 8}, "--quick -s 4096", "fail", "1 in 8"},
		"before a link is dead": {simdev.BadRoute{OneIn: 2}, "--test bw -n 20 -s 4096", "fail", "1 in 2"},
		"when it is only slow":  {simdev.BadRoute{OneIn: 64, Gbps: 0.2}, "--test paths", "warn", "8 of 512 flows are slow"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1).paced()
			r.b.Faults = []simdev.Fault{c.fault}
			report := r.pair(append(strings.Fields(c.flags), "-u", "14")...)
			wantText(t, wantFindings(t, report, c.finding+" pair.bad-route mlx5_0:1")[0], c.says, "UDP source ports: ")
			for _, flow := range report.Links[0].Routes.Bad {
				if flow.FlowLabel%c.fault.OneIn != 0 || flow.SourcePort != 0xc000+flow.FlowLabel {
					t.Errorf("got %+v", flow)
				}
			}
			if c.finding == "fail" && len(report.Links[0].Bandwidth) == 0 {
				t.Error("the flows that work were not measured")
			}
		})
	}
}

func TestSoundRoutesRaiseNothing(t *testing.T) {
	report := newRig(t, 1).paced().pair("--test", "paths")
	wantFindings(t, report)
	if routes := report.Links[0].Routes; routes.Flows != 4*sweepQPs || routes.Timed == 0 || routes.MedianGbps > 12 || len(routes.Bad) > 0 {
		t.Errorf("got %+v", routes)
	}
}

func TestQuickFindsWhatTheWholeTestDoes(t *testing.T) {
	r := newRig(t, 4).atSlowestRate()
	r.b.Faults = []simdev.Fault{
		simdev.DeadPath{Device: "mlx5_1"}, simdev.SlowPort{Device: "mlx5_2", Gbps: 1.25}, simdev.DropAbove{Device: "mlx5_3", Bytes: 1400},
	}
	report := r.pair("--quick")
	// On so slow a port, a late look at a short run's last writes costs enough to draw the remark about one QP.
	report.Findings = slices.DeleteFunc(report.Findings, func(f probe.Finding) bool { return f.Rule == "pair.slow" && f.Severity == probe.Info })
	wantFindings(t, report, "fail pair.unreachable mlx5_1:1", "fail pair.slow mlx5_2:1", "fail pair.mtu-blackhole mlx5_3:1")
	wantEqual(t, "the sound rail", fmt.Sprint(report.Links[0].Status, report.Links[0].Unjudged), "ok")
}

func TestLatencyUnderLoadStandsBesideTheIdleOne(t *testing.T) {
	latency := newRig(t, 1).paced().pair("--test", "loaded-lat").Links[0].Latency
	if len(latency) != 2 || latency[0].Load != nil || !latency[1].Verified || latency[1].Load.IdleP50Us != latency[0].P50Us ||
		latency[1].Load.Gbps <= 0 || latency[1].P50Us <= latency[0].P50Us {
		t.Errorf("got %+v", latency)
	}
}

func TestASoakGoesOnThroughAnOutage(t *testing.T) {
	r := newRig(t, 2).catchingUp()
	r.b.Faults = []simdev.Fault{simdev.Outage{Device: "mlx5_1", After: 3 * time.Second, For: 3 * time.Second}}
	result := r.run(r.pairArgs("--soak", "8", "-u", "15", "-s", "4096", "-t", "16", "--json")...)
	report := r.report(result)
	wantText(t, wantFindings(t, report, "fail pair.intermittent mlx5_1:1")[0], "into the soak, nothing got through for")
	sound, broken := report.Links[0].Soak, report.Links[1].Soak
	if sound.OutageCount != 0 || broken.OutageCount != 1 || broken.Reconnects != 1 || len(broken.Gbps) < 8 || !slices.Contains(broken.Gbps, 0) ||
		broken.Gbps[7] == 0 {
		t.Fatalf("got %+v and %+v", sound, broken)
	}
	wantNear(t, "the outage", broken.Outages[0].Seconds, 3, 0.33)
	for format, phrase := range map[string]string{"html": "Gb/s by time", "text": "outage at (UTC)", "prometheus": "fabricprobe_link_outages{"} {
		if shown := (harness.Command{Args: []string{"report", "--format", format, "-"}, Stdin: result.Stdout}).Run(t); !strings.Contains(shown.Stdout, phrase) {
			t.Errorf("want %q: %v", phrase, shown)
		}
	}
}

func TestCtrlCEndsAnEndlessSoakWithItsReport(t *testing.T) {
	r := newRig(t, 1).catchingUp()
	caller := r.startLoad("--run_infinitely", "-D", "5")
	eventually(t, "two runs", func() bool {
		return slices.ContainsFunc(r.QPs(), func(qp simdev.QP) bool { return qp.Writes > 45_000 })
	})
	must(t, caller.Process.Signal(syscall.SIGINT))
	result := caller.result()
	report := result.Report(t)
	wantFindings(t, report)
	if link := report.Links[0]; len(link.Soak.Gbps) < 2 || !link.Bandwidth[0].Verified || !strings.Contains(result.Stderr, "fabricprobe pair: soak: ") {
		t.Errorf("got %+v, and %q", link, result.Stderr)
	}
}

func TestABaselineShowsWhatGotWorse(t *testing.T) {
	r, saved := newRig(t, 2).atSlowestRate(), filepath.Join(t.TempDir(), "last week.json")
	r.run(r.pairArgs("--test", "bw", "--json", "-o", saved)...)
	r.a.Faults = []simdev.Fault{simdev.SlowPort{Device: "mlx5_1", Gbps: 1.75}}
	report := r.pair("--test", "bw", "--baseline", saved, "--min-gbps", "1")
	wantText(t, wantFindings(t, report, "warn pair.regressed mlx5_1:1")[0], "Gb/s, down ")
}

func TestALineOfPerftestsWorks(t *testing.T) {
	const line = "--ib-dev=mlx5_1 --ib-port 1 --qp=2 --size=4096 --iters=20 --post_list=4 --report_gbits -F -N -c RC --reversed"
	report := newRig(t, 2).pair(strings.Fields(line)...)
	b := report.Links[0].Bandwidth[0]
	wantEqual(t, "the test", fmt.Sprintln(rails(report), b.QPs, b.Writes, b.Loop.PostList, b.Direction), "[mlx5_1:1-mlx5_1:1 ok] 2 40 4 receive\n")
}

func TestALostPeerIsReportedAtTheSizeThatItWasLostAt(t *testing.T) {
	r := newRig(t, 1).paced()
	caller := r.startLoad("-a", "-D", "60")
	r.signalServer(syscall.SIGKILL)
	wantText(t, wantFindings(t, r.report(caller.result()), "fail pair.peer-lost mlx5_0:1")[0], "bandwidth, 2 bytes")
}

func TestALongRunThatLosesItsLinkKeepsItsFigure(t *testing.T) {
	r := newRig(t, 1).catchingUp()
	r.a.Faults = []simdev.Fault{simdev.DeadPath{QP: 2, After: 2 * time.Second}} // The first is the reach test's.
	report := r.pair("--test", "bw", "-D", "60", "-u", "14")
	wantText(t, wantFindings(t, report, "fail pair.link-lost mlx5_0:1")[0], "--soak")
	if link := report.Links[0]; len(link.Bandwidth) != 1 || link.Bandwidth[0].Gbps < 5 || link.Routes.Failed != 0 {
		t.Errorf("got %+v", link)
	}
}

// Whichever of a test's connections is the first to meet the bad route, the link is not called lost.
func TestNoConnectionIsLostToABadRoute(t *testing.T) {
	for oneIn := 2; oneIn <= 7; oneIn++ {
		t.Run(fmt.Sprint(oneIn), func(t *testing.T) {
			r := newRig(t, 2)
			r.b.Faults = []simdev.Fault{simdev.BadRoute{Device: "mlx5_1", OneIn: oneIn}}
			for _, f := range r.pair(append(brief, "--test", "bw", "-u", "10")...).Findings {
				if strings.HasPrefix(f.Rule, "pair.") && f.Severity != probe.Info && f.Rule != "pair.bad-route" {
					t.Errorf("got %+v", f)
				}
			}
		})
	}
}
