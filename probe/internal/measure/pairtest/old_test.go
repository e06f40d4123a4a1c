package pairtest

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/test/simdev"
)

// firstRelease is an end that has only the operations of the first release.
type firstRelease struct{ wire.End }

func (e firstRelease) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	if !slices.Contains(strings.Fields("survey facts usage state open connect tune write check ping-pong close"), op) {
		return wire.Handlers{}.Call(ctx, op, body)
	}
	return e.End.Call(ctx, op, body)
}

func TestAnOlderFarEndRefusesOnlyWhatItLacks(t *testing.T) {
	node := simdev.Config{Node: "a", Mode: simdev.Paced, Devices: []simdev.Device{simdev.RoCEDevice("mlx5_0", "10.0.0.1")}}
	for _, variable := range simdev.NewFabric(t).Env(node) { // The workers inherit it.
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	end := NewLocalEnd(t.Context(), wire.DefaultStallLimit)
	defer end.Close()
	for lacks, change := range map[string]func(*pairrun.Plan){
		"--op read":    func(p *pairrun.Plan) { p.Op = probe.OpRead },
		"--op send":    func(p *pairrun.Plan) { p.Op = probe.OpSend },
		"--test paths": func(p *pairrun.Plan) { p.Paths = true },
		"11 hours":     func(p *pairrun.Plan) { p.Soak = 12 * time.Hour },
		"":             func(p *pairrun.Plan) { p.Soak, p.LoadedLatency = time.Second/10, true },
	} {
		plan := pairrun.Plan{Op: probe.OpWrite, Memory: probe.HostMemory, Bandwidth: true, Latency: true, Sweep: true, Force: true}
		change(&plan)
		run, err := Run(t.Context(), Options{Plan: plan, StallLimit: wire.DefaultStallLimit}, end, firstRelease{end})
		if lacks != "" {
			if err == nil || !strings.Contains(err.Error(), "too old for this test") || !strings.Contains(err.Error(), lacks) {
				t.Errorf("%s: %v", lacks, err)
			}
		} else if err != nil {
			t.Error(err)
		} else if rail := run.Rails()[0]; rail.Failure != nil || rail.Routes != nil || len(rail.Readings) != 1 || !rail.Finished {
			t.Errorf("%+v", rail)
		}
	}
}
