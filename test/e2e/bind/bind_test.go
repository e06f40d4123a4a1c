package bind_test

import (
	"os"
	"strings"
	"testing"

	"fabricprobe/test/bindjob"
	"fabricprobe/test/harness"
)

const (
	nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups "
	mpich  = "mpiexec.mpich -n 2 -bind-to user:$A,$B "
	// lostBinding is a job whose rank 1 unbinds itself once the file "go" exists.
	lostBinding = mpich + "work await=go eager-in-rank=1"
)

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("changing users and namespaces needs root")
	}
}

func runCases(t *testing.T, site bindjob.Site, cases []bindjob.Case) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			c.Check(t, site, site.Run(t, c.Script))
		})
	}
}

func TestAudit(t *testing.T) {
	site := bindjob.Host(t)
	runCases(t, site, bindjob.Cases())
	runCases(t, site, modeCases())
	t.Run("privileges", func(t *testing.T) {
		t.Parallel()
		needRoot(t)
		runCases(t, site, privilegeCases())
	})
	for name, test := range map[string]func(*testing.T, bindjob.Site){
		"streams and status": testStreamsAndStatus, "signals": testSignals, "save and replay": testSaveAndReplay,
		"under sudo": testUnderSudo, "text": testText,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, site)
		})
	}
}

func modeCases() []bindjob.Case {
	const slurm = "SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_NODEID=1 SLURM_STEP_TASKS_PER_NODE='4,2(x3)' "
	return []bindjob.Case{
		{
			Name: "--pid",
			Script: lostBinding + ` >out & job=$!
				until [ "$(wc -l <out)" = 2 ]; do sleep 0.02; done
				audit --pid $job 2>err & await err following; touch go; wait $!`,
			Findings: []string{"fail overridden rank 1"}, Ranks: []string{"0 $A $A", "1 $B *"},
		},
		{
			Name: "--pid for a while",
			Script: `OMP_PROC_BIND=true taskset -c $A,$B work-omp spin await=go >out & await out waiting
				audit --pid $! --duration 100ms; touch go; wait`,
			Ranks: []string{"process * *"},
		},
		{
			// At its time limit Slurm sends SIGTERM more than once.
			Name: "--pid under a hail of SIGTERM", Ranks: []string{"process $A $A"},
			Script: `taskset -c $A work await=go >out & job=$!; await out waiting
				fabricprobe bind --json --pid $job 2>err & await err following
				while kill $! 2>/dev/null; do sleep 0.002; done; touch go; wait $!`,
		},
		{
			Name: "copies share one report",
			Script: slurm + `SLURM_PROCID=4 taskset -c $A fabricprobe bind --json -o - -- work eager & first=$!
				` + slurm + `SLURM_PROCID=5 taskset -c $B fabricprobe bind --json -o - -- work; status=$?
				wait $first; exit $((status + $?))`,
			Findings: []string{"fail overridden rank 4"}, Ranks: []string{"4 $A *", "5 $B $B"},
		},
		{
			Name: "copies under MPICH", Script: mpich + "fabricprobe bind --json -o - -- work-mpich",
			Ranks: []string{"0 $A $A", "1 $B $B"},
		},
	}
}

func privilegeCases() []bindjob.Case {
	lost := []string{"fail overridden rank 1"}
	return []bindjob.Case{
		{
			Name: "CAP_BPF with CAP_PERFMON",
			Script: nobody + `--inh-caps -all,+bpf,+perfmon --ambient-caps +bpf,+perfmon fabricprobe bind --json -o - -- ` +
				mpich + `sh -c 'grep -q "CapPrm:.0*$" /proc/self/status && exec work eager-in-rank=1'`,
			Findings: lost, Says: []string{"libeager.so"},
		},
		{
			Name:   "no privileges",
			Script: nobody + "fabricprobe bind --json -o - -- " + mpich + "work sleep=2000", Incomplete: true,
			Ranks: []string{"0 $A $A", "1 $B $B"}, Says: []string{`"verdict": "incomplete"`, "CAP_BPF with CAP_PERFMON", "--sudo"},
		},
		{
			Name: "sudo refuses", Incomplete: true, Says: []string{"sudo: a password is required"},
			Script: `printf '#!/bin/sh\necho sudo: a password is required >&2; exit 1' >sudo; chmod +x sudo
				PATH=$PWD:$PATH ` + nobody + "fabricprobe bind --sudo --json -o - -- true",
		},
		{Name: "job in a pid namespace", Script: "audit -- unshare -pf --mount-proc " + mpich + "work eager-in-rank=1", Findings: lost},
		{
			// hwloc takes thread IDs from /proc, and MPICH ignores the error.
			Name: "pid namespace with the wrong /proc", Script: "audit -- unshare -pf " + mpich + "true",
			Findings: []string{"fail call-failed rank 0, rank 1"}, Says: []string{"ESRCH"},
		},
		{
			Name: "audit in a pid namespace", Findings: lost, Says: []string{"libeager.so"},
			Script: "unshare -pf --mount-proc fabricprobe bind --json -o - -- " + mpich + "work eager-in-rank=1",
		},
		{
			// The namespace keeps other tests' jobs out of the watch.
			Name: "--watch",
			Script: `export -f await; unshare -pf --mount-proc bash -c '
				fabricprobe bind --watch --json 2>err & await err watching; touch go
				` + lostBinding + ` >/dev/null; await err bind.overridden
				ls >/dev/null; taskset -c $A work workers=2; await err bind.oversubscribed
				kill $!; wait $!'`,
			Findings: append(lost, "warn oversubscribed process"), Says: []string{`"jobs": 2`},
		},
	}
}

