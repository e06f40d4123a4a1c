//go:build bench

package why_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/fleettest"
	"fabricprobe/probe/internal/measure/jobwatch"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/test/harness"
)

const nodes, ranksEach, victim = 4096, 8, 20001

// simulated is a node whose ranks all spin, each with a few QPs that stand still, but for the victim.
func simulated(node int) wire.Handlers {
	job := watched.Job{Key: "a", Title: "a simulated job", Size: (nodes - 1) * ranksEach, LocalSize: ranksEach}
	for local := range ranksEach {
		r := watched.Rank{Who: joblog.Who{PID: 1000 + local, Rank: (node-1)*ranksEach + local}, LocalRank: local, Command: "python", HoldsNIC: true}
		if r.Wait = "hrtimer_nanosleep"; r.Rank != victim {
			r.Busy, r.MainBusy, r.Wait, r.Profile = 2, true, "", watched.Profile{Samples: 3000, Communicating: 2900, Library: "libnccl"}
		}
		for qp := range 4 {
			r.StillQPs = append(r.StillQPs, rdma.QP{Device: "mlx5_0", Number: 100 + qp, Peer: 100 + qp, Sent: r.Rank / 2, Received: r.Rank / 2})
		}
		r.ListedQPs = len(r.StillQPs)
		job.Ranks = append(job.Ranks, r)
	}
	handlers := wire.Handlers{}
	jobwatch.Look.Answer(handlers, func(_ context.Context, request jobwatch.LookRequest) (watched.Node, error) {
		time.Sleep(request.Window)
		return watched.Node{Host: fmt.Sprint("n", node), For: request.Window, Jobs: []watched.Job{job}}, nil
	})
	jobwatch.AskDetails.Answer(handlers, func(context.Context, jobwatch.DetailsRequest) (jobwatch.Details, error) {
		return jobwatch.Details{}, nil
	})
	return handlers
}

// Rank 0 is the real binary. The others are simulated in this process, and reach it over loopback with the real handshake.
func TestFourThousandNodes(t *testing.T) {
	const secret = "a secret that is long enough to be taken"
	address, binary := harness.FreeAddress(t), harness.Binary(t)
	var others sync.WaitGroup
	defer others.Wait()
	for node := 1; node < nodes; node++ {
		member, err := fleettest.NewMember(launcher.Place{Rank: node, Size: nodes, Job: "7.1", Node: fmt.Sprint("n", node)}, secret, address, 0)
		if err != nil {
			t.Fatal(err)
		}
		member.JoinWait = time.Minute
		handlers := simulated(node)
		others.Go(func() {
			time.Sleep(100 * time.Millisecond) // so that rank 0 listens, and no try is wasted
			_ = member.Attend(t.Context(), handlers)
		})
	}
	start := time.Now()
	result := harness.Command{Path: "/usr/bin/time", Args: []string{"-q", "-f", "%M", binary, "why", "--json", "--coordinator", address}, Env: []string{
		"FABRICPROBE_TOKEN=" + secret, "SLURM_PROCID=0", fmt.Sprint("SLURM_STEP_NUM_TASKS=", nodes), "SLURM_JOB_ID=7", "SLURM_STEP_ID=1",
	}}.Run(t)
	took := time.Since(start)
	kibibytes, _ := strconv.Atoi(strings.TrimSpace(result.Stderr))
	if cause := result.Report(t).Cause; cause == nil || cause.Rank == nil || *cause.Rank != victim || kibibytes == 0 {
		t.Fatalf("want rank %d: %.3000v", victim, result)
	}
	fmt.Printf("why over %d simulated nodes: %.1f s (target 10 s), and %d MiB at rank 0 (target 1024)\n", nodes, took.Seconds(), kibibytes>>10)
	if took > 10*time.Second || kibibytes > 1<<20 {
		t.Error("a target is missed")
	}
}
