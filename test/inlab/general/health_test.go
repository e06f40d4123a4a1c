//go:build lab

package general_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/joblogs"
	"fabricprobe/test/lab"
)

// These leave lines in the second guest's kernel log.
var healthCases = []labCase{{"OOM kill and CPU quota", cgroupLimits}, {"AER", aer}, {"Xid", xid}}

// find returns the one finding of a rule.
func find(t *testing.T, result harness.Result, rule string) probe.Finding {
	t.Helper()
	found := lists.Filter(result.Report(t).Findings, func(f probe.Finding) bool { return f.Rule == rule })
	if len(found) != 1 {
		t.Fatalf("want one %s:\n%s", rule, result)
	}
	t.Logf("%s %s %s: %s %s", found[0].Severity, rule, found[0].Subjects, found[0].Summary, found[0].Evidence)
	return found[0]
}

func cgroupLimits(t *testing.T, l *lab.Lab) {
	guest := l.Node(2)
	guest.MustRun(t, `mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup
		echo +memory +cpu >cgroup.subtree_control; mkdir small slow; echo 16M >small/memory.max; echo 5000 100000 >slow/cpu.max`)
	pid := strings.TrimSpace(guest.Run(t, `sh -c 'echo $$; echo $$ >/sys/fs/cgroup/small/cgroup.procs; exec tail /dev/zero'`).Stdout)
	spinner := guest.Start(t, "echo $$ >/sys/fs/cgroup/slow/cgroup.procs; while :; do :; done")
	guest.MustRun(t, "until grep -q 'nr_throttled ..' /sys/fs/cgroup/slow/cpu.stat; do sleep 0.2; done")

	result := guest.Run(t, fmt.Sprintf("%s --pid %d --save /tmp/killed.json", node, spinner.PID))
	if kill := find(t, result, "host.oom-kill"); kill.Severity != probe.Info || kill.Subjects[0] != "pid "+pid || !strings.Contains(kill.Evidence[0], "/small") {
		t.Errorf("%+v", kill)
	}
	if quota := find(t, result, "host.cpu-quota"); !strings.Contains(quota.Evidence[0], "/slow may use 0.05 CPUs") {
		t.Errorf("%+v", quota)
	}

	// The job's log is made up, and the kernel's is real. Their times must fit.
	job := joblogs.Job{Ranks: 2, PerNode: 1}
	log := strings.ReplaceAll(job.Start(), "n2:1001:", "n2:"+pid+":") +
		strings.ReplaceAll(joblogs.Timeout(0), "301 10:30:30", strings.TrimSpace(guest.MustRun(t, "date '+%-m%d %T'")))
	for _, evidence := range []string{guest.MustRun(t, "dmesg"), guest.MustRun(t, "cat /tmp/killed.json")} {
		path := filepath.Join(t.TempDir(), "evidence")
		if err := os.WriteFile(path, []byte(evidence), 0o600); err != nil {
			t.Fatal(err)
		}
		result := harness.Command{Args: []string{"why", "--json", "-", path}, Stdin: log}.Run(t)
		if cause := result.Report(t).Cause; cause == nil || cause.Rule != "host.oom-kill" || cause.Confidence != probe.Shown || *cause.Rank != 1 {
			t.Errorf("%s", result)
		}
	}
}

func aer(t *testing.T, l *lab.Lab) {
	guest := l.Node(2)
	nic := strings.TrimSpace(guest.MustRun(t, "basename $(dirname $(realpath /sys/class/net/eth2/device))"))
	guest.InjectAER(t, 1, "COMP_TIME")
	guest.MustRun(t, "for _ in {1..100}; do dmesg | grep -q CmpltTO && exit; sleep 0.2; done; dmesg | tail; exit 1")
	for _, result := range []harness.Result{guest.Run(t, node), harness.Command{Args: []string{"node", "--json", "--from", "-"}, Stdin: guest.MustRun(t, "dmesg -T")}.Run(t)} {
		if f := find(t, result, "pcie.errors"); f.Subjects[0] != nic || !strings.Contains(strings.Join(f.Evidence, " "), "CmpltTO") {
			t.Errorf("%+v", f)
		}
	}
}

// The line is written by the test, and read back from the real kernel's log.
func xid(t *testing.T, l *lab.Lab) {
	guest := l.Node(2)
	fault := find(t, guest.Run(t, "echo 'NVRM: Xid (PCI:0000:3b:00): 62, pid=7, name=a, halt' >/dev/kmsg; "+node), "gpu.xid")
	past := find(t, guest.Run(t, "nvidia-smi() { :; }\n"+strings.Join(fault.Fix, "\n")+"\n"+node), "gpu.xid")
	if fault.Severity != probe.Fail || past.Severity != probe.Info {
		t.Errorf("%+v, and after its fix %+v", fault, past)
	}
}
