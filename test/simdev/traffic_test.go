package simdev_test

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"fabricprobe/test/simdev"
)

func TestBytesArriveWhileNeitherEndCallsVerbs(t *testing.T) {
	for _, mode := range []simdev.Mode{simdev.Strict, simdev.Paced} {
		for _, args := range []string{"size=8", "size=65536", "size=64 burst=4", "size=65536 burst=4"} {
			outcome{args: "ping-pong depth=200 " + args, prints: "done"}.check(t, roceNode(mode))
		}
	}
}

func TestAKilledPeerIsGoneButAFrozenOneStillReceives(t *testing.T) {
	for _, mode := range []simdev.Mode{simdev.Strict, simdev.Paced} {
		outcome{args: "signal-peer signal=9", prints: retryExceeded, loss: "does not exist"}.check(t, roceNode(mode))
		outcome{args: "signal-peer signal=19", prints: "status 0"}.check(t, roceNode(mode))
	}
}

func TestPacedRates(t *testing.T) {
	for name, c := range map[string]struct {
		args   string
		faults []simdev.Fault
		want   []float64
	}{
		"one QP":            {args: "qps=1", want: []float64{400}},
		"shared fairly":     {args: "qps=4", want: []float64{100, 100, 100, 100}},
		"each way apart":    {args: "qps=3 reverse=1", want: []float64{200, 200, 400}},
		"slow sending port": {"qps=2", []simdev.Fault{simdev.SlowPort{Device: "near", Gbps: 190}}, []float64{95, 95}},
		"slow far port":     {"qps=2", []simdev.Fault{simdev.SlowPort{Device: "far", Gbps: 190}}, []float64{95, 95}},
		"slow QP":           {"qps=3", []simdev.Fault{simdev.SlowQP{Device: "far", QP: 2, Gbps: 40}}, []float64{180, 40, 180}},
	} {
		t.Run(name, func(t *testing.T) {
			// The queues hold 0.7 s of writes. A busy machine could keep the program away for longer, so it has several tries.
			var got string
			for range 10 {
				got = provoke(t, simdev.NewFabric(t), roceNode(simdev.Paced, c.faults...),
					"rates buffer=0x100000 depth=32768 window_ms=150 "+c.args)
				if within(strings.Fields(got), c.want, 0.003) {
					return
				}
			}
			t.Errorf("read %s Gb/s, want %v", got, c.want)
		})
	}
}

func within(readings []string, want []float64, tolerance float64) bool {
	for i, reading := range readings {
		value, err := strconv.ParseFloat(reading, 64)
		if err != nil || i >= len(want) || math.Abs(value/want[i]-1) > tolerance {
			return false
		}
	}
	return len(readings) == len(want)
}
