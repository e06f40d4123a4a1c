package why_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/stepjob"
)

// started is a script that runs until the test ends.
type started struct {
	t      *testing.T
	pid    int
	output string
}

const onLoopback = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 UCX_TLS=self,sm HYDRA_IFACE=lo " +
	"OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo; "

func start(t *testing.T, script string) started {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "job.out"))
	must(t, err)
	cmd := exec.CommandContext(t.Context(), "bash", "-c", onLoopback+script)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = output, output, &syscall.SysProcAttr{Setpgid: true}
	// The launchers pass SIGTERM on to ranks that are in groups of their own.
	cmd.Cancel, cmd.WaitDelay = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }, 5*time.Second
	_, err = cmd.StdinPipe()
	must(t, errors.Join(err, cmd.Start(), output.Close()))
	t.Cleanup(func() { _ = cmd.Wait() })
	return started{t, cmd.Process.Pid, output.Name()}
}

func (s started) await(shows func(output string) bool) {
	s.t.Helper()
	for begun := time.Now(); !shows(read(s.t, s.output)); time.Sleep(20 * time.Millisecond) {
		if time.Since(begun) > time.Minute {
			s.t.Fatal("the job has only said:\n", read(s.t, s.output))
		}
	}
}

// order returns the victim's pid, once the job obeys.
func (s started) order(job stepjob.Job, order string) (pid int) {
	s.t.Helper()
	job.Order(s.t, order)
	s.await(func(output string) bool {
		var last string
		last, pid = stepjob.Last(output)
		return last == order && pid != 0
	})
	return pid
}

func (s started) look(args ...string) *probe.Report {
	s.t.Helper()
	return why(append([]string{"--json", "-D", "1", "--pid", fmt.Sprint(s.pid)}, args...)...).Run(s.t).Report(s.t)
}

// needProfiler skips a test that must tell computing from spinning.
func needProfiler(t *testing.T) {
	t.Helper()
	attributes := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Size: unix.PERF_ATTR_SIZE_VER1, Bits: unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv}
	fd, err := unix.PerfEventOpen(&attributes, 0, -1, -1, 0)
	if err != nil {
		t.Skip("the kernel's profiler cannot be used here: ", err)
	}
	must(t, unix.Close(fd))
}

func TestARealMPIJob(t *testing.T) {
	needProfiler(t)
	for mpi, launcher := range map[string]string{
		"openmpi": "mpirun.openmpi --oversubscribe --bind-to none -n 2 ", "mpich": "mpiexec.mpich -n 2 ",
	} {
		t.Run(mpi, func(t *testing.T) {
			job := stepjob.Build(t, t.TempDir(), mpi)
			s := start(t, "SECRET=hunter2 NCCL_API_KEY=hunter2 exec "+launcher+job.Command(1, t.TempDir()+"/checkpoint")+" --password=hunter2")
			pid := s.order(job, "b")
			wantReport(t, s.look(), "pass|incomplete", "2 ranks on 1 node")

			must(t, syscall.Kill(pid, syscall.SIGSTOP))
			saved := filepath.Join(t.TempDir(), "saved.json")
			stopped := s.look("--save", saved)
			must(t, syscall.Kill(pid, syscall.SIGCONT))
			wantReport(t, stopped, `fail job.rank-missing \S+ 1`, "is stopped", fmt.Sprint("kill -CONT ", pid))
			if again := why("--json", saved).Run(t).Report(t); !reflect.DeepEqual(again.Findings, stopped.Findings) || strings.Contains(read(t, saved), "hunter2") {
				t.Errorf("the saved evidence gives %v, or holds a secret:\n%s", again.Findings, read(t, saved))
			}

			s.order(job, "s")
			wantReport(t, s.look(), `fail job.rank-missing \S+ 1`, "asleep", "spinning in")
			if mpi == "mpich" {
				s.order(job, "k")
				wantReport(t, s.look(), "pass", "reading or writing", "for 1.")
				s.order(job, "d")
				// On a busy machine, it cannot be ruled out that they still pass data through memory.
				wantReport(t, s.look(), "fail job.stalled|incomplete", "2 are spinning")
			}
		})
	}
}

func TestRanksThatComputeOrRestAreLeftInPeace(t *testing.T) {
	needProfiler(t)
	for doing, command := range map[string]string{"computing": "awk 'BEGIN { for (;;) n++ }'", "asleep": "sleep 60"} {
		s := start(t, "for RANK in 0 1; do RANK=$RANK WORLD_SIZE=2 MASTER_PORT=$$ "+command+` & pids="$pids $!"; done; `+
			harness.Settle("$pids")+"; echo ready; wait")
		s.await(func(output string) bool { return output != "" })
		wantReport(t, s.look(), "pass", "2 are "+doing)
	}
}

// Of twoJobs on one node, the second has a rank that stops itself.
var twoJobs = `for job in 1 2; do for rank in 0 1; do
RANK=$rank WORLD_SIZE=2 MASTER_PORT=$$$job sh -c '[ $RANK$0 != 12 ] || kill -STOP $$; exec sleep 60' $job & pids="$pids $!"
done; done; trap 'kill -KILL $pids' TERM; ` + harness.Settle("$pids") + "; echo ready; wait"

func TestJobsAreJudgedApart(t *testing.T) {
	t.Parallel()
	s := start(t, twoJobs)
	s.await(func(output string) bool { return output != "" })
	report := s.look()
	if wantReport(t, report, `fail job.rank-missing \S+ 1`, "2 are asleep", "1 is stopped"); len(report.Findings) != 1 {
		t.Errorf("only one job hangs: %v", report.Findings)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	for line, phrase := range map[string]string{
		"--pid 4194304": "no running process", "--pid 1 log": "go with no file", "--ras log": "go with no file", "--stall 5 log": "with a command",
		"log -- true": "after --", "--ssh n[1": "--ssh", "--ssh -oX": "dash", "--copy": "with --ssh", "-D 0.01": "between", "--stall 0.1 -- true": "limit",
		"--save /nowhere/file": "no such file", "-- /nowhere/program": "cannot run",
	} {
		if result := why(strings.Fields(line)...).Run(t); result.Status != 2 || !strings.Contains(result.Stderr, phrase) {
			t.Errorf("%s: want %q: %v", line, phrase, result)
		}
	}
}

// Version 1 of the file of --save. It is never rewritten.
func TestTheFirstSavedEvidenceStillOpens(t *testing.T) {
	t.Parallel()
	saved := read(t, "testdata/evidence-v1.json")
	wantReport(t, explainText(t, saved), `fail job.rank-missing \S+ \d`, "is stopped")
	for phrase, damaged := range map[string]string{
		"cut short": saved[:len(saved)/2], "use a newer": strings.Replace(saved, `_evidence":1`, `_evidence":2`, 1),
		"null": `{"fabricprobe_evidence":1,"log":{"events":[null]}}`, "no ranks": `{"fabricprobe_evidence":1,"watched":[{"jobs":[{}]}]}`,
	} {
		if result := why(folder(t, map[string]string{"saved": damaged})).Run(t); result.Status != 2 || !strings.Contains(result.Stderr, phrase) {
			t.Errorf("want %q: %v", phrase, result)
		}
	}
}