func testStreamsAndStatus(t *testing.T, site bindjob.Site) {
	result := site.Run(t, `echo in | fabricprobe bind -- sh -c 'cat; echo err >&2; echo extra >&7; exit 42' 7>&1`)
	if result.Status != 42 || result.Stdout != "in\nextra\n" || !strings.HasPrefix(result.Stderr, "err\nPASS") {
		t.Errorf("%v", result)
	}
	result = site.Run(t, `diff <(env -u _ | sort) <(fabricprobe bind -- env -u _ | sort) && nohup fabricprobe bind -- sh -c 'kill -HUP $$'`)
	if result.Status != 0 {
		t.Errorf("the job's environment or ignored signals changed: %v", result)
	}
}

func testSignals(t *testing.T, site bindjob.Site) {
	result := site.Run(t, `fabricprobe bind -- sh -c 'trap "echo got USR1" USR1; echo ready; while :; do sleep 0.02; done' >out &
		await out ready; kill -USR1 $!; await out USR1; kill -TERM $!; wait $!`)
	if result.Status != 128+15 || !strings.Contains(result.Stderr, "PASS") {
		t.Errorf("%v", result)
	}
	result = site.Run(t, "fabricprobe bind --timeout 3 -- sleep 100")
	if result.Status != 128+15 || !strings.Contains(result.Stderr, "--timeout") {
		t.Errorf("%v", result)
	}
}

func testSaveAndReplay(t *testing.T, site bindjob.Site) {
	result := site.Run(t, `set -e; touch go
		PASSWORD=hunter2 fabricprobe bind --json -o live --save trace -- `+lostBinding+` || true
		fabricprobe bind --json --from - <trace >replayed || true
		cmp live replayed; grep -q libeager live; grep -c 'hunter2\|PASSWORD' trace live || true`)
	if result.Status != 0 || !strings.HasSuffix(result.Stdout, "trace:0\nlive:0\n") {
		t.Errorf("%v", result)
	}
}

func testUnderSudo(t *testing.T, site bindjob.Site) {
	needRoot(t)
	result := site.Run(t, `SUDO_UID=65534 SUDO_GID=65534 setpriv --inh-caps +net_raw --groups 7 fabricprobe bind -- \
		sh -c 'id -u; id -G; echo $USER; grep -c "^Cap\(Inh\|Prm\|Eff\|Amb\):.0*$" /proc/self/status'`)
	if result.Stdout != "65534\n65534\nnobody\n4\n" {
		t.Errorf("%v", result)
	}
}

func testText(t *testing.T, site bindjob.Site) {
	result := site.Run(t, `cp "$(command -v work)" $'\e[2Jwork'; cp "$(dirname "$(command -v work)")"/libeager.so .
		fabricprobe bind -- `+mpich+`./*work eager-in-rank=1`)
	for _, want := range []string{"FAIL  bind", "CPU map", "Timeline of rank 1", `\x1b[2Jwork`} {
		if !strings.Contains(result.Stderr, want) || strings.Contains(result.Stderr, "\x1b") {
			t.Errorf("want %q and no escape in %v", want, result)
		}
	}
	for line := range strings.Lines(result.Stderr) {
		if len(line) > 101 {
			t.Errorf("too wide: %s", line)
		}
	}
}

func TestBadUsage(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("elsewhere", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"":                             "give one of",
		"--watch -- true":              "give one of",
		"--duration 1 -- true":         "--duration goes with",
		"--cgroup x -- true":           "goes with --watch",
		"--from x --sudo":              "neither --save nor --sudo",
		"--expect 0,,1 -- true":        "entry 2: it names no CPU",
		"--expect 3-1 -- true":         "runs backwards",
		"--pid 4194305":                "no process 4194305",
		"--pid 0":                      "no process 0",
		"--watch --cgroup no/such":     "no cgroup no/such",
		"--watch --cgroup /etc":        "cgroup v2",
		"--from /dev/null":             "not a trace",
		"--save link -- true":          "symbolic link",
		"--save no/such/trace -- true": "cannot write",
		"-- no-such-program":           "cannot run no-such-program: executable file not found",
		"-- ./no-such-program":         "cannot run ./no-such-program: no such file",
	} {
		result := harness.Command{Args: strings.Fields("bind " + args), Dir: dir}.Run(t)
		if result.Status != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("bind %s: want %q, got %v", args, want, result)
		}
	}
}
