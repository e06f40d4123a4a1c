// Package deploy_test checks the files of deploy/ without starting Slurm or systemd.
package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/test/harness"
)

func deployed(t *testing.T, name string) string {
	return filepath.Join(harness.Root(t), "deploy", name)
}

func write(t *testing.T, name, content string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
}

func TestHealthCheckDrainsOnStatus1Only(t *testing.T) {
	const line = `fail a.b: it's $(odd) "text" *`
	const drain = "scontrol|update|nodename=n7|state=drain|reason=fabricprobe: " + line + "|\n"
	for _, c := range []struct {
		status, refusal int
		reason, logged  string
		drains          bool
	}{
		{status: 0},
		{status: 1, drains: true, logged: "drained n7: " + line},
		{status: 1, drains: true, reason: "Reason=Not responding [slurm@2026-01-01T00:00:00]", logged: "drained n7"},
		{status: 1, drains: true, refusal: 1, logged: "could not drain n7"},
		{status: 1, reason: "Reason=new fan [root@2026-01-01T00:00:00]", logged: "out of service already"},
		{status: 2, logged: "not checked (status 2)"},
		{status: 127, logged: "not checked (status 127)"},
		{status: 137, logged: "not checked (status 137)"},
	} {
		dir := t.TempDir()
		const record = "#!/bin/sh\n{ printf '%s|' \"${0##*/}\" \"$@\"; echo; } >>calls\n"
		write(t, filepath.Join(dir, "calls"), "")
		write(t, filepath.Join(dir, "logger"), record)
		write(t, filepath.Join(dir, "scontrol"),
			record+fmt.Sprintf("[ $1 = show ] || exit %d\nprintf 'NodeName=n7\\n   %s\\n'\n", c.refusal, c.reason))
		write(t, filepath.Join(dir, "fabricprobe"), fmt.Sprintf("#!/bin/sh\ncat <<'END'\n%s\nEND\nexit %d\n", line, c.status))

		result := harness.Command{Path: deployed(t, "fabricprobe-health-check"), Dir: dir,
			Env: []string{"PATH=" + dir, "SLURMD_NODENAME=n7", "FABRICPROBE_STATE=" + dir + "/state"}}.Run(t)
		data, err := os.ReadFile(filepath.Join(dir, "calls"))
		calls := string(data)
		if err != nil || result != (harness.Result{}) || strings.Contains(calls, "scontrol|update") != c.drains ||
			strings.Contains(calls, drain) != c.drains ||
			!strings.Contains(calls, c.logged) || c.status == 0 && calls != "" {
			t.Errorf("%+v: %v\n%v\n%s", c, err, result, calls)
		}
	}
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	args := []string{"verify", "--man=no", deployed(t, "fabricprobe-node.service"), deployed(t, "fabricprobe-node.timer")}
	// An unknown key is only a warning. Those about this machine's own units are not ours.
	if result := (harness.Command{Path: "systemd-analyze", Args: args}).Run(t); result.Status != 0 ||
		strings.Contains(result.Stderr, "fabricprobe-node") {
		t.Error(result)
	}
}

func TestAlertsFireOnRealMetrics(t *testing.T) {
	sample := filepath.Join(harness.Root(t), "test/e2e/formats/testdata/schema-1/node.json")
	var series strings.Builder
	for line := range strings.Lines(harness.Run(t, "report", "--config", os.DevNull, "--ignore", "pcie.acs-redirect",
		"--format", "prometheus", sample).Stdout) {
		if i := strings.LastIndexByte(line, ' '); !strings.HasPrefix(line, "#") {
			value := strings.TrimSpace(line[i:])
			if strings.Contains(line, "timestamp") {
				value = "0" // promtool's clock starts there
			}
			fmt.Fprintf(&series, "      - {series: %q, values: %q}\n", line[:i], strings.Repeat(value+" ", 30))
		}
	}
	test := filepath.Join(t.TempDir(), "test.yml")
	write(t, test, fmt.Sprintf(`rule_files: [%q]
tests:
  - interval: 1m
    input_series:
%s    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertstate="firing"})', exp_samples: []}
      - eval_time: 25m
        expr: count by (alertname, host, subject) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="FabricprobeFailure", host="n1", subject="mlx5_1:1"}', value: 1}
          - {labels: '{alertname="FabricprobeStale", host="n1"}', value: 1}
`, deployed(t, "fabricprobe-alerts.yml"), &series))
	if result := (harness.Command{Path: "promtool", Args: []string{"test", "rules", test}}).Run(t); result.Status != 0 {
		t.Error(result)
	}
}

func TestHealthCheckFindsSlurmBesideItsDaemonAndJudgesGrowth(t *testing.T) {
	dir := t.TempDir()
	const script = `mkdir bin sbin tools && cp /bin/sh sbin/slurmd && cp record bin/scontrol && cp record tools/fabricprobe &&
ln -s /bin/true tools/logger && PATH=$PWD/tools FABRICPROBE_STATE=$PWD/run/state sbin/slurmd -c '"$0"; :' "$0" && cat calls`
	write(t, filepath.Join(dir, "record"), "#!/bin/sh\necho $0 \"$@\" >>calls\n[ $1 != node ]\n")
	result := harness.Command{Path: "sh", Args: []string{"-c", script, deployed(t, "fabricprobe-health-check")}, Dir: dir}.Run(t)
	for _, want := range []string{"sbin/../bin/scontrol update nodename=", "--since " + dir + "/run/state --save " + dir + "/run/state"} {
		if !strings.Contains(result.Stdout, want) {
			t.Errorf("%q is not in %v", want, result)
		}
	}
}
