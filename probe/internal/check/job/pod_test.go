package jobcheck_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/test/joblogs"
)

// fromPods returns what `kubectl logs --prefix` makes of each rank's output. The pods have their nodes' host names.
func fromPods(say func(rank int) string) string {
	return four.Each(func(rank int) (text string) {
		for line := range strings.Lines(say(rank)) {
			text += fmt.Sprintf("[pod/train-%d-x7k2p/main] %s", rank, line)
		}
		return text
	})
}

func TestTheLogsOfPodsNameThePodAndKubernetessFix(t *testing.T) {
	failing := func(fault string) string {
		return fromPods(func(rank int) string {
			if rank == 2 {
				return four.StartOn(rank, "IB") + fault
			}
			return four.StartOn(rank, "IB") + joblogs.Timeout(rank)
		})
	}
	want(t, failing(joblogs.Raise(2, "KeyError: 'label'")), "fail job.rank-failed rank 2", "shown train-2-x7k2p", "Seen from pod train-2-x7k2p.")
	want(t, failing(""), "fail job.rank-missing rank 2", "likely train-2-x7k2p")
	want(t, failing(four.Warn(2, "Error: failed to extend /dev/shm/nccl-Ab12 to 9637892 bytes, error: No space left on device (28)")),
		"fail env.shm *", "shown train-2-x7k2p", "medium: Memory", "!--shm-size")
	verdict := judge(t, failing(four.Warn(2, "Call to ibv_reg_mr failed with error Cannot allocate memory")))
	if f := verdict.Findings[0]; f.Rule != "rdma.memlock" || f.Pod != "train-2-x7k2p" || !strings.Contains(fmt.Sprint(f.Fix), "IPC_LOCK") {
		t.Errorf("got %+v", f.Finding)
	}
}

func TestWhatComesNextNeedsNeitherSSHNorSlurm(t *testing.T) {
	known := check.Facts{Log: &joblog.Log{Pods: map[string]bool{"p-1": true}}}
	got := known.NextInPods([]string{"sudo fabricprobe node", "fabricprobe pair --ssh p-1 -d mlx5_0", "srun -N 4 --ntasks-per-node=1 fabricprobe fleet"})
	if !slices.Equal(got[:2], []string{"fabricprobe node", "fabricprobe pair --copy --via 'kubectl exec -i p-1 --' -d mlx5_0"}) ||
		!strings.HasSuffix(got[2], "fleet.nodes=4") {
		t.Errorf("got %q", got)
	}
}
