package jobcheck_test

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/test/joblogs"
)

func steps(from, to int) (text string) {
	for step := from; step < to; step++ {
		text += fmt.Sprintf("epoch 1 step %d loss 2.9\n", step)
	}
	return text
}

const unprefixed = "Traceback (most recent call last):\nOSError: image file is truncated\n"

func TestAnErrorThatTheJobWentOnFromIsNoCause(t *testing.T) {
	cut := four.Unreached(1, 2) + four.Unreached(2, 3) + four.Each(joblogs.Timeout)
	for _, caught := range []string{
		unprefixed + steps(5, 10), joblogs.Raise(0, "OSError: bad sample") + steps(5, 10), "[rank1]: CUDA out of memory; skipping batch\n" + steps(5, 10),
		unprefixed + strings.Repeat(`"POST /v1 HTTP/1.1" 200 OK`+"\n", 5), "--- Logging error ---\n" + unprefixed, "Exception ignored in: <function>\n" + unprefixed,
	} {
		checktest.Want(t, judge(t, four.Start()+steps(0, 5)+caught+four.End()).Result)
		want(t, four.Start()+steps(0, 5)+caught+cut, "fail job.path-failed mlx5_0:1", "likely n3")
	}
}

func TestStepsThatOnlySeemToFollowAnError(t *testing.T) {
	died := four.Start() + steps(0, 9) + joblogs.Raise(2, "KeyError: 1")
	want(t, died+steps(0, 10)+four.Each(joblogs.Timeout, 2), "fail job.rank-failed rank 2", "shown n3", "KeyError")
	// Its standard output was flushed as it ended.
	want(t, died+steps(9, 20)+four.Each(joblogs.Timeout, 2), "fail job.rank-failed rank 2", "likely n3", "KeyError")
}

func TestATracebackAfterTheRanksHaveLeftIsNoPass(t *testing.T) {
	want(t, four.Start()+four.End()+unprefixed, "fail job.rank-failed", "shown", "OSError")
	want(t, four.Start()+four.End()+unprefixed+"failed (exitcode: 1) local_rank: 0 (pid: 1002)\n", "fail job.rank-failed rank 2", "shown n3")
}

func TestOnlyTheLastAttemptOfARequeuedJobCounts(t *testing.T) {
	first := four.Start() + four.Each(joblogs.Timeout) + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-03-01T09:00:00 DUE TO PREEMPTION ***\n"
	want(t, first+"RuntimeError: NCCL error in: a.cpp:1, NCCL version 2.21.5\n", "fail job.rank-failed", "shown", "preempted")
	want(t, first+four.Start()+four.Each(joblogs.Timeout, 2), "fail job.rank-missing rank 2", "likely n3")
	checktest.Want(t, judge(t, first+four.Start()+four.End()).Result)
}

func TestWhatRanksDoAsTheyGiveUpIsAnEcho(t *testing.T) {
	cut := four.Start() + four.Unreached(1, 2) + four.Unreached(2, 3)
	for _, end := range []string{
		"srun: error: n1: task 0: Segmentation fault\n", joblogs.Raise(0, "RuntimeError: DataLoader worker (pid 7) is killed by signal: Terminated."),
	} {
		want(t, cut+end, "fail job.path-failed mlx5_0:1", "likely n3")
	}
	want(t, four.Start()+four.Each(func(rank int) string { return joblogs.Raise(rank, "KeyboardInterrupt") }), "fail job.stalled", "possible")
	want(t, four.Start()+joblogs.Raise(0, "RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 9 ms"), "fail job.rank-missing rank 2", "likely n3")
}
