package why_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
)

// besideARank runs its arguments in a PID namespace, which stands for a node. That has one rank of a job, which is stopped if $STOP names it.
var besideARank = `RANK=$NODE WORLD_SIZE=3 MASTER_PORT=1 sh -c '[ $RANK != $STOP ] || kill -STOP $$; exec sleep 60' >/dev/null 2>&1 &
` + harness.Settle("$!") + `; "$@"`

var asNode = []string{"unshare", "-pf", "--mount-proc", "sh", "-c", besideARank, "sh"}

func nodeEnv(t *testing.T, stopped int) []string {
	t.Helper()
	if exec.CommandContext(t.Context(), asNode[0], "-pf", "--mount-proc", "true").Run() != nil {
		t.Skip("no PID namespace can be made here")
	}
	return []string{fmt.Sprint("STOP=", stopped)}
}

// behindALauncher starts why on those nodes of three, and returns the one report.
func behindALauncher(t *testing.T, stopped int, joinWait string, nodes ...int) *probe.Report {
	t.Helper()
	env, results := nodeEnv(t, stopped), make([]harness.Result, len(nodes))
	args := slices.Concat(asNode[1:], []string{"env", "SLURM_STEP_NUM_TASKS=3", harness.Binary(t)},
		why("--json", "-D", "0.5", "--coordinator", harness.FreeAddress(t), "--join-wait", joinWait).Args)
	var all sync.WaitGroup
	for i, node := range nodes {
		command := harness.Command{Path: asNode[0], Args: args, Env: slices.Concat(env, []string{
			"FABRICPROBE_TOKEN=a secret that is long enough to be taken", fmt.Sprint("NODE=", node), fmt.Sprint("SLURM_PROCID=", node),
			fmt.Sprint("SLURMD_NODENAME=n", node+1), "SLURM_STEP_NODELIST=n[1-3]", "SLURM_JOB_ID=7", "SLURM_STEP_ID=1",
		})}
		all.Go(func() { results[i] = command.Run(t) })
	}
	all.Wait()
	if results = slices.DeleteFunc(results, func(r harness.Result) bool { return r == harness.Result{} }); len(results) != 1 {
		t.Fatalf("want one report, and silence from the rest: %v", results)
	}
	return results[0].Report(t)
}

func TestOverAllNodesBehindALauncher(t *testing.T) {
	t.Parallel()
	wantReport(t, behindALauncher(t, 2, "60", 0, 1, 2), "fail job.rank-missing n3 2", "3 ranks on 3 nodes")
	wantReport(t, behindALauncher(t, -1, "0.5", 0), "fail job.rank-missing", "n2 and n3", "had not joined")
	// Without rank 0, the next reports.
	wantReport(t, behindALauncher(t, -1, "0.5", 1, 2), "fail job.rank-missing 127.0.0.1", "could not join rank 0")
}

func TestOverAllNodesThroughSSH(t *testing.T) {
	t.Parallel()
	// This ssh reaches n0 to n2. It hangs on frozen, and knows no other host.
	ssh := `#!/bin/sh
shift 3; host=$1; shift
case $host in
n?) NODE=${host#n} exec ` + shellescape.QuoteCommand(asNode) + ` "$@";;
frozen) exec sleep 60;;
esac
echo "ssh: Could not resolve hostname $host" >&2; exit 255`
	dir := folder(t, map[string]string{"ssh": ssh})
	must(t, os.Chmod(dir+"/ssh", 0o700))
	look := func(stopped int, hosts, joinWait string) harness.Result {
		command := why("--json", "-D", "0.5", "--ssh", hosts, "--remote-path", harness.Binary(t), "--join-wait", joinWait)
		command.Env = append(nodeEnv(t, stopped), "PATH="+dir+":"+os.Getenv("PATH"))
		return command.Run(t)
	}
	wantReport(t, look(1, "n[0-2]", "60").Report(t), "fail job.rank-missing n1 1")
	wantReport(t, look(-1, "n[0-2],typo", "60").Report(t), "incomplete", "typo was not watched", "3 are asleep")
	wantReport(t, look(-1, "n0,frozen", "0.5").Report(t), "fail job.rank-missing frozen")
	if result := look(-1, "typo", "60"); result.Status != 2 || !strings.Contains(result.Stderr, "Could not resolve") {
		t.Error(result)
	}
}
