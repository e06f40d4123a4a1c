package env_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/env"
	"fabricprobe/test/machine"
)

func TestOwnListInEachNodesConfSettlesDifferentNames(t *testing.T) {
	const launch = "mpirun -x NCCL_CROSS_NIC=0 -x NCCL_IB_TC=106 -x NCCL_SOCKET_IFNAME=eth ./app"
	first, second := machine.RailsReport()
	report := check(t, env.Options{From: sources(t, first, second), Launch: launch})
	wantFindings(t, report, "warn env.hca-selection", "warn env.hca-selection")
	for i, node := range []*machine.Node{first, second} {
		conf := write(t, []byte("NCCL_IB_HCA=mlx5\n"))
		script := strings.ReplaceAll(strings.Join(report.Findings[i].Fix, "\n"), "/etc/nccl.conf", conf)
		fixed, err := exec.Command("sh", "-ec", script+"\ncat "+conf).Output()
		if err != nil {
			t.Fatalf("%v in:\n%s", err, script)
		}
		node.File("etc/nccl.conf", string(fixed))
	}
	wantFindings(t, check(t, env.Options{From: sources(t, first, second), Launch: launch}))
}

func TestAListThatFitsOneNodeIsFaultedOnTheOther(t *testing.T) {
	first, second := machine.RailsReport()
	const launch = "NCCL_CROSS_NIC=0 NCCL_IB_TC=106 NCCL_SOCKET_IFNAME==eth2 NCCL_IB_HCA==mlx5_0,mlx5_3,mlx5_5,mlx5_8 ./app"
	report := check(t, env.Options{From: sources(t, first, second), Launch: launch})
	wantFindings(t, report, "warn env.hca-selection")
	wantText(t, report, "n2: NCCL_IB_HCA,mlx5_3:1,mlx5_8:1,mlx5_1:1,mlx5_4:1\n", "Remove NCCL_IB_HCA from the launch line")
}

func settingsOf(report *probe.Report) []string {
	var all []string
	for _, s := range report.Env[0].Settings {
		if !s.Overridden {
			all = append(all, fmt.Sprintf("%s=%s %s", s.Name, s.Value, filepath.Base(s.Origin)))
		}
	}
	return all
}

func TestEachSourceOverridesTheNext(t *testing.T) {
	home, node := t.TempDir(), bare()
	for name, content := range map[string]string{
		".nccl.conf": "NCCL_IB_SL=3\nNCCL_IB_TC=3\nNCCL_IB_TIMEOUT=3\nNCCL_IB_TIMEOUT=9\n",
		"ucx.conf":   "UCX_IB_SL = 1\nUCX_IB_SL = 2\n[Grace]\nUCX_TLS=tcp\n",
	} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	node.File("etc/nccl.conf", "NCCL_IB_SL=4\nNCCL_IB_TIMEOUT=4\nNCCL_IB_RETRY_CNT=4\n")
	for name, value := range map[string]string{"HOME": home, "NCCL_IB_SL": "2", "NCCL_IB_TC": "2"} {
		t.Setenv(name, value)
	}
	options := env.Options{From: sources(t, node), Launch: "NCCL_IB_SL=1 srun ./app", NCCLVersion: "2.23"}
	want := []string{
		"NCCL_IB_RETRY_CNT=4 nccl.conf", "NCCL_IB_SL=1 launch line", "NCCL_IB_TC=2 environment",
		"NCCL_IB_TIMEOUT=3 .nccl.conf", "UCX_IB_SL=2 ucx.conf",
	}
	if got := settingsOf(check(t, options)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	t.Setenv("NCCL_CONF_FILE", write(t, []byte("NCCL_IB_TIMEOUT=5\n")))
	for version, want := range map[string]string{"2.23": "NCCL_IB_TIMEOUT=5 file", "22203": "NCCL_IB_TIMEOUT=3 .nccl.conf"} {
		options.NCCLVersion = version
		if got := settingsOf(check(t, options)); !slices.Contains(got, want) {
			t.Errorf("NCCL %s: %q lacks %q", version, got, want)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, options := range map[string]env.Options{
		"--nccl-version":        {NCCLVersion: "12.4"},
		"choose one":            {PID: 1, Launch: "srun x"},
		"no running process":    {PID: 1 << 30},
		"no process ID":         {PID: -1},
		"--launch: line 2, col": {Launch: "true\nmpirun -x 'NCCL_DEBUG=INFO"},
		"not a file's name":     {Launch: "env.go"},
		"absent":                {From: []string{"absent"}},
		"only one":              {From: []string{"-", "-"}},
	} {
		if _, err := env.Check(t.Context(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}

func TestAnUnknownValueLeavesTheVerdictIncomplete(t *testing.T) {
	report := check(t, env.Options{From: sources(t, bare()), Launch: "NCCL_SOCKET_IFNAME=$IF ./app"})
	if report.Verdict != probe.VerdictIncomplete {
		t.Errorf("%s, %+v\n%s", report.Verdict, report.Unchecked, text(report))
	}
}

func TestADownRailIsNamedAndKeptInTheFix(t *testing.T) {
	healthy, _ := machine.RailsReport()
	down, _ := machine.RailsReport()
	down.Name, down.NIC("mlx5_3").State = "n2", machine.NoCable
	const rails = "=mlx5_0:1,mlx5_3:1,mlx5_5:1,mlx5_8:1"
	options := env.Options{From: sources(t, healthy, down), Launch: "NCCL_CROSS_NIC=0 NCCL_IB_TC=106 NCCL_SOCKET_IFNAME==eth2 srun ./app"}
	report := check(t, options)
	wantFindings(t, report, "fail rdma.port-down", "warn env.hca-selection", "warn env.hca-selection")
	if text := text(report); strings.Contains(text, "names differ") || strings.Count(text, rails) != 2 {
		t.Error(text)
	}
	options.Launch = "NCCL_IB_HCA=" + rails + " " + options.Launch
	wantFindings(t, check(t, options), "fail rdma.port-down")
}

func TestThreadsThatShareACore(t *testing.T) {
	for launch, crowded := range map[string]bool{
		"OMP_NUM_THREADS=32 mpirun -n 2 ./solver":                     true,
		"mpirun -np 8 --bind-to core -x OMP_NUM_THREADS=8 ./solver":   true,
		"#SBATCH -c 4\nexport OMP_NUM_THREADS=16\nsrun ./solver":      true,
		"OMP_NUM_THREADS=32 mpirun -n 2 --bind-to none ./solver":      false,
		"OMP_NUM_THREADS=32 mpirun -n 2 --map-by slot:PE=32 ./solver": false,
		"OMP_NUM_THREADS=32 mpiexec -ppn 1 -n 2 ./solver":             false,
		"OMP_NUM_THREADS=16 srun -c16 python solve.py -c 1":           false,
		"OMP_NUM_THREADS=1 mpirun -n 2 ./solver":                      false,
	} {
		report := check(t, env.Options{From: sources(t, bare()), Launch: launch})
		if slices.Contains(graded(report), "warn bind.oversubscribed") != crowded {
			t.Errorf("%s:\n%s", launch, text(report))
		}
	}
}
