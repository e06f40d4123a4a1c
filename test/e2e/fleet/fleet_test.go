package fleet_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

func TestOnePortIsBlamedAndNotItsPartners(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4, 1)
	r.nodes[2].Faults = []simdev.Fault{simdev.SlowPort{Device: "mlx5_0", Port: 1, Gbps: 1}}
	report := r.start("--json").report()
	wantPhrases(t, wantBlame(t, report, "n3", "fleet.bad-port n3 mlx5_0:1"), "is slow", "GUID 0x", "fabricprobe pair --ssh n")
	wantEqual(t, "nodes", statuses(report), []string{"n1 ok", "n2 ok", "n3 bad", "n4 ok"})

	printed := text(t, r.ranks[0].stdout.String())
	wantPhrases(t, printed, "  --exclude=n3\n  scontrol update NodeName=n3 State=DRAIN Reason='fabricprobe: fleet.bad-port'\n")
	for line := range strings.Lines(printed) {
		if len(line) > 101 {
			t.Errorf("wider than 100 columns: %s", line)
		}
	}
}

func TestPassiveComparesAndSavesAndSendsNothing(t *testing.T) {
	t.Parallel()
	r, dir := newRig(t, 3, 2), filepath.Join(t.TempDir(), "new")
	r.nodes[1].Devices = r.nodes[1].Devices[:1]
	report := r.start("--json", "--passive", "--save", dir).report()
	wantBlame(t, report, "n2", "diff.nic-count n2 mlx5_1:1")
	wantEqual(t, "QPs", len(r.QPs()), 0)

	saved, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	wantEqual(t, "snapshots", saved, []string{dir + "/n1.json", dir + "/n2.json", dir + "/n3.json"})
	wantPhrases(t, harness.Run(t, append([]string{"diff"}, saved...)...).Stdout, "diff.nic-count")

	// Beside a known-good node, two that lack a NIC are the fleet's own way, and nothing to drain.
	r.nodes[0].Devices, r.coordinator = r.nodes[0].Devices[:1], harness.FreeAddress(t)
	wantBlame(t, r.start("--json", "--passive", "--like", saved[2]).report(), "", "diff.nic-count mlx5_1:1")
}

func TestRanksThatNeverJoinAreNamed(t *testing.T) {
	t.Parallel()
	r, flags := newRig(t, 5, 1), []string{"--json", "--passive", "--join-wait", "3"}
	for _, rank := range []int{1, 3, 0} {
		r.startRank(rank, nil, flags...)
	}
	r.startRank(2, []string{"SLURM_JOB_ID=8"}, flags...)
	r.startRank(4, []string{token + ", but another"}, flags...)
	wantPhrases(t, wantBlame(t, r.report(2, 4), "n[3,5]", "fleet.missing-node rank 2,rank 4"), "1 caller had another secret")
	wantPhrases(t, r.ranks[2].result(), "status 2", "another job's")
	wantPhrases(t, r.ranks[4].result(), "status 2", "rank 4 could not join", "do not share the secret")
}

func TestASignalGivesTheReportSoFarAndBlamesOnlyWhoDiedBefore(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4, 1).start("--json", "--all-pairs")
	r.awaitLoad("n1")
	must(t, r.ranks[3].Process.Kill())
	r.ranks[3].result()
	r.awaitLoad("n3")                  // It sends second, so its round is near the end.
	time.Sleep(200 * time.Millisecond) // Rank 0 has to see the hang-up first.
	for range 20 {                     // Slurm sends more than one.
		for rank := range 3 {
			must(t, r.ranks[2-rank].Process.Signal(syscall.SIGTERM))
		}
		time.Sleep(time.Millisecond)
	}
	report := r.report(3)
	wantBlame(t, report, "n4", "fleet.missing-node n4 rank 3")
	wantPhrases(t, report.Unchecked, "stopped early")
}

