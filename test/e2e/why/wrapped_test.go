package why_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"fabricprobe/test/harness"
)

func shell(t *testing.T, script string) harness.Result {
	t.Helper()
	return harness.Command{Path: "bash", Args: []string{"-c", `why() { "$0" why --config /dev/null "$@"; }; ` + script, harness.Binary(t)}, Dir: t.TempDir()}.Run(t)
}

func TestAWrappedJobIsUndisturbed(t *testing.T) {
	t.Parallel()
	for _, job := range []string{
		"JOB seq 5000000 | md5sum",
		"JOB sh -c 'for i in $(seq 200); do echo out $i; echo error $i >&2; done' 2>&1 | cat",
		"JOB sh -c 'echo out; echo error >&2'",
		"echo before >file; JOB echo after >>file; cat file",
		"echo in | JOB cat",
		"JOB printf 'no line end\\0\\r'",
		"JOB yes 2>/dev/null | head -1; echo ${PIPESTATUS[0]}",
		"JOB sh -c 'sleep 3 & echo first' | { read -r line; echo $line; }",
		`script -qec "JOB sh -c 'test -t 1 && echo a terminal; stty size <&2'" /dev/null </dev/null`,
	} {
		wrapped := shell(t, strings.ReplaceAll(job, "JOB", harness.Binary(t)+" why --"))
		if bare := shell(t, strings.ReplaceAll(job, "JOB", "")); wrapped != bare {
			t.Errorf("%s gives %.2000v, and bare %.2000v", job, wrapped, bare)
		}
	}
}

func TestAWrappedJobGetsItsSignals(t *testing.T) {
	t.Parallel()
	result := shell(t, `why -- sh -c 'trap "echo told; exit 7" TERM; kill -TERM $PPID; while :; do sleep 0.1; done'`)
	if result != (harness.Result{Stdout: "told\n", Status: 7}) {
		t.Error(result)
	}
}

func TestAWrappedJobsFailureIsExplained(t *testing.T) {
	t.Parallel()
	const raises = `sh -c 'seq $0; echo "[rank3]: KeyError: 1" >&2; exit 3'`
	for script, want := range map[string]string{
		"why --json -o report -- " + raises + " 5":                                       `3 fail job.rank-failed \S* ?3`,
		"why --json -o report -- " + raises + " 5 >out 2>&1":                             `3 fail job.rank-failed \S* ?3`,
		"why --json -o report -- " + raises + " 6000000 2>&1 | cat":                      `3 fail job.rank-failed \S* ?3`,
		"echo 'KeyError: old' >out; why --json -o report -- sh -c 'kill -SEGV $$' >>out": `139 fail job.rank-failed \S+`,
		"why --json -o report -- false":                                                  `1 fail job.rank-failed \S+`,
	} {
		result := shell(t, "set -o pipefail; { "+script+"; } >/dev/null; status=$?; cat report; exit $status")
		report := result.Report(t)
		if got := fmt.Sprint(result.Status, " ", gist(report)); !regexp.MustCompile("^"+want+"$").MatchString(got) || strings.Contains(result.Stdout, "old") {
			t.Errorf("%s gives %s: %v", script, got, result)
		}
	}
}

func TestAStallIsReportedOnce(t *testing.T) {
	t.Parallel()
	const untilReported = `sh -c 'mkfifo pipe; read line <pipe; sleep 2; echo on'`
	result := shell(t, `why --stall 1 --format line -- `+untilReported+` 2>report & until [ -s report ]; do sleep 0.1; done; echo >pipe; wait $!; status=$?; cat report; exit $status`)
	if result.Status != 0 || strings.Count(result.Stdout, "job.stalled") != 1 || !strings.HasPrefix(result.Stdout, "on\n") {
		t.Error(result)
	}
	if busy := shell(t, `why --stall 1 -- timeout 3 awk 'BEGIN { for (;;) n++ }' 2>&1 | grep -c stands`); busy.Stdout != "0\n" {
		t.Error("a job that computes in silence is not stalled: ", busy)
	}
}
