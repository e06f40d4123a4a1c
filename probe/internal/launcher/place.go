package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/launcher/hostlist"
)

// MaxSize bounds the ranks of a job.
const MaxSize = 1 << 15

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

// ErrNone is Find's error where no launcher's variables are set.
var ErrNone = errors.New("fleet runs on every node, and no launcher started it: " +
	"try `srun -N 4 --ntasks-per-node=1 fabricprobe fleet`, or mpirun, torchrun or an Indexed Job")

// signs are the sets of variables that show a launcher which gives a job's size, the surest first. The last is weak:
// srun --mpi=pmi2 sets MPICH's variables too, though not its LocalSize.
var signs = []struct {
	launcher  *Launcher
	variables []string
}{
	{Torchrun, []string{Torchrun.Rank, Torchrun.Size, Torchrun.Job}},
	{OpenMPI, []string{OpenMPI.Rank}},
	{MPICH, []string{MPICH.Rank, MPICH.Size, MPICH.LocalSize}},
	{Slurm, []string{Slurm.Rank, Slurm.Size}},
	{MPICH, []string{MPICH.Rank, MPICH.Size}},
}

// Find reads the variables of the innermost launcher: mpirun and torchrun inherit those of Slurm, or of their pod.
func Find(getenv func(string) string) (Place, error) {
	for _, sign := range signs {
		if !slices.Contains(lists.Map(sign.variables, getenv), "") {
			return sign.launcher.place(getenv)
		}
	}
	if place, found, err := findPod(getenv); found {
		return place, err
	}
	switch {
	case getenv(Torchrun.Rank) != "" && getenv(Torchrun.Size) != "": // Last, since a job script may export these for its own use.
		return Torchrun.place(getenv)
	case getenv(IndexedJob.Rank) != "":
		return Place{}, errNoCompletions
	case getenv(Slurm.Job) != "":
		return Place{}, errors.New("this is a Slurm job's own shell, and fleet runs on every node: " +
			"put `srun --ntasks-per-node=1` before it")
	}
	return Place{}, ErrNone
}

func (l *Launcher) place(getenv func(string) string) (Place, error) {
	size, err := strconv.Atoi(getenv(l.Size))
	if err != nil || size < 1 || size > MaxSize {
		return Place{}, fmt.Errorf("$%s is %.40q, and must be from 1 to %d", l.Size, getenv(l.Size), MaxSize)
	}
	rank, err := strconv.Atoi(getenv(l.Rank))
	if err != nil || rank < 0 || rank >= size {
		return Place{}, fmt.Errorf("$%s is %.40q, and must be from 0 to %d", l.Rank, getenv(l.Rank), size-1)
	}
	place := Place{Launcher: l.Name, Rank: rank, Size: size, Job: getenv(l.Job), Node: getenv(l.Node), Head: getenv(l.Head)}
	if size == 1 || getenv(l.LocalSize) == getenv(l.Size) {
		place.Head = "localhost"
	}
	if l == Slurm {
		return inSlurmStep(place, getenv)
	}
	return place, nil
}

func inSlurmStep(place Place, getenv func(string) string) (Place, error) {
	place.Job += "." + getenv("SLURM_STEP_ID")
	step, err := hostlist.Expand(getenv("SLURM_STEP_NODELIST"))
	if err != nil {
		return place, fmt.Errorf("$SLURM_STEP_NODELIST: %w", err)
	}
	if len(step) == 0 {
		return place, nil
	}
	place.Head = cmp.Or(place.Head, step[0])
	if len(step) == place.Size {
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
	place.Outside = append(place.Outside, lists.Filter(job, func(name string) bool { return !inStep[name] })...)
	return place, nil
}

// FirstOnNode reports whether this process is its node's first rank, or no rank at all.
func FirstOnNode(getenv func(string) string) bool {
	rank := cmp.Or(lists.Map(all, func(l *Launcher) string { return getenv(l.LocalRank) })...)
	return rank == "" || rank == "0"
}

// firstSpecialStep starts the step IDs that Slurm gives to batch scripts and interactive shells.
const firstSpecialStep = 0xfffffff0

// Step is one launch's ranks on this node.
type Step struct {
	// ID tells it from the node's other steps. Only Slurm gives one.
	ID string
	// Ranks is how many there are, or 0 if the launcher does not say.
	Ranks int
}

// FindStep returns the step that this process is a rank of, if it is one.
func FindStep(getenv func(string) string) (Step, bool) {
	for _, l := range all {
		mark := l.Rank
		if l.MarksByLocalRank {
			mark = l.LocalRank
		}
		if ranks, err := strconv.Atoi(getenv(l.LocalSize)); l != Slurm && err == nil && ranks > 0 && getenv(mark) != "" {
			return Step{Ranks: ranks}, true
		}
	}
	step, err := strconv.ParseUint(getenv("SLURM_STEP_ID"), 10, 32)
	if err != nil || step >= firstSpecialStep || getenv(Slurm.Rank) == "" || getenv("SLURM_PTY_PORT") != "" {
		return Step{}, false
	}
	// The node is named too, for clusters that run several slurmds on one machine.
	node, _ := strconv.Atoi(getenv("SLURM_NODEID"))
	return Step{fmt.Sprintf("slurm-%.20s.%d-%d", getenv(Slurm.Job), step, node), tasksOnNode(getenv(Slurm.LocalSize), node)}, true
}

// tasksOnNode reads Slurm's lists, in which "2(x3),1" means 2, 2, 2, 1.
func tasksOnNode(list string, node int) int {
	for item := range strings.SplitSeq(list, ",") {
		tasks, nodes := 0, 1
		_, _ = fmt.Sscanf(item, "%d(x%d)", &tasks, &nodes) // most items have no second number
		if node < nodes {
			return max(tasks, 0)
		}
		node -= nodes
	}
	return 0
}

// StartID returns what tells one start of a job from all others, on each of its nodes. It is empty for MPICH, which says nothing.
func StartID(place Place, getenv func(string) string) string {
	switch place.Launcher {
	case OpenMPI.Name:
		return cmp.Or(getenv("PMIX_NAMESPACE"), getenv("OMPI_MCA_ess_base_jobid"))
	case MPICH.Name, Slurm.Name:
		return place.Job
	}
	return place.Job + getenv(Torchrun.Head) + getenv("MASTER_PORT")
}

// LocalPlace returns a process's rank among those that its launcher started on this node, and their count, or 0.
func LocalPlace(place Place, getenv func(string) string) (rank, size int) {
	l, found := lists.Find(all, func(l *Launcher) bool { return l.Name == place.Launcher })
	if !found {
		return 0, 0
	}
	rank, _ = strconv.Atoi(getenv(l.LocalRank))
	size, _ = strconv.Atoi(getenv(l.LocalSize))
	if node, _ := strconv.Atoi(getenv("SLURM_NODEID")); l == Slurm {
		size = tasksOnNode(getenv(l.LocalSize), node)
	}
	return rank, min(max(size, 0), place.Size)
}
