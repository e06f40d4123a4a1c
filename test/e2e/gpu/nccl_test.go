//go:build gpu

package gpu_test

import (
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

var seed = flag.Uint64("seed", 1, "picks the rank that gets each fault")

// victim picks a rank by the seed and the test's name.
func victim(t *testing.T, size int) int {
	t.Helper()
	rank := rand.New(rand.NewPCG(*seed, uint64(crc32.ChecksumIEEE([]byte(t.Name()))))).IntN(size)
	t.Logf("seed %d picks rank %d", *seed, rank)
	return rank
}

// ncclFault is what is done to one rank of three, and the rules of which why must name one. None of it touches the GPU.
type ncclFault struct {
	overRDMA bool
	plant    func(j *ncclJob, r *ncclRank)
	rules    string
	// stay is how many ranks may never end by themselves. nobody is set if the logs cannot blame a node.
	stay   int
	nobody bool
}

func acts(what string) func(*ncclJob, *ncclRank) {
	return func(j *ncclJob, r *ncclRank) {
		j.setAll("MISMATCHED=1")
		r.set("ACT=" + what)
	}
}

func sets(variables ...string) func(*ncclJob, *ncclRank) {
	return func(j *ncclJob, r *ncclRank) {
		j.setAll("JOIN_SECONDS=25")
		r.set(variables...)
	}
}

const gone = "job.rank-missing job.rank-failed"

var ncclFaults = map[string]ncclFault{
	"none-sockets": {plant: func(*ncclJob, *ncclRank) {}},
	"none-rdma":    {overRDMA: true, plant: func(*ncclJob, *ncclRank) {}},
	"none-gpudirect": {overRDMA: true, plant: func(j *ncclJob, _ *ncclRank) {
		j.setAll("NCCL_NET_GDR_LEVEL=SYS", "NCCL_DMABUF_ENABLE=1", "NCCL_CUMEM_ENABLE=0")
	}},
	"asleep":          {plant: acts("sleep"), rules: "job.rank-missing", stay: 1},
	"stopped":         {overRDMA: true, plant: acts("SIGSTOP"), rules: "job.rank-missing", stay: 1},
	"killed":          {plant: acts("SIGKILL"), rules: gone},
	"killed-rdma":     {overRDMA: true, plant: acts("SIGKILL"), rules: gone},
	"crashed":         {plant: acts("SIGSEGV"), rules: gone},
	"left":            {overRDMA: true, plant: acts("exit"), rules: gone},
	"exception":       {overRDMA: true, plant: acts("raise"), rules: "job.rank-failed"},
	"out-of-memory":   {plant: acts("allocate"), rules: "job.rank-failed"},
	"other-operation": {plant: acts("broadcast"), rules: "job.collective-mismatch job.rank-missing"},
	"other-size":      {overRDMA: true, plant: acts("other-size"), rules: "job.collective-mismatch"},
	"never-joins":     {plant: sets("ACT=never-join"), rules: "job.bootstrap job.rank-missing", stay: 1, nobody: true},
	"no-interface":    {plant: sets("NCCL_SOCKET_IFNAME=nosuch0"), rules: "env.socket-ifname", stay: 2},
	"no-such-network": {plant: sets("NCCL_NET=nosuch"), rules: "env.bad-value", stay: 2},
	"no-nic":          {overRDMA: true, plant: func(_ *ncclJob, r *ncclRank) { r.nic.Devices = nil }, rules: "job.mixed-transports", stay: 2},
	"memlock":         {overRDMA: true, plant: func(_ *ncclJob, r *ncclRank) { r.nic.Memlock = 64 << 10 }, rules: "rdma.memlock", stay: 2},
	"unreachable":     {overRDMA: true, rules: "job.path-failed", plant: func(_ *ncclJob, r *ncclRank) { r.nic.Devices[0].Ports[0].Segment = "apart" }, stay: 1},
	"port-dies": {overRDMA: true, rules: "job.path-failed", plant: func(j *ncclJob, r *ncclRank) {
		j.setAll("STEPS=1000", "PAUSE_SECONDS=0.1")
		r.nic.Faults = []simdev.Fault{simdev.DeadPath{After: 4 * time.Second}}
	}},
	"one-gpu-twice": {rules: "job.duplicate-gpu", stay: 1, plant: func(j *ncclJob, r *ncclRank) {
		j.ranks[(slices.Index(j.ranks, r)+1)%len(j.ranks)].set("NCCL_HOSTID=" + r.nic.Node)
	}},
}

// failedConnections counts the ranks that ran out of retries.
func (j *ncclJob) failedConnections() (count int) {
	for rank := range j.ranks {
		if strings.Contains(j.log(rank), "Got completion from peer") {
			count++
		}
	}
	return count
}

func TestCardNCCLFaultsAreNamedFromTheLogs(t *testing.T) {
	for name, fault := range ncclFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j, rank := newNCCLJob(t, 3, fault.overRDMA), victim(t, 3)
			fault.plant(j, j.ranks[rank])
			j.start()
			j.finish(fault.stay)
			got := report(t, nil, "why", j.logName(0), j.logName(1), j.logName(2))
			t.Logf("%s %+v", got.Verdict, got.Cause)
			switch cause := got.Cause; {
			case fault.rules == "":
				if cause != nil || got.Verdict != probe.VerdictPass {
					t.Errorf("a healthy job:\n%s", words(got))
				}
				if name == "none-gpudirect" {
					mustContain(t, j.log(rank), "/GDRDMA")
				}
			case j.failedConnections() == 1 && cause != nil && cause.Rule == fault.rules && slices.Contains(cause.Subjects, j.ranks[rank].nic.Node):
				// How many connections had a write in flight is chance, and a single one can only blame the path.
			case cause == nil || !slices.Contains(strings.Fields(fault.rules), cause.Rule),
				cause.Host != j.ranks[rank].nic.Node && (!fault.nobody || cause.Host != ""):
				t.Errorf("want %s on %s:\n%s", fault.rules, j.ranks[rank].nic.Node, words(got))
			}
		})
	}
}

