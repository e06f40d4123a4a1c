//go:build bench

package bind_test

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/bindjob"
	"fabricprobe/test/lab"
)

const rounds = 15

// numbers runs a script that prints only numbers.
func numbers(t *testing.T, site bindjob.Site, script string) []float64 {
	t.Helper()
	result := site.Run(t, "set -e\n"+script)
	var values []float64
	for word := range strings.FieldsSeq(result.Stdout) {
		value, err := strconv.ParseFloat(word, 64)
		if err != nil {
			t.Fatalf("%v", result)
		}
		values = append(values, value)
	}
	if result.Status != 0 || len(values) == 0 {
		t.Fatalf("%v", result)
	}
	return values
}

// interleave runs the scripts in turn, so that a busy spell slows them alike, and returns each one's sorted readings.
func interleave(t *testing.T, site bindjob.Site, scripts ...string) [][]float64 {
	t.Helper()
	readings := make([][]float64, len(scripts))
	for range rounds {
		for i, script := range scripts {
			readings[i] = append(readings[i], numbers(t, site, script)[0])
		}
	}
	for _, list := range readings {
		slices.Sort(list)
	}
	return readings
}

func TestCostOfATracedCall(t *testing.T) {
	const job = "work time-calls=20000"
	ns := interleave(t, bindjob.Host(t), job, "fabricprobe bind --fail-on incomplete -- "+job,
		"strace -f --seccomp-bpf -e trace=sched_setaffinity -o /dev/null "+job)
	plain, ours, strace := ns[0][rounds/2], ns[1][rounds/2], ns[2][rounds/2]
	fmt.Printf("sched_setaffinity, median of %d: %.2f µs untraced, %.2f µs traced, %.2f µs under strace; "+
		"ratio %.3f (target: at most 0.2)\n",
		rounds, plain/1000, ours/1000, strace/1000, ours/strace)
	if ours > strace/5 {
		t.Error("a traced call costs more than a fifth of what it does under strace")
	}
}

// onTracepoints counts the two tracepoints that bind would use, with tracefs mounted where no one else sees it.
const onTracepoints = `unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing 2>/dev/null
exec perf stat -o /dev/null -e syscalls:sys_enter_sched_setaffinity,syscalls:sys_exit_sched_setaffinity -- "$@"' sh `

func TestCostToOtherSystemCalls(t *testing.T) {
	const job = "taskset -c $B work time-getppid=1000000"
	site := bindjob.Host(t)
	if header := site.Run(t, "fabricprobe bind --save trace -- true; head -n 1 trace").Stdout; strings.Contains(header, `"method":"fentry`) {
		ns := interleave(t, site, job, "fabricprobe bind --fail-on incomplete -- "+job)
		wantNoCost(t, "here", ns[0][0], ns[1][0])
		return
	}
	if os.Geteuid() != 0 {
		t.Skip("changing users and namespaces needs root")
	}
	ns := interleave(t, site, job, "fabricprobe bind --fail-on incomplete -- "+job, onTracepoints+job)
	plain, ours, perf := ns[0][0], ns[1][0], ns[2][0]
	fmt.Printf("getppid with tracepoints, best of %d: %.0f ns untraced, %.0f ns more under bind, %.0f ns more under perf stat; "+
		"ratio %.2f (target: at most 1.1)\n", rounds, plain, ours-plain, perf-plain, (ours-plain)/(perf-plain))
	if ours-plain > 1.1*(perf-plain) {
		t.Error("other system calls slow by more than 1.1 times what perf stat costs them")
	}
}

// wantNoCost allows for the noise between two timings of the same thing.
func wantNoCost(t *testing.T, where string, plain, ours float64) {
	t.Helper()
	fmt.Printf("getppid with fentry, %s: %.0f ns untraced, %.0f ns traced; ratio %.3f (target: at most 1.03)\n", where, plain, ours, ours/plain)
	if ours > 1.03*plain {
		t.Error("other system calls slow, though no hook is on their way")
	}
}

// The lab's kernels allow fentry. One long audit stands beside each round, since starting one takes an emulated guest seconds.
func TestCostToOtherSystemCallsInTheLab(t *testing.T) {
	l := lab.Boot(t, lab.Options{Nodes: 1, Rails: lab.NoRails, Cores: 1, OneThread: true})
	bindjob.Install(t, l.Dir+"/jobs")
	l.RunAll(t, "cp "+l.Dir+"/jobs/work /usr/local/bin; cp "+l.Dir+"/jobs/libeager.so /usr/local/bin")
	const times = `sh -c 'for _ in $(seq 25); do work time-getppid=10000; done' | sort -n | head -n 1`
	best := [2]float64{math.Inf(1), math.Inf(1)}
	for range 4 {
		for i, prefix := range []string{"", "fabricprobe bind --save /tmp/trace -- "} {
			ns, err := strconv.ParseFloat(strings.TrimSpace(l.Node(1).MustRun(t, prefix+times)), 64)
			if err != nil {
				t.Fatal(err)
			}
			best[i] = min(best[i], ns)
		}
	}
	l.Node(1).MustRun(t, `grep -q '"method":"fentry and fexit"' /tmp/trace`)
	wantNoCost(t, "in an emulated guest", best[0], best[1])
}

func TestABurstLosesNothing(t *testing.T) {
	const calls = 100_000
	site := bindjob.Host(t)
	for name, script := range map[string]string{
		"one thread":          "audit -- work time-calls=100000",
		"ten processes":       "audit -- bash -c 'for _ in {1..10}; do work time-calls=10000 & done; wait'",
		"the audit is paused": "audit -- bash -c 'kill -STOP $PPID; work time-calls=100000; kill -CONT $PPID'",
	} {
		result := site.Run(t, script)
		report, err := probe.ReadReport(strings.NewReader(result.Stdout[max(0, strings.Index(result.Stdout, "{")):]))
		if err != nil {
			t.Fatalf("%v\n%v", err, result)
		}
		fmt.Printf("burst of %d calls, %s: %d seen, %d lost (target: none)\n", calls, name, report.Trace.Calls, report.Trace.Lost)
		if report.Trace.Calls != calls || report.Trace.Lost != 0 {
			t.Error("calls went missing")
		}
	}
}

func TestAWatchHoldsFlatMemory(t *testing.T) {
	site := bindjob.Host(t)
	if os.Geteuid() != 0 {
		t.Skip("changing users and namespaces needs root")
	}
	// The namespace keeps the machine's other work out. The first 20,000 let the heap reach its working size.
	kib := numbers(t, site, `export -f await; unshare -pf --mount-proc bash -ec '
		fabricprobe bind --watch --fail-on incomplete --json -o report.json 2>err & await err watching
		for _ in {1..6}; do work processes=20000; sleep 1.5; awk "/RssAnon/ {print \$2}" /proc/$!/status; done
		kill $!; wait $!; sed -n "s/.*\"jobs\": //p" report.json'`)
	first, last, jobs := kib[0]/1024, kib[5]/1024, kib[6]
	fmt.Printf("--watch heap: %.1f MiB after 20,000 processes, %.1f MiB after 100,000 more, %.0f jobs judged; "+
		"%+.1f MiB (target: at most +4)\n",
		first, last, jobs, last-first)
	if last-first > 4 || jobs < 6 {
		t.Errorf("memory is not flat, or jobs were missed: %v", kib)
	}
}
