// Package perftest runs the stock perftest programs between two simulated nodes, and reads their results.
package perftest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/simdev"
)

// Pair is the two nodes of a run.
type Pair struct {
	Fabric         *simdev.Fabric
	Client, Server simdev.Config
}

// Bandwidth is the averages of an ib_write_bw run.
type Bandwidth struct {
	Gbps, Mpps float64
	Elapsed    time.Duration // from the client's start to its end
}

// WriteBandwidth runs ib_write_bw with the same flags at both ends.
func (p Pair) WriteBandwidth(tb testing.TB, flags ...string) Bandwidth {
	tb.Helper()
	output, elapsed := p.run(tb, "ib_write_bw", append(flags, "--report_gbits"))
	result := ParseBandwidth(tb, output)
	result.Elapsed = elapsed
	return result
}

// ParseBandwidth reads what ib_write_bw --report_gbits printed.
func ParseBandwidth(tb testing.TB, output string) Bandwidth {
	tb.Helper()
	row := resultRow(tb, output, 5)
	return Bandwidth{Gbps: row[3], Mpps: row[4]}
}

// WriteLatency runs ib_write_lat with the same flags at both ends, and returns its median.
func (p Pair) WriteLatency(tb testing.TB, flags ...string) time.Duration {
	tb.Helper()
	output, _ := p.run(tb, "ib_write_lat", flags)
	return time.Duration(resultRow(tb, output, 9)[4] * float64(time.Microsecond))
}

func (p Pair) run(tb testing.TB, program string, flags []string) (output string, elapsed time.Duration) {
	tb.Helper()
	port := freePort(tb)
	flags = slices.Concat(flags, []string{"-F", "-p", strconv.Itoa(port)})
	server := p.Fabric.Command(p.Server, program, flags...)
	client := p.Fabric.Command(p.Client, program, append(flags, "127.0.0.1")...)

	waitForServer := start(tb, server)
	for deadline := time.Now().Add(timeout); !listening(tb, port); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("%s does not listen:\n%s", server, waitForServer())
		}
	}
	began := time.Now()
	output = start(tb, client)()
	elapsed = time.Since(began)
	waitForServer()
	return output, elapsed
}

// timeout bounds each program, since perftest waits for ever on a dead path.
const timeout = time.Minute

func start(tb testing.TB, command *exec.Cmd) (wait func() string) {
	tb.Helper()
	var output strings.Builder
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		tb.Fatalf("%v (the perftest package provides it)", err)
	}
	killer := time.AfterFunc(timeout, func() { _ = command.Process.Kill() })
	return func() string {
		tb.Helper()
		defer killer.Stop()
		if err := command.Wait(); err != nil {
			tb.Fatalf("%s: %v\n%s", command, err, &output)
		}
		return output.String()
	}
}

func freePort(tb testing.TB) int {
	tb.Helper()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return listener.Addr().(*net.TCPAddr).Port
}

// listening asks the kernel, because the server would take a trial connection for its one client.
func listening(tb testing.TB, port int) bool {
	tb.Helper()
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		tb.Fatal(err)
	}
	return strings.Contains(string(table), fmt.Sprintf(":%04X 00000000:0000 0A", port))
}

// resultRow finds the line that holds this many numbers and nothing else.
func resultRow(tb testing.TB, output string, columns int) []float64 {
	tb.Helper()
	for line := range strings.Lines(output) {
		fields := strings.Fields(line)
		var row []float64
		for _, field := range fields {
			if value, err := strconv.ParseFloat(field, 64); err == nil {
				row = append(row, value)
			}
		}
		if len(row) == columns && len(fields) == columns {
			return row
		}
	}
	tb.Fatalf("no row of %d results in:\n%s", columns, output)
	return nil
}
