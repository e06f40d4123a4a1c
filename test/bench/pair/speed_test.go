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
	t.Run("latency", func(t *testing.T) { latencies(t, &tab) })
	t.Run("lab", func(t *testing.T) { labReading(t, &tab) })
	t.Run("verdict", func(t *testing.T) { startToVerdict(t, &tab) })
	t.Run("eight rails", func(t *testing.T) { eightRails(t, &tab) })
	t.Run("memory", func(t *testing.T) { peakMemory(t, &tab) })
	t.Run("soak", func(t *testing.T) { soakMemory(t, &tab) })
}

func messageRates(t *testing.T, tab *table) {
	t.Helper()
	n, free := startNodes(t, simdev.Instant), []shape{{128, 16, 64}, {512, 8, 128}, {512, 16, 128}, {512, 32, 128}, {512, 64, 128}}
	for _, row := range []struct {
		op, flags          string
		shapes             []shape // the bare loop tries each, within what the flags leave open
		ofBare, ofPerftest float64
	}{
		{"write", "", free, 0.9, 6},
		{"read", "", free, 0.85, 3},
		{"send", "", free, 0.85, 3},
		{"write", "-l 1", []shape{{128, 1, 32}, {512, 1, 64}, {512, 1, 128}}, 0.8, 3},
		{"write", "-l 32 -Q 32", []shape{{128, 32, 32}, {512, 32, 32}}, 0, 0.9},
	} {
		var best figures
		for range rounds {
			for range rateTries {
				link, _ := n.fabricprobe(t, fmt.Sprintf("--test bw --verify=false -s 8 -D %s --op %s %s", rateTime, row.op, row.flags))
				best.fabricprobe = max(best.fabricprobe, link.Bandwidth[0].Mpps)
				for _, s := range row.shapes {
					best.bare = max(best.bare, n.bare(t, row.op, 8, s, rateTime))
				}
			}
			// -N skips the search for a peak, which would keep a time stamp for each write.
			writes := max(1<<21, int(best.perftest*1e6*rateTime.Seconds())&^127)
			flags := strings.Fields(fmt.Sprintf("-s 8 -N -n %d %s", min(writes, perftest.MaxIterations), row.flags))
			best.perftest = max(best.perftest, n.Bandwidth(t, row.op, flags...).Mpps)
		}
		targets := []target{atLeast(best.fabricprobe, best.perftest, row.ofPerftest, "perftest")}
		if row.ofBare > 0 {
			targets = append(targets, atLeast(best.fabricprobe, best.bare, row.ofBare, "bare loop"))
		}
		tab.add(t, strings.TrimSpace("Instant, 8 B "+row.op+"s, Mpps "+row.flags), best, targets...)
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
				best.bare = max(best.bare, n.bare(t, "write", size, shape{128, 1, 1}, runTime)*size*8/1e3)
			}
		}
		tab.add(t, fmt.Sprintf("Paced, 64 KiB, Gb/s -q %d", qps), best, within(best.fabricprobe, gbps, 1, "400"))
	}
}

// latencies compares the medians of the same number of 8-byte rounds.
func latencies(t *testing.T, tab *table) {
	t.Helper()
	const samples = "20000"
	n := startNodes(t, simdev.Paced)
	best := figures{fabricprobe: math.Inf(1), perftest: math.Inf(1)}
	for range 2 * rounds {
		best.fabricprobe = min(best.fabricprobe, n.report(t, "--test lat -n "+samples).Links[0].Latency[0].P50Us)
		best.perftest = min(best.perftest, float64(n.WriteLatency(t, "-s", "8", "-n", samples).Nanoseconds())/1e3)
	}
	tab.add(t, "Paced, median latency, µs", best, noMoreThan(best.fabricprobe, best.perftest, 1, "perftest"))
}

func labReading(t *testing.T, tab *table) {
	t.Helper()
	const perftestPort, servePort = 18515, 18600
	l := lab.Boot(t, lab.Options{Rails: 1})
	l.Shape(t, 20)
	l.Node(2).Start(t, fmt.Sprintf("%s fabricprobe serve --listen :%d", token, servePort))
	l.Node(2).WaitListening(t, servePort)
	// The same 100 messages for both. The default QP timeout is too short for an emulated guest.
	flags := "-s 65536 -n 100 -q 1 -u 18 -d " + lab.Device(0)
	for _, op := range []string{"write", "read", "send"} {
		var best figures
		for range 2 {
			ours := fmt.Sprintf("%s fabricprobe pair n2:%d --json --test bw --op %s %s", token, servePort, op, flags)
			best.fabricprobe = max(best.fabricprobe, onlyLink(t, l.Node(1).MustRun(t, ours)).Bandwidth[0].Gbps*1e3)

			command := "ib_" + op + "_bw -x 1 -F -N " + flags
			server := l.Node(2).Start(t, command)
			l.Node(2).WaitListening(t, perftestPort)
			best.perftest = max(best.perftest, perftest.ParseBandwidth(t, l.Node(1).MustRun(t, command+" n2")).Gbps*1e3)
			server.Wait(t, lab.DefaultTimeout)
		}
		tab.add(t, "Lab shaped to 20 Mb/s, "+op+"s, Mb/s", best, within(best.fabricprobe, best.perftest, 3, "perftest"))
	}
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

// eightRails times whole tests, beside what perftest would take for the 64 pairs in turn.
func eightRails(t *testing.T, tab *table) {
	t.Helper()
	const rails = 8
	n := startRails(t, simdev.Paced, rails)
	byPerftest := rails * rails * n.WriteBandwidth(t).Elapsed.Seconds()
	timed := func(n nodes, flags string, check func(*probe.Report)) figures {
		best := figures{fabricprobe: math.Inf(1), perftest: byPerftest}
		for range 3 {
			began := time.Now()
			report := n.report(t, flags)
			best.fabricprobe = min(best.fabricprobe, time.Since(began).Seconds())
			check(report)
		}
		return best
	}
	whole := func(report *probe.Report) {
		for _, link := range report.Links[:rails] {
			together := slices.ContainsFunc(link.Bandwidth, func(b probe.Bandwidth) bool { return b.AllRails })
			if len(report.Links) != rails*rails || link.Status != probe.LinkOK || len(link.Bandwidth) < 3 || !together ||
				len(link.Latency) != 1 || link.Routes == nil {
				t.Errorf("want the whole matrix, each way, all rails at once, latency and a sweep: %+v", link)
			}
		}
	}
	took := timed(n, "", whole)
	tab.add(t, "Paced, 8 x 8 ports, s", took, atMost(took.fabricprobe, 4.7, "s"))
	took = timed(n, "--quick", whole)
	tab.add(t, "The same with --quick", took, atMost(took.fabricprobe, 1.5, "s"), noMoreThan(took.fabricprobe, took.perftest, 0.02, "perftest"))

	faulty := startRails(t, simdev.Paced, rails,
		simdev.DeadPath{Device: "sim1"}, simdev.SlowPort{Device: "sim3", Gbps: 200}, simdev.DropAbove{Device: "sim5", Bytes: 1400})
	tab.add(t, "The same with three bad rails", timed(faulty, "--quick", func(report *probe.Report) {
		var got []string
		for _, link := range report.Links[:rails] {
			for _, fault := range link.Faults {
				got = append(got, link.Local.Device+" "+fault.Rule)
			}
		}
		if want := []string{"sim1 pair.unreachable", "sim3 pair.slow", "sim5 pair.mtu-blackhole"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q: %+v", got, want, report.Unchecked)
		}
	}))
}