func TestASignalWhileARankIsAwaitedStillJudgesTheOthers(t *testing.T) {
	t.Parallel()
	r, saved := newRig(t, 3, 1), t.TempDir()
	r.startRank(0, nil, "--json", "--progress", "--save", saved)
	// Progress is printed at most every 2 s, and the next step is this rank's arrival.
	r.ranks[0].awaitSaid(t, "reading this node")
	time.Sleep(2100 * time.Millisecond)
	r.startRank(1, nil)
	r.ranks[0].awaitSaid(t, "2 of 3 ranks have joined")
	for _, rank := range []int{1, 0} {
		must(t, r.ranks[rank].Process.Signal(syscall.SIGINT))
	}
	result := r.ranks[0].result()
	result.Stderr = ""
	report := readReport(t, result)
	wantBlame(t, report, "")
	wantPhrases(t, report.Unchecked, "had not joined")
	for _, name := range []string{"n1.json", "n2.json"} {
		_, err := os.Stat(filepath.Join(saved, name))
		must(t, err)
	}
}

func TestAGIDIndexHoldsAtBothEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, 1)
	gids := r.nodes[1].Devices[0].Ports[0].GIDs
	gids[1].Index, gids[3].Index = 3, 1
	wantPhrases(t, wantBlame(t, r.start("--json", "-x", "3").report(), "n2", "fleet.bad-port n2 mlx5_0:1"),
		"GID that was given", "--remote-gid-index 3")
}

func TestProgressGoesToStandardError(t *testing.T) {
	t.Parallel()
	result := newRig(t, 1, 1).start("--progress").ranks[0].result()
	wantPhrases(t, result.Stderr, "fabricprobe fleet: reading this node\n")
	wantPhrases(t, result.Stdout, "1 node: 1 untested", "no other node had a working port")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	alone := []string{token, "PMI_RANK=0", "PMI_SIZE=1", "MPI_LOCALNRANKS=1"}
	for _, c := range []struct {
		env          []string
		flags, cause string
	}{
		{[]string{token}, "", "no launcher started it"},
		{[]string{token, "SLURM_JOB_ID=7", "SLURM_PROCID=0"}, "", "put `srun"},
		{append(alone[1:4:4], "FABRICPROBE_TOKEN="), "", "no secret"},
		{append(alone[1:4:4], "FABRICPROBE_TOKEN=", "SUDO_UID=1"), "", "--preserve-env=FABRICPROBE_TOKEN"},
		{[]string{token, "SUDO_UID=1"}, "", "sudo drops its variables"},
		{append(alone[1:4:4], "FABRICPROBE_TOKEN=short"), "", "at least 32"},
		{[]string{token, "PMI_RANK=1", "PMI_SIZE=2"}, "", "add --coordinator HOST"},
		{[]string{token, "PMI_RANK=2", "PMI_SIZE=2"}, "", "$PMI_RANK"},
		{[]string{token, "PMI_RANK=1", "PMI_SIZE=2"},
			"--join-wait 0.1 -o /no/such/folder/x --coordinator " + harness.FreeAddress(t), "rank 1 could not join"},
		{alone, "--coordinator localhost:0", "port 0"},
		{alone, "--coordinator n1;reboot", "not a host name"},
		{alone, "--passive --all-pairs", "cannot go with"},
		{alone, "--sl 16", "--sl is 16"},
		{[]string{token, "PMI_RANK=1", "PMI_SIZE=2"}, "--sl 16 --coordinator " + harness.FreeAddress(t), "--sl is 16"},
		{alone, "--min-gbps NaN", "--min-gbps"},
		{alone, "--like " + file, "--like"},
		{alone, "--save " + file + "/x", "--save"},
	} {
		result := harness.Command{Args: append([]string{"fleet"}, strings.Fields(c.flags)...), Env: c.env}.Run(t)
		if result.Status != 2 || result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 ||
			!strings.Contains(result.Stderr, c.cause) {
			t.Errorf("%v %s: want status 2 and one line with %q: %v", c.env, c.flags, c.cause, result)
		}
	}
}
