package checktest

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

var (
	notForPods = regexp.MustCompile(`scontrol|slurm\.conf|slurmd|limits\.(conf|d)|ulimit|docker run|--shm-size|` +
		`--device /dev|^fabricprobe pair --ssh|systemctl (enable|status)`)
	// ofSlurm finds the findings that only a job under Slurm has.
	ofSlurm = regexp.MustCompile(`^(bind\.|\S+ slurmd$)`)
)

// wantKubernetesFix fails the test if a finding, had it been made in a pod, would give a fix that does not work there.
func wantKubernetesFix(t testing.TB, f check.Finding) {
	t.Helper()
	if f.Pod != "" || ofSlurm.MatchString(f.Rule+" "+strings.Join(f.Subjects, ",")) {
		return
	}
	node := &facts.Node{Host: facts.Host{Pod: &facts.Pod{Name: "pod", Node: "node"}}}
	fix := (&check.Result{Findings: []check.Finding{f}}).InPods(&check.Facts{Node: node}).Findings[0].Fix
	if i := slices.IndexFunc(fix, notForPods.MatchString); i >= 0 {
		t.Errorf("in a pod, %s would say %q: give that a row of hostLines, in check/pod_fixes.go", f.Rule, fix[i])
	}
}
