//go:build lab

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/harness"
)

func TestLab(t *testing.T) {
	l := bootBare(t, Options{})
	for _, c := range []struct {
		name string
		test func(*testing.T, *Lab)
	}{
		{"streams and status", testStreams},
		{"deadline", testDeadline},
		{"signals", testSignals},
		{"shared folder", testSharedFolder},
		{"install after boot", testInstall},
		{"host files stay unchanged", testOverlay},
		{"ib_write_bw passes", testWrites},
		{"ib_write_bw fails without RoCE", testRoCEDropped},
		{"ssh", testSSH},
		{"Slurm", testSlurm},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, l) })
	}
}

func testStreams(t *testing.T, l *Lab) {
	got := l.Node(2).Run(t, "sleep 600 & echo $HOSTNAME; echo a >&2; echo b >/dev/stderr; exit 3")
	if want := (harness.Result{Stdout: "n2\n", Stderr: "a\nb\n", Status: 3}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := len(l.Node(1).MustRun(t, "head -c 1000000 /dev/zero")); got != 1000000 {
		t.Errorf("got %d bytes of 1000000", got)
	}
}

func testDeadline(t *testing.T, l *Lab) {
	job := l.Node(1).Start(t, "sleep 600")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := job.wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want a missed deadline", err)
	}
	if got := job.Wait(t, DefaultTimeout); got.Status != 128+int(syscall.SIGKILL) {
		t.Errorf("the job was not killed: %v", got)
	}
}

func testSignals(t *testing.T, l *Lab) {
	job := l.Node(1).Start(t, "trap 'exit 7' INT; echo ready; while :; do sleep 0.1; done")
	job.WaitOutput(t, "ready")
	job.Signal(t, syscall.SIGINT)
	if got := job.Wait(t, DefaultTimeout); got.Status != 7 {
		t.Errorf("the trap did not run: %v", got)
	}
}

func testSharedFolder(t *testing.T, l *Lab) {
	path := filepath.Join(l.Dir, "note")
	if err := os.WriteFile(path, []byte("host\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, node := range []int{1, 2, 1} {
		l.Node(node).MustRun(t, "echo $HOSTNAME >>"+path)
	}
	if got, err := os.ReadFile(path); string(got) != "host\nn1\nn2\nn1\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func testInstall(t *testing.T, l *Lab) {
	program := filepath.Join(t.TempDir(), "say")
	for _, word := range []string{"old", "new"} {
		err := os.WriteFile(program, []byte("#!/bin/sh\nprintf "+word), 0o755)
		if err = errors.Join(err, l.Install(t.Context(), program)); err != nil {
			t.Fatal(err)
		}
		if got := l.Node(2).MustRun(t, "setpriv --reuid "+User+" say"); got != word {
			t.Errorf("got %q, want %q", got, word)
		}
	}
}

func testOverlay(t *testing.T, l *Lab) {
	path := filepath.Join(l.private, "made-by-guest")
	l.Node(1).MustRun(t, "echo x >"+path)
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a guest wrote outside the shared folder: %v", err)
	}
}

// startWrites starts stock ib_write_bw from n1 to n2. Its own QP timeout is too short for an emulated guest.
func startWrites(t *testing.T, l *Lab, rail int) *Job {
	t.Helper()
	command := "ib_write_bw -x 1 -F -n 20 -u 18 -d " + Device(rail)
	l.Node(2).Start(t, command)
	l.Node(2).WaitListening(t, 18515)
	return l.Node(1).Start(t, command+" n2")
}

func testWrites(t *testing.T, l *Lab) {
	l.Shape(t, 20)
	l.Drop(t, All(OnRail(0), RoCE))
	got := startWrites(t, l, 1).Wait(t, DefaultTimeout)
	if got.Status != 0 || !strings.Contains(got.Stdout, " 65536 ") {
		t.Errorf("no result: %v", got)
	}
	if got := l.Node(1).MustRun(t, "tc -s qdisc show dev "+Netdev(1)); !strings.Contains(got, "rate 20Mbit") || strings.Contains(got, "overlimits 0") {
		t.Errorf("the writes were not held back:\n%s", got)
	}
}

