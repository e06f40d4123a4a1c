package pair_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/simdev"
)

// Each fault is planted on one rail of two, so the other must come through untouched.
func TestOneFaultyRail(t *testing.T) {
	const device = "mlx5_1"
	for name, c := range map[string]struct {
		fault   simdev.Fault
		flags   []string
		status  probe.LinkStatus
		finding string
		says    []string
	}{
		"a dead path": {
			fault: simdev.DeadPath{Device: device}, status: probe.LinkUnreachable,
			finding: "fail pair.unreachable mlx5_1:1", says: []string{"status 12", "4791", "ping", "reaches no port at all"},
		},
		"a dead path that gives no status": {
			fault: simdev.DeadPath{Device: device, Silent: true}, status: probe.LinkUnreachable,
			finding: "fail pair.unreachable mlx5_1:1", says: []string{"nothing completed"},
		},
		"large packets dropped": {
			fault: simdev.DropAbove{Device: device, Bytes: 1400}, status: probe.LinkFailed,
			finding: "fail pair.mtu-blackhole mlx5_1:1", says: []string{"4096 bytes", "MTU of 1024 is the largest", "-M do"},
		},
		"a flipped byte in a large write": {
			fault: simdev.FlipByte{Device: device, Offset: 70_000},
			flags: []string{"-s", "128K", "-n", "4", "--min-gbps", "1e-9"}, status: probe.LinkFailed,
			finding: "fail pair.corrupt mlx5_1:1", says: []string{"1 of 131072 bytes", "byte 70000"},
		},
		"a flipped byte in a ping-pong": {
			fault: simdev.FlipByte{Device: device, Offset: 5000},
			flags: []string{"-s", "8K", "-n", "4", "--test", "lat"}, status: probe.LinkFailed,
			finding: "fail pair.corrupt mlx5_1:1", says: []string{"latency", "byte 5000"},
		},
		"a QP that cannot be made": {
			fault: simdev.Fail{Verb: "ibv_create_qp", Device: device, Errno: syscall.EIO}, status: probe.LinkFailed,
			finding: "fail pair.setup mlx5_1:1", says: []string{"ibv_create_qp: input/output error"},
		},
		"a registration that never returns": {
			fault: simdev.Hang{Verb: "ibv_reg_mr", Device: device}, status: probe.LinkFailed,
			finding: "fail verbs.stuck mlx5_1:1", says: []string{"ibv_reg_mr did not return"},
		},
		"a poll that never returns": {
			fault: simdev.Hang{Verb: "ibv_poll_cq", Device: device}, status: probe.LinkFailed,
			finding: "fail verbs.stuck mlx5_1:1", says: []string{"ibv_poll_cq did not return"},
		},
		"a provider that crashes": {
			fault: simdev.Crash{Verb: "ibv_post_send", Device: device}, status: probe.LinkFailed,
			finding: "fail verbs.stuck mlx5_1:1", says: []string{"the worker died", "segmentation fault"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2).shortStalls()
			r.b.Faults = []simdev.Fault{c.fault}
			if c.flags == nil {
				c.flags = brief
			}
			report := r.pair(append(c.flags, "-u", "14")...)
			wantText(t, wantFindings(t, report, c.finding)[0], c.says...)
			wantEqual(t, "rails", rails(report)[:2], []string{"mlx5_0:1-mlx5_0:1 ok", "mlx5_1:1-mlx5_1:1 " + string(c.status)})
			if good := report.Links[0]; len(good.Bandwidth)+len(good.Latency) == 0 || len(good.Faults) > 0 {
				t.Errorf("the good rail was not measured, or has a fault: %+v", good)
			}
			if faults := report.Links[1].Faults; len(faults) != 1 || faults[0].Rule != strings.Fields(c.finding)[1] || faults[0].GPUOnly {
				t.Errorf("the bad rail's faults are %+v", faults)
			}
		})
	}
}

// The wait for the device is half of --timeout, so that the finding comes in time.
func TestADeviceThatHangsOnOpeningStopsNoOther(t *testing.T) {
	r := newRig(t, 2)
	r.a.Faults = []simdev.Fault{simdev.Hang{Verb: "ibv_open_device", Device: "mlx5_0"}}
	report := r.pair(append(brief, "-d", "mlx5_0,mlx5_1", "--timeout", "8")...)
	wantText(t, wantFindings(t, report, "fail verbs.stuck mlx5_0")[0], "ibv_open_device")
	wantEqual(t, "rails", rails(report), []string{"mlx5_1:1-mlx5_1:1 ok"})
}

func TestAPathThatDiesUnderLoad(t *testing.T) {
	r := newRig(t, 1).paced()
	r.a.Faults = []simdev.Fault{simdev.DeadPath{QP: 3, After: 50 * time.Millisecond}} // reach, send, then receive
	report := r.pair("-u", "14")
	wantText(t, wantFindings(t, report, "fail pair.link-lost mlx5_0:1")[0], "bandwidth test", "status 12")
	if link := report.Links[0]; link.Status != probe.LinkFailed || len(link.Bandwidth) != 1 {
		t.Errorf("what was measured before must stay: %+v", link)
	}
}

func TestSpeedIsHeldAgainstTheCeiling(t *testing.T) {
	r := newRig(t, 2).paced()
	r.b.Faults = []simdev.Fault{simdev.SlowPort{Device: "mlx5_1", Gbps: 4.9}}
	report := r.pair("--test", "bw", "-s", "1M", "-t", "256")
	wantText(t, wantFindings(t, report, "fail pair.slow mlx5_1:1")[0], "ceiling of 9.80 Gb/s", "10 Gb/s port", "another run")
	wantEqual(t, "rails", rails(report), []string{"mlx5_0:1-mlx5_0:1 ok", "mlx5_1:1-mlx5_1:1 slow"})
}

func TestLosingThePeer(t *testing.T) {
	for signal, says := range map[syscall.Signal]string{syscall.SIGKILL: "went away", syscall.SIGSTOP: "stopped answering"} {
		t.Run(signal.String(), func(t *testing.T) {
			r := newRig(t, 1).paced().shortStalls()
			caller := r.startLoad("-D", "60")
			r.signalServer(signal)
			wantText(t, wantFindings(t, r.report(caller.result()), "fail pair.peer-lost mlx5_0:1")[0], says)
		})
	}
}

func TestCtrlCKeepsWhatWasMeasured(t *testing.T) {
	r := newRig(t, 1).paced()
	caller := r.startLoad("-a", "-n", "3000", "--min-gbps", "1e-9")
	eventually(t, "a few sizes", func() bool {
		return slices.ContainsFunc(r.QPs(), func(qp simdev.QP) bool { return qp.Writes > 20_000 })
	})
	must(t, caller.Process.Signal(syscall.SIGINT))
	report := r.report(caller.result())
	wantFindings(t, report)
	stopped := slices.ContainsFunc(report.Unchecked, func(u probe.Unchecked) bool { return strings.Contains(u.Reason, "interrupt") })
	if n := len(report.Links[0].Bandwidth); n == 0 || n == 23 || !stopped {
		t.Errorf("got %d readings and %+v", n, report.Unchecked)
	}
	eventually(t, "both ends to let go", func() bool { return r.Live("a") == simdev.Counts{} && r.Live("b") == simdev.Counts{} })
}
