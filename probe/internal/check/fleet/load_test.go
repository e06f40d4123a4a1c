package fleetcheck_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	fleetcheck "fabricprobe/probe/internal/check/fleet"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// crowd lays a pattern over the run. Each flow gets an even share of its ports, and then change alters those of rail 0.
func crowd(pattern probe.Pattern, change func(*fleetrun.Flow)) func(*fleetrun.Run) {
	return func(run *fleetrun.Run) {
		run.Pattern = pattern
		run.PlanFlows()
		for _, f := range run.Flows {
			t := &pairrun.Trial{Path: pairrun.Path{MTU: 4096}, Reached: true, Carries: true}
			f.Run = &pairrun.Run{Plan: pairrun.Plan{Memory: probe.HostMemory}, Trials: []*pairrun.Trial{t}}
			for at, node := range []int{f.From.Node, f.To.Node} {
				end := &pairrun.End{VerbsInventory: facts.VerbsInventory{Host: run.Nodes[node].Name, Kernel: fmt.Sprint(node)}, Node: &facts.Node{}}
				end.Tree, f.Run.Ends[at] = end.Node.Tree(), end
				t.Sides[at].Port = pairrun.Port{End: end, Device: &facts.VerbsDevice{Name: run.Port(f.From).Device},
					VerbsPort: &facts.VerbsPort{Port: rdma.Port{Number: 1, LinkLayer: rdma.Ethernet, RateGbps: 400}}}
			}
			if carry(f, 388/float64(f.Fan)); f.From.Index == 0 && change != nil {
				change(f)
			}
		}
	}
}

func carry(f *fleetrun.Flow, gbps float64) {
	r := &pairrun.Reading{Size: pairrun.JudgedSize, Memory: probe.HostMemory}
	r.Elapsed, r.Flows = time.Second, []pairrun.Flow{{Writes: uint64(gbps * 1e9 / 8 / pairrun.JudgedSize), Elapsed: time.Second}}
	f.Trial().Readings = []*pairrun.Reading{r}
}

func count(f *fleetrun.Flow, name string, growth uint64) {
	for at := range 2 {
		f.Trial().Before[at].Counters, f.Trial().After[at].Counters = rdma.Counters{name: 0}, rdma.Counters{name: growth}
	}
}

// leaves puts the nodes below leaf switches s0, s1... in turn, so that neighbours in rank are apart.
func leaves(count int) func(*fleetrun.Run) {
	return func(run *fleetrun.Run) {
		top := fleetrun.Switch{Name: "top"}
		for leaf := range count {
			run.Switches = append(run.Switches, fleetrun.Switch{Name: fmt.Sprint("s", leaf), Leaf: true})
		}
		for i, n := range run.Nodes {
			run.Switches[i%count].Hosts, top.Hosts = append(run.Switches[i%count].Hosts, n.Host), append(top.Hosts, n.Host)
		}
		run.Switches = append(run.Switches, top)
	}
}

// below fails the links of rail 0 that have so many ends below one of count leaves.
func below(count, leaf int, rule string, ends ...int) func(a, b string) string {
	return func(a, b string) string {
		found := 0
		for _, port := range []string{a, b} {
			var node int
			if _, _ = fmt.Sscanf(port, "n%d", &node); node%count == leaf && strings.HasSuffix(port, "a") {
				found++
			}
		}
		if slices.Contains(ends, found) {
			return rule
		}
		return ""
	}
}

func (c ruleCase) check(t *testing.T) {
	t.Helper()
	result, failures := fleetcheck.Judge(c.run(), &check.Result{})
	checktest.Want(t, result, c.want...)
	checktest.Says(t, result, c.says...)
	if _, blamed := failures[c.blamed]; len(failures) > 1 || blamed != (c.blamed != "") || c.blamed == "" && len(failures) > 0 {
		t.Errorf("blamed %v, want %q", failures, c.blamed)
	}
}

