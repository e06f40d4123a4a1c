package node_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

// inPod makes a command take itself for a pod's, on a node with the files under root. Nothing is to call the API.
func inPod(root string) []string {
	return []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "NODE_NAME=g7", "POD_NAME=train-0", "POD_NAMESPACE=ml", "FABRICPROBE_HOST_ROOT=" + root}
}

func TestAPodJudgesTheHostsFilesAndLeavesItsLastWords(t *testing.T) {
	n := machine.RoCEHGX(1)
	n.NIC("mlx5_3").State = machine.NoCable
	log := tempFile(t, nil)
	result := run(t, harness.Command{Env: inPod(n.Write(t))}, "node", "--json", "--termination-log", log, "--ignore", "rdma.no-access,rdma.memlock")
	report := result.Report(t)
	mustContain(t, strings.Join(faults(report), "\n"), "rdma.port-down mlx5_3:1")
	mustContain(t, result.Stdout, `"kubectl cordon g7"`)
	for _, f := range report.Findings {
		if f.Host != "g7" || f.Pod != "ml/train-0" {
			t.Errorf("%s names the node %q and the pod %q", f.Rule, f.Host, f.Pod)
		}
	}
	line := run(t, harness.Command{Stdin: result.Stdout}, "report", "-", "--format", "line").Stdout
	if said, err := os.ReadFile(log); result.Status != 1 || err != nil || string(said) != line {
		t.Errorf("want status 1 and %q, got %d and %q (%v)", line, result.Status, said, err)
	}
}

func TestTheMonitorServesEachRunsMetrics(t *testing.T) {
	root, address := machine.RoCEHGX(1).Write(t), harness.FreeAddress(t)
	var log bytes.Buffer
	monitor := exec.CommandContext(t.Context(), harness.Binary(t), "monitor", "--config", os.DevNull, "--interval", "100ms", "--listen", address)
	temporary := t.TempDir()
	monitor.Env, monitor.Stdout, monitor.Stderr = append(append(os.Environ(), "TMPDIR="+temporary), inPod(root)...), &log, &log
	if err := monitor.Start(); err != nil {
		t.Fatal(err)
	}
	await := func(active string) {
		t.Helper()
		series := `fabricprobe_port_active{command="node",host="g7",device="mlx5_3",port="1",fabric="true"} ` + active
		var metrics []byte
		for deadline := time.Now().Add(time.Minute); !bytes.Contains(metrics, []byte(series)); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s is not in:\n%s", series, metrics)
			}
			if response, err := http.Get("http://" + address + "/metrics"); err == nil {
				metrics, _ = io.ReadAll(response.Body)
				response.Body.Close()
			}
		}
	}
	await("1")
	state := filepath.Join(root, "sys/class/infiniband/mlx5_3/ports/1/state")
	if err := os.Rename(tempFile(t, []byte("1: DOWN\n")), state); err != nil {
		t.Fatal(err)
	}
	await("0")

	_ = monitor.Process.Signal(syscall.SIGTERM)
	err := monitor.Wait()
	if left, _ := os.ReadDir(temporary); err != nil || len(left) > 0 || strings.Count(log.String(), "fail  rdma.port-down") != 1 {
		t.Errorf("want status 0, one report of the port and no files, got %v and %v after:\n%s", err, left, &log)
	}
}

func TestMistakesInAPodsSpecAreNamed(t *testing.T) {
	for _, c := range []struct{ variables, line, want string }{
		{"", "monitor --cordon", "--cordon goes with --condition"},
		{"", "monitor --condition Ready", "Kubernetes's own"},
		{"", "monitor --condition a,b", "not a name"},
		{"", "monitor --condition FabricProblem", "no Kubernetes pod"},
		{"KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=0 NODE_NAME=", "monitor --condition FabricProblem", "set NODE_NAME"},
		{"", "monitor --listen 127.0.0.1", "--listen"},
		{"", "monitor --interval 0", "above zero"},
		{"", "monitor --like /no/such/file", "--like"},
		{"", "monitor --like -", "needs a file"},
		{"FABRICPROBE_HOST_ROOT=/no/such", "node", "mount /sys at /no/such/sys"},
		{"", "node --termination-log /no/such/log", "--termination-log"},
	} {
		result := run(t, harness.Command{Env: strings.Fields(c.variables)}, strings.Fields(c.line)...)
		if result.Status != 2 || !strings.Contains(result.Stderr, c.want) {
			t.Errorf("%s: want status 2 and %q: %v", c.line, c.want, result)
		}
	}
}
