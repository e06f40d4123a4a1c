package share

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestFromEnvironment(t *testing.T) {
	const step = "SLURM_PROCID=5 SLURM_JOB_ID=7 SLURM_STEP_ID=0 "
	for environment, want := range map[string]int{
		"": -1, "SLURM_PROCID=0 SLURM_JOB_ID=7": -1, "SLURM_PROCID=0 SLURM_STEP_ID=4294967290": -1, step + "SLURM_PTY_PORT=1": -1,
		step: 0, step + "SLURM_STEP_TASKS_PER_NODE=x": 0,
		step + "SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4,2(x3),1":       2,
		step + "SLURM_NODEID=4 SLURM_STEP_TASKS_PER_NODE=4,2(x3),1":       1,
		step + "SLURM_STEP_TASKS_PER_NODE=1 PMI_RANK=3 MPI_LOCALNRANKS=8": 8,
	} {
		variables := map[string]string{}
		for entry := range strings.FieldsSeq(environment) {
			name, value, _ := strings.Cut(entry, "=")
			variables[name] = value
		}
		if got, isRank := FromEnvironment(func(name string) string { return variables[name] }); isRank != (want >= 0) || isRank && got.Copies != want {
			t.Errorf("%q gave %+v, %v; want %d copies", environment, got, isRank, want)
		}
	}
}

func TestAFollowerWaitsToBeTraced(t *testing.T) {
	step := Step{key: fmt.Sprint("test-", os.Getpid())}
	leader, _, err := Meet(t.Context(), step)
	if err != nil || leader == nil {
		t.Fatalf("the first copy does not lead: %v", err)
	}
	defer leader.Close()

	released := make(chan error, 1)
	go func() {
		_, link, err := Meet(t.Context(), step)
		if released <- err; link != nil {
			_ = link.Close()
		}
	}()
	follower := <-leader.Joined
	if follower.PID != os.Getpid() || len(released) > 0 {
		t.Errorf("process %d joined, and was released %d times before it was traced", follower.PID, len(released))
	}
	follower.Run(t.Context())
	if err := <-released; err != nil {
		t.Error(err)
	}
}
