//go:build lab

package general_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/lab"
)

var trafficCases = []labCase{
	{"the idle rail is named", testIdleRail},
	{"two busy rails pass", testBothRails},
	{"a TCP job sends no RDMA", testNoRDMA},
	{"a receiver that has stopped", testStoppedReceiver},
	{"live on a terminal", testLive},
	{"a process's own limits and settings", testProcess},
	{"real UCX does what env predicts", testUCXDoesWhatEnvPredicts},
	{"real UCX works with the settings that pair prints", testUCXWorksWithPairsSettings},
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

func testStoppedReceiver(t *testing.T, l *lab.Lab) {
	const command = "exec ib_send_bw -x 1 -F -D 600 -s 4096 -r 16 -t 8 -u 18 -p 18520 -d rxe0"
	receiver := l.Node(2).Start(t, command)
	l.Node(2).WaitListening(t, 18520)
	l.Node(1).Start(t, command+" n2")
	// perftest prints its heading before its last handshake, so only packets show that it has begun.
	l.Node(1).WaitSending(t, 0)
	receiver.Signal(t, syscall.SIGSTOP)
	if result := l.Node(1).Run(t, "fabricprobe traffic -D 2"); !strings.Contains(result.Stdout, "not ready") ||
		strings.Contains(result.Stdout, "carried the traffic") {
		t.Error(result)
	}
}

func testLive(t *testing.T, l *lab.Lab) {
	client := serveWrites(t, l, 0)
	watch := l.Node(1).Start(t, "TERM=xterm NO_COLOR=1 script -qefc 'echo $$ >/tmp/watch; exec fabricprobe traffic' /dev/null; exit")
	watch.WaitOutput(t, "Ctrl-C stops")
	l.Node(1).MustRun(t, client+"; kill -INT $(cat /tmp/watch)")
	result := watch.Wait(t, lab.DefaultTimeout)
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
		rank := l.Node(1).Start(t, fmt.Sprintf(`exec unshare -m bash -c '%s; %s exec %s sleep 600'`,
			c.setup, sound+c.settings, lab.AsUser))
		rank.WaitAsleep(t)
		run(t, l, fmt.Sprintf("fabricprobe env --json --pid %d", rank.PID), c.want...)
	}
}
