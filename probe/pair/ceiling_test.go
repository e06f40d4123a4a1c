package pair

import (
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

const (
	switchUp = "0000:01:00.0"
	gpuPort  = "0000:02:02.0"
)

// switchedNode has two 200 Gb/s NICs and a GPU on one switch, with every link Gen4 x16.
func switchedNode(host string, number byte) *end {
	function := func(address, parent pcie.Address, kind pcie.Type, vendor, class pcie.ID) pcie.Function {
		return pcie.Function{
			Address: address, Parent: parent, Root: "0000:00", Type: kind, Vendor: vendor, Class: class, Extent: pcie.Full, MPS: 256,
			Link: &pcie.Link{Speed: 4, Width: 16, MaxSpeed: 4, MaxWidth: 16},
		}
	}
	const bridge, plx = 0x0604, 0x10b5
	node := &facts.Node{PCI: pcie.Inventory{Functions: []pcie.Function{
		function("0000:00:01.0", "", pcie.RootPort, 0x8086, bridge), function(switchUp, "0000:00:01.0", pcie.UpstreamPort, plx, bridge),
		function("0000:02:00.0", switchUp, pcie.DownstreamPort, plx, bridge), function("0000:02:01.0", switchUp, pcie.DownstreamPort, plx, bridge),
		function(gpuPort, switchUp, pcie.DownstreamPort, plx, bridge),
		function("0000:03:00.0", "0000:02:00.0", pcie.Endpoint, 0x15b3, 0x0207), function("0000:04:00.0", "0000:02:01.0", pcie.Endpoint, 0x15b3, 0x0207),
		function("0000:05:00.0", gpuPort, pcie.Endpoint, 0x10de, 0x0302),
	}}}
	e := &end{inventory: facts.VerbsInventory{Host: host, Kernel: host}, node: node, tree: node.Tree()}
	for rail, address := range []string{"0000:03:00.0", "0000:04:00.0"} {
		gid := rdma.GID{Address: netip.AddrFrom4([4]byte{10, 0, byte(rail), number}), Type: rdma.GIDRoCEv2}
		e.ports = append(e.ports, port{
			end: e, device: &facts.VerbsDevice{Name: "mlx5_" + string(rune('0'+rail)), Place: rdma.Place{PCI: address}},
			VerbsPort: &facts.VerbsPort{MTU: 4096, Port: rdma.Port{Number: 1, LinkLayer: rdma.Ethernet, RateGbps: 200, GIDs: []rdma.GID{gid}}},
		})
	}
	return e
}

func switchedPair() *session {
	s := &session{ends: [2]*end{switchedNode("n1", 1), switchedNode("n2", 2)}, matched: true}
	for rail := range 2 {
		s.trials = append(s.trials, &trial{
			path: newPath(s.ends[local].ports[rail], s.ends[remote].ports[rail], addressing{}), reached: true, carries: true, rail: true,
			gpus: [2]*pcie.Function{s.ends[local].tree.GPUs()[0], s.ends[remote].tree.GPUs()[0]},
		})
	}
	return s
}

// read adds a reading of one second, taken twice.
func (t *trial) read(memory probe.Memory, gbps float64, allRails bool) *reading {
	flow := pairrun.Flow{Writes: uint64(gbps * 1e9 / 8 / judgedSize), Elapsed: time.Second}
	r := &reading{Transfer: pairrun.Transfer{Elapsed: time.Second, Flows: []pairrun.Flow{flow}}, memory: memory, size: judgedSize, allRails: allRails, other: &gbps}
	t.readings = append(t.readings, r)
	return r
}

func TestTheCeilingIsTheLowestOfPortsAndHops(t *testing.T) {
	s := switchedPair()
	rail := s.trials[0]
	want := func(memory probe.Memory, gbps float64, by string) {
		t.Helper()
		if got := rail.ceiling(memory); math.Abs(got.gbps-gbps) > 0.5 || !strings.Contains(got.by, by) {
			t.Errorf("got %+v, want %g by %q", got, gbps, by)
		}
	}
	want(probe.HostMemory, 196.1, "200 Gb/s port n1 mlx5_0:1")
	rail.mtu = 1024
	want(probe.HostMemory, 185.2, "MTU 1024")
	for _, address := range []pcie.Address{"0000:00:01.0", switchUp} {
		s.ends[remote].tree.Function(address).Link.Width = 8
	}
	want(probe.HostMemory, 112.8, "Gen4 x8 link of "+switchUp+" on n2")
	want(probe.GPUMemory, 185.2, "port") // The GPU is on the switch, below the narrow link.
	rail.sides[local].device.Parent = "eth0"
	want(probe.HostMemory, 0, "")
}

func TestJudgingSpeed(t *testing.T) {
	for name, c := range map[string]struct {
		plant func(s *session, first, second *trial)
		want  string
	}{
		"81% of the ceiling": {func(_ *session, rail, _ *trial) { rail.read(probe.HostMemory, 159, false) }, ""},
		"79% of the ceiling": {func(_ *session, rail, _ *trial) { rail.read(probe.HostMemory, 155, false) }, "fail pair.slow mlx5_0:1"},
		"slow once":          {func(_ *session, rail, _ *trial) { rail.read(probe.HostMemory, 90, false).other = nil }, "unchecked pair.slow"},
		"starved":            {func(_ *session, rail, _ *trial) { rail.read(probe.HostMemory, 98, false).Starved = time.Second / 2 }, "unchecked pair.slow"},
		"slow though starved a little": {
			func(_ *session, rail, _ *trial) { rail.read(probe.HostMemory, 98, false).Starved = time.Second / 10 }, "fail pair.slow mlx5_0:1",
		},
		"too short to judge": {func(_ *session, rail, _ *trial) {
			r := rail.read(probe.HostMemory, 1, false)
			r.Elapsed = 15 * time.Millisecond
		}, "unchecked pair.slow"},
		"low, with a PCIe link that cannot be read": {func(s *session, rail, _ *trial) {
			s.ends[local].tree.Function("0000:03:00.0").Link, s.ends[local].tree.Function("0000:02:00.0").Link = nil, nil
			rail.read(probe.HostMemory, 110, false)
		}, "warn pair.slow mlx5_0:1"},
		"a flap that retries hid": {func(_ *session, rail, _ *trial) { rail.events[remote] = []string{"PORT_ACTIVE", "PORT_ERR"} }, "warn rdma.link-flap mlx5_0:1"},
		"slow once, with packets lost": {func(_ *session, rail, _ *trial) {
			rail.read(probe.HostMemory, 60, false).other = nil
			rail.before[local].Counters, rail.after[local].Counters = rdma.Counters{"packet_seq_err": 0}, rdma.Counters{"packet_seq_err": 9000}
		}, "fail pair.packet-loss mlx5_0:1"},
		"damaged packets": {func(_ *session, rail, _ *trial) {
			rail.before[local].Counters, rail.after[local].Counters = rdma.Counters{"symbol_error": 5}, rdma.Counters{"symbol_error": 90}
		}, "warn rdma.counter-errors mlx5_0:1"},
		"the receiver refuses a write": {func(s *session, rail, _ *trial) {
			s.ends[remote].ports[0].device.Name = "mlx5_7"
			rail.failure = &failure{step: stepBandwidth, at: local, fault: &facts.Fault{Kind: facts.FaultCompletion, Status: 10}}
		}, "fail pair.setup mlx5_7:1"},
		"only GPU memory, behind ACS": {func(s *session, rail, _ *trial) {
			s.ends[remote].tree.Function(gpuPort).ACS = &pcie.ACS{Supported: 0x7f, Enabled: 0x1d}
			rail.read(probe.HostMemory, 195, false)
			rail.read(probe.GPUMemory, 80, false)
		}, "fail pair.slow mlx5_0:1,0000:05:00.0," + gpuPort},
		"together they fill the switch's uplink": {func(_ *session, first, second *trial) {
			for _, rail := range []*trial{first, second} {
				rail.read(probe.HostMemory, 195, false)
				rail.read(probe.HostMemory, 110, true)
			}
		}, "info pcie.shared-uplink mlx5_0:1," + switchUp + ",mlx5_1:1"},
		"together they are slower than any link accounts for": {func(_ *session, first, second *trial) {
			for _, rail := range []*trial{first, second} {
				rail.read(probe.HostMemory, 195, false)
				rail.read(probe.HostMemory, 50, true)
			}
		}, "warn pair.slow mlx5_0:1,mlx5_1:1"},
	} {
		s, report := switchedPair(), &probe.Report{}
		c.plant(s, s.trials[0], s.trials[1])
		s.judge(report)
		var got []string
		for _, f := range report.Findings {
			got = append(got, string(f.Severity)+" "+f.Rule+" "+strings.Join(f.Subjects, ","))
		}
		for _, u := range report.Unchecked {
			got = append(got, "unchecked "+u.Rule)
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
