//go:build lab

package pair_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

func TestBetweenTwoGuests(t *testing.T) {
	l := boot(t)
	l.ShortenGIDTables(t)
	t.Run("shaped", func(t *testing.T) {
		l.Shape(t, railMbps)
		for _, diagnosis := range diagnoses {
			t.Run(diagnosis.name, func(t *testing.T) {
				l.ShortenGIDTables(t) // A case that renames a device undoes it.
				f := &fabric{Lab: l, t: t, flags: diagnosis.flags}
				diagnosis.run(f)
				t.Log("it took", f.took)
			})
		}
		t.Run("beside a job", func(t *testing.T) { besideAJob(&fabric{Lab: l, t: t}) })
		t.Run("latency under load", func(t *testing.T) { latencyUnderLoad(&fabric{Lab: l, t: t}) })
		t.Run("a soak", func(t *testing.T) { outagesInASoak(&fabric{Lab: l, t: t}, 2*time.Second, 5*time.Second) })
	})
	for name, run := range map[string]func(*fabric){
		"over ssh": overSSH, "over IPv6": overIPv6, "128 QPs both ways": manyQPs, "itself": itself, "reads and sends": readsAndSends,
		"inside a cpuset and a memlock limit": confined, "pinning that does not take": unpinned,
	} {
		t.Run(name, func(t *testing.T) { run(&fabric{Lab: l, t: t}) })
	}
}

// one is a short test of rail 0 alone.
const one = " -d rxe0 --remote-device rxe0 -n 10 "

func overSSH(f *fabric) {
	f.StartSSH(f.t)
	f.t.Run("the lab's ssh", func(t *testing.T) { testLogins(t, f.Lab) })
	f.plant(2, `printf 'echo Welcome to n2\n' >~/.bashrc`, "rm ~/.bashrc")
	report := f.report(f.Node(1).Run(f.t, "fabricprobe pair --json --ssh n2"+one))
	f.wantFindings(report)
	f.wantMeasured(report.Links[0])

	result := f.Node(1).Run(f.t, "fabricprobe pair --ssh n2 --remote-path '/opt/no such/fabricprobe'")
	if result.Status != 2 || !strings.Contains(result.Stderr, "not installed there") {
		f.t.Errorf("got %v", result)
	}
	f.t.Run("with a copy", func(t *testing.T) { copied(&fabric{Lab: f.Lab, t: t}) })
}

// copied tests against a guest that has no fabricprobe.
func copied(f *fabric) {
	f.plant(2, "mv /usr/local/bin/{fabricprobe,hidden}", "mv /usr/local/bin/{hidden,fabricprobe}")
	report := f.report(f.Node(1).Run(f.t, "fabricprobe pair --json --ssh n2 --copy --test bw"+one))
	f.wantFindings(report)
	f.wantMeasured(report.Links[0])
	// The far end ends by itself, which may take longer than the caller waits. A file without a name still takes room while it is open.
	const traces = `while pgrep -f 'self/fd/[4] serve' >/dev/null; do sleep 0.2; done
		find /tmp -maxdepth 1 -name 'fabricprobe.*'; find /proc/[0-9]*/{exe,fd} -lname '*/fabricprobe.*' 2>/dev/null || true`
	if left := f.Node(2).MustRun(f.t, traces); left != "" {
		f.t.Errorf("n2 still has %s", left)
	}

	for options, phrase := range map[string]string{"noexec": "mounted noexec", "size=256k": "No space left on device"} {
		// umount fails while a file is still open.
		result := f.Node(1).Run(f.t, "mkdir /run/far; mount -t tmpfs -o "+options+" none /run/far\n"+
			"fabricprobe pair --via env --copy --remote-path /run/far; echo $? $(ls -A /run/far); umount /run/far && rmdir /run/far")
		if result.Status != 0 || result.Stdout != "2\n" || !strings.Contains(result.Stderr, phrase) {
			f.t.Errorf("with %s, want status 2, %q and nothing left: %v", options, phrase, result)
		}
	}
}

func testLogins(t *testing.T, l *lab.Lab) {
	const login = `ssh n2 'echo $USER $(uname -n) ${PATH%%:*}'`
	for user, prefix := range map[string]string{"root": "", lab.User: "setpriv --reuid " + lab.User + " "} {
		got := l.Node(1).Run(t, prefix+login)
		if want := (harness.Result{Stdout: user + " n2 /usr/local/bin\n"}); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func overIPv6(f *fabric) {
	for node := 1; node <= 2; node++ {
		address := fmt.Sprintf(" fd00::%d/64 dev eth1", node)
		f.plant(node, "ip addr add"+address+" nodad; until grep -qs ^fd00 /sys/class/infiniband/rxe0/ports/1/gids/2; "+
			"do sleep 0.1; done", "ip addr del"+address)
	}
	report := f.pair(one + "-x 2")
	f.wantMeasured(report.Links[0])
	f.wantText(report, "fd00::1 (GID 2) to fd00::2 (GID 2)")
}

func manyQPs(f *fabric) {
	report := f.pair(one + "-q 128 -b -s 1K --test bw")
	f.wantFindings(report)
	if both := report.Links[0].Bandwidth[2]; both.Writes != 2*128*10 || len(both.PerQPGbps) != 128 || !both.Verified {
		f.t.Errorf("got %+v", both)
	}
}

func itself(f *fabric) {
	report := f.report(f.Node(1).Run(f.t, "fabricprobe pair --json --self -n 10"))
	f.wantFindings(report)
	f.wantRails(report, "rxe0-rxe0 ok", "rxe1-rxe1 ok")
	f.wantText(report, "(loopback)")
	f.wantMeasured(report.Links[0])
}

func confined(f *fabric) {
	f.serve("taskset -c 0 " + fmt.Sprintf(withoutIPCLock, 64<<10))
	report := f.pair(one + "-q 4 -b --ignore rdma.memlock")
	f.wantFindings(report)
	if link := report.Links[0]; link.Remote.CPUs != "0" || link.Bandwidth[0].Size != 32<<10 || !link.Bandwidth[1].Verified {
		f.t.Errorf("got %+v", link)
	}
}

func besideAJob(f *fabric) {
	const perftest = "exec ib_write_bw -d rxe0 -x 1 -F -n 100000 -t 2 -u 18"
	f.Node(2).Start(f.t, perftest)
	f.Node(2).WaitListening(f.t, 18515)
	f.Node(1).Start(f.t, perftest+" n2")
	f.Node(1).WaitSending(f.t, 0)

	report := f.pair("-n 5 --test bw")
	f.wantText(report, "(ib_write_bw) has 1 connected QP on n1 rxe0:1", "--force")
	f.wantMeasured(report.Links[1])
	if len(report.Links[0].Bandwidth) != 0 {
		f.t.Errorf("the job's port was loaded: %+v", report.Links[0])
	}
	f.wantMeasured(f.pair(one + "--test bw --force").Links[0])
}

// unpinned makes sched_setaffinity report success and do nothing.
func unpinned(f *fabric) {
	f.serve("strace -f --seccomp-bpf -o /dev/null -e trace=sched_setaffinity -e inject=sched_setaffinity:retval=0 ")
	report := f.pair(one + "--test lat")
	f.wantFindings(report, "info pair.placement rxe0:1")
	f.wantText(report, "yet its mask is 0-1")
}
