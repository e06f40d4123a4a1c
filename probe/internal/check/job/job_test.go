package jobcheck_test

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	jobcheck "fabricprobe/probe/internal/check/job"
	"fabricprobe/probe/internal/read/evidence"
	"fabricprobe/test/joblogs"
)

func TestMain(m *testing.M) { checktest.Main(m, "job") }

func judge(t *testing.T, log string) jobcheck.Verdict {
	t.Helper()
	found, err := evidence.ReadStream(t.Context(), "log", strings.NewReader(log))
	if err != nil {
		t.Fatal(err)
	}
	return jobcheck.Judge(&check.Facts{Log: found.Log, LogNodes: found.Nodes})
}

// want fails unless the log gives that one finding, with that confidence and host. See checktest.Says for the phrases.
func want(t *testing.T, log, finding, sureOf string, phrases ...string) {
	t.Helper()
	verdict := judge(t, log)
	checktest.Want(t, verdict.Result, finding)
	checktest.Says(t, verdict.Result, phrases...)
	if got := strings.TrimSpace(string(verdict.Cause.Confidence) + " " + verdict.Cause.Host); got != sureOf {
		t.Errorf("%s is %q, want %q", verdict.Cause.Summary, got, sureOf)
	}
	if verdict.Cause.Confidence != probe.Shown && len(verdict.Next) == 0 {
		t.Errorf("nothing would settle %s", verdict.Cause.Summary)
	}
}

// four has a rank on each node, and eight two.
var four, eight = joblogs.Job{Ranks: 4, PerNode: 1}, joblogs.Job{Ranks: 8, PerNode: 2}

func TestHealthyJobsRaiseNothing(t *testing.T) {
	alarming := four.Info(0, "NET/Plugin: Could not find: libnccl-net.so") + four.Warn(1, "NET/IB : mlx5_0:1 Got non-fatal async event: port active(9)") +
		four.Warn(2, "Could not find a path for pattern 4, falling back to simple order") +
		four.Info(3, "socketStartConnect: connect returned Connection refused, retrying (1/34) after sleep for 100 msec") +
		"Traceback (most recent call last):\nImportError: no module named apex\n"
	checktest.Want(t, judge(t, four.Start()+alarming+four.End()).Result)
}

func TestALogWithNoEndIsNoPass(t *testing.T) {
	checktest.Want(t, judge(t, four.Start()).Result, "unchecked job.stalled")
	checktest.Want(t, judge(t, four.StartOn(1, "IB")+four.Stage(1, "Destroy COMPLETE")).Result, "unchecked job.stalled")
}

func TestARanksOwnErrorLeads(t *testing.T) {
	others := eight.Each(joblogs.Timeout, 5)
	want(t, eight.Start()+others+joblogs.Raise(5, "KeyError: 'label'"), "fail job.rank-failed rank 5", "shown n3", "KeyError", "application's", "7 other ranks")
	want(t, eight.Start()+joblogs.Raise(5, "torch.OutOfMemoryError: CUDA out of memory. Tried")+others, "fail job.rank-failed rank 5", "shown n3", "GPU memory")
	want(t, eight.Start()+joblogs.Raise(5, "RuntimeError: CUDA error: uncorrectable ECC error encountered")+others,
		"fail job.rank-failed rank 5", "likely n3", "GPU's own", "!application's")
	flat := strings.ReplaceAll(eight.Start()+joblogs.Raise(5, "KeyError: 1")+eight.Start()+others, "\n", " ")
	want(t, flat, "fail job.rank-failed rank 5", "shown n3", "KeyError")
	want(t, joblogs.Raise(5, "OSError: [Errno 5] Input/output error: 'a'"), "fail job.rank-failed rank 5", "shown", "file system's", "!application's")
	want(t, joblogs.Raise(5, "requests.exceptions.ConnectionError: HTTPSConnectionPool(host='a', port=443)"), "fail job.rank-failed rank 5", "shown")
	// Its peers then run out of retries, which is no fault of the path.
	want(t, eight.Start()+eight.Unreached(3, 5)+eight.Unreached(6, 5)+joblogs.Raise(5, "ValueError: nan"), "fail job.rank-failed rank 5", "shown n3")
}

