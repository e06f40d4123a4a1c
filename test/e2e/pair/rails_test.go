package pair_test

import (
	"slices"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/simdev"
)

// quickly makes a dead path give up in a tenth of a second.
var quickly = append([]string{"-u", "12"}, brief...)

func TestEveryPortIsTriedAgainstEveryPort(t *testing.T) {
	r := newRig(t, 3)
	report := r.pair(brief...)
	wantEqual(t, "rails", rails(report), []string{"mlx5_0:1-mlx5_0:1 ok", "mlx5_1:1-mlx5_1:1 ok", "mlx5_2:1-mlx5_2:1 ok"})
	wantEqual(t, "links", len(report.Links), 9)
	for _, link := range report.Links {
		together := slices.ContainsFunc(link.Bandwidth, func(b probe.Bandwidth) bool { return b.AllRails && b.Verified })
		if link.Status != probe.LinkOK || together != (link.Rail != nil) {
			t.Errorf("got %+v", link)
		}
	}
}

func TestRailsAreMatchedByWhatConnects(t *testing.T) {
	r := newRig(t, 0)
	for rail, names := range [][2]string{{"mlx5_0", "mlx5_1"}, {"mlx5_1", "mlx5_0"}} {
		r.a.Devices = append(r.a.Devices, simdev.InfiniBandDevice(names[0], uint16(10+rail)))
		r.b.Devices = append(r.b.Devices, simdev.InfiniBandDevice(names[1], uint16(20+rail)))
	}
	report := r.isolated().pair(quickly...)
	wantEqual(t, "rails", rails(report), []string{"mlx5_0:1-mlx5_1:1 ok", "mlx5_1:1-mlx5_0:1 ok"})
	wantText(t, wantFindings(t, report, "info pair.rails-isolated mlx5_0:1,mlx5_1:1")[0], "NCCL_CROSS_NIC=0", "different order")
}

func TestInfiniBandIsNotTriedAgainstRoCE(t *testing.T) {
	r := newRig(t, 1)
	r.b.Devices = []simdev.Device{simdev.InfiniBandDevice("mlx5_7", 3)}
	report := r.pair("-d", "mlx5_0")
	wantText(t, wantFindings(t, report, "fail pair.unreachable mlx5_0:1")[0], "no active Ethernet port")
	wantEqual(t, "QPs made", len(r.QPs()), 0)
}

func TestANamedDeviceFindsItsPartnerOnAnyNetwork(t *testing.T) {
	r := newRig(t, 3).isolated()
	r.both(func(node *simdev.Config) { node.Devices[2].Ports[0].Gbps = 25 })
	r.b.Devices[2].Name = "mlx5_9"
	report := r.pair(append(quickly, "-d", "mlx5_2")...)
	wantFindings(t, report)
	wantEqual(t, "rails", rails(report), []string{"mlx5_2:1-mlx5_9:1 ok"})
}

func TestFromEnvUsesTheJobsSettings(t *testing.T) {
	r := newRig(t, 3).isolated()
	report := r.pair(append(quickly, "--from-env", "--launch",
		"mpirun -x NCCL_IB_HCA==mlx5_0,mlx5_2 -x NCCL_CROSS_NIC=1 -x NCCL_IB_TC=106 -x NCCL_IB_SL=2 -x "+
			"NCCL_IB_QPS_PER_CONNECTION=4 ./train")...)
	wantEqual(t, "rails", rails(report), []string{"mlx5_0:1-mlx5_0:1 ok", "mlx5_2:1-mlx5_2:1 ok"})
	wantEqual(t, "QPs", report.Links[0].Bandwidth[0].QPs, 4)
	for _, qp := range r.QPs() {
		wantEqual(t, "traffic class and SL", [2]int{qp.TrafficClass, qp.SL}, [2]int{106, 2})
	}
	if f := report.Findings[0]; f.Rule != "pair.rails-isolated" || f.Severity != probe.Fail {
		t.Errorf("got %+v", report.Findings)
	}
}
