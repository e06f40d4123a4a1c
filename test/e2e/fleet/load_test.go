package fleet_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

// briefly keeps the pair tests short. With messages this small, no speed is judged.
var briefly = []string{"--json", "--test", "bw", "-s", "4096", "-D", "30ms"}

func TestPatternsSendWhereTheyShould(t *testing.T) {
	for pattern, want := range map[string]struct{ flows, senders, receivers int }{
		"incast": {2, 2, 1}, "ring": {3, 3, 3}, "all-to-all": {6, 3, 3},
	} {
		t.Run(pattern, func(t *testing.T) {
			r := newRig(t, 3, 1)
			report := r.start("--json", "--pattern", pattern, "--test", "bw", "-D", "300ms").report()
			wantBlame(t, report, "")
			load := report.Fleet.Loads[0]
			wantEqual(t, "flows and senders", [2]int{load.Flows, len(load.Senders)}, [2]int{want.flows, want.senders})
			if ceiling := 9.8 * float64(want.receivers); math.Abs(*load.CeilingGbps/ceiling-1) > 0.01 || load.Gbps <= 0 || load.Fairness <= 0 {
				t.Errorf("want a ceiling of %g: %+v", ceiling, load)
			}
			wantPhrases(t, text(t, r.ranks[0].stdout.String()), "All nodes at once: "+pattern, "Fairness")
		})
	}
}

// The first connections of a node are the pattern's.
func TestSendersThatAreSlowOnlyInACrowdAreCongestion(t *testing.T) {
	r := newRig(t, 3, 1)
	r.nodes[1].Faults = []simdev.Fault{simdev.SlowQP{QP: 1, Gbps: 3}}
	r.nodes[2].Faults = []simdev.Fault{simdev.SlowQP{QP: 1, Gbps: 0.5}}
	// The queues outlast a wait for the CPU, which would otherwise take the blame.
	report := r.start("--json", "--pattern", "incast", "--test", "bw", "-D", "500ms", "-t", "1024").report()
	wantPhrases(t, wantBlame(t, report, "", "fleet.congestion mlx5_0:1"), "of what the ports can carry", "(n3 mlx5_0:1)")
}

func TestAPatternLeavesADeadPortToThePairTests(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4, 1)
	r.nodes[2].Faults = []simdev.Fault{simdev.DeadPath{}}
	report := r.start(append(briefly, "--pattern", "ring", "-u", "12", "--op", "read")...).report()
	wantBlame(t, report, "n3", "fleet.bad-port n3 mlx5_0:1")
	wantEqual(t, "flows", report.Fleet.Loads[0].Flows, 2)
	wantEqual(t, "operations", [2]probe.Op{report.Fleet.Loads[0].Op, report.Links[0].Bandwidth[0].Op}, [2]probe.Op{"read", "read"})
}

func TestASoakTimesAnOutageAndGoesOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, 1)
	r.nodes[1].Faults = []simdev.Fault{simdev.Outage{After: 3 * time.Second, For: 2 * time.Second}}
	report := r.start("--json", "--soak", "7", "--test", "bw", "-s", "4096").report()
	wantPhrases(t, wantBlame(t, report, "", "pair.intermittent mlx5_0:1"), "nothing got through for")
	if soak := report.Fleet.Loads[0].Soak; len(soak.Outages) != 1 || math.Abs(soak.Outages[0].Seconds-2) > 1 || soak.Gbps[6] == 0 {
		t.Errorf("got %+v", soak)
	}
	page := harness.Command{Args: []string{"report", "-", "--format", "html"}, Stdin: r.ranks[0].stdout.String()}.Run(t).Stdout
	wantPhrases(t, page, "<polyline")
}

func TestCtrlCInASoakGivesWhatThereIs(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, 1).start("--json", "--soak", "1h", "--progress", "-s", "4096")
	r.ranks[0].awaitSaid(t, "soak: ")
	time.Sleep(2500 * time.Millisecond)
	for _, p := range r.ranks {
		must(t, p.Process.Signal(syscall.SIGINT))
	}
	report := r.ranks[0].result().Report(t)
	wantBlame(t, report, "")
	if load := report.Fleet.Loads[0]; load.Flows != 3 || load.Gbps == 0 || load.Soak.OutageCount != 0 || report.Verdict == probe.VerdictPass {
		t.Errorf("the verdict is %s, with %+v", report.Verdict, load)
	}
}

