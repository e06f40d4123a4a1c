package pair_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/simdev"
)

func TestNoFlagsMeasuresBothWaysAndLatency(t *testing.T) {
	r := newRig(t, 1).paced()
	r.b.Devices[0].Ports[0].MTU = 2048
	report := r.pair()
	wantEqual(t, "rails", rails(report), []string{"mlx5_0:1-mlx5_0:1 ok"})

	link := report.Links[0]
	wantEqual(t, "path", fmt.Sprint(link.Transport, link.MTU, link.Local.GIDIndex, link.Remote.Address),
		fmt.Sprint("RoCE v2", 2048, 3, "10.0.0.2"))
	wantNear(t, "the ceiling", *link.CeilingGbps, 10.0*2048/(2048+82), 1e-4)
	var directions []probe.Direction
	for _, b := range link.Bandwidth {
		directions = append(directions, b.Direction)
		wantNear(t, "the message rate", b.Mpps, b.Gbps*1e3/8/65536, 1e-4)
		if b.Gbps > 10.1 || !b.Verified || !b.Loop.RelaxedOrdering || b.Size != 65536 {
			t.Errorf("got %+v", b)
		}
	}
	if slices.ContainsFunc(link.Bandwidth, func(b probe.Bandwidth) bool { return b.Gbps < 0.9**link.CeilingGbps }) {
		directions = directions[:2] // On a busy machine, a low reading is tried again with more QPs.
	}
	wantEqual(t, "directions", directions, []probe.Direction{probe.Send, probe.Receive})
	l := link.Latency[0]
	if !slices.IsSorted([]float64{1e-3, l.MinUs, l.P50Us, l.P99Us, l.P999Us, l.MaxUs}) || l.Samples == 0 || !l.Verified || l.Size != 8 {
		t.Errorf("got %+v", l)
	}
}

// The device counts what was posted, so these hold the loop's own count against it, for every way
// that lists, completions and the tail of a run can fall.
func TestEveryLoopShapePostsExactlyWhatItReports(t *testing.T) {
	for _, shape := range []string{
		"-n 1 -s 1", "-n 1000 -s 8", "-n 333 -s 64 -q 3", "-n 100 -s 65 -l 1 -Q 1 -t 1", "-n 1001 -s 8 -l 32 -Q 32", "-n 777 -s 2 -l 1",
		"-n 500 -s 8 -l 7 -Q 3 -t 7", "-n 500 -s 4097 -l 5 -Q 33 -t 40", "-n 9 -s 1M -q 2", "-n 50 -s 8 -q 128", "-n 300 -s 8 -Q 500 -t 16",
	} {
		t.Run(shape, func(t *testing.T) {
			r := newRig(t, 1)
			var iterations uint64
			_, _ = fmt.Sscanf(shape, "-n %d", &iterations)
			b := r.pair(append(strings.Fields(shape), "--test", "bw", "--min-gbps", "1e-9")...).Links[0].Bandwidth[0]
			if b.Writes != iterations*uint64(b.QPs) || !b.Verified || len(b.PerQPGbps) != b.QPs {
				t.Errorf("got %+v", b)
			}
			loaded := slices.DeleteFunc(r.QPs()[2:], func(qp simdev.QP) bool { return qp.Node != "a" })
			if len(loaded) != b.QPs || slices.ContainsFunc(loaded, func(qp simdev.QP) bool { return qp.Writes <= iterations }) {
				t.Errorf("want %d QPs, each with a warm-up and %d writes: %+v", b.QPs, iterations, loaded)
			}
			wantEqual(t, "objects left unfreed", r.Abandoned("a").QPs+r.Abandoned("a").MRs+r.Abandoned("a").CQs, 0)
		})
	}
}

func TestTimedWritesAreCountedOneForOne(t *testing.T) {
	r := newRig(t, 1).both(func(node *simdev.Config) { node.Mode = simdev.Instant })
	const iterations = 1_000_003
	r.pair("--test", "bw", "--verify=false", "-s", "8", "-n", fmt.Sprint(iterations))
	posted := slices.MaxFunc(r.QPs(), func(a, b simdev.QP) int { return int(a.Writes) - int(b.Writes) }).Writes
	if warmUp := int(posted) - iterations; warmUp < 0 || warmUp > 3000 {
		t.Errorf("the device saw %d writes for %d", posted, iterations)
	}
}

func TestSweepBothWaysAtOnce(t *testing.T) {
	r := newRig(t, 1)
	link := r.pair("-a", "-b", "-n", "3", "--min-gbps", "1e-9").Links[0]
	wantEqual(t, "readings", [2]int{len(link.Bandwidth), len(link.Latency)}, [2]int{3 * 23, 23})
	for i, l := range link.Latency {
		send, receive, both := link.Bandwidth[3*i], link.Bandwidth[3*i+1], link.Bandwidth[3*i+2]
		wantEqual(t, "sizes", []int{send.Size, receive.Size, both.Size, l.Size}, slices.Repeat([]int{2 << i}, 4))
		wantNear(t, "the sum", both.Gbps, send.Gbps+receive.Gbps, 1e-4)
		if both.Direction != probe.Both || !both.Verified || !l.Verified || l.Samples != 3 {
			t.Errorf("got %+v and %+v", both, l)
		}
	}
}

