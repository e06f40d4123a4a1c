package pairrun

import (
	"math"
	"testing"
	"time"
)

func TestAWeekOfSoakKeepsItsMeanInBoundedSpace(t *testing.T) {
	const week = 7 * 24 * time.Hour
	var soak Soak
	for at := time.Duration(0); at < week; at += 10 * time.Second {
		soak.Add(at, 9*time.Second, 100)
		soak.AddOutage(SoakOutage{Outage: Outage{At: at + 9*time.Second, Length: time.Second}})
	}
	rates := soak.Rates(0)
	if len(rates) > maxSteps || len(soak.Outages) != MaxOutages || soak.OutageCount != int(week/(10*time.Second)) || soak.Down != week/10 {
		t.Errorf("%d steps, and %d of %d outages of %v", len(rates), len(soak.Outages), soak.OutageCount, soak.Down)
	}
	for step, gbps := range rates {
		if math.Abs(gbps-90) > 0.5 {
			t.Errorf("step %d has %g Gb/s", step, gbps)
		}
	}
}

func TestAnOutageThatOutlastsAConnectionIsOne(t *testing.T) {
	var soak Soak
	soak.AddOutage(SoakOutage{Outage: Outage{At: time.Second, Length: 4 * time.Second}})
	soak.AddOutage(SoakOutage{Outage: Outage{At: 5 * time.Second, Length: 2 * time.Second}})
	if soak.OutageCount != 1 || soak.Longest != 6*time.Second {
		t.Errorf("%+v", soak)
	}
}
