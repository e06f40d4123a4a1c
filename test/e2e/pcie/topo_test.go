package pcie_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

// run gives fabricprobe a source on standard input.
func run(t *testing.T, source string, args ...string) harness.Result {
	t.Helper()
	return harness.Command{Args: append(args, "--from", "-"), Stdin: source}.Run(t)
}

func report(t *testing.T, command, source string, status int, args ...string) *probe.Report {
	t.Helper()
	result := run(t, source, append([]string{command, "--json"}, args...)...)
	var r probe.Report
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil || result.Status != status {
		t.Fatalf("want status %d and a report: %v\n%s", status, err, result)
	}
	return &r
}

func wantFindings(t *testing.T, r *probe.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprint(f.Severity, " ", f.Rule, " ", f.Subjects))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s's findings (-want +got):\n%s", r.Command, diff)
	}
}

func pathBetween(t *testing.T, r *probe.Report, a, b string) probe.PCIPath {
	t.Helper()
	i := slices.IndexFunc(r.Paths, func(p probe.PCIPath) bool { return p.A == a && p.B == b })
	if i < 0 {
		t.Fatalf("no path from %s to %s", a, b)
	}
	return r.Paths[i]
}

func fitsThePage(t *testing.T, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if utf8.RuneCountInString(line) > 100 {
			t.Errorf("over 100 columns: %s", line)
		}
	}
}

func twoPorts() *machine.Node {
	n := machine.Boot(machine.TwoPortsReport())
	n.AddInfiniBand("mlx5_0", "0000:41:00.0", 200)
	n.AddInfiniBand("mlx5_1", "0000:41:00.1", 200)
	return n
}

func TestTheReportsMachines(t *testing.T) {
	for _, command := range []string{"node", "topo"} {
		const blamed = "fail pcie.acs-redirect [0000:89:08.0 0000:89:10.0 0000:8d:08.0 0000:8d:10.0]"
		wantFindings(t, report(t, command, string(machine.Boot(machine.ACSReport()).Tar(t)), 1), blamed)
		wantFindings(t, report(t, command, machine.ACSReport().Hex(), 1), blamed)

		r := report(t, command, string(twoPorts().Tar(t)), 0)
		wantFindings(t, r, "info pcie.ports-exceed-link [0000:41:00.0 0000:41:00.1]", "info gpu.far-nic [0000:01:00.0 0000:81:00.0]")
		// Only node has rules that need NVML, which an archive lacks.
		if want := map[string]probe.Verdict{"node": probe.VerdictIncomplete, "topo": probe.VerdictPass}[command]; r.Verdict != want {
			t.Errorf("%s: the verdict on two ports is %s: %+v", command, r.Verdict, r.Unchecked)
		}
	}
}

