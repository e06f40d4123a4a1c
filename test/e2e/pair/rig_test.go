// Package pair_test runs the real binary's serve and pair on the simulated device, over loopback.
package pair_test

import (
	"bufio"
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

const (
	secret = "a secret that is long enough to be taken"
	token  = "FABRICPROBE_TOKEN=" + secret
)

// brief makes runs too short to be judged for speed, which a strict device on a busy machine has none of.
var brief = []string{"-n", "20", "-s", "4096"}

// rig is two simulated nodes: a calls, and b serves.
type rig struct {
	*simdev.Fabric
	t       *testing.T
	a, b    simdev.Config
	server  *exec.Cmd
	address string
	// env is added to the environment of a's commands.
	env []string
}

// roceNode has one port on each rail. Rail r is the subnet 10.0.r.0/24, and all are on one segment.
func roceNode(name string, number, rails int) simdev.Config {
	node := simdev.Config{Node: name, Seed: 1}
	for rail := range rails {
		node.Devices = append(node.Devices, simdev.RoCEDevice(fmt.Sprintf("mlx5_%d", rail), fmt.Sprintf("10.0.%d.%d", rail, number)))
	}
	return node
}

func newRig(t *testing.T, rails int) *rig {
	t.Helper()
	t.Parallel()
	return &rig{Fabric: simdev.NewFabric(t), t: t, a: roceNode("a", 1, rails), b: roceNode("b", 2, rails), env: []string{token}}
}

func (r *rig) both(change func(*simdev.Config)) *rig {
	change(&r.a)
	change(&r.b)
	return r
}

func (r *rig) eachPort(change func(rail int, port *simdev.Port)) *rig {
	return r.both(func(node *simdev.Config) {
		for rail := range node.Devices {
			change(rail, &node.Devices[rail].Ports[0])
		}
	})
}

// paced gives the ports a rate that a queue of writes lasts a while at, since the machine may be busy.
func (r *rig) paced() *rig {
	r.both(func(node *simdev.Config) { node.Mode = simdev.Paced })
	return r.eachPort(func(_ int, port *simdev.Port) { port.Gbps = 10 })
}

// catchingUp is for a rate that must not read low: a sender that is short of CPU still reads the port's, or a little more.
func (r *rig) catchingUp() *rig {
	return r.paced().both(func(node *simdev.Config) { node.CatchUp = time.Second })
}

// atSlowestRate is for a test that wants a slow link named. That is withheld if a queue ran dry while its loop waited for a CPU.
func (r *rig) atSlowestRate() *rig {
	return r.paced().eachPort(func(_ int, port *simdev.Port) { port.Gbps = 2.5 })
}

func (r *rig) shortStalls() *rig {
	r.env = append(r.env, harness.ShortStalls)
	return r
}

func (r *rig) isolated() *rig {
	return r.eachPort(func(rail int, port *simdev.Port) { port.Segment = fmt.Sprint("rail", rail) })
}

// serve starts b's server, and returns the line that it prints for pasting.
func (r *rig) serve(env []string, flags ...string) string {
	r.t.Helper()
	r.server = r.Command(r.b, harness.Binary(r.t), append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
	r.server.Env = append(r.server.Env, env...)
	stdout, err := r.server.StdoutPipe()
	must(r.t, err)
	must(r.t, r.server.Start())
	r.t.Cleanup(func() { _ = r.server.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(r.t, err)
	words := strings.Fields(line)
	r.address = words[len(words)-1]
	return strings.TrimSpace(line)
}

func (r *rig) pairArgs(flags ...string) []string {
	if r.server == nil {
		r.serve([]string{token})
	}
	return append([]string{"pair", r.address}, flags...)
}

func (r *rig) run(args ...string) harness.Result {
	r.t.Helper()
	return harness.Command{Args: args, Env: append(r.Env(r.a), r.env...)}.Run(r.t)
}

// pair runs a test that must give a report.
func (r *rig) pair(flags ...string) *probe.Report {
	r.t.Helper()
	return r.report(r.run(r.pairArgs(append(slices.Clone(flags), "--json")...)...))
}

func (r *rig) report(result harness.Result) *probe.Report {
	r.t.Helper()
	report := result.Report(r.t)
	if want := map[bool]int{true: 1}[report.Verdict == probe.VerdictFail]; result.Status != want || result.Stderr != "" {
		r.t.Errorf("want status %d and a silent standard error for the verdict %s: %v", want, report.Verdict, result)
	}
	// Asking is how a program learns how much memory it may lock.
	if refusals := slices.DeleteFunc(r.Refusals(),
		func(f simdev.Failure) bool { return strings.Contains(f.Reason, "memlock") }); len(refusals) > 0 {
		r.t.Errorf("a NIC would have refused: %v", refusals)
	}
	return report
}

// running is a caller in the background.
type running struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

// startLoad starts a caller, and returns once its load has been flowing for a moment.
func (r *rig) startLoad(flags ...string) *running {
	r.t.Helper()
	known := len(r.QPs())
	caller := &running{Cmd: r.Command(r.a, harness.Binary(r.t), r.pairArgs(append([]string{"--json", "--test", "bw"}, flags...)...)...)}
	caller.Env, caller.Stdout, caller.Stderr = append(caller.Env, r.env...), &caller.stdout, &caller.stderr
	must(r.t, caller.Start())
	r.t.Cleanup(func() { _ = caller.Wait() })
	eventually(r.t, "the load to start", func() bool {
		return slices.ContainsFunc(r.QPs()[known:], func(qp simdev.QP) bool { return qp.Writes > 5000 })
	})
	return caller
}

func (c *running) result() harness.Result {
	_ = c.Wait()
	return harness.Result{Stdout: c.stdout.String(), Stderr: c.stderr.String(), Status: c.ProcessState.ExitCode()}
}

func (r *rig) signalServer(signal syscall.Signal) { must(r.t, r.server.Process.Signal(signal)) }

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantFindings holds the findings against "severity rule subject,subject" lines. Those about the
// real machine beneath the simulated device, which differs from one to the next, are left out.
func wantFindings(t *testing.T, report *probe.Report, want ...string) []probe.Finding {
	t.Helper()
	var got []string
	var findings []probe.Finding
	for _, f := range report.Findings {
		onPorts := slices.ContainsFunc(f.Subjects,
			func(s string) bool { return strings.HasPrefix(s, "mlx5_") || strings.HasPrefix(s, "NCCL_") })
		if f.Rule == "pair.placement" || !onPorts && !strings.HasPrefix(f.Rule, "pair.") && f.Rule != "verbs.stuck" {
			continue
		}
		got, findings = append(got, strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Severity, f.Rule, strings.Join(f.Subjects, ",")))),
			append(findings, f)
		if len(f.Fix) == 0 {
			t.Errorf("%s has no fix", f.Rule)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("findings (-want +got):\n%s\n%+v\n%+v", diff, findings, report.Unchecked)
	}
	return findings
}

// wantText checks that a finding says each of the phrases somewhere.
func wantText(t *testing.T, f probe.Finding, phrases ...string) {
	t.Helper()
	text := strings.Join(slices.Concat([]string{f.Summary}, f.Evidence, f.Fix), "\n")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%s does not say %q:\n%s", f.Rule, phrase, text)
		}
	}
}

// wantRefusal checks for status 2 and one line that names the cause.
func wantRefusal(t *testing.T, result harness.Result, phrase string) {
	t.Helper()
	if result.Status != 2 || result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, phrase) {
		t.Errorf("want status 2 and one line with %q: %v", phrase, result)
	}
}

func rails(report *probe.Report) (described []string) {
	for _, link := range report.Links {
		if link.Rail != nil {
			described = append(described, fmt.Sprintf("%s-%s %s", link.Local.PortName(), link.Remote.PortName(), link.Status))
		}
	}
	return described
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantNear(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if got < want*(1-share) || got > want*(1+share) {
		t.Errorf("%s is %g, want %g within %g%%", what, got, want, 100*share)
	}
}