func TestALibfabricErrorBlamesThePathUnlessARankDied(t *testing.T) {
	failed := four.Start() + four.Warn(1, "NET/OFI Request 0x7f completed with error. RC: 103. Error: 4126 (Unresponsive receiver)")
	want(t, failed, "fail job.path-failed rank 1", "likely n2", "libfabric")
	want(t, failed+joblogs.Raise(2, "KeyError: 1"), "fail job.rank-failed rank 2", "shown n3")
}

func TestAMissingDriverIsNotTheProgramsFault(t *testing.T) {
	want(t, joblogs.Raise(2, "RuntimeError: Found no NVIDIA driver on your system."), "fail gpu.driver rank 2", "likely", "!application's")
	want(t, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n", "warn gpu.driver", "likely")
}

func TestAnExceptionThatMayBeTheNodesDoesNotClearIt(t *testing.T) {
	for exception, phrase := range map[string]string{
		"RuntimeError: DataLoader worker (pid 55) is killed by signal: Killed.":                   "host memory",
		"ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.": "host memory",
		"RuntimeError: Triton Error [CUDA]: uncorrectable NVLink error detected":                  "GPU's own",
		"jaxlib.XlaRuntimeError: INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE: uncorrectable ECC error": "GPU's own",
		"cupy.CUDARuntimeError: cudaErrorECCUncorrectable: uncorrectable ECC error":               "GPU's own",
		"RuntimeError: No CUDA GPUs are available":                                                "CUDA_VISIBLE_DEVICES",
		"RuntimeError: CUDA unknown error - this may be due to an incorrectly set up":             "CUDA_VISIBLE_DEVICES",
		"RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable":             "GPU's own",
	} {
		want(t, four.Start()+joblogs.Raise(2, exception), "fail job.rank-failed rank 2", "likely n3", phrase, "!application's")
	}
}

func TestAMissingLibraryIsTheCauseOnlyOfAnUnexplainedEnd(t *testing.T) {
	const missing = "tool: error while loading shared libraries: libx.so.2: cannot open shared object file\n"
	want(t, missing+"srun: error: n1: task 0: Exited with exit code 127\n", "fail job.rank-failed", "likely n1", "could not be loaded")
	want(t, missing+four.Start()+joblogs.Raise(2, "KeyError: 1"), "fail job.rank-failed rank 2", "shown n3")
	want(t, missing+four.Start()+four.Each(joblogs.Timeout, 2), "fail job.rank-missing rank 2", "likely n3")
	checktest.Want(t, judge(t, missing+four.Start()+four.End()).Result)
}

func TestTwoLinesOfOneKillCountOneRank(t *testing.T) {
	want(t, "slurmstepd-n7: error: Detected 1 oom_kill event in StepId=8.0.\nsrun: error: n7: task 13: Out Of Memory\n",
		"fail host.oom-kill rank 13", "shown n7", "because rank 13 on n7")
}

func TestSignals(t *testing.T) {
	const torchrun = "E0301 10:20:31.1 140 elastic/api.py:833] failed (exitcode: -9) local_rank: 2 (pid: 203) of binary: python\n" +
		"  host      : n7.cluster\n  rank      : 10 (local_rank: 2)\n  exitcode  : -9 (pid: 203)\n"
	want(t, torchrun, "fail job.rank-failed rank 10", "likely n7", "rank 10 on n7 got SIGKILL")
	want(t, "= BAD TERMINATION OF ONE OF YOUR\n= RANK 5 PID 9 RUNNING AT n2\n= KILLED BY SIGNAL: 11 (Segm\n", "fail job.rank-failed rank 5", "shown n2")
	const bus = "mpirun noticed that process rank 3 with PID 0 on node n2 exited on signal 7 (Bus error).\n"
	want(t, bus+"tmpfs 252G 0 252G 0% /dev/shm\n", "fail job.rank-failed rank 3", "likely n2")
	want(t, bus+"shm 64M 0 64M 0% /dev/shm\n", "fail env.shm rank 3,/dev/shm", "likely n2")
}

func TestAnErrorThatWasCaughtIsNoCause(t *testing.T) {
	want(t, joblogs.Raise(0, "ImportError: apex")+strings.Repeat("a step\n", 500)+joblogs.Raise(0, "KeyError: 1"), "fail job.rank-failed rank 0", "shown", "!ImportError")
}

func TestAJobThatDiedFailsWhateverItsCause(t *testing.T) {
	want(t, "libibverbs: Warning: no userspace device-specific driver found\nRuntimeError: NCCL error in: a.cpp:1\n", "fail rdma.provider", "likely")
}

func TestAnErrorAfterATimeoutIsAnEcho(t *testing.T) {
	want(t, four.Start()+four.Each(joblogs.Timeout, 2)+joblogs.Raise(0, "ValueError: nan"), "fail job.rank-missing rank 2", "likely n3")
}

func TestTheSchedulersWord(t *testing.T) {
	want(t, four.Start()+"slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\nsrun: error: n2: task 1: Out Of Memory\n"+four.Each(joblogs.Timeout, 1),
		"fail host.oom-kill rank 1", "shown n2")
	want(t, four.Start()+"srun: error: Node failure on n4\n", "fail job.rank-failed n4", "likely n4")
	const cancelled = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2025-03-01T11:00:00 ***\n"
	want(t, four.Start()+cancelled, "fail job.rank-failed", "shown", "from outside")
	want(t, four.Start()+"srun: error: n2: task 1: Exited with exit code 1\n"+cancelled, "fail job.rank-failed rank 1", "possible n2")
	const limit = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-03-01T11:00:00 DUE TO TIME LIMIT ***\n"
	want(t, four.Start()+limit, "fail job.rank-failed", "shown", "time limit")
	want(t, four.Start()+four.Each(joblogs.Timeout, 2)+limit, "fail job.rank-missing rank 2", "likely n3")
}

func TestTheRankThatIsBehindIsMissing(t *testing.T) {
	want(t, eight.Start()+eight.Each(joblogs.Timeout, 6)+joblogs.Progress(6, 3, 3), "fail job.rank-missing rank 6", "shown n4")
	want(t, four.StartOn(1, "IB")+"[rank1]: Received a dump signal\n"+joblogs.Progress(1, 3, 3), "fail job.rank-missing rank 1", "likely n2")
	want(t, eight.Start()+eight.Each(joblogs.Timeout, 2, 3), "fail job.rank-missing rank 2,rank 3", "likely n2")
	want(t, four.Start()+four.Stage(0, "Destroy COMPLETE")+four.Each(joblogs.Timeout, 0), "fail job.rank-missing rank 0", "likely n1", "left")
}

func TestCallsThatDiffer(t *testing.T) {
	others := four.Start() + four.Each(joblogs.Timeout, 3)
	want(t, others+joblogs.TimeoutIn(3, "BROADCAST", 1024), "fail job.collective-mismatch rank 3", "likely n4", "broadcast")
	want(t, others+joblogs.TimeoutIn(3, "ALLREDUCE", 512), "fail job.collective-mismatch rank 3", "likely n4", "512")
	inSubgroup := strings.Replace(joblogs.TimeoutIn(3, "BROADCAST", 1024), "Rank 3]", "Rank 0]", 1)
	want(t, others+inSubgroup, "fail job.stalled", "possible")
	ownSizes := four.Each(func(rank int) string { return joblogs.TimeoutIn(rank, "ALLTOALL_BASE", rank) })
	want(t, four.Start()+ownSizes, "fail job.stalled", "possible", "All 4 ranks", "TORCH_FR_BUFFER_SIZE")
}

func TestFailedConnectionsBlameTheEndThatTheyShare(t *testing.T) {
	start, echoes := four.Start(), four.Each(joblogs.Timeout)
	want(t, start+four.Unreached(1, 2)+four.Unreached(2, 3)+echoes, "fail job.path-failed mlx5_0:1", "likely n3")
	want(t, start+four.Unreached(1, 2)+four.Unreached(2, 1)+echoes, "fail job.path-failed n2,n3,mlx5_0:1", "likely")
	want(t, start+four.Unreached(0, 1)+four.Unreached(2, 3)+echoes, "fail job.path-failed", "likely", "no one end")
	// With warnings alone, nothing says which host has which address.
	want(t, four.Unreached(0, 2)+four.Unreached(1, 2)+four.Unreached(2, 0)+four.Unreached(2, 3), "fail job.path-failed mlx5_0:1", "likely n3")
	want(t, four.Unreached(0, 1)+four.Unreached(2, 3)+four.Unreached(3, 0), "fail job.path-failed", "likely", "whose addresses", "NCCL_DEBUG=INFO")
	want(t, strings.NewReplacer("<", "&lt;", ">", "&gt;").Replace(start+four.Unreached(1, 2)+four.Unreached(2, 3)), "fail job.path-failed mlx5_0:1", "likely n3")
	want(t, strings.ReplaceAll(four.Unreached(1, 2), "10.0.0.3", "10.0.x.x"), "fail job.path-failed mlx5_0:1", "likely", "does not name the peer")
	namesakes := strings.NewReplacer("n2:", "ubuntu:", "n3:", "ubuntu:").Replace(start + four.Unreached(1, 2))
	want(t, namesakes, "fail job.path-failed 10.0.0.2,10.0.0.3,mlx5_0:1", "likely")
	// A rank that has one peer need not name it.
	unnamed := four.Warn(1, "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129 (Send)")
	want(t, start+unnamed+four.Unreached(2, 3)+echoes, "fail job.path-failed mlx5_0:1", "likely n3")
	// A port that had died would have made its own rank complain.
	want(t, start+four.Unreached(1, 2)+four.Unreached(3, 2)+four.Each(joblogs.Timeout, 2), "fail job.rank-missing rank 2", "likely n3")
	want(t, start+four.Warn(3, "NET/IB : mlx5_0:1 Got async event : port error")+four.Unreached(2, 3), "fail job.path-failed mlx5_0:1", "likely n4")
}

func TestNetworksThatDiffer(t *testing.T) {
	rdma := four.Each(func(rank int) string { return four.StartOn(rank, "IB") }, 1)
	want(t, rdma+four.StartOn(1, "Socket")+four.Warn(0, "socketFinalizeAccept: wrong type 3 != 4"), "fail job.mixed-transports rank 1", "shown n2")

	sockets := four.Each(func(rank int) string { return four.StartOn(rank, "Socket") }) + four.End()
	checktest.Want(t, judge(t, sockets).Result, "info job.tcp-fallback")
	want(t, sockets+four.Info(0, "NCCL_IB_HCA set to mlx4"), "warn job.tcp-fallback", "likely", "mlx4")
	want(t, sockets+four.Info(0, "NCCL_IB_HCA set to mlx4")+"mlx5_0 port 1 ==> ib0 (Up)\n", "warn env.hca-selection NCCL_IB_HCA", "shown", "mlx5_0:1")
}

func TestNodesThatDiffer(t *testing.T) {
	want(t, four.Start()+four.Info(2, "Using network IBext"), "warn job.mixed-transports n3", "possible n3", "IBext")
	more := four.Each(func(rank int) string { return four.Info(rank, "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB") }, 1)
	want(t, four.Start()+more+four.Each(joblogs.Timeout), "fail job.mixed-transports n2", "possible n2", "1 RDMA port")
	checktest.Want(t, judge(t, four.Start()+more+four.End()).Result)
	direct := four.Each(func(rank int) string {
		return four.Info(rank, "Channel 01/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA")
	}, 3)
	want(t, four.Start()+direct+four.End(), "warn gpu.direct n4", "possible n4")
	want(t, four.Start()+four.Warn(1, "NET/IB : mlx5_0:1 Got async event : port error")+four.End(), "warn rdma.link-flap mlx5_0:1", "likely n2")
}

func TestAGIDThatCrossesNoRouter(t *testing.T) {
	old := joblogs.Job{Ranks: 2, PerNode: 1, Version: "2.8.4"}
	failed := strings.ReplaceAll(old.Start(), ":1/IB", ":1/RoCE") + old.Unreached(0, 1)
	const gids = "mlx5_0 1 1 fe80:0000:0000:0000:0000:0000:0000:0001 v2 eth0\nmlx5_0 1 3 0000:0000:0000:0000:0000:ffff:0a00:0001 10.0.0.1 v2 eth0\n"
	checktest.Want(t, judge(t, failed).Result, "fail job.path-failed n1,n2,mlx5_0:1", "warn env.gid-index NCCL_IB_GID_INDEX")
	want(t, failed+old.Info(0, "NCCL_IB_GID_INDEX set by environment to 1.")+gids, "fail env.gid-index NCCL_IB_GID_INDEX", "likely", "INDEX=3")
	want(t, failed+old.Info(0, "NCCL_IB_GID_INDEX set by environment to 3.")+gids, "fail job.path-failed n1,n2,mlx5_0:1", "likely")
}

func TestFailuresAtTheStart(t *testing.T) {
	want(t, eight.Warn(1, "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 10000"), "fail job.duplicate-gpu", "shown n1")
	want(t, four.Warn(1, "socketStartConnect: Connect to 10.0.0.1<4000> failed : No route to host"), "fail job.bootstrap NCCL_SOCKET_IFNAME", "likely")
	want(t, four.Warn(1, "Bootstrap : no socket interface found"), "fail env.socket-ifname NCCL_SOCKET_IFNAME", "shown n2")
	want(t, four.Start()+four.Warn(2, "A message of a later release")+joblogs.Raise(2, "DistBackendError: NCCL error in: a.cpp:1"),
		"fail job.rank-failed rank 2", "possible n3", "later release")
	want(t, "Host key verification failed.\n", "fail job.bootstrap", "shown")
	want(t, joblogs.Raise(3, "RuntimeError: CUDA error: invalid device ordinal"), "fail job.rank-failed rank 3", "shown", "cannot see")
	want(t, "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:518, unhandled system error\n", "fail job.stalled", "possible", "NCCL_DEBUG=INFO")
}

func TestABadReleaseNeedsItsSymptom(t *testing.T) {
	old := joblogs.Job{Ranks: 2, PerNode: 1, Version: "2.13.4"}
	symptom := old.Warn(1, "Call to ibv_reg_dmabuf_mr failed with error Operation not supported")
	checktest.Want(t, judge(t, old.Start()+old.End()).Result)
	want(t, old.Start()+symptom, "fail job.known-bug", "likely", "2.13.4", "NCCL_DMABUF_ENABLE=0")
	want(t, four.Start()+symptom, "fail gpu.direct rank 1,NCCL_DMABUF_ENABLE", "likely n2")
}

func allReduce(gbytes float64, hosts ...string) string {
	text := "# nThread 1 nGpus 1\n# Using devices\n"
	for rank, host := range hosts {
		text += fmt.Sprintf("#  Rank %d Pid 7 on %s device  0 [0x07] NVIDIA A100-SXM4-40GB\n", rank, host)
	}
	return text + fmt.Sprintf("  1073741824 268435456 float sum -1 9000 %.2f %.2[1]f 0\n# Avg bus bandwidth : 1\n", gbytes)
}

func TestBenchmarksAreHeldAgainstEachOtherAndThePorts(t *testing.T) {
	want(t, allReduce(24, "a", "b")+allReduce(9, "a", "c")+allReduce(9, "b", "c"), "warn job.slow c", "likely c")
	want(t, allReduce(9, "a", "b")+allReduce(24, "a", "c")+allReduce(24, "b", "d"), "warn job.slow a,b", "likely", "path")
	const port = "CA 'mlx5_0'\nPort 1:\nState: Active\nPhysical state: LinkUp\nRate: 200\nBase lid: 4\nSM lid: 1\nLink layer: InfiniBand\n"
	want(t, allReduce(6, "a", "b")+port, "warn job.slow", "likely", "24%")
	checktest.Want(t, judge(t, allReduce(23, "a", "b")+port).Result)
	slower := strings.NewReplacer("mlx5_0", "mlx5_1", "200", "25").Replace(port)
	checktest.Want(t, judge(t, "RDMA_Write BW Test\nDevice : mlx5_1\n#bytes #iterations BW average[Gb/sec]\n 65536 5000 23.50 23.50 0.04\n"+port+slower).Result,
		"warn rdma.rate-low mlx5_1:1")
}

func TestATableThatStopsShortIsNoPass(t *testing.T) {
	const start = "# nThread 1 nGpus 1 minBytes 8 maxBytes 4096 step: 2(factor)\n"
	row := func(size int) string { return fmt.Sprintf(" %d 2 float sum -1 90 1.00 1.00 0\n", size) }
	checktest.Want(t, judge(t, start+row(8)+row(4096)).Result)
	checktest.Want(t, judge(t, start+row(8)).Result, "unchecked job.stalled")
	want(t, start+row(8)+"^C\n", "fail job.stalled", "possible", "interrupted")
}

func TestEachFormOfOSUsTablesIsCompared(t *testing.T) {
	for form, rates := range map[string][2]int{
		"# OSU MPI Multiple Bandwidth / Message Rate Test v5.8\n# Size MB/s Messages/s\n4194304 %d.00 25.00\n": {1000, 5000},
		"# Size Bandwidth (MB/s)\n4194304 %d.00\n":                                                             {1000, 5000},
		"[1,0]<stdout>:# OSU MPI Bandwidth Test v7\n[1,0]<stdout>:4194304 %d.00\n":                             {1000, 5000},
		"# OSU MPI Allreduce Latency Test v7\n4194304 %d.00\n":                                                 {5000, 1000},
	} {
		run := func(hosts string, rails, rate int) string {
			return fmt.Sprintf("mpirun -H %s -x UCX_MAX_RNDV_RAILS=%d osu\n"+form, hosts, rails, rate)
		}
		both := run("a,b", 1, rates[0]) + run("a,b", 4, rates[1])
		want(t, both, "warn job.slow UCX_MAX_RNDV_RAILS", "likely", "20%")
		want(t, strings.ReplaceAll(both, "\n", " "), "warn job.slow UCX_MAX_RNDV_RAILS", "likely", "20%")
		checktest.Want(t, judge(t, run("a,b", 4, rates[0])+run("a,a", 4, rates[1])).Result)
	}
}

func TestEachFormOfAnAffinityTestIsRead(t *testing.T) {
	for _, line := range []string{"nname= n7  rnk= 1  list_cores= (0-3)", "[1] Cpus_allowed_list:\t0-3", "Rank 1 on n7: 0 1 2 3"} {
		checktest.Want(t, judge(t, "process 0 binding: 11110000\nprocess 1 binding: 00001111\n"+line+"\n").Result, "warn bind.overridden rank 1")
	}
}

func TestALaunchersNameForAHostIsThatHost(t *testing.T) {
	var ray string
	for line := range strings.Lines(four.StartOn(1, "IB") + four.Warn(1, "Call to ibv_reg_mr failed") + "Call to ibv_reg_mr failed\n") {
		ray += "(Worker pid=1001, ip=192.168.0.9) " + line
	}
	want(t, ray, "fail rdma.memlock rank 1", "likely n2")
	want(t, four.Warn(1, "Call to ibv_reg_mr failed")+"[rank1]: Call to ibv_reg_mr failed\n", "fail rdma.memlock rank 1", "likely n2")
	want(t, "Mar 01 10:20:30 n4 python[7]: KeyError: 1\n", "fail job.rank-failed", "shown n4")
}
