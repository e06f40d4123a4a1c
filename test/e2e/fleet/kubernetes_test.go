package fleet_test

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/test/simdev"
)

func TestUnderJobSetTheReportIsKubernetess(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4, 1)
	r.nodes[2].Faults = []simdev.Fault{simdev.SlowPort{Device: "mlx5_0", Port: 1, Gbps: 1}}
	for rank, node := range r.nodes {
		r.startRank(rank, strings.Fields(fmt.Sprintf("SLURM_PROCID= SLURM_JOB_ID= SLURMD_NODENAME= KUBERNETES_SERVICE_HOST=127.0.0.1 "+
			"JOBSET_JOBS=2 JOB_COMPLETIONS=2 JOBSET_JOB_INDEX=%d JOB_COMPLETION_INDEX=%d NODE_NAME=%s POD_NAMESPACE=ml POD_NAME=test-%d",
			rank/2, rank%2, node.Node, rank)), "--json")
	}
	report := r.report()
	bad := wantBlame(t, report, "n3", "fleet.bad-port n3 mlx5_0:1")[0]
	wantEqual(t, "the launcher and the pods", []string{report.Fleet.Launcher, bad.Pod, report.Fleet.Nodes[3].Pod}, []string{"jobset", "ml/test-2", "ml/test-3"})
	wantEqual(t, "the advice", report.Fleet.Drain, []string{"kubectl cordon n3"})
	printed := text(t, r.ranks[0].stdout.String())
	wantPhrases(t, printed, "  kubectl cordon n3\n", "`fabricprobe serve` in a pod at the far end (n")
	for _, word := range []string{"scontrol", "srun", "--exclude", "--ssh"} {
		if strings.Contains(printed, word) {
			t.Errorf("%s is in:\n%s", word, printed)
		}
	}
}