// Soft-RoCE retries for ever at perftest's retry count, so the failure is a run that resends and never ends.
func testRoCEDropped(t *testing.T, l *Lab) {
	l.Drop(t, RoCE)
	before := l.Dropped()
	job := startWrites(t, l, 0)
	const counters = "/sys/class/infiniband/rxe0/ports/1/hw_counters/"
	l.Node(1).MustRun(t, "until (($(<"+counters+"completer_retry_err) >= 2)); do sleep 0.2; done")
	job.Kill(t)
	if stdout, _ := job.Output(t); strings.Contains(stdout, " 65536 ") {
		t.Errorf("got a result over a dead path:\n%s", stdout)
	}
	if got := l.Node(2).MustRun(t, "cat "+counters+"rcvd_pkts"); got != "0\n" || l.Dropped() == before {
		t.Errorf("n2 received %q packets, and the switch dropped %d", got, l.Dropped()-before)
	}
}

func testSSH(t *testing.T, l *Lab) {
	l.StartSSH(t)
	const login = `ssh n2 'echo $USER $(uname -n) ${PATH%%:*}'`
	for user, prefix := range map[string]string{"root": "", User: "setpriv --reuid " + User + " "} {
		got := l.Node(1).Run(t, prefix+login)
		if want := (harness.Result{Stdout: user + " n2 /usr/local/bin\n"}); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func testSlurm(t *testing.T, l *Lab) {
	l.StartSlurm(t)
	const job = `srun -N 2 -n 4 sh -c 'echo $SLURM_PROCID $(uname -n) $(taskset -p $$ | cut -d: -f2)' | sort`
	if got := l.Node(2).MustRun(t, job); got != "0 n1 1\n1 n1 2\n2 n2 1\n3 n2 2\n" {
		t.Errorf("got ranks, nodes and CPU masks:\n%s", got)
	}
}

func TestGuestShape(t *testing.T) {
	l := bootBare(t, Options{Nodes: 1, Rails: 1, Kernel: "6.12", Sockets: 2, Cores: 1, Threads: 2, IOMMU: true})
	if !strings.HasPrefix(l.Release, "6.12.") {
		t.Errorf("the kernel is %s", l.Release)
	}
	got := l.Node(1).MustRun(t, `cd /sys; modprobe dummy
		cat devices/system/node/node1/cpulist devices/system/cpu/cpu0/topology/thread_siblings_list
		cat kernel/iommu_groups/0/type class/infiniband/*/ports/1/state`)
	if !strings.HasPrefix(got, "2-3\n0-1\nDMA") || !strings.HasSuffix(got, "\n4: ACTIVE\n") {
		t.Errorf("got:\n%s", got)
	}
}

func TestFailedBootShowsTheConsole(t *testing.T) {
	_, err := New(t.Context(), Options{Nodes: 1, QEMUArgs: []string{"-device", "no-such-device"}})
	if err == nil || !strings.Contains(err.Error(), "no-such-device") {
		t.Errorf("got %v", err)
	}
}

// The test starts itself as a child, which boots a lab and is killed outright.
func TestQEMUEndsWithItsOwner(t *testing.T) {
	const isChild = "LAB_TEST_CHILD"
	if os.Getenv(isChild) != "" {
		// A guest that loses the lab panics, and this one then hangs instead of ending by itself.
		l := bootBare(t, Options{Nodes: 1, Rails: NoRails, KernelArgs: []string{"panic=0"}})
		fmt.Print(l.Node(1).qemu.cmd.Process.Pid)
		t.Fatal(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	child := harness.Command{
		Path: os.Args[0], Args: []string{"-test.run=^" + t.Name() + "$"},
		Env: []string{isChild + "=1", "TMPDIR=" + t.TempDir()}, Timeout: 3 * DefaultTimeout,
	}.Run(t)
	if _, err := strconv.Atoi(child.Stdout); err != nil || child.Status != 128+int(syscall.SIGKILL) {
		t.Fatal(child)
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if command, _ := os.ReadFile("/proc/" + child.Stdout + "/cmdline"); len(command) == 0 {
			return
		}
	}
	t.Errorf("QEMU, process %s, lives on", child.Stdout)
}
