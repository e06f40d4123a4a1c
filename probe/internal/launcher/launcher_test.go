package launcher

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/affinity"
)

func find(variables string) (Place, error) { return Find(lookUp(variables)) }

func lookUp(variables string) func(string) string {
	values := map[string]string{}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

const step = "SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2) " +
	"SLURMD_NODENAME=g09 SLURM_STEP_NODELIST=g[08-09] SLURM_JOB_NODELIST=g[08-10] "

func TestFind(t *testing.T) {
	slurm := Place{Launcher: "slurm", Rank: 1, Size: 2, Job: "7.1", Node: "g09", Head: "g08", Nodes: []string{"g08", "g09"}, Outside: []string{"g10"}}
	wantPlaces(t, map[string]Place{
		step:                           slurm,
		step + "PMI_RANK=1 PMI_SIZE=2": slurm,
		step + "RANK=0 WORLD_SIZE=16":  slurm,
		step + "PMI_RANK=2 PMI_SIZE=3 MPI_LOCALNRANKS=1":                             {Launcher: "mpich", Rank: 2, Size: 3},
		step + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=3":                       {Launcher: "openmpi", Size: 3},
		step + "RANK=3 WORLD_SIZE=4 MASTER_ADDR=g08 TORCHELASTIC_RUN_ID=x":           {Launcher: "torchrun", Rank: 3, Size: 4, Job: "x", Head: "g08"},
		"RANK=3 WORLD_SIZE=4 MASTER_ADDR=master-0":                                   {Launcher: "torchrun", Rank: 3, Size: 4, Head: "master-0"},
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3": {Launcher: "openmpi", Rank: 1, Size: 3, Head: "localhost"},
	})
}

func wantPlaces(t *testing.T, places map[string]Place) {
	t.Helper()
	for variables, want := range places {
		got, err := find(variables)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", variables, err, diff)
		}
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	wantErrors(t, map[string]string{
		"OMPI_COMM_WORLD_RANK=0":           "$OMPI_COMM_WORLD_SIZE",
		"RANK=-1 WORLD_SIZE=2":             "$RANK",
		"RANK=0 WORLD_SIZE=99999999":       "$WORLD_SIZE",
		step + "SLURM_STEP_NODELIST=g[08-": "$SLURM_STEP_NODELIST",
	})
}

func wantErrors(t *testing.T, errors map[string]string) {
	t.Helper()
	for variables, want := range errors {
		if _, err := find(variables); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error about %s", variables, err, want)
		}
	}
}

func TestFindStep(t *testing.T) {
	const step = "SLURM_PROCID=5 SLURM_JOB_ID=7 SLURM_STEP_ID=0 "
	for environment, want := range map[string]int{
		"": -1, "SLURM_PROCID=0 SLURM_JOB_ID=7": -1, "SLURM_PROCID=0 SLURM_STEP_ID=4294967290": -1, step + "SLURM_PTY_PORT=1": -1,
		step: 0, step + "SLURM_STEP_TASKS_PER_NODE=x": 0,
		step + "SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4,2(x3),1":       2,
		step + "SLURM_NODEID=4 SLURM_STEP_TASKS_PER_NODE=4,2(x3),1":       1,
		step + "SLURM_STEP_TASKS_PER_NODE=1 PMI_RANK=3 MPI_LOCALNRANKS=8": 8,
	} {
		if got, isRank := FindStep(lookUp(environment)); isRank != (want >= 0) || isRank && got.Ranks != want {
			t.Errorf("%q gave %+v, %v; want %d ranks", environment, got, isRank, want)
		}
	}
}

func TestTheInnermostLauncherSaysWhoIsFirstOnANode(t *testing.T) {
	for variables, want := range map[string]bool{
		"": true, "SLURM_LOCALID=0": true, "SLURM_LOCALID=1": false,
		"SLURM_LOCALID=0 MPI_LOCALRANKID=1": false, "SLURM_LOCALID=1 PALS_LOCAL_RANKID=0": true,
	} {
		if got := FirstOnNode(lookUp(variables)); got != want {
			t.Errorf("%q gave %t", variables, got)
		}
	}
}

func TestThePublicListOfRankVariablesIsTheTables(t *testing.T) {
	var names []string
	for name := range RankVariables {
		names = append(names, name)
	}
	if diff := cmp.Diff(names, affinity.RankVariables()); diff != "" {
		t.Errorf("-table +affinity:\n%s", diff)
	}
}
