package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
)

// refusedAs gives the words with which each kind of capture that is no source must be refused.
var refusedAs = map[string]string{
	"*/*.lspci-tv.txt": "lspci -t output",
	"*/trace-*":        "a binding trace",
	"jobs/*":           "it holds no sys/ folder",
	"tickets/*":        "it holds no sys/ folder",
}

func TestEveryCaptureLoadsWithoutAlarmOrIsRefusedByName(t *testing.T) {
	captures := harness.Captures(t)
	paths, err := filepath.Glob(captures + "/*/*")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no captures: %v", err)
	}
	for _, path := range paths {
		name := strings.TrimPrefix(path, captures+"/")
		if strings.HasPrefix(name, "licences/") || filepath.Base(name) == "README.md" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result := fabricprobe(t, "node", "--json", "--from", path)
			for pattern, words := range refusedAs {
				if refused, _ := filepath.Match(pattern, name); refused {
					if result.Status != 2 || !strings.Contains(result.Stderr, words) {
						t.Errorf("want a refusal as %q:\n%s", words, result)
					}
					return
				}
			}
			if found := faults(result.Report(t)); len(found) > 0 {
				t.Errorf("false alarms: %q", found)
			}
		})
	}
}

func describePorts(report *probe.Report) string {
	var ports []string
	for _, port := range report.Node.Ports {
		if port.Fabric {
			ports = append(ports, strings.TrimSpace(fmt.Sprintf("%s/%g %s", port.Device, *port.RateGbps, port.PCI)))
		}
	}
	return strings.Join(ports, " ")
}

func TestFabricPortsOfRealMachines(t *testing.T) {
	for name, want := range map[string]string{
		"gpud-h100-class-infiniband.tar.gz": "mlx5_0/400 mlx5_1/400 mlx5_4/400 mlx5_5/400 mlx5_6/400 mlx5_7/400 " +
			"mlx5_8/400 mlx5_9/400",
		"32em64t-2n8c+dax+nvme+mic+dimms.tar.bz2": "mlx4_0/56 0000:82:00.0",
	} {
		report := fabricprobe(t, "node", "--json", "--from", filepath.Join(harness.Captures(t), "sysfs", name)).Report(t)
		if got := describePorts(report); got != want || report.Verdict != probe.VerdictIncomplete {
			t.Errorf("%s is %s with %s, want incomplete with %s", name, report.Verdict, got, want)
		}
	}
}

func TestRealHGXIsLikeItsOwnSnapshot(t *testing.T) {
	capture, saved := filepath.Join(harness.Captures(t), "lspci-text/dell-hgx-h100.lspci-vvv.txt"), filepath.Join(t.TempDir(), "hgx.json")
	if report := fabricprobe(t, "node", "--json", "--from", capture, "--save", saved).Report(t); len(report.Node.GPUs) != 8 ||
		report.Verdict != probe.VerdictIncomplete {
		t.Errorf("got %s with %d GPUs", report.Verdict, len(report.Node.GPUs))
	}
	if report := fabricprobe(t, "diff", "--json", capture, saved).Report(t); len(report.Findings) > 0 ||
		len(report.Comparison.Groups) != 1 {
		t.Errorf("got %+v in %+v", report.Findings, report.Comparison)
	}
}

func TestAListingThatStopsEarlyDoesNotPass(t *testing.T) {
	whole, err := os.ReadFile(filepath.Join(harness.Captures(t), "lspci-text/dell-hgx-h100.lspci-vvv.txt"))
	if err != nil {
		t.Fatal(err)
	}
	for before, want := range map[string]bool{"\n01:00.0 ": true, "\n19:00.0 ": true, "\nff:1e.7 ": false} {
		start, _, _ := strings.Cut(string(whole), before)
		cut := filepath.Join(t.TempDir(), "lspci.txt")
		if err := os.WriteFile(cut, []byte(start), 0o600); err != nil {
			t.Fatal(err)
		}
		if result := fabricprobe(t, "node", "--json", "--from", cut); strings.Contains(result.Stdout, "may be cut short") != want {
			t.Errorf("cut before %q:\n%s", before, result)
		}
	}
}
