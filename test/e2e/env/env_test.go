package env_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"fabricprobe/test/machine"
)

func TestRailsReport(t *testing.T) {
	first, second := machine.RailsReport()
	args := []string{"env", "--from", archive(t, first), "--from", archive(t, second), "--launch",
		"mpirun -np 16 -H n1:8,n2:8 -x NCCL_IB_GID_INDEX=3 -x NCCL_IB_QPS_PER_CONNECTION=4 -x NCCL_PXN_DISABLE=0 -x " +
			"NCCL_CROSS_NIC=1 ./all_reduce_perf"}
	result := fabricprobe(t, append(args, "--fail-on", "warn")...)
	if result.Status != 1 || !strings.HasPrefix(result.Stdout, "WARN") {
		t.Error(result)
	}
	wantText(t, result.Stdout, "NCCL_IB_HCA==mlx5_0:1,mlx5_3:1,mlx5_5:1,mlx5_8:1", "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1,mlx5_4:1,mlx5_5:1",
		"export NCCL_CROSS_NIC=0", "mlx5_8:1  fabric  400 Gb/s Ethernet  PIX  GID 3 v2 10.0.3.0/24")
}

func TestValuesStayText(t *testing.T) {
	result := fabricprobe(t, "env", "--from", archive(t, machine.RoCEHGX(1)), "--launch",
		"NCCL_ALGO=$'\\e[2J' NCCL_PROTO=' LL;reboot' NCCL_SITE_TOKEN=hunter2 NCCL_GRAPH_FILE="+strings.Repeat("x", 300)+" ./app")
	wantText(t, result.Stdout, `NCCL_ALGO=\x1b[2J`, "export NCCL_PROTO='LL;reboot'")
	if strings.Contains(result.Stdout, "\x1b") || strings.Contains(result.Stdout, "hunter2") {
		t.Error(result)
	}
}

// startRank starts a process that waits, and returns its ID once it runs with that environment.
func startRank(t *testing.T, dir string, user *syscall.Credential, environ ...string) string {
	t.Helper()
	rank := exec.Command("/bin/sh", "-c", "echo ready; read line")
	rank.Env, rank.Dir, rank.SysProcAttr = environ, dir, &syscall.SysProcAttr{Credential: user}
	input, inErr := rank.StdinPipe()
	output, outErr := rank.StdoutPipe()
	if err := rank.Start(); err != nil || inErr != nil || outErr != nil {
		t.Fatal(err, inErr, outErr)
	}
	t.Cleanup(func() { input.Close(); _ = rank.Wait() })
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	return strconv.Itoa(rank.Process.Pid)
}

func TestOnlyAProcessesNCCLAndUCXSettingsAreShown(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "job.conf"), []byte("NCCL_IB_SL=5\nAPI_KEY=hunter2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	pid := startRank(t, dir, nil, "HF_TOKEN=hunter2", "NCCL_CONF_FILE=job.conf", "UCX_RNDV_THRESHOLD=0", "NCCL_VERSION=2.26.2")
	for _, format := range []string{"text", "json"} {
		result := fabricprobe(t, "env", "--pid", pid, "--format", format)
		for _, want := range []string{"env.misspelt", "NCCL_IB_SL", "NCCL 2.26 is assumed"} {
			if !strings.Contains(result.Stdout, want) || strings.Contains(result.Stdout+result.Stderr, "hunter2") {
				t.Errorf("want %q and no secret:\n%s", want, result)
			}
		}
	}
}

func TestFilesAreOpenedAsTheProcessesUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("changing users and namespaces needs root")
	}
	dir := t.TempDir()
	conf := filepath.Join(dir, "conf")
	if err := os.WriteFile(conf, []byte("NCCL_ALGO=private\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, folder := range []string{dir, filepath.Dir(dir)} {
		if err := os.Chmod(folder, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	const nobody, team = 65534, 4242
	pid := startRank(t, "/", &syscall.Credential{Uid: nobody, Gid: nobody, Groups: []uint32{team}},
		"NCCL_CONF_FILE="+conf, "NCCL_TOPO_FILE="+conf)
	for _, c := range []struct {
		group    int
		readable bool
	}{{0, false}, {team, true}} {
		if os.Chown(conf, 0, c.group) != nil || os.Chmod(conf, 0o640) != nil {
			t.Fatal("cannot give the file to the group")
		}
		result := fabricprobe(t, "env", "--json", "--pid", pid)
		if strings.Contains(result.Stdout, "private") != c.readable || strings.Contains(result.Stdout, "permission denied") == c.readable {
			t.Errorf("a file of root's, for group %d:\n%s", c.group, result)
		}
	}
}
