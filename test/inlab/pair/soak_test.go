//go:build soak

package pair_test

import (
	"testing"
	"time"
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
