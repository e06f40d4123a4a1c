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

// small returns a node with two GPUs, each beside a 400G rail (mlx5_0, mlx5_1), and a 100G port (mlx5_10).
func small(name, host string, infiniBand bool) *machine.Node {
	n := machine.Boot(machine.New(name))
	for i, bus := range []string{"1", "5"} {
		up := n.Root("0000:00:0"+bus+".0", i, machine.RootGen5).Add("0000:"+bus+"0:00.0", machine.PEX89Up)
		up.Add("0000:"+bus+"1:00.0", machine.PEX89Down).Add("0000:"+bus+"2:00.0", machine.H100)
		up.Add("0000:"+bus+"1:01.0", machine.PEX89Down).Add("0000:"+bus+"3:00.0", machine.ConnectX7)
		if device := "mlx5_" + "01"[i:i+1]; infiniBand {
			n.AddInfiniBand(device, "0000:"+bus+"3:00.0", 400)
		} else {
			n.AddRoCE(device, "0000:"+bus+"3:00.0", 400, "10.0."+"01"[i:i+1]+"."+host+"/24")
		}
	}
	n.Root("0000:00:09.0", 0, machine.RootGen5).Add("0000:90:00.0", machine.ConnectX6Dx)
	n.AddRoCE("mlx5_10", "0000:90:00.0", 100, "192.168.0."+host+"/24").Gateway = "192.168.0.254"
	return n
}
