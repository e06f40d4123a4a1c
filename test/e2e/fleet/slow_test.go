//go:build lab

package fleet_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

func TestSixtyFourProcessesFinishWithOneKilled(t *testing.T) {
	// So many loops starve each other, and a starved reading would leave its port untested.
	r := newRig(t, 64, 1).start("--json", "--min-gbps", "0.01")
	r.awaitLoad("n38")
	must(t, r.ranks[37].Process.Kill())
	report := r.report(37)
	wantBlame(t, report, "n38", "fleet.missing-node n38 rank 37")
	for _, node := range report.Fleet.Nodes {
		if node.Rank != 37 && (node.Status != probe.StandingOK || node.Ports[0].Passed == 0) {
			t.Errorf("%s did not finish: %+v", node.Host, node)
		}
	}
	wantEqual(t, "nodes", len(report.Fleet.Nodes), 64)
}

func TestFaults(t *testing.T) {
	dead := func(device string) []simdev.Fault { return []simdev.Fault{simdev.DeadPath{Device: device, Port: 1}} }
	for name, c := range map[string]struct {
		nodes   int
		change  func(nodes []simdev.Config)
		exclude string
		want    []string
		says    string
	}{
		"none": {nodes: 5, change: func([]simdev.Config) {}},
		"a dead port of three nodes": {
			3, func(n []simdev.Config) { n[0].Faults = dead("mlx5_1") }, "n1", []string{"fleet.bad-port n1 mlx5_1:1"}, "carries nothing",
		},
		"a dead port of two nodes": {
			2, func(n []simdev.Config) { n[0].Faults = dead("mlx5_1") }, "", []string{"fleet.bad-path mlx5_1:1"},
			"could not tell which end",
		},
		"a node that damages data": {
			4, func(n []simdev.Config) { n[1].Faults = []simdev.Fault{simdev.FlipByte{Offset: 1000}} },
			"n2", []string{"fleet.bad-node n2 mlx5_0:1,mlx5_1:1"}, "damages data",
		},
		"a port that is down, on rails that do not cross": {
			4, func(n []simdev.Config) {
				for _, node := range n {
					node.Devices[1].Ports[0].Segment = "rail1"
				}
				n[3].Devices[1].Ports[0].State = simdev.Down
			}, "n4", []string{"rdma.port-down n4 mlx5_1:1", "diff.nic-count n4 mlx5_1:1"}, "",
		},
		"a rail that drops large packets everywhere": {
			4, func(n []simdev.Config) {
				for i := range n {
					n[i].Faults = []simdev.Fault{simdev.DropAbove{Device: "mlx5_1", Port: 1, Bytes: 1024}}
				}
			}, "", []string{"fleet.fabric mlx5_1:1"}, "On 4 of 4 nodes, rail 1 drops full-sized packets",
		},
		"two leaves with no spine": {
			4, func(n []simdev.Config) {
				n[2].Devices[1].Ports[0].Segment, n[3].Devices[1].Ports[0].Segment = "leaf2", "leaf2"
			}, "", []string{"fleet.bad-path mlx5_1:1"}, "between the switches",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.nodes, 2)
			c.change(r.nodes)
			wantPhrases(t, wantBlame(t, r.start("--json").report(), c.exclude, c.want...), c.says)
		})
	}
}

func TestASlowFabricHidesNoDeadPort(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5, 1)
	for i := range r.nodes {
		r.nodes[i].Faults = []simdev.Fault{simdev.SlowPort{Device: "mlx5_0", Port: 1, Gbps: 0.5}}
	}
	r.nodes[3].Faults = []simdev.Fault{simdev.DeadPath{Device: "mlx5_0", Port: 1}}
	wantBlame(t, r.start("--json").report(), "n4", "fleet.fabric mlx5_0:1", "fleet.bad-port n4 mlx5_0:1")
}

func TestALateRankIsNotDrained(t *testing.T) {
	t.Parallel()
	r, flags := newRig(t, 4, 1), []string{"--json", "--join-wait", "3", "--all-pairs"}
	for rank := range 3 {
		r.startRank(rank, nil, flags...)
	}
	r.awaitLoad("n2")
	r.startRank(3, nil, flags...)
	wantPhrases(t, wantBlame(t, r.report(3), "", "fleet.missing-node n4 rank 3"), "Rank 3 joined after the test had begun")
	wantPhrases(t, r.ranks[3].result(), "status 2", "raise --join-wait")
}

func TestAllPairs(t *testing.T) {
	t.Parallel()
	report := newRig(t, 5, 1).start("--json", "--all-pairs").report()
	wantBlame(t, report, "")
	met := map[[2]string]bool{}
	for _, link := range report.Links {
		met[[2]string{min(link.Local.Host, link.Remote.Host), max(link.Local.Host, link.Remote.Host)}] = true
	}
	wantEqual(t, "pairs that met", len(met), 10)
}

func TestAFrozenRankIsReportedAndTheRestFinish(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4, 1)
	for rank := range r.nodes {
		r.startRank(rank, []string{harness.ShortStalls}, "--json")
	}
	r.awaitLoad("n2")
	must(t, r.ranks[1].Process.Signal(syscall.SIGSTOP))
	report := r.report(1)
	wantPhrases(t, wantBlame(t, report, "n2", "fleet.missing-node n2 rank 1"), "stopped answering")
	wantEqual(t, "nodes", statuses(report), []string{"n1 ok", "n2 missing", "n3 ok", "n4 ok"})
}

func TestTheOthersEndWhenRankZeroDies(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, 1).start()
	r.awaitLoad("n2")
	must(t, r.ranks[0].Process.Kill())
	for _, p := range r.ranks[1:] {
		wantPhrases(t, p.result(), "status 2", "rank 0 ended")
	}
}

// Each launcher starts four ranks on this machine, of which the last two are one simulated node.
func TestMPILaunchers(t *testing.T) {
	for launcher, words := range map[string][]string{
		"mpich":   {"mpiexec.mpich"},
		"openmpi": {"mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"},
	} {
		t.Run(launcher, func(t *testing.T) {
			t.Parallel()
			r, args := newRig(t, 3, 1), words[1:]
			for _, node := range append(r.nodes, r.nodes[2]) {
				args = slices.Concat(args, []string{"-n", "1", "env", token}, r.Env(node),
					[]string{harness.Binary(t), "fleet", "--json", "--coordinator", r.coordinator, ":"})
			}
			result := harness.Command{Path: words[0], Args: args[:len(args)-1]}.Run(t)
			result.Stderr = "" // The launcher's own.
			report := readReport(t, result)
			wantBlame(t, report, "")
			host := report.Fleet.Nodes[0].Host[:len(report.Fleet.Nodes[0].Host)-1]
			wantEqual(t, "nodes", statuses(report), []string{host + "0 ok", host + "1 ok", host + "2 ok"})
			wantPhrases(t, fmt.Sprint(report.Fleet.Launcher, report.Notes), launcher, "1 shared a node")
		})
	}
}
