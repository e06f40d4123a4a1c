// Package env_test runs the env and traffic commands on test machines.
package env_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

// fabricprobe runs with an empty environment and site file, so that this machine's play no part.
func fabricprobe(t *testing.T, args ...string) harness.Result {
	t.Helper()
	clean := []string{"-i", "PATH=" + os.Getenv("PATH"), harness.Binary(t), args[0], "--config", os.DevNull}
	return harness.Command{Path: "env", Args: append(clean, args[1:]...)}.Run(t)
}

func archive(t *testing.T, node *machine.Node) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), node.Name+".tar")
	if err := os.WriteFile(name, node.Tar(t), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func parse(t *testing.T, document string, result harness.Result) *probe.Report {
	t.Helper()
	report, err := probe.ReadReport(strings.NewReader(document))
	if err != nil {
		t.Fatalf("%v\n%s", err, result)
	}
	return report
}

// wantFaults compares the warnings and failures, each as "RULE SUBJECT,SUBJECT".
func wantFaults(t *testing.T, report *probe.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if f.Severity != probe.Info {
			got = append(got, f.Rule+" "+strings.Join(f.Subjects, ","))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("faults are %q, want %q\n%+v", got, want, report.Findings)
	}
}

// wantText also checks that the text fits 100 columns, but for a list of ports to paste.
func wantText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
	for line := range strings.Lines(text) {
		if len([]rune(line)) > 101 && !strings.HasPrefix(strings.TrimSpace(line), "export NCCL_IB_HCA=") {
			t.Errorf("too wide: %s", line)
		}
	}
}