func TestLatencyIsHalfTheRoundTrip(t *testing.T) {
	r := newRig(t, 1)
	r.b.Faults = []simdev.Fault{simdev.SlowPort{Gbps: 0.001}}
	// The device delivers a write as it starts to send it, so a round lasts as long as one write holds the port.
	const roundUs = 16384 * 8
	wantNear(t, "the median", r.pair("--test", "lat", "-s", "16K", "-n", "7").Links[0].Latency[0].P50Us, roundUs/2, 0.4)
}

func TestOneSlowQPShows(t *testing.T) {
	r := newRig(t, 1).paced()
	r.a.Faults = []simdev.Fault{simdev.SlowQP{QP: 4, Gbps: 0.2}} // The first is the reach test's.
	report := r.pair("-q", "4", "-n", "300", "-t", "300", "--test", "bw", "--min-gbps", "0.1")
	wantText(t, wantFindings(t, report, "info pair.uneven-qps mlx5_0:1")[0], "QP 2 ")
	rates := report.Links[0].Bandwidth[0].PerQPGbps
	wantEqual(t, "the slowest QP", slices.Index(rates, slices.Min(rates)), 2)
}

func TestFlagsReachTheQPsOfBothEnds(t *testing.T) {
	r := newRig(t, 1)
	r.pair(append(brief, "-m", "512", "-S", "3", "--tclass", "106", "-u", "12", "-x", "2")...)
	for _, qp := range r.QPs() {
		wantEqual(t, "attributes", []int{qp.MTU, qp.SL, qp.TrafficClass, qp.Timeout, qp.GIDIndex}, []int{512, 3, 106, 12, 2})
	}
	wantEqual(t, "QPs", len(r.QPs()), 6+2*sweepQPs)
}

func TestTransports(t *testing.T) {
	for name, c := range map[string]struct {
		a, b       simdev.Device
		flags      []string
		transport  string
		gids, keys [2]int
	}{
		"IPv6 only": {a: simdev.RoCEDevice("mlx5_0", "fd00::1"), b: simdev.RoCEDevice("mlx5_0", "fd00::2"),
			transport: "RoCE v2", gids: [2]int{3, 3}},
		"the one family": {a: simdev.RoCEDevice("mlx5_0", "10.0.0.1", "fd00::1"),
			b: simdev.RoCEDevice("mlx5_0", "fd00::2"), transport: "RoCE v2", gids: [2]int{5, 3}},
		"the one subnet": {a: simdev.RoCEDevice("mlx5_0", "10.9.0.1", "10.0.0.1"),
			b: simdev.RoCEDevice("mlx5_0", "10.0.0.2"), transport: "RoCE v2", gids: [2]int{5, 3}},
		"link-local only": {a: simdev.RoCEDevice("mlx5_0"), b: simdev.RoCEDevice("mlx5_0"), transport: "RoCE v2", gids: [2]int{1, 1}},
		"v1 when asked": {
			a: simdev.RoCEDevice("mlx5_0", "10.0.0.1"), b: simdev.RoCEDevice("mlx5_0", "fd00::2", "10.0.0.2"),
			flags: []string{"-x", "2"}, transport: "RoCE v1", gids: [2]int{2, 4},
		},
		"InfiniBand": {a: simdev.InfiniBandDevice("mlx5_0", 7), b: simdev.InfiniBandDevice("mlx5_0", 9),
			transport: "InfiniBand", gids: [2]int{-1, -1}},
		"InfiniBand by GID": {
			a: simdev.InfiniBandDevice("mlx5_0", 7), b: simdev.InfiniBandDevice("mlx5_0", 9),
			flags: []string{"-x", "0"}, transport: "InfiniBand",
		},
		"a partition at different indices": {
			a:         withKeys(simdev.InfiniBandDevice("mlx5_0", 7), 0x7fff, 0x8005),
			b:         withKeys(simdev.InfiniBandDevice("mlx5_0", 9), 0x7fff, 0x8004, 0x0005),
			transport: "InfiniBand", gids: [2]int{-1, -1}, keys: [2]int{1, 2},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			r.a.Devices, r.b.Devices = []simdev.Device{c.a}, []simdev.Device{c.b}
			link := r.pair(append(c.flags, brief...)...).Links[0]
			wantEqual(t, "the link", fmt.Sprint(link.Status, link.Transport, link.Bandwidth[0].Verified),
				fmt.Sprint(probe.LinkOK, c.transport, true))
			for _, qp := range r.QPs() {
				at := strings.Index("ab", qp.Node)
				wantEqual(t, qp.Node+"'s GID and pkey index", [2]int{qp.GIDIndex, qp.PKeyIndex}, [2]int{c.gids[at], c.keys[at]})
			}
		})
	}
}

