package paircheck_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

const host, gpu = probe.HostMemory, probe.GPUMemory

func TestTheCeilingIsTheLowestOfPortsAndHops(t *testing.T) {
	r := switchedPair()
	want := func(memory probe.Memory, gbps float64, by string) {
		t.Helper()
		if got := r.first.Ceiling(memory); math.Abs(got.Gbps-gbps) > 0.5 || !strings.Contains(got.By, by) {
			t.Errorf("got %+v, want %g by %q", got, gbps, by)
		}
	}
	want(host, 196.1, "200 Gb/s port n1 mlx5_0:1")
	r.first.MTU = 1024
	want(host, 185.2, "MTU 1024")
	for _, address := range []pcie.Address{"0000:00:01.0", switchUp} {
		r.Ends[remote].Tree.Function(address).Link.Width = 8
	}
	want(host, 112.8, "Gen4 x8 link of "+switchUp+" on n2")
	want(gpu, 185.2, "port") // The GPU is on the switch, below the narrow link.
	r.first.Sides[local].Device.Parent = "eth0"
	want(host, 0, "")
}

func together(gbps float64) func(record) {
	return func(r record) {
		for _, rail := range r.Trials {
			read(rail, host, 195)
			read(rail, host, gbps).AllRails = true
		}
	}
}

// bonded puts the first rail on two links of 100 Gb/s at each end, and has it carry what one does.
func bonded(second string, qps int) func(record) {
	return func(r record) {
		for _, side := range r.first.Sides {
			side.Netdev, side.RateGbps = "bond0", 100
			side.End.Node.Network.Netdevs = []rdma.Netdev{
				{Name: "bond0", BondMode: "802.3ad", Lower: []string{"p0", "p1"}}, {Name: "p0", OperState: "up"}, {Name: "p1", OperState: second},
			}
		}
		reading := read(r.first, host, 97/float64(qps))
		reading.Flows = slices.Repeat(reading.Flows, qps)
	}
}

func TestSmallWritesAreNotJudged(t *testing.T) {
	r := switchedPair()
	read(r.first, host, 1).Size = 4096
	read(r.second, host, 195)
	if _, grades := suite.PairLinks(r.Run); grades[r.first].Unjudged == "" || grades[r.second].Unjudged != "" {
		t.Errorf("%+v", grades)
	}
}

func TestSpeed(t *testing.T) {
	const slow, unchecked = "fail pair.slow mlx5_0:1", "unchecked pair.slow"
	judge(t, []ruleCase{
		{name: "81% of the ceiling", plant: func(r record) { read(r.first, host, 159) }},
		{name: "79% of the ceiling", plant: func(r record) { read(r.first, host, 155) }, want: slow},
		{name: "slow once", plant: func(r record) { read(r.first, host, 90).Other = nil }, want: unchecked},
		{name: "starved", plant: func(r record) { read(r.first, host, 98).Starved = time.Second / 2 }, want: unchecked},
		{name: "slow though starved a little", plant: func(r record) { read(r.first, host, 98).Starved = time.Second / 10 }, want: slow},
		{name: "too short to judge", plant: func(r record) { read(r.first, host, 1).Elapsed = 15 * time.Millisecond }, want: unchecked},
		{name: "--min-gbps replaces the ceiling", want: slow, says: []string{"--min-gbps", "cannot reach"}, plant: func(r record) {
			r.MinGbps = 1000
			read(r.first, host, 195)
		}},
		{name: "low, with a PCIe link that cannot be read", want: "warn pair.slow mlx5_0:1", plant: func(r record) {
			r.Ends[local].Tree.Function("0000:03:00.0").Link, r.Ends[local].Tree.Function("0000:02:00.0").Link = nil, nil
			read(r.first, host, 110)
		}},
		{name: "a flap that retries hid", want: "warn rdma.link-flap mlx5_0:1", plant: func(r record) {
			r.first.Events[remote] = []string{"PORT_ACTIVE", "PORT_ERR"}
		}},
		{name: "slow once, with packets lost", want: "fail pair.packet-loss mlx5_0:1", plant: func(r record) {
			read(r.first, host, 60).Other = nil
			count(r.first, "packet_seq_err", 0, 9000)
		}},
		{name: "damage", plant: func(r record) { count(r.first, "symbol_error", 5, 90) }, want: "warn rdma.counter-errors mlx5_0:1"},
		{name: "only GPU memory, behind ACS", want: slow + ",0000:05:00.0," + gpuPort, plant: func(r record) {
			r.Ends[remote].Tree.Function(gpuPort).ACS = &pcie.ACS{Supported: 0x7f, Enabled: 0x1d}
			read(r.first, host, 195)
			read(r.first, gpu, 80)
		}},
		{name: "together they fill the uplink", plant: together(110), want: "info pcie.shared-uplink mlx5_0:1," + switchUp + ",mlx5_1:1"},
		{name: "together they are slower than any link accounts for", plant: together(50), want: "warn pair.slow mlx5_0:1,mlx5_1:1"},
		{name: "outages", want: "warn pair.intermittent mlx5_0:1", says: []string{"for 3.0 s, from 2.0 s"}, plant: func(r record) {
			reading := read(r.first, host, 195)
			reading.Elapsed, reading.Outages = 4*time.Second, []pairrun.Outage{{At: 2 * time.Second, Length: 3 * time.Second}}
			r.first.Interrupted = []pairrun.Reading{*reading}
			count(r.first, "local_ack_timeout_err", 0, 3)
		}},
		{name: "slow, in a pod", want: slow, says: []string{"could not be read", "!No error"}, plant: func(r record) { read(r.first, host, 90) }},
		{name: "one QP cannot fill it", want: "info pair.slow mlx5_0:1", says: []string{"on one QP"}, plant: func(r record) {
			read(r.first, host, 96)
			several := read(r.first, host, 195.0/8)
			several.Flows = slices.Repeat(several.Flows, 8)
		}},
		{name: "one QP's shorter queue ran dry for want of a CPU", plant: func(r record) {
			read(r.first, host, 96).Starved = time.Second / 2
			several := read(r.first, host, 195.0/8)
			several.Flows = slices.Repeat(several.Flows, 8)
		}},
		{name: "a GPU beyond the CPU", plant: func(r record) {
			node := r.Ends[local].Node
			node.PCI.Functions[len(node.PCI.Functions)-1].Parent = ""
			r.Ends[local].Tree = node.Tree()
			read(r.first, host, 195)
			read(r.first, gpu, 60)
		}},
		{name: "a bond with one link's worth", want: slow, says: []string{"2 bonded"}, plant: bonded("up", 16)},
		{name: "a bond with one link up", plant: bonded("down", 16)},
		{name: "a bond with one QP", plant: bonded("up", 1)},
		{name: "one QP of three lags", want: "info pair.uneven-qps mlx5_0:1", says: []string{"QP 2 fell"}, plant: func(r record) {
			reading := read(r.first, host, 90)
			reading.Flows = append(reading.Flows, reading.Flows[0], pairrun.Flow{Writes: 1000, Elapsed: time.Second})
		}},
	})
}
