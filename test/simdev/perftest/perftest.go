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

// MaxIterations is the most that -n accepts.
const MaxIterations = 100_000_000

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
	return p.Bandwidth(tb, "write", flags...)
}

// Bandwidth runs ib_write_bw, ib_read_bw or ib_send_bw, as op says.
func (p Pair) Bandwidth(tb testing.TB, op string, flags ...string) Bandwidth {
	tb.Helper()
	output, elapsed := p.run(tb, "ib_"+op+"_bw", flags)
	result := ParseBandwidth(tb, output)
	result.Elapsed = elapsed
	return result
}

// ParseBandwidth reads what ib_write_bw printed in its default unit, MiB/s, which has more digits than its Gb/s.
func ParseBandwidth(tb testing.TB, output string) Bandwidth {
	tb.Helper()
	row := resultRow(tb, output, 5)
	return Bandwidth{Gbps: row[3] * (1 << 20) * 8 / 1e9, Mpps: row[4]}
}

// WriteLatency runs ib_write_lat with the same flags at both ends, and returns its median.
func (p Pair) WriteLatency(tb testing.TB, flags ...string) time.Duration {
	tb.Helper()
	output, _ := p.run(tb, "ib_write_lat", flags)
	return time.Duration(resultRow(tb, output, 9)[4] * float64(time.Microsecond))
}

func (p Pair) run(tb testing.TB, program string, flags []string) (output string, elapsed time.Duration) {
	tb.Helper()
	port := FreePort(tb)
	flags = slices.Concat(flags, []string{"-F", "-p", strconv.Itoa(port)})
	server := p.Fabric.Command(p.Server, program, flags...)
	client := p.Fabric.Command(p.Client, program, append(flags, "127.0.0.1")...)

	waitForServer := start(tb, server)
	WaitListening(tb, port)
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

// FreePort returns a TCP port that nothing listens on.
func FreePort(tb testing.TB) int {
	tb.Helper()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return listener.Addr().(*net.TCPAddr).Port
}

// WaitListening waits for a server on an IPv4 port. It asks the kernel, because a server would
// take a trial connection for its client.
func WaitListening(tb testing.TB, port int) {
	tb.Helper()
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		table, err := os.ReadFile("/proc/net/tcp")
		if err != nil {
			tb.Fatal(err)
		}
		if strings.Contains(string(table), fmt.Sprintf(":%04X 00000000:0000 0A", port)) {
			return
		}
	}
	tb.Fatalf("nothing listens on port %d", port)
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
