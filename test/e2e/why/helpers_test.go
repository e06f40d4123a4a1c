// Package why_test runs the real binary's why on logs, tickets and running jobs.
package why_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	must(t, err)
	return string(data)
}

// folder writes files into a folder whose name gives nothing away.
func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "input") //nolint:usetesting // that would have the test's name
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// filesOf reads a folder, but for the file that holds the answer.
func filesOf(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		files[entry.Name()] = read(t, filepath.Join(dir, entry.Name()))
	}
	delete(files, "expect.txt")
	return files
}

// why uses an empty site file, so that this machine's plays no part.
func why(args ...string) harness.Command {
	return harness.Command{Args: append([]string{"why", "--config", os.DevNull}, args...)}
}

func explainText(t *testing.T, text string) *probe.Report {
	t.Helper()
	return why("--json", folder(t, map[string]string{"pasted": text})).Run(t).Report(t)
}

// gist returns the verdict, and the cause's rule, host and rank.
func gist(report *probe.Report) string {
	words := []string{string(report.Verdict)}
	if c := report.Cause; c != nil {
		if words = append(words, c.Rule, c.Host); c.Rank != nil {
			words = append(words, fmt.Sprint(*c.Rank))
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// wantReport holds a report's gist against an expression, and looks for phrases in its sentences and commands.
func wantReport(t *testing.T, report *probe.Report, wanted string, phrases ...string) {
	t.Helper()
	text := fmt.Sprintf("%v\n%v\n%v\nnext: %s", report.Findings, report.Unchecked, report.Notes, strings.Join(report.Next, "\nnext: "))
	if !regexp.MustCompile("^(" + wanted + ")$").MatchString(gist(report)) {
		t.Errorf("got %q, want %q:\n%s", gist(report), wanted, text)
	}
	for _, phrase := range phrases {
		if words, unwanted := strings.CutPrefix(phrase, "!"); strings.Contains(text, words) == unwanted {
			t.Errorf("want %q of:\n%s", phrase, text)
		}
	}
	if c := report.Cause; c != nil && (report.Findings[0].Rule != c.Rule || c.Confidence != probe.Shown && len(report.Next) == 0) {
		t.Errorf("the cause %+v must be the first finding, and be settled by something:\n%s", c, text)
	}
}