func TestText(t *testing.T) {
	faulty := machine.InfiniBandHGX(1)
	faulty.At(machine.HGXGPU(1)).Parent().ACSControl = machine.ACSIsolating
	faulty.At(machine.HGXGPU(2)).Gen = 1
	faulty.At(machine.HGXNIC(5)).Width = 8
	for name, n := range map[string]*machine.Node{"hgx.txt": faulty, "two-ports.txt": twoPorts()} {
		source := string(n.Tar(t))
		got, golden := run(t, source, "topo").Stdout, filepath.Join("testdata", name)
		if *update {
			if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want, err := os.ReadFile(golden)
		if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
		fitsThePage(t, got)
		saved := run(t, source, "topo", "--json").Stdout
		if again := (harness.Command{Args: []string{"report", "-"}, Stdin: saved}).Run(t); again.Stdout != got {
			t.Errorf("%s reads differently from its saved report:\n%s", name, again)
		}
	}
}

func TestPathsInJSON(t *testing.T) {
	n := machine.InfiniBandHGX(1)
	gpu, nic := machine.HGXGPU(1), machine.HGXNIC(1)
	port := n.At(gpu).Parent()
	port.ACSControl, n.At(nic).Width = machine.ACSIsolating, 8
	r := report(t, "topo", string(n.Tar(t)), 1)
	if want := 20 * 19 / 2; len(r.Paths) != want {
		t.Errorf("%d paths, want %d", len(r.Paths), want)
	}
	for _, want := range []probe.PCIPath{
		{A: gpu, B: nic, Class: "PIX", ACS: "redirect", Redirecting: []string{port.Address}, CeilingGbps: new(225.6), LimitedBy: nic},
		{A: machine.HGXGPU(0), B: machine.HGXGPU(7), Class: "SYS", ACS: "clear", CeilingGbps: new(451.2), LimitedBy: machine.HGXGPU(0)},
		{A: "0000:1b:00.0", B: "0000:1b:00.1", Class: "PIX", ACS: "clear"},
	} {
		if diff := cmp.Diff(want, pathBetween(t, r, want.A, want.B)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func bestNICs(r *probe.Report) (nics []string) {
	for _, f := range r.Tree {
		if f.Role == probe.PCIGPU {
			nics = append(nics, f.BestNIC)
		}
	}
	return nics
}

func TestEquallyGoodNICsAreSharedOut(t *testing.T) {
	m := machine.New("n1")
	up := m.Root("0000:00:01.0", 0, machine.RootGen5).Add("0000:01:00.0", machine.PEX89Up)
	for i, part := range []machine.Part{machine.H100, machine.H100, machine.ConnectX6Dx, machine.ConnectX7, machine.ConnectX7} {
		up.Add(fmt.Sprintf("0000:02:%02x.0", i), machine.PEX89Down).Add(fmt.Sprintf("0000:%02x:00.0", 3+i), part)
	}
	if got := bestNICs(report(t, "topo", m.Hex(), 0)); !slices.Equal(got, []string{"0000:06:00.0", "0000:07:00.0"}) {
		t.Errorf("got %v", got)
	}
	if got := bestNICs(report(t, "topo", m.Hex(), 0, "--fabric", "05:00.0")); !slices.Equal(got, []string{"0000:05:00.0", "0000:05:00.0"}) {
		t.Errorf("with --fabric: got %v", got)
	}
}

func TestAnUnknownFabricNameIsPointedOut(t *testing.T) {
	r := report(t, "topo", machine.TwoPortsReport().Hex(), 0, "--fabric", "41:00.0,mlx5_9")
	if len(r.Notes) != 1 || !strings.HasPrefix(r.Notes[0], "mlx5_9 ") {
		t.Errorf("notes: %q", r.Notes)
	}
}

func TestALargeMachineFitsThePage(t *testing.T) {
	m := machine.HGX("n1")
	m.AddHGX(0x10000)
	for _, f := range m.Functions() {
		f.ACSControl = machine.ACSIsolating
	}
	result := run(t, m.Hex(), "topo")
	fitsThePage(t, result.Stdout)
	if !strings.Contains(result.Stdout, "GPU15") || !strings.Contains(result.Stdout, "10000:19:00.0") {
		t.Errorf("the second domain is missing:\n%s", result)
	}
}

func TestANameStaysText(t *testing.T) {
	name := "Evil\x1bc\x07\u009b2J\u202e" + strings.Repeat("x", 300)
	result := run(t, "00:05.0 3D controller: "+name+"\n\tControl: I/O-\n", "topo")
	if !strings.Contains(result.Stdout, "Evil") || strings.ContainsAny(result.Stdout, "\x1b\x07\u009b\u202e") {
		t.Errorf("got %q", result.Stdout)
	}
	fitsThePage(t, result.Stdout)
}

func TestAnEditedReportStillPrints(t *testing.T) {
	const edited = `{"schema": 1, "command": "topo", "verdict": "pass", "findings": [], "unchecked": [],
		"tree": [{"address": "a", "parent": "b", "role": "gpu", "name": "GPU0", "best_nic": "c"},
			{"address": "b", "parent": "a", "role": "root-port"}, {"address": "", "role": "switch"}],
		"paths": [{"a": "a", "b": "c", "limited_by": "d"}]}`
	if result := (harness.Command{Args: []string{"report", "-"}, Stdin: edited}).Run(t); result.Status != 0 ||
		!strings.Contains(result.Stdout, "GPU0") {
		t.Error(result)
	}
}