func TestCardNCCLTakesThePortsThatEnvPredicts(t *testing.T) {
	for _, list := range []string{
		"", "mlx5_1", "=mlx5_1", "^mlx5_1", "^=mlx5_1", "mlx5", "mlx5_0:1,mlx5_10:1", "mlx5_0:2", "=mlx5_2", "mlx4", "mlx5_0,,mlx5_10", "mlx5_0, mlx5_10",
	} {
		t.Run(list, func(t *testing.T) {
			t.Parallel()
			j, ibstat := newNCCLJob(t, 1, false), ""
			for i, name := range []string{"mlx5_0", "mlx5_1", "mlx5_2", "mlx5_10"} {
				device, state := simdev.InfiniBandDevice(name, uint16(i+1)), "Active"
				if name == "mlx5_2" {
					device.Ports[0].State, state = simdev.Down, "Down"
				}
				j.ranks[0].nic.Devices = append(j.ranks[0].nic.Devices, device)
				ibstat += fmt.Sprintf("CA '%s'\nPort 1:\nState: %s\nRate: 400\nLink layer: InfiniBand\n", name, state)
			}
			j.setAll("ACT=init-only", "NCCL_IB_HCA="+list)
			j.start()
			j.finish(0)
			mustContain(t, j.log(0), "Init COMPLETE")
			line := regexp.MustCompile(`NET/IB : Using[^;]*`).FindString(j.log(0))
			taken := regexp.MustCompile(`mlx5_\d+`).FindAllString(line, -1)

			args := []string{"env", "--json", "--from", "-", "--nccl-version", "2.28", "--launch", "NCCL_IB_HCA='" + list + "' srun train"}
			var predicted []string
			for _, port := range (harness.Command{Args: args, Stdin: ibstat}).Run(t).Report(t).Env[0].Ports {
				if port.NCCL != nil {
					predicted = append(predicted, port.Device)
				}
			}
			if !slices.Equal(taken, predicted) {
				t.Errorf("NCCL took %q, and env predicts %q", taken, predicted)
			}
		})
	}
}
