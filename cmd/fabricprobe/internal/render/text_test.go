package render_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"fabricprobe/cmd/fabricprobe/internal/render"
	"fabricprobe/probe"
)

func mixedReport() *probe.Report {
	return &probe.Report{
		Schema: probe.Schema, Command: "node", Host: "n1",
		Findings: []probe.Finding{
			{Rule: "pcie.link-degraded", Severity: probe.Warn, Host: "n2", Subjects: []string{"0000:13:00.0"}, Summary: "It is narrow."},
			{
				Rule: "rdma.port-down", Severity: probe.Fail, Subjects: []string{"mlx5_0:1", "mlx5_1:1"}, Summary: "They are down.",
				Evidence: []string{"No cable."}, Fix: []string{"# Plug them in.", "ip link set eth1 up"},
			},
			{Rule: "gpu.far-nic", Severity: probe.Info, Summary: "It is far."},
		},
		Unchecked: []probe.Unchecked{
			{Rule: "pcie.ats-off", Reason: "Not root.", Subjects: []string{"b"}},
			{Rule: "pcie.acs-redirect", Reason: "Not root.", Subjects: []string{"a", "b"}},
			{Rule: "pcie.ats-off", Reason: "Not root.", Host: "n2"},
		},
		Ignored: []probe.Finding{{Rule: "rdma.memlock", Severity: probe.Warn, Summary: "It is low."}},
		Notes:   []string{"Something was assumed."},
	}
}

func TestText(t *testing.T) {
	equal(t, "text", write(t, mixedReport(), "text"), `FAIL  node n1: 1 failure, 1 warning, 1 remark, 2 rules not checked

fail  rdma.port-down  mlx5_0:1, mlx5_1:1
      They are down.
      - No cable.
      Fix:
        # Plug them in.
        ip link set eth1 up

warn  pcie.link-degraded  0000:13:00.0 on n2
      It is narrow.

info  gpu.far-nic
      It is far.

Not checked
  - Not root.
    (pcie.acs-redirect, pcie.ats-off for a, b)
  - n2: Not root.
    (pcie.ats-off)

Ignored
  - rdma.memlock: It is low.

Notes
  - Something was assumed.
`)
}

func TestTextWrapsAllButCommands(t *testing.T) {
	long := strings.Repeat("a few words ", 20) + "end"
	report := &probe.Report{Findings: []probe.Finding{
		{Rule: "a.b", Summary: long, Evidence: []string{long}, Fix: []string{"# " + long, "echo " + long}},
	}}
	for i := range 40 {
		report.Findings[0].Subjects = append(report.Findings[0].Subjects, fmt.Sprint("mlx5_", i))
	}
	text := write(t, report, "text")
	_, fix, _ := strings.Cut(text, "Fix:\n")
	for line := range strings.Lines(text) {
		whole := strings.TrimSpace(line) == "echo "+long
		if !whole && (len(line) > 101 || line != "\n" && strings.Contains(fix, line) && !strings.HasPrefix(line, "        # ")) {
			t.Errorf("too wide, or not to be pasted: %q", line)
		}
	}
	equal(t, "ends of the long text", strings.Count(text, "end\n"), 4)
	equal(t, "subjects cut short", strings.Contains(text, "mlx5_15 and 24 others"), true)
}

func TestColourChangesNothingElse(t *testing.T) {
	for _, report := range []*probe.Report{mixedReport(), sample(t, "topo"), sample(t, "pair"), sample(t, "bind")} {
		plain := write(t, report, "text")
		var coloured strings.Builder
		if err := render.Write(&coloured, report, "text", true); err != nil || coloured.String() == plain {
			t.Fatalf("no colour: %v", err)
		}
		equal(t, report.Command, regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured.String(), ""), plain)
	}
}

func TestNodeTextLeavesTheTreeToTopo(t *testing.T) {
	report := sample(t, "node")
	withTree := write(t, report, "text")
	equal(t, "functions in the tree", len(report.Tree), 12)
	report.Topology = probe.Topology{}
	equal(t, "text", withTree, write(t, report, "text"))
}

func TestLine(t *testing.T) {
	mixed := mixedReport()
	long := probe.Finding{Rule: "a.b", Severity: probe.Warn, Subjects: []string{strings.Repeat("s", 99)}, Summary: strings.Repeat("x", 300)}
	for want, report := range map[string]*probe.Report{
		"pass": {Findings: mixed.Findings[2:]},
		"incomplete: 2 rules not checked: Not root.":                      {Unchecked: mixed.Unchecked},
		"warn pcie.link-degraded 0000:13:00.0: It is narrow.":             {Findings: mixed.Findings[:1], Unchecked: mixed.Unchecked},
		"fail rdma.port-down mlx5_0:1,mlx5_1:1: They are down. (+1 more)": mixedReport(),

		"warn a.b " + strings.Repeat("s", 63) + "...: " + strings.Repeat("x", 110) + "... (+1 more)": {
			Findings: []probe.Finding{long, long},
		},
	} {
		equal(t, "line", write(t, report, "line"), want+"\n")
	}
}

func TestJSONKeepsOddTextAsItWas(t *testing.T) {
	report := &probe.Report{Schema: probe.Schema, Host: "a<b>\x1b\u202e\U000e0001\n"}
	again, err := probe.ReadReport(strings.NewReader(write(t, report, "json")))
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "host", again.Host, report.Host)
}
