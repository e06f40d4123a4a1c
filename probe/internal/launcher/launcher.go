// Package launcher learns from a launcher's variables where this process stands in its job.
package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"fabricprobe/internal/sudo"
	"fabricprobe/probe/internal/launcher/hostlist"
)

// MaxSize bounds the ranks of a job.
const MaxSize = 1 << 15

// The launchers.
const (
	Slurm    = "slurm"
	OpenMPI  = "openmpi"
	MPICH    = "mpich"
	Torchrun = "torchrun"
)

// Place is one process's place in a job.
type Place struct {
	Launcher   string
	Rank, Size int
	// Job tells this start apart from others, where the launcher says.
	Job string
	// Node is the launcher's name for this node, and Head the host of rank 0. Either may be empty.
	Node, Head string
	// Nodes names the node of each rank, if the launcher says.
	Nodes []string
	// Outside names the nodes of the allocation that were given no rank.
	Outside []string
}

// Find reads the variables of the innermost launcher: mpirun and torchrun inherit those of Slurm.
func Find(getenv func(string) string) (Place, error) {
	has := func(name string) bool { return getenv(name) != "" }
	inStep := has("SLURM_PROCID") && has("SLURM_STEP_NUM_TASKS")
	// srun --mpi=pmi2 sets MPICH's variables too, though not the one for the node's own ranks.
	hydra := has("PMI_RANK") && has("PMI_SIZE") && (has("MPI_LOCALNRANKS") || !inStep)
	// A job script may export RANK for its own use.
	torch := has("RANK") && has("WORLD_SIZE")

	switch {
	case torch && has("TORCHELASTIC_RUN_ID"):
		return torchrun(getenv)
	case has("OMPI_COMM_WORLD_RANK"):
		return read(getenv, OpenMPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
	case hydra:
		return read(getenv, MPICH, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")
	case inStep:
		return slurm(getenv)
	case torch:
		return torchrun(getenv)
	case has("SLURM_JOB_ID"):
		return Place{}, errors.New("this is a Slurm job's own shell, and fleet runs on every node: put `srun --ntasks-per-node=1` before it")
	}
	return Place{}, sudo.Explain(
		errors.New("fleet runs on every node, and no launcher started it: try `srun -N 4 --ntasks-per-node=1 fabricprobe fleet`, or mpirun or torchrun"),
		"Behind a launcher, sudo drops its variables, unless given -E")
}

func read(getenv func(string) string, launcher, rankName, sizeName, localSizeName string) (Place, error) {
	size, err := strconv.Atoi(getenv(sizeName))
	if err != nil || size < 1 || size > MaxSize {
		return Place{}, fmt.Errorf("$%s is %.40q, and must be from 1 to %d", sizeName, getenv(sizeName), MaxSize)
	}
	rank, err := strconv.Atoi(getenv(rankName))
	if err != nil || rank < 0 || rank >= size {
		return Place{}, fmt.Errorf("$%s is %.40q, and must be from 0 to %d", rankName, getenv(rankName), size-1)
	}
	place := Place{Launcher: launcher, Rank: rank, Size: size}
	if size == 1 || getenv(localSizeName) == getenv(sizeName) {
		place.Head = "localhost"
	}
	return place, nil
}

func torchrun(getenv func(string) string) (Place, error) {
	place, err := read(getenv, Torchrun, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
	place.Head, place.Job = cmp.Or(place.Head, getenv("MASTER_ADDR")), getenv("TORCHELASTIC_RUN_ID")
	return place, err
}

func slurm(getenv func(string) string) (Place, error) {
	place, err := read(getenv, Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE")
	if err != nil {
		return place, err
	}
	place.Job, place.Node = getenv("SLURM_JOB_ID")+"."+getenv("SLURM_STEP_ID"), getenv("SLURMD_NODENAME")
	step, err := hostlist.Expand(getenv("SLURM_STEP_NODELIST"))
	if err != nil {
		return place, fmt.Errorf("$SLURM_STEP_NODELIST: %w", err)
	}
	if len(step) == 0 {
		return place, nil
	}
	if place.Head = cmp.Or(place.Head, step[0]); len(step) == place.Size {
		place.Nodes = step
	}
	job, err := hostlist.Expand(getenv("SLURM_JOB_NODELIST"))
	if err != nil {
		return place, fmt.Errorf("$SLURM_JOB_NODELIST: %w", err)
	}
	inStep := map[string]bool{}
	for _, name := range step {
		inStep[name] = true
	}
	for _, name := range job {
		if !inStep[name] {
			place.Outside = append(place.Outside, name)
		}
	}
	return place, nil
}
