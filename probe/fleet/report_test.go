package fleet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/launcher"
)

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func faults(report *probe.Report) (lines []string) {
	for _, f := range report.Findings {
		if f.Severity != probe.Info {
			lines = append(lines, strings.Join(strings.Fields(f.Rule+" "+f.Host+" "+strings.Join(f.Subjects, ",")), " "))
		}
	}
	return lines
}

func slowWhere(slow func(blame.Port) bool) func(a, b blame.Port) probe.LinkStatus {
	return func(a, b blame.Port) probe.LinkStatus {
		if slow(a) || slow(b) {
			return probe.LinkSlow
		}
		return probe.LinkOK
	}
}

// limitedMember takes the port out of the default partition, which the node probe reports.
func limitedMember(node *facts.Node, rail int) { node.RDMA[rail].Ports[0].PKeys = nil }

func TestTheOnlyNodeThatCameIsNotExcludedForWhatAllMayShare(t *testing.T) {
	report := simulation{
		nodes: 3, absent: 2, ports: 1, options: Options{Passive: true},
		change: func(_ int, node *facts.Node) { limitedMember(node, 0) },
	}.run(t)
	wantEqual(t, "findings", faults(report), []string{"fleet.missing-node rank 1,rank 2", "rdma.pkey gpu0000 mlx5_0:1"})
	wantEqual(t, "evidence", report.Findings[0].Evidence, []string{"Rank 0 waited on gpu0000."})
	wantEqual(t, "the hostlist", report.Fleet.Exclude, "")
}

func TestReports(t *testing.T) {
	bad, lossy := blame.Port{Node: 4, Index: 1}, &probe.LinkFault{Rule: "pair.packet-loss", Severity: probe.Warn}
	isBad := func(p blame.Port) bool { return p == bad }
	for name, c := range map[string]struct {
		simulation
		want    []string
		exclude string
		says    string
	}{
		"a healthy fleet": {},
		"a bad port and a bad node": {
			simulation{status: slowWhere(func(p blame.Port) bool { return p.Node == 3 || p == bad })},
			[]string{"fleet.bad-node gpu0003 mlx5_0:1,mlx5_1:1", "fleet.bad-port gpu0004 mlx5_1:1"},
			"gpu[0003-0004]", "GUID 0xb80000000000000a",
		},
		"an accepted bad port": {
			simulation: simulation{
				status:  slowWhere(isBad),
				options: Options{Ignore: []probe.Ignore{{Rule: "fleet.bad-port", Subject: "mlx5_1:1"}}},
			},
		},
		"one leaf's worth of a rail": {
			simulation{status: slowWhere(func(p blame.Port) bool { return p.Node >= 12 && p.Index == 0 })},
			[]string{"fleet.bad-port gpu0012 mlx5_0:1", "fleet.bad-port gpu0013 mlx5_0:1", "fleet.bad-port gpu0014 mlx5_0:1",
				"fleet.bad-port gpu0015 mlx5_0:1"},
			"gpu[0012-0015]", "Rail 0 is bad on 4 nodes in a row",
		},
		"everything slow": {
			simulation{status: slowWhere(func(blame.Port) bool { return true }), options: Options{Settings: Settings{TrafficClass: 106}}},
			[]string{"fleet.fabric mlx5_0:1,mlx5_1:1"}, "", "--tclass 106",
		},
		"a dead port where everything is slow": {
			simulation{status: func(a, b blame.Port) probe.LinkStatus {
				return map[bool]probe.LinkStatus{true: probe.LinkUnreachable, false: probe.LinkSlow}[a == bad || b == bad]
			}}, []string{"fleet.fabric mlx5_0:1,mlx5_1:1", "fleet.bad-port gpu0004 mlx5_1:1"}, "gpu0004", "carries nothing",
		},
		"a slow port where GPUDirect fails everywhere": {
			simulation{status: slowWhere(isBad), everywhere: &probe.LinkFault{Rule: "gpu.direct", Severity: probe.Fail, GPUOnly: true}},
			[]string{"fleet.fabric mlx5_0:1,mlx5_1:1", "fleet.bad-port gpu0004 mlx5_1:1"}, "gpu0004", "not in a cable",
		},
		"a port that passes and drops out": {
			simulation{dropsOut: isBad}, []string{"fleet.bad-port gpu0004 mlx5_1:1"}, "gpu0004", "in round 2 was down",
		},
		"a port that fails and drops out": {
			simulation{status: slowWhere(isBad), dropsOut: isBad},
			[]string{"fleet.bad-port gpu0004 mlx5_1:1"}, "gpu0004", "in round 2 was down",
		},
		"a rail that drops out": {
			simulation{dropsOut: func(p blame.Port) bool { return p.Index == 1 }},
			[]string{"fleet.fabric mlx5_1:1"}, "", "On 16 of 16 nodes",
		},
		"a few packets lost everywhere": {
			simulation{everywhere: lossy}, []string{"fleet.fabric mlx5_0:1,mlx5_1:1"}, "", "fleet.fabric warn",
		},
		"a slow port where the lost packets are accepted": {
			simulation{status: slowWhere(isBad), everywhere: lossy, options: Options{Ignore: []probe.Ignore{{Rule: "pair.packet-loss"}}}},
			[]string{"fleet.bad-port gpu0004 mlx5_1:1"}, "gpu0004", "is slow",
		},
		"a port that is down on most nodes": {
			simulation{options: Options{Passive: true}, change: func(rank int, node *facts.Node) {
				if rank < 12 {
					node.RDMA[1].Ports[0].State = rdma.StateDown
				}
			}}, []string{"rdma.port-down mlx5_1:1", "diff.nic-count mlx5_1:1"}, "", "On 12 of 16 nodes",
		},
		"an accepted lack of a NIC": {simulation: simulation{
			options: Options{Passive: true, Ignore: []probe.Ignore{{Rule: "diff.nic-count"}}},
			change:  func(rank int, node *facts.Node) { node.RDMA = node.RDMA[:2-rank/15] },
		}},
		"a node with more NICs than the rest": {
			simulation{options: Options{Passive: true}, change: func(rank int, node *facts.Node) { node.RDMA = node.RDMA[:1+rank/15] }},
			[]string{"diff.nic-count gpu0015 mlx5_1:1"}, "", "",
		},
		"a setting that a few nodes lack": {
			simulation{options: Options{Passive: true}, change: func(rank int, node *facts.Node) {
				if rank%8 == 1 {
					limitedMember(node, 0)
				}
			}}, []string{"rdma.pkey mlx5_0:1"}, "gpu[0001,0009]", "On 2 of 16 nodes",
		},
		"a setting that all lack, and one more on one node": {
			simulation{options: Options{Passive: true}, change: func(rank int, node *facts.Node) {
				if limitedMember(node, 0); rank == 7 {
					node.RDMA[1].Ports[0].State = rdma.StateDown
				}
			}}, []string{"rdma.pkey mlx5_0:1", "rdma.port-down gpu0007 mlx5_1:1", "diff.nic-count gpu0007 mlx5_1:1"},
			"gpu0007", "On 16 of 16 nodes",
		},
		"a setting that all lack, on ports of other names": {
			simulation{options: Options{Passive: true}, change: func(rank int, node *facts.Node) { limitedMember(node, rank%2) }},
			[]string{"rdma.pkey mlx5_0:1"}, "", "On 16 of 16 nodes",
		},
		"two kinds of node in equal numbers": {
			simulation{options: Options{Passive: true}, change: func(rank int, node *facts.Node) { node.RDMA = node.RDMA[:1+rank%2] }},
			[]string{"diff.nic-count mlx5_1:1"}, "", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.nodes, c.ports = 16, 2
			report := c.run(t)
			wantEqual(t, "findings", faults(report), c.want)
			wantEqual(t, "the hostlist", report.Fleet.Exclude, c.exclude)
			if len(c.options.Ignore) > 0 && c.want == nil {
				wantEqual(t, "ignored", len(report.Ignored), 1)
			}
			if said := fmt.Sprint(report.Findings, report.Notes); !strings.Contains(said, c.says) {
				t.Errorf("%q is not in %s", c.says, said)
			}
		})
	}
}

