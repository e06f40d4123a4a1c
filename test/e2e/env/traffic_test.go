package env_test

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

// mlx5Node has four rails (mlx5_0 to mlx5_3) and a storage port (mlx5_4).
func mlx5Node() *machine.Node {
	n := machine.Boot(machine.New("n1"))
	for i, gbps := range []int{200, 200, 200, 200, 100} {
		part := machine.ConnectX6
		if gbps == 100 {
			part = machine.ConnectX6Dx
		}
		card := n.Root(fmt.Sprintf("0000:00:0%d.0", i+1), 0, machine.RootGen4).Add(fmt.Sprintf("0000:0%d:00.0", i+1), part)
		n.AddInfiniBand(fmt.Sprintf("mlx5_%d", i), card.Address, gbps).Counters["port_xmit_data"] = 1 << 40
		for _, direction := range []string{"rx", "tx"} {
			n.File(fmt.Sprintf("%s/net/ib%d/statistics/%s_bytes", card.Dir(), i, direction), "0\n")
		}
	}
	return n
}

// runJob wraps a script in which `grow DEVICE COUNTER N` and `send DEVICE N` stand in for the NIC.
func runJob(t *testing.T, script string, flags ...string) harness.Result {
	t.Helper()
	root := mlx5Node().Write(t)
	prelude := `cd "$0"/sys/class; add() { echo $(($(cat $1) + $2)) > $1.new; mv $1.new $1; }
		grow() { add infiniband/$1/ports/1/$2 $3; }; send() { grow $1 counters/port_xmit_data $2; }; `
	return fabricprobe(t, slices.Concat([]string{"traffic", "--from", root}, flags, []string{"--", "sh", "-c", prelude + script, root})...)
}

const threeRails = "send mlx5_0 1000000000; send mlx5_1 900000000; send mlx5_2 500; send mlx5_3 200000000; " +
	"grow mlx5_1 hw_counters/np_cnp_sent 7"

func TestIdleRailIsNamedByBytes(t *testing.T) {
	result := runJob(t, threeRails+"; echo done", "--json")
	report := parse(t, result.Stderr, result)
	wantFaults(t, report, "traffic.idle-ports mlx5_2:1")
	sent := report.Traffic.Ports[0].Sent
	if wantGbps := 32 / report.Traffic.Seconds; *sent.Bytes != 4e9 || math.Abs(*sent.Gbps/wantGbps-1) > 0.05 ||
		result.Stdout != "done\n" || result.Status != 0 {
		t.Errorf("want 4e9 bytes at %.1f Gb/s:\n%s", wantGbps, result)
	}
	wantText(t, runJob(t, threeRails).Stderr, "WARN", "1 of the 4 fabric ports sat idle", "3.725 GiB  ############\n",
		"1.953 KiB  idle\n", "np_cnp_sent+7")
}

func TestVerdictsOverAJob(t *testing.T) {
	const allRails = "for i in 0 1 2 3; do send mlx5_$i 50000000; done; "
	const rails = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"
	for name, c := range map[string]struct {
		script string
		want   []string
		status int
	}{
		"TCP over IPoIB": {script: "send mlx5_0 260000000; add net/ib0/statistics/tx_bytes 1000000000",
			want: []string{"traffic.no-rdma " + rails}},
		"errors": {script: allRails + "grow mlx5_3 counters/symbol_error 9", want: []string{"rdma.counter-errors mlx5_3:1"}},
		"a link lost": {script: allRails + "echo '1: DOWN' > infiniband/mlx5_3/ports/1/state",
			want: []string{"rdma.port-down mlx5_3:1"}, status: 1},
		"a job that fails":     {script: "exit 7", status: 7},
		"a job that is killed": {script: allRails + "kill -9 $$", status: 137},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result := runJob(t, c.script, "--json")
			if wantFaults(t, parse(t, result.Stderr, result), c.want...); result.Status != c.status {
				t.Error(result)
			}
		})
	}
}

func TestTrafficBetweenTwoSources(t *testing.T) {
	node := mlx5Node()
	before := archive(t, node)
	node.NIC("mlx5_0").Counters["port_xmit_data"] += 1 << 30
	node.NIC("mlx5_1").Counters["port_xmit_data"] = 1 << 29 // reset meanwhile
	node.NIC("mlx5_2").Counters["port_xmit_data"] = math.MaxUint32
	result := fabricprobe(t, "traffic", "--json", "--since", before, "--from", archive(t, node))
	report := parse(t, result.Stdout, result)
	wantFaults(t, report, "traffic.idle-ports mlx5_3:1")
	ports := report.Traffic.Ports
	if *ports[0].Sent.Bytes != 1<<32 || *ports[1].Sent.Bytes != 1<<31 || ports[2].Sent.Bytes != nil ||
		ports[0].Sent.Gbps != nil || len(report.Unchecked) != 1 {
		t.Error(result)
	}
}

func TestAQuietNodePasses(t *testing.T) {
	root := mlx5Node().Write(t)
	for _, bound := range []string{"--duration", "--timeout"} {
		result := fabricprobe(t, "traffic", "--json", "--from", root, bound, "1500ms", "--interval", "100ms")
		if report := parse(t, result.Stdout, result); report.Verdict != probe.VerdictPass || len(report.Traffic.Ports) != 5 {
			t.Error(result)
		}
	}
}

func TestOnlyTheFirstRankOfANodeReports(t *testing.T) {
	result := harness.Command{Args: []string{"traffic", "--", "sh", "-c", "exit 3"},
		Env: []string{"SLURM_LOCALID=0", "OMPI_COMM_WORLD_LOCAL_RANK=1"}}.Run(t)
	if result != (harness.Result{Status: 3}) {
		t.Error(result)
	}
}

func TestTrafficRefusals(t *testing.T) {
	root := mlx5Node().Write(t)
	for want, args := range map[string][]string{
		"cannot run":        {"--", filepath.Join(root, "absent")},
		"--timeout bounds":  {"-D", "1", "--", "true"},
		"does not wait":     {"--since", root, "--", "true"},
		"add --since":       {"--from", archive(t, mlx5Node())},
		"under the limit":   {"--interval", "1ms"},
		"none of the ports": {"--from", root, "--fabric", "mlx5_9"},
	} {
		if result := fabricprobe(t, append([]string{"traffic"}, args...)...); result.Status != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%q: want %q:\n%s", args, want, result)
		}
	}
}
