package node_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/node"
	"fabricprobe/test/machine"
)

func tempFile(t *testing.T, data []byte) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "source")
	if err := os.WriteFile(name, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func archiveOf(t *testing.T, n *machine.Node) string {
	t.Helper()
	return tempFile(t, n.Tar(t))
}

// snapshotOf stores a machine's facts after a change that only a running kernel could show.
func snapshotOf(t *testing.T, n *machine.Node, change func(*facts.Node)) string {
	t.Helper()
	read, err := source.Load(t.Context(), archiveOf(t, n))
	if err != nil {
		t.Fatal(err)
	}
	if change != nil {
		change(read)
	}
	data, err := source.EncodeSnapshot(read)
	if err != nil {
		t.Fatal(err)
	}
	return tempFile(t, data)
}

func inspect(t *testing.T, options node.Options) *probe.Report {
	t.Helper()
	report, err := node.Inspect(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func diff(t *testing.T, sources ...string) *probe.Report {
	t.Helper()
	report, err := node.Diff(t.Context(), node.DiffOptions{Sources: sources})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// expect fails on a missing and on a surplus entry. Each is "SEVERITY RULE SUBJECT,SUBJECT", where
// the severity may be "unchecked". The PCIe rules have tests of their own, and are left out.
func expect(t *testing.T, report *probe.Report, want ...string) {
	t.Helper()
	var got []string
	add := func(severity, rule string, subjects []string) {
		if !strings.HasPrefix(rule, "pcie.") && !strings.HasPrefix(rule, "gpu.") {
			got = append(got, strings.TrimSpace(severity+" "+rule+" "+strings.Join(subjects, ",")))
		}
	}
	for _, f := range report.Findings {
		add(string(f.Severity), f.Rule, f.Subjects)
		if f.Severity != probe.Info && len(f.Fix) == 0 {
			t.Errorf("%s has no fix", f.Rule)
		}
		if out, err := exec.CommandContext(t.Context(), "bash", "-n", "-c", strings.Join(f.Fix, "\n")).CombinedOutput(); err != nil {
			t.Errorf("the fix of %s is not valid shell: %s", f.Rule, out)
		}
	}
	for _, u := range report.Unchecked {
		add("unchecked", u.Rule, u.Subjects)
	}
	if difference := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); difference != "" {
		t.Errorf("findings (-want +got):\n%s", difference)
	}
}

// says fails unless some summary, evidence, fix or note holds each of the texts.
func says(t *testing.T, report *probe.Report, texts ...string) {
	t.Helper()
	lines := slices.Clone(report.Notes)
	for _, f := range report.Findings {
		lines = slices.Concat(lines, []string{f.Summary}, f.Evidence, f.Fix)
	}
	all := strings.Join(lines, "\n")
	for _, text := range texts {
		if !strings.Contains(all, text) {
			t.Errorf("the report does not say %q:\n%s", text, all)
		}
	}
}

func fabricOf(report *probe.Report) string {
	var names []string
	for _, port := range report.Node.Ports {
		if port.Fabric {
			names = append(names, port.Device)
		}
	}
	return strings.Join(names, " ")
}

func list(entries ...string) []string { return entries }