func TestAPortThatDroppedOutIsNotRetested(t *testing.T) {
	isBad := func(p blame.Port) bool { return p == blame.Port{Node: 4} }
	fleet := simulation{nodes: 16, ports: 1, status: slowWhere(isBad), dropsOut: isBad}.run(t).Fleet
	wantEqual(t, "rounds", fleet.Rounds, 2)
	wantEqual(t, "its status", fleet.Nodes[4].Ports[0].Status, probe.StandingDown)
}

func TestMostNodesMissingBlamesNone(t *testing.T) {
	for present, want := range map[int]string{1: "", 2: "", 3: "n[4-5]"} {
		joined, names := make([]*fleetrun.Identity, 5), []string{"n1", "n2", "n3", "n4", "n5"}
		for rank := range present {
			joined[rank] = &fleetrun.Identity{Name: names[rank]}
		}
		r := Options{}.newReporter(launcher.Place{Nodes: names})
		r.run.AddNodes(joined)
		report := r.report()
		wantEqual(t, "the hostlist", report.Fleet.Exclude, want)
		wantEqual(t, "failures", report.Count(probe.Fail), 1)
	}
}

func TestAPortHasTheSlotOfItsCard(t *testing.T) {
	node := simulation{ports: 2}.facts(0)
	node.RDMA[0].PCI, node.RDMA[1].PCI = "0000:18:00.1", "0000:20:00.0"
	node.PCI.Functions = []pcie.Function{{Address: "0000:18:00.1"}, {Address: "0000:20:00.0"}}
	ports := describe.FleetPorts(node.Fabric(nil), map[string]string{"0000:18:00": "7", "0000:19:00": "8"})
	wantEqual(t, "slots", []string{ports[0].Slot, ports[1].Slot}, []string{"7", ""})
}
