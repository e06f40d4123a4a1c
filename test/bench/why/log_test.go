//go:build bench

package why_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/joblogs"
)

const rounds = 3

var job = joblogs.Job{Ranks: 4096, PerNode: 8}

// writeLog writes a simulated log in which rank 2500 falls silent. Between start and end stand NCCL's channels and the program's own lines.
func writeLog(t *testing.T, job joblogs.Job, size int) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "job.out"))
	if err != nil {
		t.Fatal(err)
	}
	written, err := file.WriteString(job.Start())
	for step := 0; written < size && err == nil; step++ {
		text := job.Each(func(rank int) string {
			return job.Info(rank, "Channel %02d/0 : %d[1] -> %d[2] via P2P/CUMEM", step%32, rank, rank^1) +
				job.Info(rank, "Channel %02d/0 : %d[1] -> %d[1] [send] via NET/IB/0/GDRDMA", step%32, rank, (rank+8)%job.Ranks) +
				job.Info(rank, "AllReduce: opCount %x sendbuff 0x7f3a40000000 recvbuff 0x7f3a40000000 count 1048576 datatype 7 op 0 root 0", step) +
				fmt.Sprintf("[rank%d]: step %d | loss %.4f | lr 3.0e-04 | 1520.5 tokens/s | grad norm 0.71\n", rank, step, 9/float64(step+1))
		})
		_, err = file.WriteString(text)
		written += len(text)
	}
	if err == nil {
		_, err = file.WriteString(job.Each(joblogs.Timeout, 2500%job.Ranks))
	}
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

// timed returns a program's wall time and peak memory. GNU time reads the peak, since a child of ours would inherit our own.
func timed(t *testing.T, wanted string, command ...string) (time.Duration, float64) {
	t.Helper()
	start := time.Now()
	result := harness.Command{Path: "/usr/bin/time", Args: append([]string{"-q", "-f", "%M"}, command...), Timeout: 5 * time.Minute}.Run(t)
	took := time.Since(start)
	kibibytes, err := strconv.Atoi(strings.TrimSpace(result.Stderr))
	if err != nil || !strings.Contains(result.Stdout, wanted) {
		t.Fatalf("want %q: %v", wanted, result)
	}
	return took, float64(kibibytes) / 1024
}

func TestAGigabyteOfLog(t *testing.T) {
	large, tenth := writeLog(t, job, 1e9), writeLog(t, job, 1e8)
	ours, grep, peak, tenthsPeak := time.Hour, time.Hour, 0.0, 0.0
	for range rounds {
		took, memory := timed(t, "rank 2500", harness.Binary(t), "why", large)
		grepTook, _ := timed(t, "", "grep", "-cE", "WARN|Error|error", large)
		_, tenthsMemory := timed(t, "rank 2500", harness.Binary(t), "why", tenth)
		ours, grep, peak, tenthsPeak = min(ours, took), min(grep, grepTook), max(peak, memory), max(tenthsPeak, tenthsMemory)
	}
	ratio := ours.Seconds() / grep.Seconds()
	fmt.Printf("why on a simulated log of 1 GB and 4096 ranks: %.2f s, grep %.2f s, ratio %.2f (target 3); %.0f MiB (target 256), "+
		"and %.0f MiB for a tenth\n", ours.Seconds(), grep.Seconds(), ratio, peak, tenthsPeak)
	if ratio > 3 || peak > 256 || peak > 1.15*tenthsPeak {
		t.Error("a target is missed")
	}
}

func TestAUsualLog(t *testing.T) {
	log, best := writeLog(t, joblogs.Job{Ranks: 64, PerNode: 8}, 1e6), time.Hour
	for range rounds {
		took, _ := timed(t, "rank 4 ", harness.Binary(t), "why", log)
		best = min(best, took)
	}
	if fmt.Printf("why on a simulated log of 1 MB and 64 ranks: %.3f s (target 0.1 s)\n", best.Seconds()); best > 100*time.Millisecond {
		t.Error("that is too slow")
	}
}
