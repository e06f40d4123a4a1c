//go:build lab

package slurm_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
	"fabricprobe/test/stepjob"
)

var (
	seed         = flag.Uint64("seed", 1, "picks the rank that gets the faults")
	healthyLooks = flag.Int("healthy-looks", 1, "how often why looks at a healthy job, in each of its states")
)

// overUCX keeps Open MPI to one rail. Soft-RoCE gives datagrams a GID that UCX does not expect.
const overUCX = "export OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any OMPI_MCA_btl=self OMPI_MCA_osc=^ucx " +
	"UCX_UD_VERBS_ETH_DGID_CHECK=n UCX_NET_DEVICES=rxe0:1 UCX_TLS=rc_verbs,ud_verbs,self UCX_UD_TIMEOUT=3600s UCX_MEM_EVENTS=n\n"

// mpiJob is Open MPI over UCX under Slurm, with a rank on each of the first nodes.
type mpiJob struct {
	*lab.Job
	lab   *lab.Lab
	steps stepjob.Job
	id    string
	nodes int
}

func startMPI(t *testing.T, l *lab.Lab, steps stepjob.Job, nodes, victim int, settings string) mpiJob {
	t.Helper()
	steps.Order(t, "b")
	j := mpiJob{lab: l, steps: steps, nodes: nodes}
	j.Job = l.Node(1).Start(t, fmt.Sprintf("%s %s exec srun --mpi=pmix -l -J steps -w n[1-%d] -N %[3]d --cpu-bind=none --no-kill --wait=0 %s",
		overUCX, settings, nodes, steps.Command(victim, "/mnt/file")))
	// Slurm ends the job. In MPI_Finalize a rank may still send to one that has left, and Soft-RoCE would try that for ever.
	t.Cleanup(func() {
		l.Node(1).MustRun(t, "scancel -s KILL -n steps; until jobs=$(squeue -h -n steps) && [ -z \"$jobs\" ]; do sleep 0.2; done")
	})
	j.WaitOutput(t, "now b")
	j.id = strings.TrimSpace(l.Node(1).MustRun(t, "squeue -h -n steps -t R -o %i"))
	return j
}

// order returns the victim's pid once the job obeys, which shows that every rank goes on.
func (j mpiJob) order(t *testing.T, order string) int {
	t.Helper()
	j.steps.Order(t, order)
	for start := time.Now(); time.Since(start) < lab.DefaultTimeout; time.Sleep(100 * time.Millisecond) {
		stdout, _ := j.Output(t)
		if last, pid := stepjob.Last(stdout); last == order {
			return pid
		}
	}
	t.Fatal(j.Output(t))
	return 0
}

// look runs why on every node some times, and returns the reports. It does not wait for srun, which a frozen node holds up.
func (j mpiJob) look(t *testing.T, times int, joinWait string) (reports []*probe.Report) {
	t.Helper()
	dir, err := os.MkdirTemp(j.lab.Dir, "why") //nolint:usetesting // the guests write there
	if err != nil {
		t.Fatal(err)
	}
	step := j.lab.Node(1).Start(t, fmt.Sprintf("%s exec srun --overlap --jobid %s -N %d --ntasks-per-node=1 --cpu-bind=none --wait=0 --kill-on-bad-exit=0 "+
		`bash -c 'for i in $(seq %d); do fabricprobe why --json --join-wait %s -o %s/$i && echo looked $i. || echo looked $i.; done'`,
		token, j.id, j.nodes, times, joinWait, dir))
	for i := 1; i <= times; i++ {
		step.WaitOutput(t, fmt.Sprintf("looked %d.", i))
		var text []byte
		for start := time.Now(); len(text) == 0 && time.Since(start) < time.Minute; time.Sleep(50 * time.Millisecond) {
			text, _ = os.ReadFile(fmt.Sprint(dir, "/", i))
		}
		_, stderr := step.Output(t)
		reports = append(reports, harness.Result{Stdout: string(text), Stderr: stderr}.Report(t))
	}
	return reports
}

func wantCause(t *testing.T, report *probe.Report, rule, host string, phrases ...string) {
	t.Helper()
	text := fmt.Sprint(report.Findings, report.Unchecked, report.Notes)
	if c := report.Cause; c == nil || c.Rule != rule || c.Host != host && !slices.Contains(c.Subjects, host) || report.Verdict != probe.VerdictFail {
		t.Fatalf("want %s at %s: %s", rule, host, text)
	}
	t.Log(report.Cause.Summary, report.Findings[0].Evidence)
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q: %s", phrase, text)
		}
	}
}

