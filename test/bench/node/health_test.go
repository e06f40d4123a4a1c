//go:build bench

package node_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/fakegpu"
	"fabricprobe/test/harness"
)

// writeLog writes a kernel log of that many lines.
func writeLog(t *testing.T, lines int, line func(i int) string) string {
	t.Helper()
	var text bytes.Buffer
	for i := range lines {
		text.WriteString(line(i))
	}
	path := filepath.Join(t.TempDir(), "dmesg.txt")
	if err := os.WriteFile(path, text.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// peak returns a command's lowest peak of resident memory, in MiB. It takes GNU time, since a child of this process starts with its peak.
func peak(t *testing.T, args ...string) float64 {
	t.Helper()
	least := math.Inf(1)
	for range 3 {
		result := harness.Command{Path: "time", Args: append([]string{"-qf", "%M", harness.Binary(t)}, args...)}.Run(t)
		kib, err := strconv.ParseFloat(strings.TrimSpace(result.Stderr), 64)
		if err != nil || strings.Count(result.Stdout, "had Xid 95") != 1 {
			t.Fatal(result)
		}
		least = min(least, kib/1024)
	}
	return least
}

func TestAMillionXidsTakeNoMoreMemoryThanAThousand(t *testing.T) {
	// A thousand lines do not fill the buffer that a log is read through.
	const slack = 2
	xid := func(i int) string {
		return fmt.Sprintf("[%5d.%06d] NVRM: Xid (PCI:0000:3b:00): 95, pid=%d, name=python, Uncontained: FBHUB. RST: Yes, D-RST: No\n", 100+i/1000, i%1000, 7+i%29)
	}
	few, many := writeLog(t, 1000, xid), writeLog(t, 1_000_000, xid)
	for _, command := range [][]string{{"why"}, {"node", "--from"}} {
		small, large := peak(t, append(command, few)...), peak(t, append(command, many)...)
		fmt.Printf("%s: 1,000 Xid lines in %.1f MiB, 1,000,000 in %.1f MiB (target: the same, within %d MiB)\n", command[0], small, large, slack)
		if large > small+slack {
			t.Error("the memory grows with the log")
		}
	}
}

// The kernel sizes its buffer by the number of CPUs, and 1 MiB is usual for 256. This has 16 times as much.
func TestNodeReadsAFullKernelLogInUnderASecond(t *testing.T) {
	messages := []string{
		"NVRM: Xid (PCI:0000:3b:00): 31, pid=4242, name=python, Ch 00000008, MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_0 faulted",
		"mlx5_core 0000:18:00.0: mlx5_cmd_out_err:838:(pid 4): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation(0x2)",
		"audit: type=1400 audit(1700000000.123:4567): apparmor=STATUS operation=profile_replace profile=unconfined name=docker",
	}
	log := writeLog(t, 128<<10, func(i int) string { return fmt.Sprintf("4,%d,%d,-;%s\n", i, 1000*i, messages[i%len(messages)]) })
	// The log stands in for the kernel's, in a mount namespace of its own.
	live := harness.Command{Path: "unshare", Args: []string{"-rm", "sh", "-c", `mount --bind "$1" /dev/kmsg && exec "$0" node`, harness.Binary(t), log}}
	var times []time.Duration
	for range rounds {
		start := time.Now()
		result := live.Run(t)
		if times = append(times, time.Since(start)); !strings.Contains(result.Stdout, "43691") {
			t.Fatal(result)
		}
	}
	best := slices.Min(times)
	fmt.Printf("node, live, with a kernel log of 16 MiB: %.2f s (target 1 s)\n", best.Seconds())
	if best > time.Second {
		t.Error("the target is 1 s")
	}
}

// On a real card, `make test-gpu` holds it to the same target.
func TestGPUTakesUnderFiveSeconds(t *testing.T) {
	driver := fakegpu.Install(t, fakegpu.Config{GPUs: []fakegpu.GPU{fakegpu.H100("fffe:01:00.0")}})
	harness.Binary(t)
	start := time.Now()
	result := harness.Command{Args: []string{"gpu", "--json"}, Env: driver.Env()}.Run(t)
	took := time.Since(start)
	fmt.Printf("gpu on one simulated card: %.2f s (target 5 s)\n", took.Seconds())
	if compute := result.Report(t).Compute; took > 5*time.Second || compute[0].Status != probe.CopyOK {
		t.Error(result)
	}
}
