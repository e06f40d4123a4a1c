// Package fleet_test runs the real binary's fleet on the simulated device, over loopback.
package fleet_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

const token = "FABRICPROBE_TOKEN=a secret that is long enough to be taken"

// rig is a Slurm step of simulated nodes, n1 and up.
type rig struct {
	*simdev.Fabric
	t           *testing.T
	nodes       []simdev.Config
	coordinator string
	ranks       []*process
}

type process struct {
	*exec.Cmd
	stdout, stderr output
}

// output can be read while its process runs.
type output struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.Write(data)
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.String()
}

func (p *process) awaitSaid(t *testing.T, phrase string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(p.stderr.String(), phrase); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("want %q, got %q", phrase, p.stderr.String())
		}
	}
}

// newRig gives the ports a rate that a queue of writes lasts a while at, since the machine may be busy.
func newRig(t *testing.T, nodes, rails int) *rig {
	t.Helper()
	r := &rig{Fabric: simdev.NewFabric(t), t: t, coordinator: harness.FreeAddress(t), ranks: make([]*process, nodes)}
	for rank := range nodes {
		node := simdev.Config{Node: fmt.Sprint("n", rank+1), Mode: simdev.Paced, CatchUp: 200 * time.Millisecond}
		for rail := range rails {
			device := simdev.RoCEDevice(fmt.Sprint("mlx5_", rail), fmt.Sprintf("10.0.%d.%d", rail, rank+1))
			device.Ports[0].Gbps = 10
			node.Devices = append(node.Devices, device)
		}
		r.nodes = append(r.nodes, node)
	}
	return r
}

func (r *rig) slurmEnv(rank int) []string {
	return []string{
		token, fmt.Sprint("SLURM_PROCID=", rank), fmt.Sprint("SLURM_STEP_NUM_TASKS=", len(r.nodes)),
		"SLURMD_NODENAME=" + r.nodes[rank].Node,
		fmt.Sprintf("SLURM_STEP_NODELIST=n[1-%d]", len(r.nodes)),
		fmt.Sprintf("SLURM_JOB_NODELIST=n[1-%d]", len(r.nodes)), "SLURM_JOB_ID=7", "SLURM_STEP_ID=0",
	}
}

func (r *rig) startRank(rank int, env []string, flags ...string) {
	r.t.Helper()
	p := &process{Cmd: r.Command(r.nodes[rank], harness.Binary(r.t),
		append([]string{"fleet", "--coordinator", r.coordinator}, flags...)...)}
	p.Env, p.Stdout, p.Stderr = slices.Concat(p.Env, r.slurmEnv(rank), env), &p.stdout, &p.stderr
	must(r.t, p.Start())
	r.t.Cleanup(func() { _ = p.Wait() })
	r.ranks[rank] = p
}

func (r *rig) start(flags ...string) *rig {
	r.t.Helper()
	for rank := range r.nodes {
		r.startRank(rank, nil, flags...)
	}
	return r
}

func (p *process) result() harness.Result {
	_ = p.Wait()
	return harness.Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Status: p.ProcessState.ExitCode()}
}

// report waits for rank 0's, and checks that the other ranks, but for those excused, end well and say nothing.
func (r *rig) report(excused ...int) *probe.Report {
	r.t.Helper()
	report := readReport(r.t, r.ranks[0].result())
	for rank, p := range r.ranks[1:] {
		if p != nil && !slices.Contains(excused, rank+1) && p.result() != (harness.Result{}) {
			r.t.Errorf("rank %d: %v", rank+1, p.result())
		}
	}
	if refusals := r.Refusals(); len(refusals) > 0 {
		r.t.Errorf("a NIC would have refused: %v", refusals)
	}
	return report
}

func readReport(t *testing.T, result harness.Result) *probe.Report {
	t.Helper()
	report := result.Report(t)
	if want := map[bool]int{true: 1}[report.Verdict == probe.VerdictFail]; result.Status != want || result.Stderr != "" {
		t.Errorf("want status %d and a silent standard error for the verdict %s: %v", want, report.Verdict, result)
	}
	t.Log(text(t, result.Stdout))
	return report
}

// text renders a saved report.
func text(t *testing.T, saved string) string {
	t.Helper()
	return harness.Command{Args: []string{"report", "-"}, Stdin: saved}.Run(t).Stdout
}

// awaitLoad returns once a node is sending in a bandwidth test.
func (r *rig) awaitLoad(node string) {
	r.t.Helper()
	loaded := func(qp simdev.QP) bool { return qp.Node == node && qp.Writes > 10 }
	for deadline := time.Now().Add(2 * time.Minute); !slices.ContainsFunc(r.QPs(), loaded); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("%s sent no load", node)
		}
	}
}

// wantBlame holds the failures and warnings against "rule host subjects" lines, and the hostlist against exclude.
// Findings about the real machine beneath the simulated device, which all ranks share, are left out.
func wantBlame(t *testing.T, report *probe.Report, exclude string, want ...string) (findings []probe.Finding) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		onPorts := slices.ContainsFunc(f.Subjects, func(s string) bool { return strings.HasPrefix(s, "mlx5_") })
		if f.Severity != probe.Info && (onPorts || strings.HasPrefix(f.Rule, "fleet.") || strings.HasPrefix(f.Rule, "pair.")) {
			got, findings = append(got, strings.Join(strings.Fields(f.Rule+" "+f.Host+" "+strings.Join(f.Subjects, ",")), " ")),
				append(findings, f)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("findings (-want +got):\n%s", diff)
	}
	wantEqual(t, "the hostlist", report.Fleet.Exclude, exclude)
	wantEqual(t, "advice to drain", len(report.Fleet.Drain) > 0, exclude != "")
	return findings
}

func statuses(report *probe.Report) (all []string) {
	for _, node := range report.Fleet.Nodes {
		all = append(all, node.Host+" "+string(node.Status))
	}
	return all
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantPhrases(t *testing.T, said any, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(said), phrase) {
			t.Errorf("%q is not in:\n%v", phrase, said)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
