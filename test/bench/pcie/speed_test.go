//go:build bench

package pcie_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

const (
	rounds       = 9
	hgxFunctions = 517
)

// cost is a command's best wall time, and its highest peak of resident memory.
type cost struct {
	ms, mib float64
}

// measure runs the commands in turn, so that a busy spell slows them alike.
func measure(t *testing.T, commands ...[]string) []cost {
	t.Helper()
	costs, peakFile := make([]cost, len(commands)), filepath.Join(t.TempDir(), "peak")
	for round := range rounds {
		for i, command := range commands {
			// GNU time, because a child of this large process would start with its peak.
			cmd := exec.Command("time", append([]string{"-f", "%M", "-o", peakFile}, command...)...)
			start := time.Now()
			if err := cmd.Run(); err != nil {
				t.Fatalf("%v: %v", command, err)
			}
			if ms := time.Since(start).Seconds() * 1000; round == 0 || ms < costs[i].ms {
				costs[i].ms = ms
			}
			kib, err := strconv.ParseFloat(strings.TrimSpace(readFile(t, peakFile)), 64)
			if err != nil {
				t.Fatal(err)
			}
			costs[i].mib = max(costs[i].mib, kib/1024)
		}
	}
	return costs
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "source")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func judging(t *testing.T, source string) []string {
	t.Helper()
	return []string{harness.Binary(t), "node", "--from", source}
}

// check holds one machine to the limits, and ten to a cost in proportion.
func check(t *testing.T, name string, limitMS float64, one, ten string) {
	t.Helper()
	costs := measure(t, judging(t, one), judging(t, ten))
	small, large := costs[0], costs[1]
	t.Logf("%s: %.1f ms, %.1f MiB; ten times the functions: %.1f ms (%.1fx), %.1f MiB (%.1fx)",
		name, small.ms, small.mib, large.ms, large.ms/small.ms, large.mib, large.mib/small.mib)
	if small.ms >= limitMS || small.mib >= 50 {
		t.Errorf("%s misses the target of %g ms and 50 MiB", name, limitMS)
	}
	const aboutTen = 12
	if large.ms > aboutTen*small.ms || large.mib > aboutTen*small.mib {
		t.Errorf("%s: ten times the functions cost over %d times as much", name, aboutTen)
	}
}

func TestTheHGXCapture(t *testing.T) {
	path := filepath.Join(harness.Captures(t), "lspci-text", "dell-hgx-h100.lspci-vvv.txt")
	text, title := readFile(t, path), regexp.MustCompile(`(?m)^\w\w:\w\w\.\d `)
	var ten strings.Builder
	for domain := range 10 {
		ten.WriteString(title.ReplaceAllString(text, fmt.Sprintf("%04x:$0", domain)))
	}
	check(t, "HGX capture", 100, path, tempFile(t, ten.String()))
}

// servers returns a machine of n HGX boards, each with as many functions as the real one.
func servers(n int) *machine.Machine {
	m := machine.New("bench")
	for domain := range n {
		m.AddHGX(domain)
		for i := 0; len(m.Functions()) < (domain+1)*hgxFunctions; i++ {
			m.Root(fmt.Sprintf("%04x:%02x:%02x.%d", domain, 0xf0+i/256, i/8%32, i%8), 1, machine.Uncore)
		}
	}
	return m
}

func TestASysfsFolder(t *testing.T) {
	check(t, "test machine as a sysfs folder", 250, servers(1).Write(t), servers(10).Write(t))
}

func TestAHexDumpBesideLspci(t *testing.T) {
	dump := tempFile(t, servers(1).Hex())
	costs := measure(t, judging(t, dump), []string{"lspci", "-vvv", "-F", dump})
	ours, lspci := costs[0], costs[1]
	t.Logf("test machine as a hex dump: %.1f ms, %.1f MiB; lspci -F: %.1f ms, %.1f MiB; time ratio %.2f",
		ours.ms, ours.mib, lspci.ms, lspci.mib, ours.ms/lspci.ms)
	if ours.ms >= 100 || ours.mib >= 50 {
		t.Error("the hex dump misses the target of 100 ms and 50 MiB")
	}
}
