package fleetrun

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
)

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestAPeersNameIsNoCommandAndNoPath(t *testing.T) {
	var run Run
	run.Place.Nodes = []string{"", "", "", "", "n5", "n1"}
	run.AddNodes([]*Identity{
		{Name: "n1", Hardware: "a"}, {Name: "n1", Hardware: "a"}, {Name: "n1", Hardware: "b"}, {Name: "../n[1-9]; reboot"}, nil, nil,
	})
	var got [][3]string
	for _, n := range run.Nodes {
		got = append(got, [3]string{n.Name, n.Host, n.FileName()})
	}
	wantEqual(t, "extra ranks", run.ExtraRanks, 1)
	wantEqual(t, "names, hosts and files", got, [][3]string{
		{"n1.rank0", "n1", "n1.rank0.json"}, {"n1.rank2", "n1", "n1.rank2.json"}, {"../n[1-9]; reboot", "", "rank3.json"},
		{"n5", "n5", "n5.json"}, {"rank 5", "", "rank5.json"},
	})
}

func TestALinksOutcome(t *testing.T) {
	passed := blame.Result{Gbps: 390, CeilingGbps: 397}
	for name, c := range map[string]struct {
		change func(*probe.Link)
		want   blame.Result
	}{
		"sound": {func(*probe.Link) {}, passed},
		"lossy": {
			func(l *probe.Link) {
				l.Faults = []probe.LinkFault{{Rule: "pair.packet-loss", Severity: probe.Warn, Summary: "lost",
					Evidence: []string{"1", "2", "3", "4"}}}
			},
			blame.Result{
				Outcome: blame.Slow, Cause: blame.Cause{Rule: "pair.packet-loss"}, OnlyWarned: true,
				Gbps: 390, CeilingGbps: 397, Evidence: []string{"lost", "1", "2", "3"},
			},
		},
		"busy": {func(l *probe.Link) { l.Unjudged = "a job" }, blame.Result{Outcome: blame.Unjudged, CeilingGbps: 397,
			Evidence: []string{"a job"}}},
		"in GPU memory alone": {
			func(l *probe.Link) {
				l.Bandwidth, l.GPUCeilingGbps = []probe.Bandwidth{{Memory: probe.GPUMemory, Gbps: 200}}, new(226.0)
			}, blame.Result{Gbps: 200, CeilingGbps: 226},
		},
	} {
		link := probe.Link{CeilingGbps: new(397.0), Bandwidth: []probe.Bandwidth{{Gbps: 391}, {Gbps: 390}}}
		c.change(&link)
		wantEqual(t, name, fmt.Sprintf("%+v", new(Run).resultOf(link)), fmt.Sprintf("%+v", c.want))
	}
}

func linkOf(local, remote string) probe.Link {
	return probe.Link{Local: probe.LinkEnd{Host: "a", Device: local, Port: 1}, Remote: probe.LinkEnd{Host: "b", Device: remote, Port: 1}}
}

func TestAnUnpairedPortIsOneOnNoRail(t *testing.T) {
	test := PairTest{Rails: []probe.Link{linkOf("x", "y")}}
	for port, want := range map[[2]string]bool{{"a", "x:1"}: false, {"b", "y:1"}: false, {"a", "y:1"}: true, {"b", "x:1"}: true} {
		f := probe.Finding{Rule: "pair.unreachable", Host: port[0], Subjects: port[1:]}
		wantEqual(t, fmt.Sprint(port), test.unpaired(f), want)
	}
}

func TestOnlyAnUnjudgedRailsOwnEntryIsLeftOut(t *testing.T) {
	test := PairTest{Rails: []probe.Link{linkOf("x", "x"), linkOf("y", "z")}, Unchecked: []probe.Unchecked{
		{Rule: "gpu.direct", Subjects: []string{"x:1"}},
		{Rule: "pair.slow", Reason: "beside the others", Subjects: []string{"y:1", "z:1"}},
		{Rule: "pair.slow", Reason: "beside the others", Subjects: []string{"x:1"}},
	}}
	want := test.Unchecked
	test.Rails[0].Unjudged = "in some words"
	test.Unchecked = append([]probe.Unchecked{{Rule: "pair.slow", Reason: "in other words", Subjects: []string{"x:1"}}}, want...)
	wantEqual(t, "entries", test.uncheckedBesideRails(), want)
}

func TestSkipsAreBounded(t *testing.T) {
	var skips Skips
	for i := range 2 * maxSkips {
		skips.Add(probe.Unchecked{Reason: fmt.Sprint(i), Subjects: []string{fmt.Sprint(i)}}, fmt.Sprint("n", i))
	}
	last := skips[len(skips)-1]
	wantEqual(t, "counts", []int{len(skips), len(last.Subjects), len(last.Nodes)}, []int{maxSkips + 1, maxSubjects, maxSkips})
}
