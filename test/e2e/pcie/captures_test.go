package pcie_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
)

func capture(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(harness.Captures(t), name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

const hgxCapture = "lspci-text/dell-hgx-h100.lspci-vvv.txt"

func TestTheRealHGXRaisesNothing(t *testing.T) {
	text := capture(t, hgxCapture)
	for _, command := range []string{"node", "topo"} {
		r := report(t, command, text, 0)
		wantFindings(t, r)
		if r.Verdict != probe.VerdictIncomplete {
			t.Errorf("%s's verdict is %s", command, r.Verdict)
		}
	}
	r := report(t, "topo", text, 0)
	gpus := []string{"19", "3b", "4c", "5d", "9b", "bb", "cb", "db"}
	best := bestNICs(r)
	for i, bus := range []string{"1a", "3c", "4d", "5e", "9c", "bc", "cc", "dc"} {
		nic := "0000:" + bus + ":00.0"
		path := pathBetween(t, r, "0000:"+gpus[i]+":00.0", nic)
		if path.Class != "PIX" || path.ACS != "clear" || *path.CeilingGbps != 451.2 || best[i] != nic {
			t.Errorf("GPU%d has the best NIC %s, and the path %+v", i, best[i], path)
		}
	}
	fitsThePage(t, run(t, text, "topo").Stdout)
}

func TestRedirectAboveOneRealGPUBlamesThatPort(t *testing.T) {
	text := capture(t, hgxCapture)
	start := strings.Index(text, "\n4a:01.0 ")
	edited := text[:start] + strings.Replace(text[start:], "ReqRedir- CmpltRedir-", "ReqRedir+ CmpltRedir+", 1)
	wantFindings(t, report(t, "node", edited, 1), "fail pcie.acs-redirect [0000:4a:01.0]")
}

func TestIdleGPUsWithoutTheirBridges(t *testing.T) {
	r := report(t, "topo", capture(t, "smi-topo/puget-threadripper-pro-wrx90.lspci-vvv.txt"), 0)
	wantFindings(t, r)
	if len(r.Paths) != 0 || r.Verdict != probe.VerdictIncomplete {
		t.Errorf("the verdict is %s, with paths %+v", r.Verdict, r.Paths)
	}
}

func TestAPassedThroughGPU(t *testing.T) {
	r := report(t, "topo", capture(t, "pci-hex/h100-passthrough.txt"), 0)
	wantFindings(t, r, "info pcie.topology-hidden [0000:00:06.0]")
	if link := r.Tree[0].Link; link.Current != "Gen5 x16" || link.Capable != "" {
		t.Errorf("its link is %+v", link)
	}
}

func TestGPUsWithoutVendorFilesDoNotPass(t *testing.T) {
	r := report(t, "topo", capture(t, "sysfs/nvidiagpunumanodes.tar.bz2"), 0)
	if !slices.ContainsFunc(r.Unchecked, func(u probe.Unchecked) bool { return slices.Contains(u.Subjects, "0004:05:00.0") }) {
		t.Errorf("unchecked: %+v", r.Unchecked)
	}
}

func TestNoHexDumpRaisesAnAlarm(t *testing.T) {
	dumps, err := filepath.Glob(filepath.Join(harness.Captures(t), "pci-hex", "*.txt"))
	if err != nil || len(dumps) == 0 {
		t.Fatalf("no hex dumps: %v", err)
	}
	for _, dump := range dumps {
		if result := harness.Run(t, "topo", "--fail-on", "warn", "--from", dump); result.Status != 0 {
			t.Errorf("%s: %s", dump, result)
		}
	}
}

func TestRealListingsThatAreCutOrPartial(t *testing.T) {
	firstLines := strings.Join(strings.SplitAfter(capture(t, hgxCapture), "\n")[:1000], "")
	for _, text := range []string{firstLines, capture(t, "bad-input/lspci-cut-in-switch.txt")} {
		if r := report(t, "node", text, 0); r.Verdict != probe.VerdictIncomplete {
			t.Errorf("the verdict is %s", r.Verdict)
		}
	}
	if r := report(t, "topo", capture(t, "tickets/vvvxxx-acs/lspci-nnDvvvxxx.txt"), 1); r.Findings[0].Rule != "pcie.acs-redirect" {
		t.Errorf("%+v", r.Findings)
	}
	if best := bestNICs(report(t, "topo", capture(t, "tickets/best-nic/lspci.txt"), 0)); best[0] != "0000:31:00.0" {
		t.Errorf("the best NICs are %q", best)
	}
}