func testWhy(t *testing.T, l *lab.Lab) {
	l.RunAll(t, "prlimit --pid $(cat /run/slurm/slurmd.pid) --memlock=unlimited")
	steps := stepjob.Build(t, l.Dir, "openmpi")
	// Slurm's controller is on the first node, which therefore cannot be the one to freeze.
	rank := 1 + rand.New(rand.NewPCG(*seed, 0)).IntN(2)
	t.Logf("seed %d picks rank %d", *seed, rank)
	t.Run("running", func(t *testing.T) { testRunningJob(t, startMPI(t, l, steps, 3, rank, ""), rank) })
	t.Run("died", func(t *testing.T) { testDeadJob(t, l, steps) })
}

func testRunningJob(t *testing.T, j mpiJob, rank int) {
	victim := j.lab.Node(rank + 1)
	look := func(t *testing.T) *probe.Report {
		t.Helper()
		return j.look(t, 1, "2m")[0]
	}
	t.Run("healthy", func(t *testing.T) {
		for _, order := range []string{"b", "c", "r"} {
			j.order(t, order)
			for _, report := range j.look(t, *healthyLooks, "2m") {
				if t.Log(report.Verdict, report.Notes); report.Verdict != probe.VerdictPass || len(report.Findings) > 0 {
					t.Errorf("on the order %s: %v %v", order, report.Findings, report.Unchecked)
				}
			}
		}
	})
	t.Run("stopped", func(t *testing.T) {
		pid := j.order(t, "b")
		victim.MustRun(t, fmt.Sprint("kill -STOP ", pid))
		report := look(t)
		wantCause(t, report, "job.rank-missing", victim.Name, fmt.Sprintf("rank %d on %s is stopped", rank, victim.Name))
		victim.MustRun(t, report.Findings[0].Fix[len(report.Findings[0].Fix)-1])
	})
	t.Run("asleep", func(t *testing.T) {
		pid := j.order(t, "s")
		wantCause(t, look(t), "job.rank-missing", victim.Name, "is asleep", fmt.Sprint("pid ", pid))
	})
	t.Run("on a frozen file system", func(t *testing.T) {
		victim.MustRun(t, "modprobe -a loop ext4; truncate -s 8M /dev/shm/disk; mkfs.ext2 -q /dev/shm/disk; mount -t ext4 -o loop /dev/shm/disk /mnt; fsfreeze -f /mnt")
		j.order(t, "w")
		wantCause(t, look(t), "job.rank-missing", victim.Name, "blocked in I/O")
		victim.MustRun(t, "fsfreeze -u /mnt")
	})
	t.Run("a cut rail", func(t *testing.T) {
		j.order(t, "b")
		j.lab.Drop(t, lab.All(lab.OnRail(0), lab.RoCE, func(f lab.Frame) bool { return f.Node == rank+1 || f.Data[ipDestinationEnd] == byte(rank+1) }))
		wantCause(t, look(t), "job.path-failed", victim.Name, "rxe0")
	})
	t.Run("a frozen node", func(t *testing.T) {
		j.order(t, "r")
		j.order(t, "b")
		victim.Freeze(t)
		wantCause(t, j.look(t, 1, "15")[0], "job.rank-missing", victim.Name, "does not answer")
	})
	j.order(t, "r")
}

// ipDestinationEnd is the place in a frame of the last byte of its IPv4 destination, which is the node's number.
const ipDestinationEnd = 14 + 19

func testDeadJob(t *testing.T, l *lab.Lab, steps stepjob.Job) {
	l.First(2).StartSSH(t)
	// With UCX's usual count, Soft-RoCE would try for ever.
	j := startMPI(t, l, steps, 2, 0, "UCX_RC_RETRY_COUNT=3 UCX_RC_TIMEOUT=0.5s")
	l.Drop(t, lab.All(lab.OnRail(0), lab.RoCE))
	died := j.Wait(t, lab.DefaultTimeout)
	report := harness.Command{Args: []string{"why", "--json", "-"}, Stdin: died.Stdout + died.Stderr}.Run(t).Report(t)
	t.Log(died, report.Next)
	wantCause(t, report, "job.path-failed", "n2")
	confirmed := l.Node(int(report.NextHost[1]-'0')).Run(t, report.Next[0])
	if confirmed.Status != 1 || !strings.Contains(confirmed.Stdout, "pair.unreachable") {
		t.Errorf("%s does not confirm it: %v", report.Next[0], confirmed)
	}
}