func withKeys(device simdev.Device, keys ...uint16) simdev.Device {
	device.Ports[0].PKeys = keys
	return device
}

func TestAPlainProviderStillWorks(t *testing.T) {
	r := newRig(t, 1)
	r.a.OldLibrary, r.b.OldLibrary = true, true
	r.a.Devices[0].MaxInline = 0
	report := r.pair("-n", "20", "-s", "8")
	wantFindings(t, report)
	if b := report.Links[0].Bandwidth[0]; !b.Verified || b.Loop.RelaxedOrdering || b.Loop.Inline || !report.Links[0].Latency[0].Verified {
		t.Errorf("got %+v", report.Links[0])
	}
}

func TestRelaxedOrderingIsDoneWithoutWhereItIsRefused(t *testing.T) {
	r := newRig(t, 1)
	r.b.Faults = []simdev.Fault{simdev.NoRelaxedOrdering{}}
	b := r.pair(append(brief, "-b")...).Links[0].Bandwidth
	wantEqual(t, "relaxed ordering to b and to a", [2]bool{b[0].Loop.RelaxedOrdering, b[1].Loop.RelaxedOrdering}, [2]bool{false, true})
}

func TestBuffersStartZeroedAndCannotBeReadFromAfar(t *testing.T) {
	r := newRig(t, 1)
	r.pair(append(brief, "-b")...)
	for _, mr := range r.MRs() {
		if !mr.Zeroed || mr.Access&(simdev.RemoteRead|simdev.RemoteAtomic) != 0 {
			t.Errorf("got %+v", mr)
		}
	}
	for _, qp := range r.QPs() {
		wantEqual(t, "a QP's access", qp.Access, simdev.RemoteWrite)
	}
	wantEqual(t, "registrations", len(r.MRs()), 16)
}

func TestItStaysInsideTheMemoryThatCanBeLocked(t *testing.T) {
	r := newRig(t, 1)
	r.b.Memlock = 40 << 10
	report := r.pair("-q", "8", "-n", "20", "--test", "bw")
	wantFindings(t, report)
	if b := report.Links[0].Bandwidth[0]; b.Size != 32<<10 || b.QPs != 8 || !b.Verified ||
		!strings.Contains(strings.Join(report.Notes, ""), "32 KiB") {
		t.Errorf("got %+v, with the notes %q", b, report.Notes)
	}
}

func TestSelf(t *testing.T) {
	for name, c := range map[string]struct {
		rails    int
		isolated bool
		flags    []string
		want     []string
		loopback bool
	}{
		"one NIC":        {rails: 1, want: []string{"mlx5_0:1-mlx5_0:1 ok"}, loopback: true},
		"two NICs":       {rails: 2, want: []string{"mlx5_0:1-mlx5_1:1 ok"}},
		"two NICs apart": {rails: 2, isolated: true, want: []string{"mlx5_0:1-mlx5_0:1 ok", "mlx5_1:1-mlx5_1:1 ok"}, loopback: true},
		"one NIC of three": {rails: 3, flags: []string{"-d", "mlx5_2", "--remote-device", "mlx5_2"},
			want: []string{"mlx5_2:1-mlx5_2:1 ok"}, loopback: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.rails)
			if c.isolated {
				r.isolated()
			}
			report := r.report(r.run(slices.Concat([]string{"pair", "--self", "--json", "-u", "10"}, brief, c.flags)...))
			wantEqual(t, "rails", rails(report), c.want)
			wantEqual(t, "loopback, and no ceiling",
				[2]bool{report.Links[0].Loopback, report.Links[0].CeilingGbps == nil}, [2]bool{c.loopback, c.loopback})
		})
	}
}

func TestTextFitsAndShowsTheResult(t *testing.T) {
	r := newRig(t, 2).isolated()
	result := r.run(r.pairArgs("-a", "-n", "2", "-q", "2", "-u", "10", "--min-gbps", "1e-9")...)
	for _, phrase := range []string{"Rail 1: ", "RoCE v2, MTU 4096", "8 MiB", "█", "p99.9",
		"All 2 working rails at once", "export NCCL_IB_HCA='=mlx5_0:1,mlx5_1:1'"} {
		if !strings.Contains(result.Stdout, phrase) {
			t.Errorf("the text lacks %q", phrase)
		}
	}
	for line := range strings.Lines(result.Stdout) {
		if len([]rune(line)) > 101 || strings.Contains(line, "\x1b") {
			t.Errorf("too wide, or coloured: %q", line)
		}
	}
}

func TestALinkThatOneQPCannotFillIsARemark(t *testing.T) {
	r := newRig(t, 1).atSlowestRate()
	r.b.Faults = []simdev.Fault{simdev.SlowQP{Gbps: 1.2}}
	wantText(t, wantFindings(t, r.pair("--test", "bw"), "info pair.slow mlx5_0:1")[0], "on one QP")
}
