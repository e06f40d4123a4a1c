package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/read/jobsettings"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/pair"
)

// usualTests leave latency out, since no rule judges it.
var usualTests = []string{string(pair.Reach), string(pair.Bandwidth)}

func testsOf(s fleetrun.Settings) []string {
	if len(s.Tests) == 0 {
		return usualTests
	}
	return s.Tests
}

// given leaves a zero open, for a job's settings to fill.
func given(value int) *int {
	if value == 0 {
		return nil
	}
	return &value
}

// pairOptions has the GID index hold for both ends, as a job's does.
func pairOptions(s fleetrun.Settings) pair.Options {
	return pair.Options{
		Tests:  lists.Map(testsOf(s), func(name string) pair.Test { return pair.Test(name) }),
		Fabric: s.Fabric, GIDIndex: s.GIDIndex, RemoteGIDIndex: s.GIDIndex, PKeyIndex: s.PKeyIndex, SL: given(s.SL),
		TrafficClass: given(s.TrafficClass), MTU: s.MTU, QPTimeout: s.QPTimeout,
		Op: s.Op, Quick: s.Quick, Size: s.Size, AllSizes: s.AllSizes,
		Direction: s.Direction, Iterations: s.Iterations, Duration: s.Duration, QPs: s.QPs, TxDepth: s.TxDepth, PostList: s.PostList,
		CQMod: s.CQMod, Memory: s.Memory, GPU: s.GPU, FromEnv: s.FromEnv, Launch: s.Launch, NCCLVersion: s.NCCLVersion,
		MinGbps: s.MinGbps, SkipVerify: s.SkipVerify, Force: s.Force,
	}
}

// plan returns that of a pattern's flows, and checks the options.
func (o Options) plan() (pairrun.Plan, error) {
	const longestLaunch = 32 << 10 // It crosses to the ranks in one request.
	p := pairrun.Plan{
		Addressing: pairrun.Addressing{
			GIDIndex: [2]*int{o.GIDIndex, o.GIDIndex}, PKeyIndex: [2]*int{o.PKeyIndex},
			SL: given(o.SL), TrafficClass: given(o.TrafficClass), MTU: o.MTU,
		},
		Fabric: o.Fabric, Memory: o.Memory, GPU: o.GPU, Op: cmp.Or(o.Op, probe.OpWrite), Size: o.Size, AllSizes: o.AllSizes,
		Direction: o.Direction, Iterations: o.Iterations, Duration: o.Duration, QPs: o.QPs, TxDepth: o.TxDepth, PostList: o.PostList,
		CQMod: o.CQMod, QPTimeout: o.QPTimeout, MinGbps: o.MinGbps, SkipVerify: o.SkipVerify, Force: o.Force, Quick: o.Quick, Soak: o.Soak,
	}
	patterns := []probe.Pattern{"", probe.PatternPairs, probe.PatternIncast, probe.PatternAllToAll, probe.PatternRing}
	switch crowded := slices.Index(patterns, o.Pattern) > 1; {
	case !slices.Contains(patterns, o.Pattern):
		return p, fmt.Errorf("there is no pattern %q", o.Pattern)
	case o.Passive && o.AllPairs:
		return p, errors.New("--passive runs no pair tests, so it cannot go with --all-pairs")
	case o.Passive && (crowded || o.Soak != 0 || o.Baseline != nil):
		return p, errors.New("--passive sends no RDMA, so it cannot go with --pattern, --soak or --baseline")

	}
	all := pairOptions(fleetrun.Settings(o.Settings))
	all.Soak, all.Baseline = o.Soak, o.Baseline
	return p, cmp.Or(all.Check(), wire.Within("the length of --launch", len(o.Launch), 0, longestLaunch))
}

// load returns the options of a pattern. With FromEnv, it takes the job's settings as rank 0 sees them.
func (o Options) load(ctx context.Context, plan pairrun.Plan) (pairtest.Options, error) {
	options := pairtest.Options{Plan: plan}
	if !o.FromEnv {
		return options, nil
	}
	job, err := jobsettings.Read(ctx, jobenv.Options{Launch: o.Launch, NCCLVersion: o.NCCLVersion})
	var oneAtATime sync.Mutex
	options.JobOn = func(ctx context.Context, _ int, end *pairrun.End) (*pairrun.Job, error) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		return pairtest.NCCLChoices(job.On(ctx, end.Node, end.Node.FabricOrDefault(o.Fabric))), nil
	}
	return options, err
}
