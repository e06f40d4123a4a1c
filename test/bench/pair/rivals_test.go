//go:build bench

package pair_test

import (
	"bytes"
	"embed"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
	"fabricprobe/test/simdev/perftest"
)

//go:embed testdata/bare
var bareSources embed.FS

const token = "FABRICPROBE_TOKEN=a-secret-for-benchmarks-on-loopback-only"

// nodes is two simulated nodes with 400 Gb/s ports, and fabricprobe serving on one.
type nodes struct {
	perftest.Pair
	server  *exec.Cmd
	address string
}

func startNodes(t *testing.T, mode simdev.Mode) nodes {
	t.Helper()
	return startRails(t, mode, 1)
}

func startRails(t *testing.T, mode simdev.Mode, rails int, faults ...simdev.Fault) nodes {
	t.Helper()
	n := nodes{Pair: perftest.Pair{Fabric: simdev.NewFabric(t), Client: simdev.Config{Node: "a", Mode: mode},
		Server: simdev.Config{Node: "b", Mode: mode, Faults: faults}}}
	for rail := range rails {
		name := fmt.Sprintf("sim%d", rail)
		n.Client.Devices = append(n.Client.Devices, simdev.RoCEDevice(name, fmt.Sprintf("10.0.%d.1", rail)))
		n.Server.Devices = append(n.Server.Devices, simdev.RoCEDevice(name, fmt.Sprintf("10.0.%d.2", rail)))
	}
	port := perftest.FreePort(t)
	n.address = fmt.Sprintf("127.0.0.1:%d", port)
	n.server = n.Fabric.Command(n.Server, harness.Binary(t), "serve", "--listen", n.address)
	n.server.Env = append(n.server.Env, token)
	if err := n.server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.server.Wait() })
	perftest.WaitListening(t, port)
	return n
}

func (n nodes) pairCommand(t *testing.T, flags string) *exec.Cmd {
	t.Helper()
	command := n.Fabric.Command(n.Client, harness.Binary(t), strings.Fields("pair "+n.address+" --json "+flags)...)
	command.Env = append(command.Env, token)
	return command
}

// fabricprobe runs a pair test, and returns its link and the time from its start to its exit.
func (n nodes) fabricprobe(t *testing.T, flags string) (probe.Link, time.Duration) {
	t.Helper()
	command := n.pairCommand(t, flags)
	var stderr strings.Builder
	command.Stderr = &stderr
	began := time.Now()
	output, err := command.Output()
	elapsed := time.Since(began)
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, &stderr, output)
	}
	return onlyLink(t, string(output)), elapsed
}

// report runs a pair test, whatever its verdict.
func (n nodes) report(t *testing.T, flags string) *probe.Report {
	t.Helper()
	output, _ := n.pairCommand(t, flags).Output()
	report, err := probe.ReadReport(bytes.NewReader(output))
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	return report
}

func onlyLink(t *testing.T, output string) probe.Link {
	t.Helper()
	report, err := probe.ReadReport(strings.NewReader(output))
	if err != nil || len(report.Links) != 1 || len(report.Links[0].Bandwidth) == 0 {
		t.Fatalf("want one link with a bandwidth reading (%v):\n%s", err, output)
	}
	return report.Links[0]
}

// shape is how the bare loop drives its QP.
type shape struct{ depth, postList, cqMod int }

// bare returns the bare loop's Mpps. Like fabricprobe, it sends small messages inline.
func (n nodes) bare(t *testing.T, op string, size int, s shape, duration time.Duration) float64 {
	t.Helper()
	program, err := simdev.Compile(bareSources, "testdata/bare", "-libverbs")
	if err != nil {
		t.Fatal(err)
	}
	inline := 0
	if size <= n.Client.Devices[0].MaxInline && op != "read" {
		inline = 1
	}
	args := fmt.Sprintln(size, inline, s.depth, s.postList, s.cqMod, duration.Seconds(), op)
	output, err := n.Fabric.Command(n.Client, program, strings.Fields(args)...).CombinedOutput()
	mpps, parseErr := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	if err != nil || parseErr != nil {
		t.Fatalf("bare %s: %v\n%s", args, err, output)
	}
	return mpps
}