func TestARankThatDiesInASoakIsNoOutage(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4, 1).start("--json", "--soak", "4", "--test", "bw", "-s", "4096", "-u", "14")
	r.awaitLoad("n2")
	time.Sleep(time.Second)
	must(t, r.ranks[3].Process.Kill())
	wantBlame(t, r.report(3), "n4", "fleet.missing-node n4 rank 3")
}

func TestALeafSwitchIsBlamedAndNotItsNodes(t *testing.T) {
	t.Parallel()
	r, path := newRig(t, 6, 1), filepath.Join(t.TempDir(), "topology.conf")
	const topology = "SwitchName=s0 Nodes=n[1,4]\nSwitchName=s1 Nodes=n[2,5]\nSwitchName=s2 Nodes=n[3,6]\nSwitchName=top Switches=s[0-2]\n"
	must(t, os.WriteFile(path, []byte(topology), 0o600))
	for _, cutOff := range []int{1, 4} {
		r.nodes[cutOff].Devices[0].Ports[0].Segment = "behind s1"
	}
	report := r.start("--json", "--test", "reach", "-u", "12", "--topology", path).report()
	wantPhrases(t, wantBlame(t, report, "", "fleet.bad-path s1,mlx5_0:1"), "the uplinks of switch s1 fail", "n[2,5]")
}

func TestAPortThatHasGotSlowerThanTheBaseline(t *testing.T) {
	r, path := newRig(t, 3, 1), filepath.Join(t.TempDir(), "before.json")
	flags := []string{"--json", "--test", "bw", "--min-gbps", "0.1", "-D", "100ms"}
	r.start(flags...).report()
	must(t, os.WriteFile(path, []byte(r.ranks[0].stdout.String()), 0o600))
	r.nodes[1].Faults, r.coordinator = []simdev.Fault{simdev.SlowPort{Gbps: 3}}, harness.FreeAddress(t)
	wantPhrases(t, wantBlame(t, r.start(append(flags, "--baseline", path)...).report(), "", "pair.regressed n2 mlx5_0:1"), "down ")
}

func TestTheTestFlagsReachEveryPair(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, 1)
	report := r.start("--json", "--test", "bw,lat", "-s", "2K", "-n", "50", "-b", "--qp", "2", "-m", "1024", "--op", "send",
		"--from-env", "--launch", "NCCL_IB_TC=106 ./train").report()
	link := report.Links[0]
	wantEqual(t, "the last reading", fmt.Sprint(link.Bandwidth[2].Op, " ", link.Bandwidth[2].Direction, link.Bandwidth[2].Writes, len(link.Latency)),
		"send both200 1")
	if slices.ContainsFunc(r.QPs(), func(qp simdev.QP) bool { return qp.MTU != 1024 || qp.TrafficClass != 106 }) {
		t.Errorf("got %+v", r.QPs())
	}
	wantEqual(t, "nodes", statuses(report), []string{"n1 ok", "n2 ok"})
}

func TestLoadFlagsThatCannotWork(t *testing.T) {
	t.Parallel()
	for phrase, flags := range map[string][]string{
		"want one of pairs":   {"--pattern", "star"},
		"--fabric names them": {"--ib-dev", "mlx5_0"},
		"--passive sends no":  {"--passive", "--pattern", "ring"},
		"cannot go with":      {"--soak", "1h", "-D", "2"},
		"--topology: open":    {"--topology", "/no/such/file"},
		"no topology.conf":    {"--topology", os.DevNull},
		"--baseline":          {"--baseline", os.DevNull},
	} {
		r := newRig(t, 1, 1).start(flags...)
		wantPhrases(t, r.ranks[0].result(), "status 2", phrase)
	}
}
