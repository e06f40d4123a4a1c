package env_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/env"
	"fabricprobe/test/machine"
)

// TestMain keeps the developer's own settings out of the tests.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "NCCL_") || strings.HasPrefix(name, "UCX_") || name == "HOME" {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func write(t *testing.T, data []byte) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(name, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func sources(t *testing.T, nodes ...*machine.Node) []string {
	t.Helper()
	var paths []string
	for _, node := range nodes {
		paths = append(paths, write(t, node.Tar(t)))
	}
	return paths
}

func check(t *testing.T, options env.Options) *probe.Report {
	t.Helper()
	report, err := env.Check(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// graded returns "SEVERITY RULE" for each finding, sorted.
func graded(report *probe.Report) []string {
	var found []string
	for _, f := range report.Findings {
		found = append(found, string(f.Severity)+" "+f.Rule)
	}
	slices.Sort(found)
	return found
}

func wantFindings(t *testing.T, report *probe.Report, want ...string) {
	t.Helper()
	if got := graded(report); !slices.Equal(got, want) {
		t.Errorf("findings are %q, want %q:\n%s", got, want, text(report))
	}
}

func text(report *probe.Report) string {
	var lines []string
	for _, f := range report.Findings {
		lines = slices.Concat(lines, []string{f.Host + ": " + strings.Join(f.Subjects, ","), f.Summary}, f.Evidence, f.Fix)
	}
	return strings.Join(append(lines, report.Notes...), "\n") + "\n"
}

func wantText(t *testing.T, report *probe.Report, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text(report), want) {
			t.Errorf("%q is not in:\n%s", want, text(report))
		}
	}
}

func bare() *machine.Node { return machine.Boot(machine.New("n1")) }
