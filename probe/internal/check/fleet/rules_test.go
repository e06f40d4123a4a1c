package fleetcheck_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	fleetcheck "fabricprobe/probe/internal/check/fleet"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/profile"
)

func TestMain(m *testing.M) { checktest.Main(m, "fleet") }

// ruleCase is a run of nodes n0, n1... with the ports a:1 and b:1.
type ruleCase struct {
	nodes int
	// fault names the rule that the link between two ports fails by, if any. Ports are such as "n1 a".
	fault func(a, b string) string
	// before and after change the record on either side of the rounds.
	before, after func(*fleetrun.Run)
	want, says    []string
	blamed        string
}

func (c ruleCase) run() *fleetrun.Run {
	run := &fleetrun.Run{}
	for rank := range c.nodes {
		n := &fleetrun.Node{Rank: rank, Name: fmt.Sprint("n", rank), Host: fmt.Sprint("n", rank), Profile: &profile.Node{}, CPUs: 1}
		n.SetPorts([]probe.FleetPort{{Device: "a", Port: 1}, {Device: "b", Port: 1, Rail: 1}})
		run.Nodes = append(run.Nodes, n)
	}
	if c.before != nil {
		c.before(run)
	}
	run.StartSeries()
	for pairs := run.Series.Next(); len(pairs) > 0; pairs = run.Series.Next() {
		for _, pair := range pairs {
			run.AddTest(pair, fleetrun.PairTest{Rails: []probe.Link{c.link(pair, "a"), c.link(pair, "b")}}, nil)
		}
	}
	run.Verdict = run.Series.Conclude()
	if c.after != nil {
		c.after(run)
	}
	return run
}

func (c ruleCase) link(pair blame.Pair, device string) probe.Link {
	end := probe.LinkEnd{Device: device, Port: 1}
	link := probe.Link{Local: end, Remote: end, CeilingGbps: new(397.0), Bandwidth: []probe.Bandwidth{{Gbps: 390}}}
	if c.fault != nil {
		if rule := c.fault(fmt.Sprint("n", pair.A, " ", device), fmt.Sprint("n", pair.B, " ", device)); rule != "" {
			link.Faults = []probe.LinkFault{{Rule: rule, Severity: probe.Fail}}
		}
	}
	return link
}

// failing makes every link fail whose two ends have all the parts in their names.
func failing(rule string, parts ...string) func(a, b string) string {
	return func(a, b string) string {
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(a+","+b, part) }) {
			return ""
		}
		return rule
	}
}

func absent(absence fleetrun.Absence) func(*fleetrun.Run) {
	return func(run *fleetrun.Run) { run.Nodes[2].Absence, run.Nodes[2].AbsenceDetail = absence, "was late" }
}

func list(entries ...string) []string { return entries }

func TestRules(t *testing.T) {
	for name, c := range map[string]ruleCase{
		"healthy": {},
		"a dead port": {
			fault: failing("pair.unreachable", "n3 b"), want: list("fail fleet.bad-port b:1"), blamed: "n3", says: list("carries nothing"),
		},
		"a port that damages data": {
			fault: failing("pair.corrupt", "n3 a"), want: list("fail fleet.bad-port a:1"), blamed: "n3", says: list("ECC log"),
		},
		"a rule of a later release": {
			fault: failing("pair.later", "n3 a"), want: list("fail fleet.bad-port a:1"), blamed: "n3", says: list("A newer fabricprobe"),
		},
		"a slow node": {fault: failing("pair.slow", "n3"), want: list("fail fleet.bad-node a:1,b:1"), blamed: "n3"},
		"a dead rail": {fault: failing("pair.unreachable", " b"), want: list("fail fleet.fabric b:1"),
			says: list("On 6 of 6 nodes, rail 1")},
		"a slow path": {fault: failing("pair.slow", "n0 a", "n1 a"), want: list("warn fleet.bad-path a:1"), says: list("In every try")},
		"two nodes": {
			nodes: 2, fault: failing("pair.unreachable", "n0 a"), want: list("fail fleet.bad-path a:1"),
			says: list("could not tell which end"),
		},
		"a port that dropped out": {
			after: func(run *fleetrun.Run) { run.Nodes[1].Active[0].DroppedOutIn = 2 }, want: list("fail fleet.bad-port a:1"), blamed: "n1",
		},
		"a rank that died": {before: absent(fleetrun.Died), want: list("fail fleet.missing-node rank 2"), blamed: "n2",
			says: list("OOM")},
		"a rank that froze": {before: absent(fleetrun.Froze), want: list("fail fleet.missing-node rank 2"), blamed: "n2",
			says: list("wchan")},
		"a late rank": {before: absent(fleetrun.Refused), want: list("fail fleet.missing-node rank 2"),
			says: list("Rank 2 was late.")},
		"a rank told to stop":  {before: absent(fleetrun.ToldToStop), want: list("unchecked fleet.bad-port")},
		"a rank not awaited":   {before: absent(fleetrun.NotAwaited), want: list("unchecked fleet.missing-node")},
		"a rank with few CPUs": {before: func(run *fleetrun.Run) { run.Nodes[0].OnlineCPUs = 2 }, want: list("unchecked pair.slow")},
	} {
		t.Run(name, func(t *testing.T) {
			if c.nodes == 0 {
				c.nodes = 6
			}
			result, failures := fleetcheck.Judge(c.run(), &check.Result{})
			checktest.Want(t, result, c.want...)
			checktest.Says(t, result, c.says...)
			if got := strings.Join(slices.Sorted(maps.Keys(failures)), ","); got != c.blamed {
				t.Errorf("blamed %q, want %q", got, c.blamed)
			}
		})
	}
}
