package jobcheck_test

import (
	"fmt"
	"testing"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	jobcheck "fabricprobe/probe/internal/check/job"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/facts/watched"
)

// What one rank may be seen to do.
var (
	spinning  = watched.Rank{Busy: 1, MainBusy: true, Profile: watched.Profile{Samples: 1000, Communicating: 990, Library: "libucp"}}
	computing = watched.Rank{Busy: 1, MainBusy: true, Profile: watched.Profile{Samples: 1000, Own: 900}}
	unsampled = watched.Rank{Busy: 1, MainBusy: true}
	sleeping  = watched.Rank{Wait: "hrtimer_nanosleep"}
	onSocket  = watched.Rank{Wait: "ep_poll"}
	blocked   = watched.Rank{Blocked: true, Wait: "rpc_wait_bit_killable", File: "/nfs/data"}
	writing   = watched.Rank{IOBytes: 1 << 30, Blocked: true}
	stopped   = watched.Rank{Stopped: true}
)

func onGPU(r watched.Rank, busy, memoryBusy int) watched.Rank {
	r.GPU, r.Profile.Library = &watched.GPU{Busy: busy, MemoryBusy: memoryBusy}, "libcuda"
	return r
}

// running has a rank on each of the nodes n1, n2 and so on.
func running(ranks ...watched.Rank) []*watched.Node {
	var nodes []*watched.Node
	for i, r := range ranks {
		r.Who, r.HoldsNIC = joblog.Who{Host: fmt.Sprint("n", i+1), PID: 100 + i, Rank: i}, true
		job := watched.Job{Key: "a", Size: len(ranks), LocalSize: 1, Ranks: []watched.Rank{r}}
		nodes = append(nodes, &watched.Node{Host: r.Host, For: 2 * time.Second, Jobs: []watched.Job{job}})
	}
	return nodes
}

func rankOn(node *watched.Node) *watched.Rank { return &node.Jobs[0].Ranks[0] }

func wantSeen(t *testing.T, nodes []*watched.Node, findings []string, phrases ...string) {
	t.Helper()
	job := watched.Wholes(nodes, "")[0]
	verdict := jobcheck.Judge(&check.Facts{Log: job.Log, Watched: job})
	checktest.Want(t, verdict.Result, findings...)
	checktest.Says(t, verdict.Result, phrases...)
}

func one(finding string) []string { return []string{finding} }

func TestAJobThatGetsOnIsLeftInPeace(t *testing.T) {
	for _, ranks := range [][]watched.Rank{
		{computing, computing}, {spinning, writing, spinning}, {spinning, computing}, {sleeping, sleeping}, {spinning, sleeping, sleeping},
		{onGPU(spinning, 100, 60), onGPU(spinning, 100, 0)}, {onGPU(spinning, 100, 0), onGPU(writing, 0, 0)},
	} {
		wantSeen(t, running(ranks...), nil)
	}
	exchanging := running(spinning, spinning, sleeping)
	rankOn(exchanging[0]).Packets = 5000
	exchanging[0].Jobs[0].Log = &joblog.Log{Events: []*joblog.Event{{Kind: joblog.Exception, Who: joblog.Who{Rank: 0}, Detail: "KeyError"}}}
	wantSeen(t, exchanging, nil)

	throughDevX := running(spinning, spinning)
	throughDevX[0].Ports = []watched.Port{{Device: "mlx5_0", Sent: 1e6, Received: 1e6}}
	wantSeen(t, throughDevX, nil)
}

func TestTheRankThatStandsOut(t *testing.T) {
	const second = "fail job.rank-missing rank 1,pid 101"
	wantSeen(t, running(computing, stopped, computing), one(second), "is stopped", "kill -CONT 101")
	wantSeen(t, running(spinning, sleeping, spinning), one(second), "asleep")
	wantSeen(t, running(onSocket, sleeping, onSocket), one(second))
	wantSeen(t, running(spinning, onSocket, spinning), one(second))
	wantSeen(t, running(spinning, blocked, onSocket), one(second), "/nfs/data")
	wantSeen(t, running(onGPU(spinning, 100, 0), onGPU(computing, 0, 0), onGPU(onSocket, 100, 0)), one(second), "GPU alone")

	nodes := running(spinning, spinning, spinning)
	nodes[1].Jobs = nil
	wantSeen(t, nodes, one("fail job.rank-missing rank 1"), "rank 1 on n2 has gone")
	nodes[1].Silence = "it had not joined"
	wantSeen(t, nodes, one("fail job.rank-missing rank 1,n2"), "n2 does not answer")
}

