//go:build soak

package pair_test

import (
	"fmt"
	"testing"
	"time"

	"fabricprobe/probe"
)

func TestEveryDiagnosisTenTimesWithin30Seconds(t *testing.T) {
	l := boot(t)
	l.Shape(t, railMbps)
	for _, diagnosis := range diagnoses {
		var longest time.Duration
		for range 10 {
			t.Run(diagnosis.name, func(t *testing.T) {
				f := &fabric{Lab: l, t: t}
				diagnosis.run(f)
				if longest = max(longest, f.took); f.took > 30*time.Second {
					t.Errorf("it took %v", f.took)
				}
			})
		}
		if longest > 0 { // -run may have left it out.
			t.Logf("%s: the longest run took %v", diagnosis.name, longest.Round(100*time.Millisecond))
		}
	}
}

func TestBadRoutesTenTimes(t *testing.T) {
	l := boot(t)
	l.ShortenGIDTables(t)
	l.Shape(t, railMbps)
	for name, flags := range map[string]string{"default": "", "paths": "--test paths"} {
		for _, oneIn := range []int{8, 32, 0} {
			for range 10 {
				t.Run(fmt.Sprintf("%s/%d", name, oneIn), func(t *testing.T) {
					f := &fabric{Lab: l, t: t, flags: rail1 + flags}
					if oneIn > 0 {
						f.badRoute(oneIn)
					} else if report := f.pair(""); report.Verdict != probe.VerdictPass || report.Links[0].Routes == nil {
						t.Errorf("a sound fabric gives:\n%s", f.text(report))
					}
				})
			}
		}
	}
}

func TestOutagesOf2And15Seconds(t *testing.T) {
	l := boot(t)
	l.Shape(t, railMbps)
	for range 5 {
		t.Run("soak", func(t *testing.T) { outagesInASoak(&fabric{Lab: l, t: t}, 2*time.Second, 15*time.Second) })
	}
}

func TestASoakGoesOnThroughALinkTakenDown(t *testing.T) {
	f := &fabric{Lab: boot(t), t: t}
	f.Shape(t, railMbps)
	wait := f.start(rail1 + "--soak 18")
	f.Node(1).WaitSending(f.t, 1)
	time.Sleep(2 * time.Second)
	f.Node(2).MustRun(t, "ip link set eth2 down; sleep 8; ip link set eth2 up")
	report := wait()
	f.wantFindings(report, "fail pair.intermittent rxe1:1")
	f.wantText(report, "On n2 rxe1:1, the link went down", "link_downed +1", "256 flows, all work")
	if soak := report.Links[0].Soak; soak.OutageCount != 1 || soak.DownSeconds < 7 || soak.DownSeconds > 10 {
		t.Errorf("got %+v", soak)
	}
}
