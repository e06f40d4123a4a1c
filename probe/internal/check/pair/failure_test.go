package paircheck_test

import (
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

func refusal(fault facts.Fault) *pairrun.Failure {
	return &pairrun.Failure{Step: pairrun.StepConnect, Fault: &fault}
}

func TestFailures(t *testing.T) {
	const dead, blackhole = "fail pair.unreachable mlx5_0:1", "fail pair.mtu-blackhole "
	judge(t, []ruleCase{
		{
			name: "two dead rails are one finding", plant: func(r record) { kill(r.first, r.second) },
			want: "fail pair.unreachable mlx5_0:1,mlx5_1:1", says: []string{"Between 2 pairs of ports, "},
		},
		{name: "one port is to blame", want: dead, says: []string{"On n2 mlx5_0:1, "}, plant: func(r record) {
			kill(r.first)
			r.first.ReachesOthers[local] = true
		}},
		{name: "no GID", want: dead, says: []string{"n2 mlx5_0:1 has no GID at index 7"}, plant: func(r record) {
			r.first.Reached, r.first.Sides[remote].GID = false, rdma.GID{Index: 7}
			r.first.Obstacle = pairrun.Obstacle{Kind: pairrun.NoGID, At: remote, Forced: true}
		}},
		{name: "black holes at two MTUs stay apart", want: blackhole + "mlx5_0:1;" + blackhole + "mlx5_1:1", plant: func(r record) {
			r.first.Failure, r.second.Failure, r.second.MTU = timedOut(pairrun.StepFullWrite), timedOut(pairrun.StepFullWrite), 1024
		}},
		{name: "it dies under load", want: "fail pair.link-lost mlx5_0:1", plant: func(r record) {
			r.first.Failure = timedOut(pairrun.StepBandwidth)
		}},
		{name: "damage", want: "fail pair.corrupt mlx5_0:1", says: []string{"3 of 8 bytes"}, plant: func(r record) {
			r.first.Failure = &pairrun.Failure{Damage: &pairrun.Damage{Checked: 8, Wrong: 3}}
		}},
		{name: "the receiver refuses a write", want: "fail pair.setup mlx5_7:1", plant: func(r record) {
			r.Ends[remote].Ports[0].Device.Name = "mlx5_7"
			r.first.Failure = refusal(facts.Fault{Kind: facts.FaultCompletion, Status: 10})
		}},
		{name: "refusals on two hosts stay apart", want: "fail pair.setup mlx5_0:1;fail pair.setup mlx5_1:1", plant: func(r record) {
			r.first.Failure, r.second.Failure = refusal(facts.Fault{}), refusal(facts.Fault{})
			r.second.Failure.At = remote
		}},
		{name: "a limit on locked memory", want: "fail rdma.memlock mlx5_0:1", says: []string{"64 KiB"}, plant: func(r record) {
			r.first.Failure = refusal(facts.Fault{Kind: facts.FaultNoMemory, Memlock: new(uint64(64 << 10))})
		}},
		{name: "only GPU memory fails", want: "fail gpu.direct mlx5_0:1,0000:05:00.0", plant: func(r record) {
			read(r.first, host, 195)
			r.first.GPUFailure = timedOut(pairrun.StepBandwidth)
		}},
		{name: "a GPU in use", plant: func(r record) { r.first.GPUSkipped[remote] = "in use" }, want: "unchecked gpu.direct"},
	})
}

func TestPorts(t *testing.T) {
	apart := func(r record) { kill(r.try(0, 1), r.try(1, 0)) }
	judge(t, []ruleCase{
		{name: "separate rails", plant: apart, want: "info pair.rails-isolated mlx5_0:1,mlx5_1:1", says: []string{"CROSS_NIC=0"}},
		{name: "and a job that crosses them", want: "fail pair.rails-isolated NCCL_CROSS_NIC,mlx5_0:1,mlx5_1:1", plant: func(r record) {
			apart(r)
			r.Ends[local].Job = &pairrun.Job{CrossNIC: 1}
		}},
		{
			name: "no active port at one end", plant: func(r record) { r.Trials, r.Ends[remote].Ports = nil, nil },
			want: "fail pair.unreachable mlx5_0:1,mlx5_1:1", says: []string{"n2 has no active Ethernet port"},
		},
		{
			name: "nor at the other", plant: func(r record) { r.Trials, r.Ends[local].Ports, r.Ends[remote].Ports = nil, nil, nil },
			want: "fail pair.unreachable mlx5_0:1,mlx5_1:1", says: []string{"No port that was to be tested"},
		},
	})
}

func TestConditions(t *testing.T) {
	judge(t, []ruleCase{
		{name: "a little traffic", plant: func(r record) { r.first.Usage[remote].Gbps = new(9.0) }},
		{
			name: "a job's traffic", plant: func(r record) { r.first.Usage[remote].Gbps = new(11.0) },
			want: "info pair.port-busy mlx5_0:1;unchecked pair.slow mlx5_0:1", says: []string{"On n2 mlx5_0:1, "},
		},
		{name: "a far CPU", plant: func(r record) { r.first.Pinning[local].Far = true }, want: "info pair.placement mlx5_0:1"},
		{name: "a signal", want: "unchecked pair.slow mlx5_1:1", says: []string{"stopped early: interrupted"}, plant: func(r record) {
			r.first.Finished, r.Stop = true, &pairrun.Stop{Cause: "interrupted"}
		}},
		{name: "silence", want: "fail pair.peer-lost mlx5_0:1;unchecked pair.slow", says: []string{"answering"}, plant: func(r record) {
			r.Stop = &pairrun.Stop{PeerLost: true, PeerSilent: true, Rail: r.first}
		}},
	})
}

func TestEachRailHasItsOwnShareOfAFinding(t *testing.T) {
	r := switchedPair()
	read(r.first, host, 100)
	read(r.second, host, 100)
	r.first.Finished, r.Stop = true, &pairrun.Stop{Cause: "interrupted"}
	result, grades := suite.PairLinks(r.Run)
	checktest.Want(t, result, "fail pair.slow mlx5_0:1,mlx5_1:1", "unchecked pair.slow mlx5_1:1")
	for _, rail := range r.Trials {
		got := grades[rail]
		own := len(got.Faults) == 1 && got.Faults[0].Severity == probe.Fail &&
			strings.HasPrefix(got.Faults[0].Summary, "Between "+rail.String())
		if !own || !got.Slow || (got.Unjudged == "") != rail.Finished {
			t.Errorf("%v: got %+v", rail, got)
		}
	}
}
