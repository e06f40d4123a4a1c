package perftest_test

import (
	"strings"
	"testing"

	"fabricprobe/test/simdev"
	"fabricprobe/test/simdev/perftest"
)

func roce(t *testing.T, mode simdev.Mode) perftest.Pair {
	t.Helper()
	return perftest.Pair{
		Fabric: simdev.NewFabric(t),
		Client: simdev.Config{Node: "a", Mode: mode, Devices: []simdev.Device{simdev.RoCEDevice("nic0", "10.0.0.1")}},
		Server: simdev.Config{Node: "b", Mode: mode, Devices: []simdev.Device{simdev.RoCEDevice("nic0", "10.0.0.2")}},
	}
}

func infiniBand(t *testing.T, mode simdev.Mode) perftest.Pair {
	t.Helper()
	pair := roce(t, mode)
	pair.Client.Devices[0], pair.Server.Devices[0] = simdev.InfiniBandDevice("nic0", 1), simdev.InfiniBandDevice("nic0", 2)
	return pair
}

func wantWrites(t *testing.T, fabric *simdev.Fabric, want uint64) {
	t.Helper()
	var writes uint64
	for _, qp := range fabric.QPs() {
		writes += qp.Writes
	}
	if refusals := fabric.Refusals(); writes != want || len(refusals) > 0 {
		t.Errorf("%d writes with refusals %v, want %d with none", writes, refusals, want)
	}
}

func TestStockWriteBandwidthRunsInEveryMode(t *testing.T) {
	for name, c := range map[string]struct {
		pair   func(*testing.T, simdev.Mode) perftest.Pair
		mode   simdev.Mode
		flags  string
		writes uint64
	}{
		"strict RoCE":       {roce, simdev.Strict, "-n 500 -q 2 -b", 2000},
		"paced InfiniBand":  {infiniBand, simdev.Paced, "-n 2000", 2000},
		"instant post list": {roce, simdev.Instant, "-n 3200 -s 8 -l 32 -Q 32 -N", 3200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pair := c.pair(t, c.mode)
			if got := pair.WriteBandwidth(t, strings.Fields(c.flags)...); got.Mpps <= 0 {
				t.Errorf("read %+v", got)
			}
			wantWrites(t, pair.Fabric, c.writes)
		})
	}
}

func TestStockWriteLatencyRunsWhereBytesMove(t *testing.T) {
	for _, mode := range []simdev.Mode{simdev.Strict, simdev.Paced} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			pair := roce(t, mode)
			if got := pair.WriteLatency(t, "-n", "50"); got <= 0 {
				t.Errorf("median %v", got)
			}
			wantWrites(t, pair.Fabric, 100)
		})
	}
}

func TestStockReadAndSendBandwidthRunInEveryMode(t *testing.T) {
	for _, op := range []string{"read", "send"} {
		for _, mode := range []simdev.Mode{simdev.Strict, simdev.Paced, simdev.Instant} {
			t.Run(op+" "+mode.String(), func(t *testing.T) {
				t.Parallel()
				pair := roce(t, mode)
				if got := pair.Bandwidth(t, op, "-n", "1500", "-s", "4096"); got.Mpps <= 0 {
					t.Errorf("read %+v", got)
				}
				wantWrites(t, pair.Fabric, 1500)
			})
		}
	}
}