func TestPatterns(t *testing.T) {
	congested := list("warn fleet.congestion a:1")
	for name, c := range map[string]ruleCase{
		"a healthy all-to-all": {after: crowd(probe.PatternAllToAll, nil)},
		"ECN at work":          {after: crowd(probe.PatternIncast, func(f *fleetrun.Flow) { count(f, "rp_cnp_handled", 90000) })},
		"losses": {
			after: crowd(probe.PatternIncast, func(f *fleetrun.Flow) { count(f, "packet_seq_err", 900) }),
			want:  congested, says: list("packets are lost", "packet_seq_err +5400", "Turn on PFC", "to n0 a:1"),
		},
		"half the total, with pauses": {
			after: crowd(probe.PatternRing, func(f *fleetrun.Flow) { carry(f, 195); count(f, "rx_prio3_pause", 7) }),
			want:  congested, says: list("50% of what", "rx_prio3_pause +42", "uplinks that are too few"),
		},
		"a starved sender": {
			after: crowd(probe.PatternIncast, func(f *fleetrun.Flow) { carry(f, []float64{0, 4, 96, 96, 96, 96}[f.From.Node]) }),
			want:  list("info fleet.congestion a:1"), says: list("1 of 5 senders", "(n1 a:1)", "fairness of 0.82"),
		},
		"a sender that pauses starve": {
			after: crowd(probe.PatternIncast, func(f *fleetrun.Flow) {
				carry(f, []float64{0, 4, 96, 96, 96, 96}[f.From.Node])
				count(f, "rx_prio3_pause", 7)
			}),
			want: congested,
		},
		"broken connections": {
			after: crowd(probe.PatternIncast, func(f *fleetrun.Flow) {
				f.Trial().Failure = &pairrun.Failure{Fault: &facts.Fault{Kind: facts.FaultCompletion, Status: 12}}
			}),
			want: list("fail fleet.congestion a:1"), says: list("5 of 5 connections broke"),
		},
		"damage in a crowd": {
			after: crowd(probe.PatternRing, func(f *fleetrun.Flow) { f.Trial().Failure = &pairrun.Failure{Damage: &pairrun.Damage{Wrong: 1}} }),
			want:  list("fail pair.corrupt a:1"),
		},
		"loops short of CPU": {
			after: crowd(probe.PatternRing, func(f *fleetrun.Flow) { carry(f, 195); f.Trial().Readings[0].Starved = time.Second / 2 }),
			want:  list("unchecked fleet.congestion a:1"),
		},
		"more loops than CPUs": {
			after: crowd(probe.PatternAllToAll, func(f *fleetrun.Flow) { carry(f, 30); f.Trial().Readings[0].Oversubscribed = true }),
			want:  list("unchecked fleet.congestion a:1"),
		},
		"a busy port": {
			after: crowd(probe.PatternRing, func(f *fleetrun.Flow) { f.Run, f.Untried = nil, "a job is using the port" }),
			want:  list("unchecked fleet.congestion a:1"),
		},
		"a bad port is no congestion": {
			fault: failing("pair.packet-loss", "n3 a"), want: list("fail fleet.bad-port a:1"), blamed: "n3",
			after: crowd(probe.PatternIncast, func(f *fleetrun.Flow) {
				if f.From.Node == 3 {
					carry(f, 5)
					count(f, "packet_seq_err", 900)
				}
			}),
		},
		"too few uplinks": {
			before: leaves(2), want: list("warn fleet.congestion s0,s1,a:1"), says: list("cross the uplinks of switch s0 or s1"),
			after: crowd(probe.PatternAllToAll, func(f *fleetrun.Flow) {
				if f.From.Node%2 != f.To.Node%2 {
					carry(f, 20)
				}
			}),
		},
	} {
		c.nodes = 6
		t.Run(name, c.check)
	}
}

func TestSwitches(t *testing.T) {
	for name, c := range map[string]ruleCase{
		"healthy":                 {nodes: 12, before: leaves(4)},
		"dead uplinks":            {nodes: 12, before: leaves(4), fault: below(4, 1, "pair.unreachable", 1), want: list("fail fleet.bad-path s1,a:1")},
		"slow uplinks":            {nodes: 8, before: leaves(4), fault: below(4, 3, "pair.slow", 1), want: list("warn fleet.bad-path s3,a:1")},
		"two leaves":              {nodes: 4, before: leaves(2), fault: below(2, 0, "pair.bad-route", 1), want: list("fail fleet.bad-path s0,s1,a:1")},
		"a dead leaf":             {nodes: 16, before: leaves(4), fault: below(4, 2, "pair.unreachable", 1, 2), want: list("fail fleet.bad-path s2,a:1")},
		"one port of a leaf":      {nodes: 8, before: leaves(4), fault: failing("pair.slow", "n5 a"), want: list("fail fleet.bad-port a:1"), blamed: "n5"},
		"a bad route to one node": {nodes: 6, fault: failing("pair.bad-route", "n3 a"), want: list("fail fleet.bad-path a:1")},
		"every leaf the same":     {nodes: 8, before: leaves(4), fault: failing("pair.slow", " a"), want: list("fail fleet.fabric a:1")},
	} {
		t.Run(name, c.check)
	}
}

func TestTheRightSwitchIsNamedWhateverTheShape(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		count := 2 + random.IntN(6)
		nodes, leaf, ends := 2*count+random.IntN(20), random.IntN(count), [][]int{{1}, {1, 2}}[random.IntN(2)]
		run := ruleCase{nodes: nodes, before: leaves(count), fault: below(count, leaf, "pair.unreachable", ends...)}.run()
		result, failures := fleetcheck.Judge(run, &check.Result{})
		if len(failures) > 0 || len(result.Findings) != 1 || !strings.Contains(fmt.Sprint(result.Findings[0].Subjects), fmt.Sprint("s", leaf)) {
			t.Errorf("%d nodes, leaf %d of %d, %v: blamed %v, with %+v", nodes, leaf, count, ends, failures, result.Findings)
		}
	}
}

func TestBaseline(t *testing.T) {
	earlier := func(gbps float64, size int) func(*fleetrun.Run) {
		return func(run *fleetrun.Run) {
			run.Baseline = &pairrun.Baseline{}
			for _, link := range run.Links {
				link.Bandwidth = []probe.Bandwidth{{Gbps: gbps, Size: size}}
				run.Baseline.Links = append(run.Baseline.Links, link)
			}
		}
	}
	for name, c := range map[string]ruleCase{
		"within the noise": {after: earlier(410, 0)},
		"slower":           {after: earlier(780, 0), want: list("warn pair.regressed a:1,b:1"), says: list("8 ports are slower", "down 50%")},
		"another test":     {after: earlier(780, 8), want: list("unchecked pair.regressed a:1,b:1")},
	} {
		c.nodes = 4
		t.Run(name, c.check)
	}
}