func TestARanksOwnErrorExplainsItsSleep(t *testing.T) {
	nodes := running(spinning, onSocket)
	nodes[0].Jobs[0].Log = &joblog.Log{Events: []*joblog.Event{{Kind: joblog.Exception, Who: joblog.Who{Rank: 1}, Detail: "KeyError"}}}
	wantSeen(t, nodes, one("fail job.rank-failed rank 1"), "hangs because rank 1 on n2 raised KeyError")
}

func TestWhenNobodyStandsOut(t *testing.T) {
	wantSeen(t, running(spinning, spinning), one("fail job.stalled"))
	wantSeen(t, running(stopped, stopped), one("fail job.stalled"), "suspended")
	wantSeen(t, running(unsampled, unsampled), one("unchecked job.stalled"), "compute or spin")
	wantSeen(t, running(spinning, spinning)[:1], []string{"info job.stalled", "unchecked job.stalled"}, "among the other 1")
}

func TestRASIsOfferedWithItsRisk(t *testing.T) {
	for version, risk := range map[joblog.Version]string{{}: "not known", {2, 26, 2}: "starts up", {2, 28, 9}: "several communicators", {2, 30, 1}: "has the fixes"} {
		nodes := running(spinning, spinning)
		nodes[0].Jobs[0].RAS, nodes[0].Jobs[0].NCCL = true, version
		wantSeen(t, nodes, one("fail job.stalled"), "--ras", risk)
	}
}

func TestPacketsThatDoNotArrive(t *testing.T) {
	// Every node has the same QP numbers. lost gives what a sender is ahead of each receiver.
	mesh := func(counter string, lost func(from, to int) int) []*watched.Node {
		nodes := running(spinning, spinning, spinning)
		for a, node := range nodes {
			for b := range nodes {
				if psn := func(from, to int) int { return 1<<24 - 10 + 100000*from + 700000*to }; a != b {
					rankOn(node).StillQPs = append(rankOn(node).StillQPs,
						rdma.QP{Device: "mlx5_0", Number: 17, Peer: 17, Sent: (psn(a, b) + lost(a, b)) % (1 << 24), Received: psn(b, a) % (1 << 24)})
				}
			}
			rankOn(node).ListedQPs, node.Ports = 2, []watched.Port{{Device: "mlx5_0", Sent: 6, Trouble: rdma.Counters{"local_ack_timeout_err": 2, counter: 2}}}
		}
		return nodes
	}
	toThird := func(_, to int) int { return map[int]int{2: 32}[to] }
	wantSeen(t, mesh("", toThird), one("fail job.path-failed mlx5_0:1"), "hangs because n3's mlx5_0", "32 packets", "n1 could not reach n3")
	wantSeen(t, mesh("out_of_buffer", toThird), one("fail job.stalled"))
	wantSeen(t, mesh("", toThird)[:1], one("fail job.path-failed mlx5_0:1"), "gets no answer")
}

func TestAStarvedRank(t *testing.T) {
	nodes := running(computing, computing)
	rankOn(nodes[1]).Queued, rankOn(nodes[1]).Rivals = 0.5, []affinity.Rival{{PID: 7, Name: "miner", Ran: time.Second}}
	wantSeen(t, nodes, one("warn bind.contended rank 1,pid 101"), "miner")
	rankOn(nodes[1]).Quota = &affinity.Quota{Cgroup: "/job", CPUs: 0.5, Periods: 20, Throttled: 20}
	wantSeen(t, nodes, one("warn host.cpu-quota rank 1,pid 101"), "/job")
}
