//go:build lab

package general_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

const (
	// The guests have no syslog.
	standInLogger = `printf '#!/bin/sh\necho "$*" >>/run/logged\n' >/usr/local/bin/logger; ` +
		`chmod +x /usr/local/bin/logger; touch /run/logged`
	// On a slow machine slurmd would start checks faster than they end.
	oneAtATime = `printf '#!/bin/sh\nexec /usr/bin/flock -n /run/check.lock /usr/local/bin/fabricprobe-health-check\n' >/usr/local/bin/check
		chmod +x /usr/local/bin/check`
	noSiteFiles = "rm -f /etc/default/fabricprobe /etc/fabricprobe.toml"
)

var takePortDown = "ip link set eth2 down; " + awaitState("DOWN")

var deployCases = []labCase{{"health check under Slurm", healthCheck}, {"timer", timer}}

func healthCheck(t *testing.T, l *lab.Lab) {
	guest := l.Node(1)
	if err := l.Install(t.Context(), filepath.Join(harness.Root(t), "deploy/fabricprobe-health-check")); err != nil {
		t.Fatal(err)
	}
	guest.MustRun(t, standInLogger+"; "+oneAtATime+"; "+noSiteFiles)
	// slurmd inherits this limit, and the kernel's default would rightly get the node drained.
	guest.MustRun(t, "prlimit --pid 1 --memlock=unlimited; fabricprobe node")
	t.Cleanup(func() { t.Log(guest.Run(t, "cat /run/logged").Stdout) })
	l.First(1).StartSlurm(t, "HealthCheckProgram=/usr/local/bin/check", "HealthCheckInterval=2")
	defer guest.MustRun(t, "kill $(cat /run/slurm/slurmd.pid)")
	// after runs a script, and waits until a check that slurmd started has logged a phrase.
	after := func(script, logged, wantState string) {
		t.Helper()
		state := guest.MustRun(t, script+"\nuntil grep -q '"+logged+"' /run/logged; do sleep 0.3; done; sinfo -h -o '%t %E'")
		if !strings.HasPrefix(state, wantState) {
			t.Fatalf("the node is %q, want %q", state, wantState)
		}
	}
	// slurmd checked the healthy node before it registered, and StartSlurm saw it idle.
	after("[ ! -s /run/logged ]; echo FABRICPROBE_OPTIONS=--misspelt >/etc/default/fabricprobe",
		"not checked (status 2).*misspelt", "idle none")
	after(takePortDown+"; rm /etc/default/fabricprobe", "drained n1", "drain fabricprobe: fail rdma.port-down rxe1:1: ")
	after("scontrol update nodename=n1 state=drain reason='new fan'; : >/run/logged", "out of service already", "drain new fan")
}

// unitScript does what systemd would with the unit's settings. The shell expands $A and ${A} alike enough.
func unitScript(t *testing.T, unit string) string {
	t.Helper()
	content, err := os.ReadFile(unit)
	if err != nil {
		t.Fatal(err)
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[key] = value
	}
	return os.Expand(`mkdir -p -m $RuntimeDirectoryMode /run/$RuntimeDirectory; umask $UMask; $Environment
		[ ! -e $EnvironmentFile ] || . $EnvironmentFile; setpriv --no-new-privs $ExecStart`,
		func(key string) string { return strings.TrimPrefix(settings[key], "-") })
}

func timer(t *testing.T, l *lab.Lab) {
	guest, unit := l.Node(1), filepath.Join(harness.Root(t), "deploy/fabricprobe-node.service")
	guest.MustRun(t, noSiteFiles+"; "+takePortDown+`; mkdir -m 755 /run/collector
		echo 'FABRICPROBE_METRICS="/run/collector/node.prom"' >/etc/default/fabricprobe`)
	if result := guest.Run(t, unitScript(t, unit)); result != (harness.Result{Status: 1}) {
		t.Fatalf("want status 1 and silence: %v", result)
	}
	const down = `fabricprobe_finding{command="node",host="n1",rule="rdma.port-down",severity="fail",subject="rxe1:1"} 1`
	if metrics := guest.MustRun(t, lab.AsUser+"cat /run/collector/node.prom"); !strings.Contains(metrics, down) {
		t.Errorf("the metrics lack the port:\n%s", metrics)
	}

	judge := func(script string) *probe.Report {
		result := guest.Run(t, script)
		report := result.Report(t)
		return &probe.Report{Verdict: report.Verdict, Findings: report.Findings, Unchecked: report.Unchecked, Topology: report.Topology}
	}
	if diff := cmp.Diff(judge(node), judge(lab.AsUser+node+" --from /run/fabricprobe/node.json")); diff != "" {
		t.Errorf("root, live (-), and a user, from the snapshot (+):\n%s", diff)
	}
}
