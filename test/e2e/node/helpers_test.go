package node_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
)

func tempFile(t *testing.T, data []byte) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "source")
	if err := os.WriteFile(name, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

// run uses an empty site file unless the arguments name one, so that this machine's plays no part.
func run(t *testing.T, command harness.Command, args ...string) harness.Result {
	t.Helper()
	command.Args = slices.Concat(args[:1], []string{"--config", os.DevNull}, args[1:])
	return command.Run(t)
}

func fabricprobe(t *testing.T, args ...string) harness.Result {
	t.Helper()
	return run(t, harness.Command{}, args...)
}

// faults returns "RULE SUBJECT,SUBJECT" for each warning and failure.
func faults(report *probe.Report) []string {
	var found []string
	for _, f := range report.Findings {
		if f.Severity != probe.Info {
			found = append(found, strings.TrimSpace(f.Rule+" "+strings.Join(f.Subjects, ",")))
		}
	}
	return found
}

func mustContain(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}
