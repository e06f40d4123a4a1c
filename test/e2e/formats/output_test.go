package formats_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/test/harness"
)

const (
	failure   = `{"rule": "rdma.port-down", "severity": "fail", "subjects": ["mlx5_1:1"], "summary": "It is down."}`
	warning   = `{"rule": "pcie.link-degraded", "severity": "warn", "subjects": ["0000:13:00.0"], "summary": "It is narrow."}`
	unchecked = `{"rule": "pcie.acs-redirect", "reason": "Not root."}`
)

// saved claims the verdict pass, which report must work out anew.
func saved(t *testing.T, findings, unchecked string) string {
	t.Helper()
	const layout = `{"schema": 1, "command": "node", "verdict": "pass", "host": "n1", "findings": [%s], "unchecked": [%s]}`
	return tempFile(t, "report.json", fmt.Sprintf(layout, findings, unchecked))
}

func TestExitStatusFollowsVerdictAndFailOn(t *testing.T) {
	t.Parallel()
	for verdict, c := range map[string]struct {
		file     string
		statuses [3]int
	}{
		"fail":       {saved(t, warning+","+failure, unchecked), [3]int{1, 1, 1}},
		"warn":       {saved(t, warning, unchecked), [3]int{0, 1, 1}},
		"incomplete": {saved(t, "", unchecked), [3]int{0, 0, 1}},
		"pass":       {saved(t, "", ""), [3]int{0, 0, 0}},
	} {
		want(t, run(t, nil, "report", c.file), c.statuses[0], strings.ToUpper(verdict)+"  node n1")
		for i, bar := range []string{"fail", "warn", "incomplete"} {
			want(t, run(t, nil, "report", "--format", "line", "--fail-on", bar, c.file), c.statuses[i], verdict)
		}
	}
}

func TestIgnoresOfFlagAndSiteFileAddUp(t *testing.T) {
	t.Parallel()
	file, site := saved(t, failure+","+warning, unchecked), tempFile(t, "site.toml", `ignore = ["rdma.port-down:mlx5_1:1"]`)
	want(t, run(t, nil, "report", "--ignore", "rdma.port-down:mlx5_0:1", file), 1, "1 failure, 1 warning")
	want(t, run(t, nil, "report", "--config", site, file), 0, "WARN", "Ignored\n  - rdma.port-down: It is down.")
	want(t, run(t, nil, "report", "--config", site, "--ignore", "pcie.link-degraded, pcie.acs-redirect", "--fail-on",
		"incomplete", file), 0, "PASS")
}

func TestOutputFile(t *testing.T) {
	t.Parallel()
	dir, file := t.TempDir(), saved(t, failure, "")
	host, err := os.Hostname()
	must(t, err)
	name := filepath.Join(dir, host+"-100%h.prom")
	must(t, os.WriteFile(name, []byte("old"), 0o600))
	reader, err := os.Open(name)
	must(t, err)
	defer reader.Close()

	result := run(t, nil, "report", "--format", "prometheus", "-o", filepath.Join(dir, "%h-100%%h.prom"), file)
	if result != (harness.Result{Status: 1}) {
		t.Errorf("want status 1 and silence: %v", result)
	}
	promtool(t, read(t, name))
	if held := read(t, fmt.Sprint("/proc/self/fd/", reader.Fd())); held != "old" {
		t.Errorf("a reader of the old file saw it change to %q", held)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) != 1 {
		t.Errorf("the folder holds %v: %v", left, err)
	}
	want(t, run(t, nil, "report", "--format", "line", "-o", "-", file), 1, "fail rdma.port-down mlx5_1:1: It is down.\n")
}

func TestReportIsShownIfItsFileCannotBeWrittenAfterAll(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	want(t, run(t, nil, "traffic", "--from", smallNode(1).Write(t), "-o", filepath.Join(dir, "out"), "--", "rmdir", dir),
		2, "traffic n1", "cannot write")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	file, kept := saved(t, "", ""), tempFile(t, "kept", "kept")
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(kept, link))
	site := func(content string) string { return tempFile(t, "site.toml", content) }
	for phrase, args := range map[string][]string{
		"want one of text, json, line, html, prometheus": {"--format", "xml", file},
		"contradict each other":                          {"--json", "--format", "html", file},
		"want one of fail, warn, incomplete":             {"--fail-on", "pass", file},
		`--ignore: there is no rule "rdma.nope"`:         {"--ignore", "rdma.nope", file},
		"has no subject after the colon":                 {"--ignore", "rdma.port-down:", file},
		`site.toml: ignore: there is no rule "x"`:        {"--config", site(`ignore = ["x"]`), file},
		`unknown key "ignores"`:                          {"--config", site(`ignores = []`), file},
		"site file: open":                                {"--config", file + ".absent", file},
		"it is a symbolic link":                          {"-o", link, file},
		"it is not a regular file":                       {"-o", t.TempDir(), file},
		"absent/out: no such file":                       {"-o", file + ".absent/out", file},
		"not a report saved with --json":                 {"-o", kept, tempFile(t, "text", "some words")},
		"has schema 2 and this build reads up to 1":      {tempFile(t, "later", `{"schema": 2, "verdict": "pass", "findings": 7}`)},
		"the usage is `fabricprobe report FILE":          {},
	} {
		result := run(t, nil, append([]string{"report"}, args...)...)
		if want(t, result, 2, phrase); result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 {
			t.Errorf("want one line on standard error alone: %v", result)
		}
	}
	if content := read(t, kept); content != "kept" {
		t.Errorf("a refused command changed a file to %q", content)
	}
}

func TestReportFromStandardInput(t *testing.T) {
	t.Parallel()
	want(t, harness.Command{Args: []string{"report", "--config", os.DevNull, "-"},
		Stdin: "\ufeff" + read(t, saved(t, warning, ""))}.Run(t), 0, "It is narrow.")
}

func TestExplainAndVersion(t *testing.T) {
	t.Parallel()
	want(t, harness.Run(t, "explain"), 0, "pcie.acs-redirect", "bind.overridden")
	area, rule := harness.Run(t, "explain", "rdma"), harness.Run(t, "explain", "rdma.memlock")
	want(t, area, 0, "rdma.port-down", strings.TrimSpace(rule.Stdout))
	if want(t, rule, 0, "rdma.memlock"); len(rule.Stdout) >= len(area.Stdout) {
		t.Errorf("one rule's text is as long as its area's: %v", rule)
	}
	want(t, harness.Run(t, "explain", "rdma.nope"), 2, "`fabricprobe explain` lists them")
	want(t, harness.Run(t, "version"), 0, "fabricprobe ", ", linux/")
}
