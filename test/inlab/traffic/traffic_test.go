//go:build lab

package traffic_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

func TestTrafficAndEnv(t *testing.T) {
	l := lab.Boot(t, lab.Options{})
	for _, c := range []struct {
		name string
		test func(*testing.T, *lab.Lab)
	}{
		{"the idle rail is named", testIdleRail},
		{"two busy rails pass", testBothRails},
		{"a TCP job sends no RDMA", testNoRDMA},
		{"live on a terminal", testLive},
		{"a process's own limits and settings", testProcess},
		{"srun lines are read as Slurm reads them", testSlurmExport},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, l) })
	}
}

// serveWrites starts ib_write_bw on n2, and returns the command for its client.
func serveWrites(t *testing.T, l *lab.Lab, rail int) string {
	t.Helper()
	port := 18515 + rail
	command := fmt.Sprintf("ib_write_bw -x 1 -F -n 60 -u 18 -p %d -d %s", port, lab.Device(rail))
	l.Node(2).Start(t, command)
	l.Node(2).WaitListening(t, port)
	return command + " n2"
}

// run runs a script that prints a report, and compares its warnings and failures.
func run(t *testing.T, l *lab.Lab, script string, want ...string) *probe.Report {
	t.Helper()
	result := l.Node(1).Run(t, script)
	report := result.Report(t)
	var got []string
	for _, f := range report.Findings {
		// An emulated guest can be slow enough to resend packets.
		if f.Severity != probe.Info && f.Rule != "rdma.counter-errors" {
			got = append(got, f.Rule+" "+strings.Join(f.Subjects, ","))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("faults are %q, want %q\n%s", got, want, result)
	}
	return report
}

func wrapped(job string) string {
	return "fabricprobe traffic --json -o report -- bash -c '" + job + "' >&2 && cat report"
}

func testIdleRail(t *testing.T, l *lab.Lab) {
	report := run(t, l, wrapped(serveWrites(t, l, 1)), "traffic.idle-ports rxe0:1")
	// 60 writes of 64 KiB, in packets of at most 4 KiB.
	idle, busy := report.Traffic.Ports[0].Sent, report.Traffic.Ports[1].Sent
	if *idle.Packets != 0 || *busy.Packets < 60*16 || busy.Bytes != nil {
		t.Errorf("rxe0 sent %d packets, and rxe1 %d", *idle.Packets, *busy.Packets)
	}
	t.Logf("rxe0 sent %d packets, and rxe1 %d", *idle.Packets, *busy.Packets)
}

func testBothRails(t *testing.T, l *lab.Lab) {
	run(t, l, wrapped(serveWrites(t, l, 0)+" && "+serveWrites(t, l, 1)))
}

func testNoRDMA(t *testing.T, l *lab.Lab) {
	l.Node(2).Start(t, `perl -MIO::Socket::INET -e '$c = IO::Socket::INET->new(LocalPort => 7000, Listen => 1)->accept; 1 while <$c>'`)
	l.Node(2).WaitListening(t, 7000)
	report := run(t, l, wrapped("head -c 8M /dev/zero >/dev/tcp/"+l.Node(2).Address(0)+"/7000"), "traffic.no-rdma rxe0:1,rxe1:1")
	if len(report.Findings) == 0 || !strings.HasPrefix(report.Findings[0].Evidence[0], lab.Netdev(0)+" carried") {
		t.Errorf("the interface is not named: %+v", report.Findings)
	}
}

func testLive(t *testing.T, l *lab.Lab) {
	client := serveWrites(t, l, 0)
	watch := l.Node(1).Start(t, "TERM=xterm NO_COLOR=1 script -qefc 'echo $$ >/tmp/watch; exec fabricprobe traffic' /dev/null; exit")
	watch.WaitOutput(t, "Ctrl-C stops")
	l.Node(1).MustRun(t, client+"; kill -INT $(cat /tmp/watch)")
	result := watch.Wait(t, 30*time.Second)
	// The last erasure leaves the report alone on the screen.
	screen := result.Stdout[strings.LastIndex(result.Stdout, "\x1b[J")+len("\x1b[J"):]
	if result.Status != 0 || !strings.HasPrefix(screen, "WARN") || !strings.Contains(screen, "traffic.idle-ports  rxe1:1") {
		t.Error(result)
	}
}

func testProcess(t *testing.T, l *lab.Lab) {
	const sound = "NCCL_CROSS_NIC=0 NCCL_SOCKET_IFNAME=eth0 "
	for _, c := range []struct {
		setup, settings string
		want            []string
	}{
		{"ulimit -l unlimited", "NCCL_IB_GID_INDEX=1", nil},
		{"ulimit -l 64; mount -t tmpfs -o size=64m shm /dev/shm", "NCCL_IB_GID_INDEX=0 NCCL_IB_HCA=rxe1", []string{
			"rdma.memlock job", "env.shm /dev/shm", "env.hca-selection NCCL_IB_HCA,rxe0:1", "env.gid-index NCCL_IB_GID_INDEX,rxe1:1",
		}},
	} {
		rank := l.Node(1).Start(t, fmt.Sprintf("exec unshare -m bash -c '%s; %s exec setpriv --reuid %[3]s --regid %[3]s --init-groups sh -c \"echo ready; exec sleep 600\"'",
			c.setup, sound+c.settings, lab.User))
		rank.WaitOutput(t, "ready")
		run(t, l, fmt.Sprintf("fabricprobe env --json --pid %d", rank.PID), c.want...)
	}
}

func testSlurmExport(t *testing.T, l *lab.Lab) {
	l.StartSlurm(t)
	lines := []string{
		"NCCL_IB_SL=1 srun --export=ALL,NCCL_IB_TC=106",
		"NCCL_IB_SL=1 srun --export=ALL,NCCL_IB_SL=2",
		"NCCL_IB_SL=1 NCCL_IB_TC=2 srun --export=NCCL_IB_TC,NCCL_DEBUG=INFO",
		"NCCL_IB_SL=1 srun --export=NONE",
		"srun --export=ALL,NCCL_IB_HCA=rxe0,rxe1",
		`srun --export="ALL,NCCL_IB_HCA='rxe0,rxe1',NCCL_IB_SL=1"`,
		`srun --export="ALL,'NCCL_IB_HCA=rxe0,rxe1',NCCL_IB_SL=1"`,
	}
	steps := ""
	for i, line := range lines {
		steps += fmt.Sprintf("%s --overlap /usr/bin/env >%s/got%d & ", line, l.Dir, i)
	}
	l.Node(1).MustRun(t, "salloc -N1 bash -c "+safetext.Shell(steps+"wait"))
	for i, line := range lines {
		given, err := os.ReadFile(fmt.Sprintf("%s/got%d", l.Dir, i))
		if err != nil || !bytes.Contains(given, []byte("SLURM_PROCID")) {
			t.Fatalf("%s did not run: %v", line, err)
		}
		want := slices.DeleteFunc(slices.Sorted(strings.FieldsSeq(string(given))), func(v string) bool { return !strings.HasPrefix(v, "NCCL_") })
		args := []string{"-i", harness.Binary(t), "env", "--json", "--launch", line + " ./app"}
		report, err := probe.ReadReport(strings.NewReader(harness.Command{Path: "env", Args: args}.Run(t).Stdout))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, setting := range report.Env[0].Settings {
			if setting.Origin == "launch line" {
				got = append(got, setting.Name+"="+setting.Value)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, and Slurm gives %q", line, got, want)
		}
	}
}
