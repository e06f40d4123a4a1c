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
