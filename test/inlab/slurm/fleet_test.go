//go:build lab

package slurm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

const (
	token = "export FABRICPROBE_TOKEN='a secret that is long enough to be taken'\n"
	// srun is the manual's line, less the GPUs.
	srun = "salloc -Q -N 4 --ntasks-per-node=1 --exclusive --mem=0 --no-kill -t 15 " +
		"srun --cpu-bind=none --propagate=NONE --no-kill --kill-on-bad-exit=0 --wait=0 -X "
)

func testFleet(t *testing.T, l *lab.Lab) {
	l.RunAll(t, "prlimit --pid $(cat /run/slurm/slurmd.pid) --memlock=unlimited")
	l.Shape(t, 20)
	head := l.Node(1)

	t.Run("one port at a fifth", func(t *testing.T) {
		l.Node(3).Shape(t, 1, 4)
		script, err := os.ReadFile("../../../deploy/fleet.sbatch")
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(l.Dir, "fleet.sbatch"), script, 0o644); err != nil {
			t.Fatal(err)
		}
		job := head.Start(t, "cd "+l.Dir+"; sbatch --wait -N 4 fleet.sbatch >&2; status=$?; cat fabricprobe-*.out; "+
			"exit $status").Wait(t, 10*time.Minute)
		t.Log(job)
		report := head.Run(t, "cat "+l.Dir+"/fabricprobe-*.json").Report(t)
		wantFleet(t, report, []string{"fleet.bad-port n3 rxe1:1"}, "n1 ok ok ok", "n2 ok ok ok", "n3 bad ok bad", "n4 ok ok ok")
		if bad := report.Fleet.Nodes[2].Ports[1]; job.Status != 1 || bad.GUID == "" || bad.PCI == "" || report.Fleet.Exclude != "n3" {
			t.Errorf("want status 1, and n3 with its port's GUID and place: %+v", report.Fleet)
		}

		// The report's last line can be pasted.
		lines := strings.Split(strings.TrimSpace(job.Stdout), "\n")
		drain := lines[slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "State=DRAIN") })]
		if got := head.MustRun(t, drain+"\nsinfo -h -R -o '%N %E'\nscontrol update NodeName=n3 "+
			"State=RESUME"); got != "n3 fabricprobe: fleet.bad-port\n" {
			t.Errorf("after %q, sinfo -R says %q", drain, got)
		}
	})

	t.Run("incast behind small queues", func(t *testing.T) {
		l.Shape(t, 8)
		l.Drop(t, lab.All(lab.RoCE, lab.Overflow(192<<10, 10)))
		job := head.Start(t, token+srun+"fabricprobe fleet --json --pattern incast --fabric rxe0 --test bw").Wait(t, 10*time.Minute)
		report := job.Report(t)
		t.Log(harness.Command{Args: []string{"report", "-"}, Stdin: job.Stdout}.Run(t).Stdout)
		wantFleet(t, report, []string{"fleet.congestion  rxe0:1"}, "n1 ok ok", "n2 ok ok", "n3 ok ok", "n4 ok ok")
		if load := report.Fleet.Loads[0]; load.Target != "n1" || len(load.Senders) != 3 || load.Counters["out_of_seq_request"] == 0 {
			t.Errorf("want three senders to n1, which counts their losses: %+v", load)
		}
	})

	t.Run("pair through srun", func(t *testing.T) {
		result := head.Run(t, "fabricprobe pair --via 'srun -N 1 -n 1 -w n2' --test reach --json")
		if links := result.Report(t).Links; result.Status != 0 || len(links) == 0 || links[0].Remote.Host != "n2" {
			t.Errorf("want working rails to n2: %v", result)
		}
	})

	t.Run("mpiexec", func(t *testing.T) {
		report := head.Run(t, token+"salloc -Q -N 4 --exclusive mpiexec.mpich -n 4 -ppn 1 fabricprobe fleet --json "+
			"--passive --coordinator n1").Report(t)
		wantFleet(t, report, nil, "n1 ok untested untested", "n2 ok untested untested", "n3 ok untested untested",
			"n4 ok untested untested")
	})

	t.Run("a task dies, and then Ctrl-C", func(t *testing.T) {
		job := head.Start(t, token+"exec "+srun+"fabricprobe fleet --json --all-pairs")
		const loaded = `until [ "$(rdma resource show qp | grep -c 'type RC')" -gt 0 ]; do sleep 0.2; done` + "\n"
		// The task's own record of its PID, so that only it is killed.
		l.Node(4).MustRun(t, loaded+`kill -KILL $(scontrol listpids | awk '$5 == 3 { print $1 }')`)
		job.WaitOutput(t, "task 3: Killed")
		time.Sleep(3 * time.Second) // Beyond the site's WaitTime.
		// On a terminal, salloc's child is in the foreground.
		head.MustRun(t, fmt.Sprintf("kill -INT $(cat /proc/%d/task/*/children)", job.PID))
		report := job.Wait(t, lab.DefaultTimeout).Report(t)
		if unchecked := fmt.Sprint(report.Unchecked); report.Fleet.Exclude != "n4" ||
			!strings.Contains(unchecked, "stopped early") || strings.Contains(unchecked, "CPUs") {
			t.Errorf("want n4 missing, the run stopped early and every CPU given: %+v %s", report.Fleet, unchecked)
		}
	})
}

// wantFleet holds the failures, and the warnings of the tests, against "rule host subjects" lines,
// and the nodes against lines of a name, its status and its ports'.
func wantFleet(t *testing.T, report *probe.Report, findings []string, nodes ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if f.Severity == probe.Fail || f.Severity == probe.Warn &&
			(strings.HasPrefix(f.Rule, "fleet.") || strings.HasPrefix(f.Rule, "pair.")) {
			got = append(got, f.Rule+" "+f.Host+" "+strings.Join(f.Subjects, ","))
		}
	}
	for _, node := range report.Fleet.Nodes {
		line := node.Host + " " + string(node.Status)
		for _, port := range node.Ports {
			line += " " + string(port.Status)
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(slices.Concat(findings, nodes), got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}
