//go:build lab

package general_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

// labCases test the lab itself.
var labCases = []labCase{
	{"streams and status", testStreams},
	{"clock", testClock},
	{"deadline", testDeadline},
	{"signals", testSignals},
	{"shared folder", testSharedFolder},
	{"install after boot", testInstall},
	{"host files stay unchanged", testOverlay},
	{"ib_write_bw passes", testWrites},
	{"ib_write_bw fails without RoCE", testRoCEDropped},
}

func testStreams(t *testing.T, l *lab.Lab) {
	got := l.Node(2).Run(t, "sleep 600 & echo $HOSTNAME; echo a >&2; echo b >/dev/stderr; exit 3")
	if want := (harness.Result{Stdout: "n2\n", Stderr: "a\nb\n", Status: 3}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := len(l.Node(1).MustRun(t, "head -c 1000000 /dev/zero")); got != 1000000 {
		t.Errorf("got %d bytes of 1000000", got)
	}
}

func testClock(t *testing.T, l *lab.Lab) {
	guest := l.Node(1)
	log := guest.MustRun(t, "dmesg | grep ' tsc: '")
	if strings.Contains(log, "reference calibration") || strings.Contains(log, "PIT calibration") {
		t.Errorf("the kernel estimated its clock's rate:\n%s", log)
	}
	// Each of the guest's readings lies between two of ours, so a busy machine only widens the bounds.
	read := func() (before time.Time, seconds float64, after time.Time) {
		before = time.Now()
		seconds, err := strconv.ParseFloat(guest.MustRun(t, "printf $EPOCHREALTIME"), 64)
		if err != nil {
			t.Fatal(err)
		}
		return before, seconds, time.Now()
	}
	beforeFirst, first, afterFirst := read()
	time.Sleep(2 * time.Second)
	beforeLast, last, afterLast := read()
	least, most := beforeLast.Sub(afterFirst).Seconds(), afterLast.Sub(beforeFirst).Seconds()
	if got := last - first; got < 0.99*least || got > 1.01*most {
		t.Errorf("%.3f s passed in the guest, and %.3f to %.3f s here", got, least, most)
	}
}

func testDeadline(t *testing.T, l *lab.Lab) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := l.Node(1).Exec(ctx, "trap '' INT TERM; sleep 6001"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want a missed deadline", err)
	}
	l.Node(1).MustRun(t, "while pgrep -f 'sleep 600[1]'; do sleep 0.1; done")
}

func testSignals(t *testing.T, l *lab.Lab) {
	job := l.Node(1).Start(t, "trap 'exit 7' INT; echo ready; while :; do sleep 0.1; done")
	job.WaitOutput(t, "ready")
	job.Signal(t, syscall.SIGINT)
	if got := job.Wait(t, lab.DefaultTimeout); got.Status != 7 {
		t.Errorf("the trap did not run: %v", got)
	}
}

func testSharedFolder(t *testing.T, l *lab.Lab) {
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

func testInstall(t *testing.T, l *lab.Lab) {
	program := filepath.Join(t.TempDir(), "say")
	for _, word := range []string{"old", "new"} {
		err := os.WriteFile(program, []byte("#!/bin/sh\nprintf "+word), 0o755)
		if err = errors.Join(err, l.Install(t.Context(), program)); err != nil {
			t.Fatal(err)
		}
		if got := l.Node(2).MustRun(t, "setpriv --reuid "+lab.User+" say"); got != word {
			t.Errorf("got %q, want %q", got, word)
		}
	}
}

func testOverlay(t *testing.T, l *lab.Lab) {
	path := filepath.Join(filepath.Dir(l.Dir), "made-by-guest")
	l.Node(1).MustRun(t, "echo x >"+path)
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a guest wrote outside the shared folder: %v", err)
	}
}

// startWrites starts stock ib_write_bw from n1 to n2. Its own QP timeout is too short for an emulated guest.
func startWrites(t *testing.T, l *lab.Lab, rail int) *lab.Job {
	t.Helper()
	command := "ib_write_bw -x 1 -F -n 20 -u 18 -d " + lab.Device(rail)
	l.Node(2).Start(t, command)
	l.Node(2).WaitListening(t, 18515)
	return l.Node(1).Start(t, command+" n2")
}

func testWrites(t *testing.T, l *lab.Lab) {
	l.Shape(t, 20)
	l.Drop(t, lab.All(lab.OnRail(0), lab.RoCE))
	got := startWrites(t, l, 1).Wait(t, lab.DefaultTimeout)
	if got.Status != 0 || !strings.Contains(got.Stdout, " 65536 ") {
		t.Errorf("no result: %v", got)
	}
	shaper := l.Node(1).MustRun(t, "tc -s qdisc show dev "+lab.Netdev(1))
	if !strings.Contains(shaper, "rate 20Mbit") || strings.Contains(shaper, "overlimits 0") {
		t.Errorf("the writes were not held back:\n%s", shaper)
	}
}

// Soft-RoCE retries for ever at perftest's retry count, so the failure is a run that resends and never ends.
func testRoCEDropped(t *testing.T, l *lab.Lab) {
	l.Drop(t, lab.RoCE)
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
