//go:build bench

// Package pair_test holds the pair test's speed and memory against perftest and a bare C loop.
package pair_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/lab"
	"fabricprobe/test/simdev"
	"fabricprobe/test/simdev/perftest"
)

// The rivals take turns, and each keeps its best round: other work on the machine can only slow them.
const (
	rounds  = 5
	runTime = 200 * time.Millisecond
	// A message rate settles at once, and a short run more often has a CPU to itself.
	rateTime  = 50 * time.Millisecond
	rateTries = 3 // in a round; perftest gets one, since it takes over a second to start
)

func TestSpeed(t *testing.T) {
	var tab table
	defer tab.print()
	t.Run("message rate", func(t *testing.T) { messageRates(t, &tab) })
	t.Run("paced", func(t *testing.T) { pacedReadings(t, &tab) })
	t.Run("lab", func(t *testing.T) { labReading(t, &tab) })
	t.Run("verdict", func(t *testing.T) { startToVerdict(t, &tab) })
	t.Run("eight rails", func(t *testing.T) { eightRails(t, &tab) })
	t.Run("memory", func(t *testing.T) { peakMemory(t, &tab) })
}

func messageRates(t *testing.T, tab *table) {
	t.Helper()
	n := startNodes(t, simdev.Instant)
	for _, row := range []struct {
		flags              string
		shapes             []shape // the bare loop tries each, within what the flags leave open
		ofBare, ofPerftest float64
	}{
		{"", []shape{{128, 16, 64}, {512, 8, 128}, {512, 16, 128}, {512, 32, 128}, {512, 64, 128}}, 0.85, 6},
		{"-l 1", []shape{{128, 1, 32}, {512, 1, 64}, {512, 1, 128}}, 0.8, 3},
		{"-l 32 -Q 32", []shape{{128, 32, 32}, {512, 32, 32}}, 0, 0.9},
	} {
		var best figures
		for range rounds {
			for range rateTries {
				link, _ := n.fabricprobe(t, fmt.Sprintf("--test bw --verify=false -s 8 -D %s %s", rateTime, row.flags))
				best.fabricprobe = max(best.fabricprobe, link.Bandwidth[0].Mpps)
				for _, s := range row.shapes {
					best.bare = max(best.bare, n.bare(t, 8, s, rateTime))
				}
			}
			// -N skips the search for a peak, which would keep a time stamp for each write.
			writes := max(1<<21, int(best.perftest*1e6*rateTime.Seconds())&^127)
			flags := strings.Fields(fmt.Sprintf("-s 8 -N -n %d %s", min(writes, perftest.MaxIterations), row.flags))
			best.perftest = max(best.perftest, n.WriteBandwidth(t, flags...).Mpps)
		}
		targets := []target{atLeast(best.fabricprobe, best.perftest, row.ofPerftest, "perftest")}
		if row.ofBare > 0 {
			targets = append(targets, atLeast(best.fabricprobe, best.bare, row.ofBare, "bare loop"))
		}
		tab.add(t, strings.TrimSpace("Instant, 8 B, Mpps "+row.flags), best, targets...)
	}
}

func pacedReadings(t *testing.T, tab *table) {
	t.Helper()
	const size, gbps = 65536, 400
	writes := int(gbps * 1e9 / 8 / size * runTime.Seconds())
	n := startNodes(t, simdev.Paced)
	for _, qps := range []int{1, 8} {
		var best figures
		for range rounds {
			link, _ := n.fabricprobe(t, fmt.Sprintf("--test bw -s %d -q %d -D %s", size, qps, runTime))
			best.fabricprobe = max(best.fabricprobe, link.Bandwidth[0].Gbps)
			best.perftest = max(best.perftest, n.WriteBandwidth(t, "-N", "-q", strconv.Itoa(qps), "-n", strconv.Itoa(writes/qps)).Gbps)
			if qps == 1 {
				best.bare = max(best.bare, n.bare(t, size, shape{128, 1, 1}, runTime)*size*8/1e3)
			}
		}
		tab.add(t, fmt.Sprintf("Paced, 64 KiB, Gb/s -q %d", qps), best, within(best.fabricprobe, gbps, 1, "400"))
	}
}

func labReading(t *testing.T, tab *table) {
	t.Helper()
	const perftestPort, servePort = 18515, 18600
	l := lab.Boot(t, lab.Options{Rails: 1})
	l.Shape(t, 20)
	l.Node(2).Start(t, fmt.Sprintf("%s fabricprobe serve --listen :%d", token, servePort))
	l.Node(2).WaitListening(t, servePort)
	// The same 100 writes for both. The default QP timeout is too short for an emulated guest.
	flags := "-s 65536 -n 100 -q 1 -u 18 -d " + lab.Device(0)
	var best figures
	for range 2 {
		link := onlyLink(t, l.Node(1).MustRun(t, fmt.Sprintf("%s fabricprobe pair n2:%d --json --test bw %s", token, servePort, flags)))
		best.fabricprobe = max(best.fabricprobe, link.Bandwidth[0].Gbps*1e3)

		command := "ib_write_bw -x 1 -F -N " + flags
		server := l.Node(2).Start(t, command)
		l.Node(2).WaitListening(t, perftestPort)
		best.perftest = max(best.perftest, perftest.ParseBandwidth(t, l.Node(1).MustRun(t, command+" n2")).Gbps*1e3)
		server.Wait(t, lab.DefaultTimeout)
	}
	tab.add(t, "Lab shaped to 20 Mb/s, Mb/s", best, within(best.fabricprobe, best.perftest, 3, "perftest"))
}

// fabricprobe measures bandwidth and latency in this time, and perftest bandwidth alone.
func startToVerdict(t *testing.T, tab *table) {
	t.Helper()
	n := startNodes(t, simdev.Paced)
	best := figures{fabricprobe: math.Inf(1), perftest: math.Inf(1)}
	for range 3 {
		link, elapsed := n.fabricprobe(t, "")
		if len(link.Latency) == 0 {
			t.Fatalf("the default tests gave no latency: %+v", link)
		}
		best.fabricprobe = min(best.fabricprobe, elapsed.Seconds())
		best.perftest = min(best.perftest, n.WriteBandwidth(t).Elapsed.Seconds())
	}
	tab.add(t, "Paced, start to verdict, s", best, atMost(best.fabricprobe, 1, "s"))
}

// eightRails times the whole default test, beside what perftest would take for the 64 pairs in turn.
func eightRails(t *testing.T, tab *table) {
	t.Helper()
	const rails = 8
	n := startRails(t, simdev.Paced, rails)
	began := time.Now()
	output, _ := n.pairCommand(t, "").Output() // The verdict is not what is timed.
	took := figures{fabricprobe: time.Since(began).Seconds(), perftest: rails * rails * n.WriteBandwidth(t).Elapsed.Seconds()}
	report, err := probe.ReadReport(strings.NewReader(string(output)))
	if err != nil || len(report.Links) != rails*rails {
		t.Fatalf("want the whole matrix (%v):\n%s", err, output)
	}
	for _, link := range report.Links[:rails] {
		together := slices.ContainsFunc(link.Bandwidth, func(b probe.Bandwidth) bool { return b.AllRails })
		if link.Status != probe.LinkOK || len(link.Bandwidth) != 3 || !together || len(link.Latency) != 1 {
			t.Errorf("want each way, all rails at once and latency: %+v", link)
		}
	}
	tab.add(t, "Paced, 8 x 8 ports, s", took, atMost(took.fabricprobe, 10, "s"))
}
